"""The report's headline figures and the columns of its mix: those that apply to a dataset, each with its meaning."""

from collections.abc import Iterator
from dataclasses import dataclass

from sft_assets.published.manifest import Manifest, rejected_by_reason
from sft_assets.views.balance_table import balance_rows
from sft_assets.views.charts import abbreviate

SEGMENT_MEANINGS = {
    "markup": "What the template adds: role markers, tool lists and any default system prompt.",
    "system": "System messages.",
    "user": "The user's messages.",
    "tool_result": "What tools returned.",
    "assistant": "The assistant's answers.",
    "reasoning": "Its thinking before an answer.",
    "tool_call": "Its calls of tools.",
    "end_of_turn": "The token that ends its turn, and teaches it to stop.",
    "text": "Plain documents.",
}
_ONE_EXAMPLE = {
    "examples": "Each is one sequence for the trainer.",
    "packs": "Each is several rows, joined into one sequence.",
    "pairs": "Each is a prompt, with a chosen and a rejected answer.",
    "votes": "Each is a prompt and an answer, labelled good or bad.",
    "prompts": "Each ends where the model's answer would start.",
}
_BALANCE_ADVICE = {
    "chosen_longer": "If this is far from half, the model may learn to prefer a length.",
    "good": "If this is far from half, weigh the two labels in the trainer.",
}


@dataclass(frozen=True)
class Figure:
    value: str
    label: str
    meaning: str


@dataclass(frozen=True)
class Column:
    title: str
    meaning: str
    cells: dict[str, str]  # by source


def is_partly_trained(manifest: Manifest) -> bool:
    """Returns whether a mask tells the tokens apart. All of a text is trained, and nothing of a prompt."""
    return manifest.masked and manifest.splits["train"].trained_tokens > 0


def headline_figures(manifest: Manifest) -> Iterator[Figure]:
    train, plural = manifest.splits["train"], manifest.plural
    chunk = manifest.settings.get("chunk")
    one = f"Each is a chunk of {chunk:,} tokens, cut from joined documents." if chunk else _ONE_EXAMPLE[plural]
    yield Figure(f"{train.examples:,}", f"training {manifest.noun_for(train.examples)}", one)
    yield Figure(abbreviate(train.tokens), "training tokens", "With every repeat, and without padding.")
    if is_partly_trained(manifest):
        share = train.trained_tokens / train.tokens
        yield Figure(f"{share:.1%}", "of them trained", "The loss counts these. The rest are context.")
    if val := manifest.splits.get("val"):
        label = f"{manifest.noun_for(val.examples)} held out"
        yield Figure(f"{val.examples:,}", label, "The validation split. None of its rows is in training.")
    rejected = rejected_by_reason(manifest.sources.values()).total()
    read = sum(account.read for account in manifest.sources.values())
    label = "row rejected" if rejected == 1 else "rows rejected"
    yield Figure(f"{rejected:,}", label, f"Of {read:,} read. Filtered rows and duplicates count too.")
    for row in balance_rows(manifest)[:1]:
        first = row.groups[0]
        yield Figure(f"{first.share:.1%}", first.words, _BALANCE_ADVICE[first.name])
    if not chunk:
        yield from _padding(manifest)


def _padding(manifest: Manifest) -> Iterator[Figure]:
    """Yields the share of padding, where examples are meant to fill rows of one length."""
    train, length = manifest.splits["train"], manifest.row_length
    if not (length and (manifest.packed or "freqsft" in manifest.formats)):
        return
    meaning = "The room that the examples leave empty in freqsft."
    if manifest.packed:
        meaning = "The room that the packs leave empty."
        if manifest.histograms:
            sequences = sum(manifest.histograms.lengths.values())
            meaning += f" Unpacked, it would be {1 - train.tokens / (sequences * length):.1%}."
    yield Figure(f"{1 - train.tokens / (train.examples * length):.1%}", f"padding at {length:,}", meaning)


def mix_columns(manifest: Manifest) -> Iterator[Column]:
    mix, accounts = manifest.mix, manifest.sources
    yield from _counts("Tokens", "In the training split.", {key: own.tokens for key, own in mix.items()})
    if is_partly_trained(manifest):
        trained = {key: f"{own.trained_tokens / own.tokens:.1%}" if own.tokens else "–" for key, own in mix.items()}
        yield Column("Trained", "The share of those that the loss counts.", trained)
    if any(own.epochs != 1 for own in mix.values()):
        passes = {key: f"{own.epochs:.2f}" for key, own in mix.items()}
        yield Column("Epochs", "Passes over the source. Under 1, only a part of it is used.", passes)
    held_out = {key: own.validation_tokens for key, own in mix.items()}
    yield from _counts("Tokens held out", "In the validation split.", held_out)
    yield from _counts("Rows read", "From its files.", {key: own.read for key, own in accounts.items()})
    yield from _counts("Written", "Rows in either split, each once.", {key: a.written for key, a in accounts.items()})
    unused = {key: own.unused for key, own in accounts.items()}
    yield from _counts("Unused", "Sound rows that a sample, a share or a chunk's tail left out.", unused)
    rejected = {key: sum(own.rejected.values()) for key, own in accounts.items()}
    yield from _counts("Rejected", "Rows left out for a reason, which rejected.parquet gives.", rejected)
    yield from _counts("Cut to length", "Examples shortened to max_length.", {key: own.cut for key, own in mix.items()})


def _counts(title: str, meaning: str, by_source: dict[str, int]) -> Iterator[Column]:
    """Yields a column, unless it would be all zeros."""
    if any(by_source.values()):
        yield Column(title, meaning, {key: f"{count:,}" for key, count in by_source.items()})
