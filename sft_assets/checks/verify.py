"""Check a published dataset against its manifest, or anyone's files against their format."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from sft_assets.checks.example_faults import faults_of
from sft_assets.checks.message_lines import check_lines, planned_origins, read_span, spans_of
from sft_assets.checks.row_fates import check_row_table
from sft_assets.checks.vocabulary import Vocabulary, vocabulary_for
from sft_assets.core.batch import BATCH_TOKENS, Batch
from sft_assets.core.errors import Damaged
from sft_assets.core.ragged import Ragged
from sft_assets.formats import megatron, messages
from sft_assets.formats.dataset import Dataset, datasets_without_manifest, find_dataset_folder
from sft_assets.published.example_index import ExampleIndex
from sft_assets.published.manifest import Manifest, read_manifest
from sft_assets.published.row_table import open_row_table
from sft_assets.store.fingerprint import checksum
from sft_assets.store.records import is_damaged

_MAX_BATCH_EXAMPLES = 4096
_NO_TOKENIZER = "Stop tokens and BOS were not checked, nor ids where the file gives no vocabulary: pass --tokenizer."
_REMEDY = (
    "`sft-assets build --repair RECIPE` restores it where it was built, if the recipe is still the same. "
    "If this is a copy, copy it again."
)


@dataclass(frozen=True)
class Verification:
    passed: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    @contextmanager
    def noting_damage(self) -> Iterator[None]:
        try:
            yield
        except Damaged as error:
            self.problems.append(str(error))


def verify(path: Path, tokenizer: str | None = None) -> Verification:
    result = Verification()
    if home := find_dataset_folder(path.absolute()):
        if _is_damaged(home / "manifest.json"):
            return Verification(problems=[f"{home / 'manifest.json'} has changed since it was written.", _REMEDY])
        manifest = read_manifest(home)
        folder = home / manifest.folder
        if problems := _problems_of_files(manifest, folder):
            return Verification(problems=problems)
        result.passed.append(f"{len(manifest.files):,} files match the manifest")
        datasets, chunked = _outputs_of_tokens(manifest, folder), bool(manifest.settings.get("chunk"))
        if messages.NAME in manifest.formats:
            _scan_lines(manifest, folder, result)
        _scan_rows(manifest, folder, result)
    elif (path / "index" / "files.json").exists():
        return Verification(problems=[f"{path / 'manifest.json'} is missing.", _REMEDY])
    else:
        datasets, chunked = datasets_without_manifest(path.absolute()), False

    vocabulary = vocabulary_for(path, tokenizer)
    if vocabulary is None:
        result.skipped.append(_NO_TOKENIZER)
    for dataset in datasets:
        with result.noting_damage():
            _scan(dataset, vocabulary, chunked, result)
    return result


def _outputs_of_tokens(manifest: Manifest, folder: Path) -> list[Dataset]:
    formats = [format for format in manifest.formats if format != messages.NAME]
    return [Dataset(folder / own, own, split, folder / "index") for own in formats for split in manifest.splits]


def _problems_of_files(manifest: Manifest, folder: Path) -> list[str]:
    changed = list(_changed_files(manifest, folder))
    remedy = [_REMEDY] if changed else []
    return [*changed, *_stray_files(manifest, folder), *remedy]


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


def _scan_lines(manifest: Manifest, folder: Path, result: Verification) -> None:
    """Compares each line of `messages` with the index."""
    for split in manifest.splits:
        path, index = messages.path_of(folder / messages.NAME, split), ExampleIndex(folder / "index", split)
        with result.noting_damage():
            rows, _ = check_lines(path, map(read_span, spans_of(path)), planned_origins(index), manifest.has_whole_rows)
            result.passed.append(f"{messages.NAME}/{split}: {rows:,} rows")


def _scan_rows(manifest: Manifest, folder: Path, result: Verification) -> None:
    """Compares the row table, if there is one, with the manifest, the index and the ledger."""
    with result.noting_damage():
        if (rows := open_row_table(manifest, folder)) is not None:
            check_row_table(rows, manifest, folder)
            result.passed.append(f"each of {len(rows):,} rows has one fate")


def _scan(dataset: Dataset, vocabulary: Vocabulary | None, chunked: bool, result: Verification) -> None:
    """Reads every example, and adds to `result` each kind of fault found, or else a summary."""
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
        for fault, examples in faults_of(batch, vocab_size, None if chunked else vocabulary):
            if len(examples):
                counts[fault] += len(examples)
                first_example.setdefault(fault, start + int(examples[0]))
        noun = batch.parts.layout.plural if batch.parts else noun
        tokens += len(batch.ids.values)
        trained += int(np.count_nonzero(batch.full_mask))

    name = f"{dataset.path.name}/{dataset.split}"
    for fault, count in counts.items():
        result.problems.append(
            f"{name}: {count:,} of {len(reader):,} {noun} {fault}; the first is {first_example[fault]}."
        )
    if not counts:
        ratio = f", {trained / tokens:.1%} trained" if 0 < trained < tokens else ""
        result.passed.append(f"{name}: {len(reader):,} {noun}, {tokens:,} tokens{ratio}")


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
