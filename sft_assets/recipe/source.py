"""An entry of the recipe's `sources`."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, PositiveInt, model_validator

from sft_assets.core.column_names import plain_name
from sft_assets.core.notes import Finding, Note
from sft_assets.recipe.checks import Checks
from sft_assets.recipe.section import Section, Strings, check_encoding
from sft_assets.recipe.source_rules import SourceRules
from sft_assets.recipe.typed_numbers import with_plain_numbers

Role = Literal["system", "user", "assistant", "tool"]
KindName = Literal["chat", "text", "preference", "unpaired", "prompts"]
# A kept column: None as it is stored, the template that makes it, a constant, or an object of these.
Kept = JsonValue
_PROMPT_APART = ("preference", "unpaired", "prompts")  # the kinds that keep a prompt apart from its answers
# The keys that don't change what a given file becomes. Listing these, and not the others, makes a new key count.
_NOT_OF_READING = ("path", "hub", "config", "split", "revision", "subsets", "checks", "ignore_fields")

# A warning about one of these ends when it is set, even to its default.
_SETTLED_EITHER_WAY = ("as_chat", "label", "special_tokens_in_text")


class ChatOptions(Section):
    """How a row becomes labelled tokens. `ChatEncoder` takes the same keys."""

    column: str | None = None
    dialect: str | None = None
    prompt: str | None = None
    completion: str | None = None
    as_chat: bool = False
    label: str | None = "auto"
    ignore_fields: Strings = ()
    role_field: str | None = None
    content_field: str | None = None
    roles: dict[str, Role] = {}
    template_args: dict[str, Annotated[Any, AfterValidator(with_plain_numbers)]] = {}
    reasoning: Literal["template", "inline", "drop"] = "template"
    split_turns: bool = False
    special_tokens_in_text: Literal["text", "parse"] = "text"

    @model_validator(mode="after")
    def _paired(self) -> Self:
        if (self.prompt is None) != (self.completion is None):
            raise ValueError("`prompt` and `completion` go together: name both columns.")
        return self

    @property
    def answers(self) -> list[str]:
        """The values that settle warnings, for a fingerprint: each ignored field, and each key set for that."""
        return [*self.ignore_fields, *(key for key in _SETTLED_EITHER_WAY if key in self.model_fields_set)]

    def unsettled(self, findings: Iterable[Finding]) -> list[Finding]:
        return [finding for finding in findings if not self.settles(finding.note)]

    def settles(self, note: Note) -> bool:
        """Returns whether these keys have answered a note, so that it is no warning."""
        if note.key == "ignore_fields":
            return note.subject.lower() in map(str.lower, self.ignore_fields)
        is_about_the_key_itself = note.subject == note.key
        return note.key in _SETTLED_EITHER_WAY and note.key in self.model_fields_set and not is_about_the_key_itself


def _tab_if_spelled(value: Any) -> Any:
    r"""Returns a tab for `\t`, which YAML reads so only in double quotes."""
    return "\t" if value == r"\t" else value


class FileOptions(Section):
    """How a file becomes rows. Each of these is detected unless it is given."""

    format: Literal["json", "jsonl", "parquet", "arrow", "csv", "text"] | None = None
    encoding: Annotated[str, AfterValidator(check_encoding)] | None = None
    field: str | None = None
    delimiter: Annotated[str, Field(min_length=1, max_length=1), BeforeValidator(_tab_if_spelled)] | None = None
    quotes: bool = True
    header_line: PositiveInt | None = None
    documents: Literal["file", "line", "paragraph"] = "file"


class TextOptions(Section):
    """How a row becomes a document."""

    columns: Strings | None = None
    text_template: str | None = None
    keep_empty: bool = False
    post_process: bool = False
    split_sentences: bool = False
    keep_newlines: bool = False


# The keys that mean something even at their defaults: they settle a warning, or override a card or the recipe's checks.
MEANT_WHEN_SET = {*_SETTLED_EITHER_WAY, *FileOptions.model_fields, "checks"}
# The keys that act on chat alone.
CHAT_KEYS = [key for key in ChatOptions.model_fields if key not in ("column", "dialect", "special_tokens_in_text")]


class SourceSpec(ChatOptions, FileOptions, TextOptions, SourceRules):
    kind: KindName | None = None
    path: str | None = None
    hub: str | None = None
    config: str | None = None
    split: Strings | None = None
    revision: str | None = None
    subsets: Strings | None = None
    limit: PositiveInt | None = None
    checks: Checks | None = None
    keep_columns: Strings | dict[str, Kept] = ()

    @model_validator(mode="after")
    def _paired(self) -> Self:
        for key in ("prompt", "completion"):
            if getattr(self, key) is not None and getattr(self, f"{key}_template"):
                raise ValueError(f"give `{key}` or `{key}_template`, and not both.")
        alone = "A prompt stands alone only with `kind: prompts` or `kind: preference`."
        if self.kind in ("preference", "prompts"):
            for key in self.non_default(include=("completion", "completion_template")):
                raise ValueError(f"`kind: {self.kind}` reads no completion. Remove `{key}`.")
        elif not (self.prompt_template or self.completion_template):
            if (self.prompt is None) != (self.completion is None):
                raise ValueError(f"`prompt` and `completion` go together: name both columns. {alone}")
        elif not ((self.prompt or self.prompt_template) and (self.completion or self.completion_template)):
            raise ValueError(f"a prompt and a completion go together: give each as a column or as a template. {alone}")
        elif self.dialect not in (None, "prompt_completion"):
            raise ValueError("a template for the prompt or the completion leaves no `dialect` to choose. Remove that.")
        return self

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        of_text = [f"`{key}`" for key in self.non_default(include=("columns", "text_template"))]
        of_text += ["`dialect: text`"] * (self.dialect == "text")
        if of_text and self.kind not in (None, "text"):
            raise ValueError(f"{of_text[0]} makes text, and not `kind: {self.kind}`. Remove one or the other.")
        if self.kind in _PROMPT_APART and self.split_turns:
            raise ValueError(f"`kind: {self.kind}` makes one example of a row. Remove `split_turns`.")
        if self.kind == "unpaired" and self.label is None:
            raise ValueError("`kind: unpaired` needs a label. Name its column with `label`.")
        return self

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if (self.path is None) == (self.hub is None):
            raise ValueError("a source needs either `path` or `hub`.")
        if self.path is not None and self.revision is not None:
            raise ValueError("`revision` is for `hub` sources.")
        return self

    @model_validator(mode="after")
    def _no_keys_in_conflict(self) -> Self:
        if self.split_sentences and self.keep_empty:
            raise ValueError("an empty document has no sentence: remove `keep_empty`.")
        if sum(bool(way) for way in (self.column, self.columns, self.text_template)) > 1:
            raise ValueError("give one of `column`, `columns` and `text_template`.")
        if len(set(self.keep_columns)) < len(self.keep_columns):
            raise ValueError("`keep_columns` names a column twice.")
        if (self.prompt or self.prompt_template) and (self.columns or self.text_template):
            key = "columns" if self.columns else "text_template"
            raise ValueError(
                f"`{key}` makes a document, and would drop `prompt` and `completion`. Remove one or the other."
            )
        return self

    def anchored(self, anchor: Callable[[str], str]) -> Self:
        """Returns the same source with `anchor` applied to its paths."""
        paths = {"path": self.path, "transform": self.transform}
        return self.model_copy(update={key: anchor(path) for key, path in paths.items() if path})

    def with_templates_as_columns(self) -> Self:
        """Returns the keys for a row in which a prompt's or a completion's template has written its own column."""
        keys = [key for key in ("prompt", "completion") if getattr(self, f"{key}_template")]
        return self.model_copy(update={key: f"{key}_template" for key in keys}) if keys else self

    @property
    def chat_options(self) -> ChatOptions:
        spec = self.with_templates_as_columns()
        keys = {key: getattr(spec, key) for key in spec.model_fields_set if key in ChatOptions.model_fields}
        return ChatOptions.model_construct(**keys)  # they are checked already, by rules that know the kind

    @property
    def keeps_prompts_apart(self) -> bool:
        return self.kind in _PROMPT_APART

    @property
    def reads_chosen_sides(self) -> bool:
        """Whether the source trains on the chosen side of any pair, since no key names what else to train on."""
        return self.kind == "chat" and not (self.column or self.prompt or self.prompt_template or self.dialect)

    def settles(self, note: Note) -> bool:
        return super().settles(note) or (note.topic == "marked_bad" and self.kind == "chat")

    @property
    def kept(self) -> dict[str, Kept]:
        """`keep_columns` as a mapping."""
        return self.keep_columns if isinstance(self.keep_columns, dict) else dict.fromkeys(self.keep_columns)

    def columns_to_read(self, column: str | None) -> tuple[str, ...] | None:
        """Returns the plain names of the column that is trained on and of any that a key may need; None for all."""
        if column is None or self.transform:
            return None
        code = " ".join(filter(None, [self.where, self.prompt_template, self.completion_template]))
        return tuple(sorted(set(map(plain_name, [column, *_names_in(self.kept), *re.findall(r"\w+", code)]))))

    @property
    def reading(self) -> dict[str, Any]:
        """Returns the keys that decide what a file's rows become, where they differ from their defaults."""
        keys = self.non_default(exclude=_NOT_OF_READING) | self.transform_identity
        if self.keeps_prompts_apart and "as_chat" in self.model_fields_set:  # their strings are turns by default
            keys["as_chat"] = self.as_chat
        return keys


def _names_in(kept: dict[str, Kept]) -> Iterator[str]:
    """Yields every name that may be of a column which these need."""
    for name, own in kept.items():
        if isinstance(own, dict):
            yield from _names_in(own)
        elif own is None:
            yield name
        elif isinstance(own, str):
            yield from re.findall(r"\w+", own)
