"""Rows that are left out: one record for them at every stage, and one table of the reasons."""

from collections.abc import Iterable
from dataclasses import dataclass

import msgspec
import pyarrow as pa

from sft_assets.core.notes import Note


@dataclass(frozen=True)
class Reason:
    meaning: str  # a sentence for users, which the docs and the report show
    counts: bool = True  # toward `max_rejected`
    note: Note | None = None  # a warning, where no check would tell of such rows in a source


_MARKED_BAD = Note(
    "marked_bad",
    "`label` is false, so the row is left out",
    "label",
    "Set `label: label` if that is meant, or `label: null` to train on such rows too. "
    "For KTO, `kind: unpaired` keeps every row with its label.",
)

REASONS = {
    # In reading the file
    "invalid_json": Reason("The row is not valid JSON."),
    "bad_encoding": Reason("The row has bytes that are not text in the source's encoding."),
    "bad_columns": Reason("The row has more or fewer cells than the header has columns."),
    "too_large": Reason("The row, or what a template makes of it, is over a size limit."),
    "too_deep": Reason("The row is nested too deeply."),
    # In telling what the row says
    "missing_column": Reason("The row lacks a column that the source reads."),
    "unknown_shape": Reason("The row is in no known dialect."),
    "unknown_role": Reason("A message has a role that is not known."),
    "bad_message": Reason("A message has no role or no content, or a part of an unknown type."),
    "bad_field": Reason("A field holds a value of the wrong type or range."),
    "bad_tools": Reason("The tool list can't be read."),
    "bad_tool_call": Reason("A tool call has no name, or arguments that can't be read."),
    "multimodal": Reason("The row has an image, audio or video, and only text is supported."),
    "preference_pair": Reason("The row is a preference pair, among rows that are read as chat."),
    "tie": Reason("Neither answer of the pair is preferred.", counts=False),
    "different_prompts": Reason("The two sides of the pair answer different prompts."),
    "identical_pair": Reason(
        "The two answers of the pair are alike, as given, edited, tokenized or cut.", counts=False
    ),
    "marked_bad": Reason("The row's own label marks it as a bad answer.", counts=False, note=_MARKED_BAD),
    "filtered": Reason("A rule of the source leaves the row out.", counts=False),
    # In tokenizing
    "empty": Reason("The row has no text, or its text gives no tokens."),
    "no_answer": Reason("The conversation has no assistant message."),
    "empty_answer": Reason("Every answer in the conversation is empty."),
    "single_message": Reason("The conversation is an answer alone."),
    "no_prompt": Reason("Nothing comes before the answers, so their question is lost."),
    "nothing_to_train": Reason("No token of the row would be trained."),
    "template_error": Reason("A template, or `where`, raised an error on the row."),
    "unplaced": Reason("The answers can't be found in what the template wrote, so no mask is sure."),
    "control_text": Reason("The text spells a special token that the tokenizer can't encode as text."),
    "dropped_message": Reason("The template would leave out a message."),
    "dropped_tools": Reason("The template would leave out the tool list."),
    "dropped_tool_call": Reason("The template would leave out a tool call."),
    "dropped_reasoning": Reason("The template would leave out the last answer's reasoning."),
    "dropped_documents": Reason("The template would leave out the row's documents."),
    # In curating
    "contaminated": Reason("The row holds an item of a benchmark, or most of one.", counts=False),
    "near_duplicate": Reason("A row that is kept says nearly the same.", counts=False),
    # In mixing
    "too_long": Reason(
        "The row is over the length limit, and no cut that the dataset allows can be trained.", counts=False
    ),
    "duplicate": Reason("An earlier row has the same tokens and mask.", counts=False),
}


class Drop(msgspec.Struct, frozen=True):
    """A row that is left out. A shard knows only its own row numbers, so there `file` and `source` are empty."""

    row: int
    reason: str
    detail: str
    file: str = ""
    source: str = ""
    match: str | None = None  # the kept row or the benchmark's item that it matches, as `NAME:FILE:ROW`
    score: float | None = None  # of that match, from 0 to 1

    def __post_init__(self) -> None:
        if self.reason not in REASONS:
            raise LookupError(f"`{self.reason}` is not among the REASONS of {__name__}. Declare it there.")


_STORED_DROP = pa.struct([("row", pa.int64()), ("reason", pa.string()), ("detail", pa.large_string())])
_NO_DROPS = pa.nulls(0, _STORED_DROP)


def drops_to_arrow(drops: Iterable[Drop]) -> pa.StructArray:
    """Returns one shard's drops in the form that it stores them in."""
    rows = [(drop.row, drop.reason, drop.detail) for drop in drops]
    return pa.array(rows, _STORED_DROP) if rows else _NO_DROPS
