"""Chat: conversations, of which only the answers are trained."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from sft_assets.chat.batch_encoder import BatchEncoder
from sft_assets.chat.labels.untrained import is_all_context
from sft_assets.core.dataset_rules import DEFAULT_MAX_LENGTH, Rules
from sft_assets.core.encoded_rows import EncodedRows
from sft_assets.core.errors import RowRejected, UserError
from sft_assets.core.notes import Finding
from sft_assets.core.ragged import Ragged, owners_of
from sft_assets.core.segments import apply_policy, clip, in_answer, stops_of, trained_counts
from sft_assets.kinds.base import Fate, FirstRows, Fit, RowEncoder, RowKind, RowReader, StoredExamples
from sft_assets.kinds.idle_keys import idle_key, idle_keys, unmatched_key
from sft_assets.kinds.text import text_column
from sft_assets.recipe.dataset import DatasetSpec
from sft_assets.recipe.source import ChatOptions, SourceSpec, TextOptions
from sft_assets.rows import dialects
from sft_assets.rows.conversation import Conversation, Message
from sft_assets.rows.dialects.fields import lower_keys
from sft_assets.rows.dialects.messages import find_column
from sft_assets.rows.dialects.plain import read_plain_row
from sft_assets.rows.edits import FindEdits, edit_conversation
from sft_assets.rows.identity import conversation_id, prompt_hash
from sft_assets.rows.prompted.read import to_chosen_side
from sft_assets.rows.texts import RoleText, conversation_texts
from sft_assets.sources.raw import Shape
from sft_assets.tokenizer.frozen import TokenizerInfo
from sft_assets.tokenizer.text_encoder import TextEncoder

_KEYS_AFTER_READING = ("ignore_fields", "template_args", "reasoning", "split_turns", "special_tokens_in_text")


class Chat(RowKind):
    has_mask = True
    has_prompts = True
    default_max_length = DEFAULT_MAX_LENGTH
    dataset_keys = ("train_on", "train_turns")
    roles: tuple[str, ...] = ("system", "user", "assistant", "tool", "reasoning")

    def reader(self, spec: SourceSpec, shape: Shape) -> RowReader:
        return _ConversationReader(spec)

    def texts(self, content: Conversation) -> list[RoleText]:
        return conversation_texts(content)

    def edit_texts(self, content: Conversation, edit: FindEdits) -> Conversation:
        return edit_conversation(content, edit)

    def has_something_to_train(self, content: Conversation) -> bool:
        return any(map(_is_trained_answer, content.messages))

    def prompt_hash(self, content: Conversation) -> int:
        return prompt_hash(content)

    def token_inputs(self, tokenizer: TokenizerInfo) -> dict[str, str]:
        return super().token_inputs(tokenizer) | {"the chat template": tokenizer.template_fingerprint}

    def encoder(self, text_encoder: TextEncoder, spec: SourceSpec, shape: Shape) -> RowEncoder:
        options = spec.chat_options
        return TemplateEncoder(BatchEncoder(text_encoder, options).encode, text_encoder, options)

    def with_default_mask(self, segments: Ragged) -> Ragged:
        return apply_policy(segments)

    def check_dataset(self, name: str, spec: DatasetSpec, source: str) -> None:
        if spec.chunk:
            raise UserError(
                f"datasets.{name}.chunk would cut the conversations of `{source}`. Remove it, and set `pack: true`."
            )

    def fit(self, stored: StoredExamples, rules: Rules) -> Fit:
        lengths = stored.ids.lengths
        segments = apply_policy(stored.segments, rules.train_on, rules.last_turn_only)
        limit = rules.max_length or 2**32
        overlong = lengths > limit
        kept_lengths = np.where(overlong, _length_after_cut(segments, limit, rules.overlong), lengths)
        kept = clip(segments, kept_lengths)
        trained = trained_counts(kept)
        fates = np.where(overlong, Fate.cut, Fate.whole)
        fates[trained == 0] = Fate.too_long
        fates[trained_counts(segments) == 0] = Fate.nothing_to_train
        return Fit(kept_lengths, trained, _mask_checksums(kept), fates)

    def published_segments(
        self, segments: Ragged, columns: pa.StructArray | None, lengths: np.ndarray, rules: Rules
    ) -> Ragged:
        return clip(apply_policy(segments, rules.train_on, rules.last_turn_only), lengths)


class _ConversationReader:
    def __init__(self, spec: SourceSpec) -> None:
        self._options = spec.chat_options
        self._read = to_chosen_side if spec.reads_chosen_sides else dialects.to_conversation
        self._reads_as_usual = not (spec.reads_chosen_sides or self._options.non_default(exclude=_KEYS_AFTER_READING))

    def read(self, row: Any) -> Conversation:
        return (self._reads_as_usual and read_plain_row(row)) or self._read(row, self._options)

    def identify(self, content: Conversation) -> int:
        return conversation_id(content)


class TemplateEncoder:
    """Encodes contents under the chat template, and tells of the `template_args` that it doesn't read."""

    def __init__(
        self, encode: Callable[[Sequence[Any]], EncodedRows], text_encoder: TextEncoder, options: ChatOptions
    ) -> None:
        self._encode = encode
        templates = "".join(text_encoder.info.templates.values())
        unread = [name for name in options.template_args if name not in templates]
        self._idle_keys = [idle_key(f"template_args.{name}", "under this template") for name in unread]

    def encode(self, contents: Sequence[Any]) -> EncodedRows:
        encoded = self._encode(contents)
        if self._idle_keys and contents:
            encoded.notes[0] = [*encoded.notes.get(0, ()), *self._idle_keys]
        return encoded


def _is_trained_answer(message: Message) -> bool:
    if message.role != "assistant" or not message.trainable or is_all_context(message):
        return False
    return bool(message.content.strip() or message.reasoning.strip() or message.tool_calls or message.function_calls)


def _length_after_cut(segments: Ragged, limit: int, overlong: str) -> np.ndarray | int:
    if overlong in ("turns", "split"):  # only the text beside it is split
        return _last_whole_answer(segments, limit)
    return limit if overlong == "truncate" else 0


def _last_whole_answer(segments: Ragged, limit: int) -> np.ndarray:
    """Returns where each row's last trained answer within the limit stops, or 0."""
    # All of these are [segments].
    values = segments.values
    stops = stops_of(segments)
    row = owners_of(segments.lengths)
    next_is_same_turn = (values["turn"][1:] == values["turn"][:-1]) & (row[1:] == row[:-1])
    answer_goes_on = np.zeros(len(values), bool)
    answer_goes_on[:-1] = next_is_same_turn & in_answer(values)[1:]
    ends_answer = values["trained"] & ~answer_goes_on & (stops <= limit)

    last = np.zeros(len(segments), np.int64)
    np.maximum.at(last, row[ends_answer], stops[ends_answer])
    return last


def _mask_checksums(segments: Ragged) -> np.ndarray:
    """Returns a checksum of each row's mask.

    A trained segment adds scramble(stop) - scramble(start), so it doesn't matter how a trained run is divided.
    """

    def scramble(positions: np.ndarray) -> np.ndarray:
        return (positions**3 * 0x9E3779B97F4A7C1) >> 24

    stops = stops_of(segments)
    starts = stops - segments.values["length"]
    terms = (scramble(stops) - scramble(starts)) * segments.values["trained"]
    return Ragged(terms, segments.offsets).sums().astype(np.uint32)


def detect_chat(first: FirstRows) -> Shape | None:
    if found := detect_conversations(first, first.spec.as_chat):
        description, findings = found
        return Shape("chat", description=f"chat: {description}", findings=findings)
    return None


def detect_conversations(first: FirstRows, as_turns: bool) -> tuple[str, tuple[Finding, ...]] | None:
    """Describes the rows if half of them are in a dialect, or if any is and there is no text to take instead."""
    if first.spec.dialect == "text":
        return None
    found = Counter(filter(None, (_dialect_of(row, first.spec) for row in first.rows)))
    is_majority = 2 * found.total() >= len(first.rows)
    if found and (first.spec.kind or first.spec.dialect or is_majority or not text_column(first)):
        commonest, _ = found.most_common(1)[0]
        return _describe(commonest, first, as_turns), _idle_keys(first, found)
    return None


def _idle_keys(first: FirstRows, dialects_found: Collection[str]) -> tuple[Finding, ...]:
    spec = first.spec
    findings = idle_keys(spec, TextOptions.model_fields, "on chat")
    if "prompt_completion" not in dialects_found:
        findings += idle_keys(
            spec, ["as_chat", "prompt", "completion"], "on rows that are not read as a prompt and a completion"
        )
    if "messages" not in dialects_found:
        findings += idle_keys(spec, ["column"], "on rows that are not read as a list of messages")
        cells = (cell for row in first.objects for cell in row.items())
        if not any(isinstance(value, list) or name == "history" for name, value in cells):
            findings += idle_keys(spec, ["role_field", "content_field", "roles"], "on rows without a list of messages")
    named = {finding.note.subject for finding in findings}
    return findings + tuple(Finding(unmatched_key(key)) for key in _unmatched_keys(first) if key not in named)


def _unmatched_keys(first: FirstRows) -> list[str]:
    """Returns the keys that give only names which the first rows don't have."""
    given = {"content_field": [first.spec.content_field or ""], "roles": list(first.spec.roles)}
    names = {key: [name.lower() for name in own if name] for key, own in given.items() if any(own)}
    rows = str(first.rows).lower() if names else ""
    return [key for key, own in names.items() if not any(name in rows for name in own)]


def _dialect_of(row: Any, spec: SourceSpec) -> str | None:
    only_column_is_named = spec.column and not spec.dialect and not spec.prompt
    if only_column_is_named and isinstance(row, dict) and not _column_holds_messages(row, spec):
        return None
    return dialects.detect_dialect(row, spec)


def _column_holds_messages(row: dict[str, Any], spec: SourceSpec) -> bool:
    """Tells messages from text, which may also be a list: of its lines."""
    value = lower_keys(row).get(str(spec.column).lower())
    if not isinstance(value, str):
        return isinstance(value, list) and bool(value) and isinstance(value[0], dict)
    try:
        dialects.to_conversation(row, spec.model_copy(update={"dialect": "messages"}))
    except RowRejected:
        return False
    return True


def _describe(dialect: str, first: FirstRows, as_turns: bool) -> str:
    if dialect == "prompt_completion":
        joining = "" if as_turns else ", joined without a template if they are strings"
        return f"a prompt and a completion{joining}"
    if dialect == "messages":
        for row in first.objects:
            if column := find_column(row, first.spec):
                return f"{_flavour(row[column])}messages in `{column}`"
    return dialect


def _flavour(turns: Any) -> str:
    if not isinstance(turns, list):
        return ""
    keys = {key for turn in turns if isinstance(turn, dict) for key in lower_keys(turn)}
    if "from" in keys:
        return "ShareGPT "
    return "Dolci " if "function_calls" in keys else ""
