"""Tell from a source's first rows which kind they are, and how they are laid out."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from sft_assets.core.errors import RowRejected, UserError, suggest
from sft_assets.core.notes import Finding, Note
from sft_assets.kinds import kind_of
from sft_assets.kinds.base import FirstRows
from sft_assets.kinds.chat import detect_chat
from sft_assets.kinds.idle_keys import idle_key
from sft_assets.kinds.look_ahead import LookAhead, doubts_about_transform, rows_after_rules
from sft_assets.kinds.misread import doubts_about_file, field_hint, refuse_pandas_layout
from sft_assets.kinds.missing_columns import require_columns
from sft_assets.kinds.preference import detect_chosen_sides, detect_pairs, doubts_about_pairs
from sft_assets.kinds.pretokenized import detect_pretokenized
from sft_assets.kinds.prompts import detect_prompts
from sft_assets.kinds.row_steps import RowSteps
from sft_assets.kinds.text import CHAT_AS_TEXT, detect_composed_text, detect_text
from sft_assets.kinds.unpaired import detect_votes
from sft_assets.recipe.source import SourceSpec
from sft_assets.rows import dialects
from sft_assets.rows.columns import calls_unused
from sft_assets.rows.dialects.fields import lower_keys
from sft_assets.sources.files import DataFile
from sft_assets.sources.raw import Shape
from sft_assets.sources.readers import format_of, read_first
from sft_assets.sources.units import Blank

_ROWS_TO_LOOK_AT = 100
# By the source's `kind`. The first that finds a shape decides.
_DETECTORS: dict[str | None, tuple[Callable[[FirstRows], Shape | None], ...]] = {
    None: (detect_composed_text, detect_pretokenized, detect_pairs, detect_chat, detect_text),
    "chat": (detect_pretokenized, detect_chosen_sides, detect_chat),
    "text": (detect_composed_text, detect_pretokenized, detect_text),
    "preference": (detect_pairs,),
    "unpaired": (detect_votes,),
    "prompts": (detect_prompts,),
}


def detect_shape(files: list[DataFile], spec: SourceSpec) -> Shape:
    known = ["text", *dialects.DIALECTS]
    if spec.dialect and spec.dialect not in known:
        raise UserError(f"there is no dialect `{spec.dialect}`. {suggest(spec.dialect, known)}")
    ahead = LookAhead(files, spec, RowSteps(spec, trial=True))
    first = _first_rows(files, spec)
    doubts = doubts_about_transform(ahead)
    require_columns(ahead)
    changes_rows = ahead.steps.transform or ahead.steps.rules
    shape = _shape_after_rules(ahead, first) if changes_rows else _shape_of(first)
    findings = [finding for finding in shape.findings if not _is_answered(finding.note, ahead)]
    is_warned_of = any(finding.note == CHAT_AS_TEXT for finding in findings)
    if shape.kind in ("text", "prompts") and not (shape.tokenized or is_warned_of):
        findings += doubts_about_file(first.file, spec, first.rows, is_only_file=len(files) == 1)
    return replace(shape, findings=(*findings, *doubts, *_idle_rules(spec, shape)))


def _shape_after_rules(ahead: LookAhead, stored: FirstRows) -> Shape:
    """Returns the shape of the rows as `transform`, `where` and the templates leave them."""
    if found := rows_after_rules(ahead, _ROWS_TO_LOOK_AT):
        file, rows = found
        try:
            return _shape_of(_described(file, ahead.spec.with_templates_as_columns(), rows))
        except UserError as error:
            raise UserError(f"after `transform`, {error}") if ahead.spec.transform else error from None
    try:
        return _shape_of(stored)
    except UserError:
        raise UserError(
            f"`transform` left out all {ahead.read:,} rows that it was tried on. Does it return the row?"
        ) from None


def _is_answered(note: Note, ahead: LookAhead) -> bool:
    """Tells whether a note calls a column unused that a key uses, or `ignore_fields` idle where it excuses one."""
    if (note.topic, note.subject) == ("idle_key", "ignore_fields"):
        return bool(ahead.steps.columns)
    return calls_unused(note, ahead.steps.columns)


def _idle_rules(spec: SourceSpec, shape: Shape) -> list[Finding]:
    """Returns a finding for each rule that can't act on this kind of row. Raises `UserError` if another is unsound."""
    if not spec.rule_keys:
        return []
    from sft_assets.rows.rules.table import unsuited_keys

    kind = kind_of(shape)
    kind.content_rules(spec)
    keys = unsuited_keys(spec, kind)
    if kind.roles:
        keys += [f"drop_matching.{role}" for role in spec.drop_matching if role not in (*kind.roles, "any")]
    return [Finding(idle_key(key, f"on {'ids' if shape.tokenized else shape.kind}")) for key in keys]


def _shape_of(first: FirstRows) -> Shape:
    if not first.spec.text_template:
        refuse_pandas_layout(first.file, first.spec, first.rows)
    _require_named_columns(first)
    kind = first.spec.kind
    for detect in _DETECTORS[kind]:
        if shape := detect(first):
            if kind not in (None, shape.kind):
                raise UserError(f"{first.file} holds {shape.description}, which is {shape.kind}. Remove `kind`.")
            return replace(shape, findings=shape.findings + doubts_about_pairs(first, shape))
    raise UserError(_why_no_shape(first))


def _first_rows(files: list[DataFile], spec: SourceSpec) -> FirstRows:
    for file in files:
        units = read_first(file, spec, None if spec.keeps_prompts_apart else spec.column, _ROWS_TO_LOOK_AT)
        items: list[Any] = [item for unit in units for item in unit.items if item is not Blank]
        rows = [item for item in items if not isinstance(item, RowRejected)]
        if rows:
            return _described(file, spec, rows)
        if items:
            raise UserError(f"{file}: none of its first rows can be read. The first: {items[0]}")
    raise UserError(f"the source is empty: there are no rows in {', '.join(map(str, files[:3]))}.")


def _described(file: DataFile, spec: SourceSpec, rows: list[Any]) -> FirstRows:
    objects = [lower_keys(row) for row in rows if isinstance(row, dict)]
    columns = list(dict.fromkeys(column for row in objects for column in row))
    return FirstRows(file, spec, rows, objects, columns)


def _require_named_columns(first: FirstRows) -> None:
    if not first.objects or first.spec.text_template:
        return
    for key, name in first.spec.non_default(include=("column", "prompt", "completion", "label")).items():
        if name and name.lower() not in first.columns:
            raise UserError(f"{first.file} has no column `{name}`, which `{key}` names. {suggest(name, first.columns)}")


def _why_no_shape(first: FirstRows) -> str:
    if hint := field_hint(first.file, first.spec, first.rows):
        return hint
    problem = f"{first.file}: can't tell what to train on among the columns {first.listed_columns}."
    if format_of(first.file, first.spec) == "csv" and any(name.count(" ") > 3 for name in first.columns):
        problem += " If those are a row's cells, add a first line that names the columns."
    if first.spec.kind == "text":
        return f"{problem} Set `column` to the text."
    if first.spec.kind:
        as_chat = ", with `as_chat: true` if they are a question and its answer" * (first.spec.kind == "chat")
        return f"{problem} Set `column` to the messages, or name a `prompt` and a `completion`{as_chat}."
    if "role" in first.columns:
        return f"{problem} It has a message a row, and no key gathers those into conversations."
    return (
        f"{problem} Set `column` to the text or the messages, or name a `prompt` and a `completion`, "
        "with `as_chat: true` if they are a question and its answer."
    )
