"""Write the blocks' examples into a plan's folder: the index that gets published, and where each piece's tokens are."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sft_assets.core.array_files import create_array, write_at
from sft_assets.core.ragged import Ragged, groups_of, in_blocks, offsets_of
from sft_assets.core.segments import SEGMENT, tokens_by_kind, trained_counts
from sft_assets.mixing.fetch import fetch_parts
from sft_assets.mixing.job import Job
from sft_assets.mixing.plan import PLACE
from sft_assets.mixing.recording.balance import balance_of
from sft_assets.mixing.selecting.candidates import sums_by_source
from sft_assets.mixing.steps import Steps, Task
from sft_assets.published.example_index import ORIGIN, STARTS, save_files
from sft_assets.published.manifest import Balance, Histograms, SplitSummary
from sft_assets.shards.tally import length_histogram

_SEGMENT_BLOCK = 1 << 16  # pieces
# A split's arrays, by the name of a block's part of each.
_ARRAYS = {
    "places": ("{}.places.npy", PLACE),
    "pieces": ("index/{}.pieces.npy", ORIGIN),
    "segments": ("index/{}.segments.npy", SEGMENT),
    "examples": ("index/{}.examples.npy", STARTS),
}


@dataclass(frozen=True)
class Block:
    """The counts of a block of examples that has been saved."""

    split: str
    summary: SplitSummary
    pieces: int
    segments: int
    tokens_by_source: np.ndarray
    histograms: Histograms
    balance: dict[str, Balance]  # by source


def save_block(task: Task, split: str, examples: Ragged) -> Block:
    """Stores a block's part of each array. Its starts count from the block's own."""
    job, uses = task.job, examples.values
    _places(uses).tofile(task.folder / "places")
    _origins(job, uses).tofile(task.folder / "pieces")
    segment_counts, trained, kinds = _save_segments(job, uses, task.folder / "segments")
    starts = np.empty(len(examples) + 1, STARTS)
    starts["piece"] = examples.offsets
    starts["token"] = offsets_of(uses["length"])[examples.offsets]
    starts["segment"] = offsets_of(segment_counts)[examples.offsets]
    starts[1:].tofile(task.folder / "examples")

    lengths = np.diff(starts["token"])
    ratios = Ragged(trained, examples.offsets).sums() / lengths if job.rules.masked else np.empty(0)
    histograms = Histograms(
        lengths=length_histogram(_sequence_lengths(job, uses, lengths)),
        mask_ratios=np.histogram(ratios, 10, (0, 1))[0].tolist(),
    )
    summary = SplitSummary(len(examples), int(lengths.sum()), int(trained.sum(dtype=np.int64)), kinds)
    tokens_by_source = sums_by_source(job, uses["source"], uses["length"])
    return Block(
        split, summary, len(uses), int(starts["segment"][-1]), tokens_by_source, histograms, balance_of(job, uses)
    )


def _sequence_lengths(job: Job, uses: np.ndarray, example_lengths: np.ndarray) -> np.ndarray:
    """Returns the lengths that `max_length` bounds: of a pack's rows, and of a prompt with its longer answer."""
    if job.rules.layout:
        return fetch_parts(job.catalog, job.rules.layout, uses).cut_to(job.rules.max_length).sequence_lengths
    return uses["length"] if job.rules.packed else example_lengths


def save_index(steps: Steps, blocks: list[Block], folder: Path) -> dict[str, SplitSummary]:
    """Joins the blocks' arrays in a plan's folder, and returns the summary of each split that has examples."""
    (folder / "index").mkdir()
    save_files(folder / "index", steps.job.catalog.files)
    summaries, placements = {}, []
    for split in dict.fromkeys(block.split for block in blocks if block.summary.examples):
        own = {number: block for number, block in enumerate(blocks) if block.split == split}
        placements += _create_arrays(folder, split, own)
        summaries[split] = _add_summaries([block.summary for block in own.values()])
    steps.run_uncached("save", _place, [(placement,) for placement in placements])
    return summaries


def add_histograms(histograms: list[Histograms]) -> Histograms:
    lengths = sum((Counter(own.lengths) for own in histograms), Counter[int]())
    return Histograms(dict(sorted(lengths.items())), np.sum([own.mask_ratios for own in histograms], axis=0).tolist())


@dataclass(frozen=True)
class _Placement:
    block: int
    targets: dict[str, tuple[Path, int]]  # for each array, its file and the byte at which the block's part goes
    before: dict[str, int]  # the split's tokens, pieces and segments in earlier blocks


def _create_arrays(folder: Path, split: str, blocks: dict[int, Block]) -> list[_Placement]:
    """Creates a split's arrays, and returns where each block goes in them."""
    before = {  # [blocks + 1]
        "token": offsets_of([block.summary.tokens for block in blocks.values()]),
        "piece": offsets_of([block.pieces for block in blocks.values()]),
        "segment": offsets_of([block.segments for block in blocks.values()]),
    }
    examples = 1 + offsets_of([block.summary.examples for block in blocks.values()])  # the first start is all zeros
    entries = {
        "places": before["piece"],
        "pieces": before["piece"],
        "segments": before["segment"],
        "examples": examples,
    }
    targets = {}
    for name, (pattern, dtype) in _ARRAYS.items():
        path = folder / pattern.format(split)
        header_bytes = create_array(path, dtype, int(entries[name][-1]))
        targets[name] = path, header_bytes + entries[name] * dtype.itemsize
    return [
        _Placement(
            number,
            {name: (path, int(offsets[index])) for name, (path, offsets) in targets.items()},
            {field: int(offsets[index]) for field, offsets in before.items()},
        )
        for index, number in enumerate(blocks)
    ]


def _place(job: Job, placement: _Placement) -> None:
    for name, (path, offset) in placement.targets.items():
        array = np.fromfile(job.path("arrange", placement.block, name), _ARRAYS[name][1])
        if name == "examples":
            for field, count in placement.before.items():
                array[field] += count
        write_at(path, offset, array.view(np.uint8))


def _add_summaries(summaries: list[SplitSummary]) -> SplitSummary:
    tokens = sum(summary.tokens for summary in summaries)
    kinds = sum((Counter(summary.tokens_by_kind) for summary in summaries), Counter[str]())
    return SplitSummary(
        examples=sum(summary.examples for summary in summaries),
        tokens=tokens,
        trained_tokens=sum(summary.trained_tokens for summary in summaries),
        tokens_by_kind=dict(kinds) or {"text": tokens},
    )


def _places(uses: np.ndarray) -> np.ndarray:
    places = np.empty(len(uses), PLACE)
    for name in ("shard", "entry", "start"):
        places[name] = uses[name]
    return places


def _origins(job: Job, uses: np.ndarray) -> np.ndarray:
    origins = np.empty(len(uses), ORIGIN)
    origins["file"], origins["row"] = job.catalog.locate(uses["shard"], uses["row"])
    origins["length"] = uses["length"]
    return origins


def _save_segments(job: Job, uses: np.ndarray, path: Path) -> tuple[np.ndarray, np.ndarray, dict[str, int]]:
    """Stores the published segments. Returns each piece's count of them and trained tokens, and the tokens by kind."""
    counts, trained, kinds = np.zeros(len(uses), np.uint32), uses["length"].copy(), Counter[str]()
    has_segments = job.rules.masked or job.rules.sentences
    with path.open("wb") as file:
        for part in in_blocks(len(uses), _SEGMENT_BLOCK) if has_segments else ():
            segments = _segments(job, uses[part])
            counts[part], trained[part] = segments.lengths, trained_counts(segments)
            kinds.update(tokens_by_kind(segments.values))
            segments.values.tofile(file)
    return counts, trained, dict(kinds)


def _segments(job: Job, uses: np.ndarray) -> Ragged:
    """Returns the published segments of each piece. It visits each shard once, and then restores the order."""
    parts, order = [], []
    for number, group in groups_of(uses["shard"]):
        kind = job.kinds[job.catalog.entries[number].source]
        shard, entries = job.catalog.shard(number), uses["entry"][group].astype(np.int64)
        columns = None if shard.columns is None else shard.columns.take(entries)
        parts.append(kind.published_segments(shard.segments.take(entries), columns, uses["length"][group], job.rules))
        order.append(group)
    return Ragged.concatenate(parts, SEGMENT).take(np.argsort(np.concatenate(order)))
