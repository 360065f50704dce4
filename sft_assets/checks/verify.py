"""Check a published dataset against its manifest, or anyone's files against their format."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from sft_assets.checks.example_faults import faults_of_parts
from sft_assets.checks.message_lines import check_lines, origins_of, read_span, spans_of
from sft_assets.checks.row_fates import check_row_table
from sft_assets.checks.vocabulary import Vocabulary, vocabulary_for
from sft_assets.core.batch import BATCH_TOKENS, Batch
from sft_assets.core.errors import Damaged
from sft_assets.core.ragged import Ragged, offsets_of
from sft_assets.formats import megatron, messages
from sft_assets.formats.dataset import Dataset, datasets_without_manifest, find_dataset_folder
from sft_assets.published.example_index import ExampleIndex
from sft_assets.published.manifest import Manifest, read_manifest
from sft_assets.published.row_table import open_row_table
from sft_assets.store.fingerprint import checksum
from sft_assets.store.records import is_damaged

_MAX_BATCH_EXAMPLES = 4096
_REMEDY = (
    "`sft-assets build --repair RECIPE` restores it where it was built, if the recipe is still the same. "
    "If this is a copy, copy it again."
)


@dataclass(frozen=True)
class Findings:
    passed: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


def verify(path: Path, tokenizer: str | None = None) -> Findings:
    findings = Findings()
    if home := find_dataset_folder(path.absolute()):
        if _is_damaged(home / "manifest.json"):
            return Findings(problems=[f"{home / 'manifest.json'} has changed since it was written.", _REMEDY])
        manifest = read_manifest(home)
        files = home / manifest.folder
        changed = list(_changed_files(manifest, files))
        findings.problems.extend([*changed, *_stray_files(manifest, files), *([_REMEDY] if changed else [])])
        if findings.problems:
            return findings
        findings.passed.append(f"{len(manifest.files):,} files match the manifest")
        datasets = [
            Dataset(files / format, format, split, files / "index")
            for format in manifest.formats
            if format != messages.NAME
            for split in manifest.splits
        ]
        chunked = bool(manifest.settings.get("chunk"))
        if messages.NAME in manifest.formats:
            _scan_lines(manifest, files, findings)
        _scan_rows(manifest, files, findings)
    elif (path / "index" / "files.json").exists():
        return Findings(problems=[f"{path / 'manifest.json'} is missing.", _REMEDY])
    else:
        datasets = datasets_without_manifest(path.absolute())
        chunked = False
    vocabulary = vocabulary_for(path, tokenizer)
    if vocabulary is None:
        findings.skipped.append(
            "Stop tokens and BOS were not checked, nor ids where the file gives no vocabulary: pass --tokenizer."
        )
    for dataset in datasets:
        try:
            _scan(dataset, vocabulary, chunked, findings)
        except Damaged as error:
            findings.problems.append(str(error))
    return findings


def _is_damaged(manifest: Path) -> bool:
    """Returns whether a manifest fails its checksum, or is one of ours that was cut short of it."""
    data = manifest.read_bytes()
    return is_damaged(data) or (manifest.with_name("index").is_dir() and not data.rstrip().endswith(b"}"))


def _changed_files(manifest: Manifest, folder: Path) -> Iterator[str]:
    """Yields a message for each file that is missing or changed."""
    for name, entry in manifest.files.items():
        path = folder / name
        if not path.is_file():
            yield f"{path} is missing."
        elif path.stat().st_size != entry.size:
            yield f"{path} has {path.stat().st_size:,} bytes; the manifest says {entry.size:,}."
        elif checksum(path) != entry.xxh128:
            yield f"{path} has changed: its checksum is not the manifest's."


def _stray_files(manifest: Manifest, folder: Path) -> Iterator[str]:
    """Yields a message for each file that is not in the manifest. Megatron keeps its own indices in `<split>/cache`."""
    caches = tuple(f"megatron/{split}/cache/" for split in manifest.splits)
    for format in manifest.formats:
        for path in sorted((folder / format).rglob("[!.]*")):
            name = path.relative_to(folder).as_posix()
            if path.is_file() and name not in manifest.files and not name.startswith(caches):
                yield f"{path} is not in the manifest, and a trainer may read it."


def _scan_lines(manifest: Manifest, folder: Path, findings: Findings) -> None:
    """Compares each line of `messages` with the index."""
    for split in manifest.splits:
        path, index = messages.path_of(folder / messages.NAME, split), ExampleIndex(folder / "index", split)
        try:
            rows, _ = check_lines(path, map(read_span, spans_of(path)), origins_of(index), manifest.has_whole_rows)
            findings.passed.append(f"{messages.NAME}/{split}: {rows:,} rows")
        except Damaged as error:
            findings.problems.append(str(error))


def _scan_rows(manifest: Manifest, folder: Path, findings: Findings) -> None:
    """Compares the row table, if there is one, with the manifest, the index and the ledger."""
    try:
        if (rows := open_row_table(manifest, folder)) is not None:
            check_row_table(rows, manifest, folder)
            findings.passed.append(f"each of {len(rows):,} rows has one fate")
    except Damaged as error:
        findings.problems.append(str(error))


def _scan(dataset: Dataset, vocabulary: Vocabulary | None, chunked: bool, findings: Findings) -> None:
    """Reads every example, and adds to `findings` each kind of fault found, or else a summary."""
    reader = dataset._reader
    if isinstance(reader, megatron.Reader):
        for pair in filter(None, (reader.ids, reader.mask, reader.sequences)):
            pair.check_index()
    vocab_size = reader.vocab_size or (vocabulary.size if vocabulary else None)

    counts = Counter[str]()
    first_example: dict[str, int] = {}
    tokens = trained = 0
    noun = "examples"
    for start, batch in _batches(dataset, chunked):
        # A chunk starts and ends anywhere, so its BOS and stop tokens prove nothing.
        for fault, examples in _faults(batch, vocab_size, None if chunked else vocabulary):
            if len(examples):
                counts[fault] += len(examples)
                first_example.setdefault(fault, start + int(examples[0]))
        noun = batch.parts.layout.plural if batch.parts else noun
        tokens += len(batch.ids.values)
        trained += int(np.count_nonzero(batch.full_mask))

    name = f"{dataset.path.name}/{dataset.split}"
    for fault, count in counts.items():
        findings.problems.append(
            f"{name}: {count:,} of {len(reader):,} {noun} {fault}; the first is {first_example[fault]}."
        )
    if not counts:
        ratio = f", {trained / tokens:.1%} trained" if 0 < trained < tokens else ""
        findings.passed.append(f"{name}: {len(reader):,} {noun}, {tokens:,} tokens{ratio}")


def _batches(dataset: Dataset, chunked: bool) -> Iterator[tuple[int, Batch]]:
    """Yields each batch with the number of its first example.

    The lengths are not known beforehand, so batches start at one example and grow toward `BATCH_TOKENS`.
    """
    start = 0
    step = 1
    while start < len(dataset):
        stop = min(start + step, len(dataset))
        batch = dataset._reader.read(start, stop)
        if dataset._index and dataset.format == "freqsft" and not chunked:  # only the index has its pack boundaries
            dataset._index.check(start, batch.ids.lengths.tolist())
            pieces = dataset._index.pieces_of(start, stop)
            batch = Batch(batch.ids, batch.mask, Ragged(pieces.values["length"], pieces.offsets))
        yield start, batch
        fitting = BATCH_TOKENS * (stop - start) // max(len(batch.ids.values), 1)
        step = min(2 * step, _MAX_BATCH_EXAMPLES, max(fitting, 1))
        start = stop


def _faults(batch: Batch, vocab_size: int | None, vocabulary: Vocabulary | None) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each kind of fault, with the examples that have it."""
    ids, mask = batch.ids, batch.mask
    values = ids.values.astype(np.int64, copy=False)

    def examples_with(is_faulty: np.ndarray) -> np.ndarray:
        return ids.rows_at(np.flatnonzero(is_faulty))

    outside = f"outside the vocabulary of {vocab_size:,}" if vocab_size else "below zero"
    yield f"have an id {outside}", examples_with((values < 0) | (values >= (vocab_size or 2**62)))
    yield "are empty", np.flatnonzero(ids.lengths == 0)
    if mask is not None:
        if len(mask) != len(values):
            raise Damaged("A mask has another length than its ids.")
        yield "have a mask that is neither 0 nor 1", examples_with((mask != 0) & (mask != 1))
    if batch.parts:
        yield from faults_of_parts(batch, batch.parts, vocabulary)
    elif mask is not None:
        trained_counts = Ragged(mask != 0, ids.offsets).sums()
        yield "have nothing trained", np.flatnonzero((trained_counts == 0) & (ids.lengths > 0))
    if vocabulary is None:
        return
    lengths = batch.full_sequences.values
    starts = offsets_of(lengths)[:-1]
    if vocabulary.bos_id is not None:
        yield "start with BOS twice", ids.rows_at(_double_bos(values, starts[lengths > 1], vocabulary.bos_id))
    if mask is not None:
        missed = _untrained_stops(np.isin(values, vocabulary.stop_ids), mask != 0)
        missed[starts[lengths > 0]] = False  # the token before belongs to another sequence
        yield "don't train the stop token after an answer", examples_with(missed)


def _double_bos(ids: np.ndarray, starts: np.ndarray, bos_id: int) -> np.ndarray:
    """Returns those of `starts` at which two BOS tokens stand."""
    return starts[(ids[starts] == bos_id) & (ids[starts + 1] == bos_id)]


def _untrained_stops(is_stop: np.ndarray, is_trained: np.ndarray) -> np.ndarray:
    """Marks each stop token that is not trained, straight after a trained token that is no stop itself."""
    # The arguments and the result are [tokens].
    follows_answer = is_trained[:-1] & ~is_stop[:-1]
    return np.append(False, is_stop[1:] & ~is_trained[1:] & follows_answer)
