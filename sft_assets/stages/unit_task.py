"""What a worker does in the tokenizing stage: units to shards."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from sft_assets.core.errors import UserError
from sft_assets.kinds.base import RowKind
from sft_assets.recipe.checks import Checks
from sft_assets.recipe.source import SourceSpec
from sft_assets.rows.rules.base import RuleFailed
from sft_assets.shards.bundles import save_bundle
from sft_assets.shards.source_index import UNITS, ShardRecord
from sft_assets.shards.unit_encoder import EncodedUnit, UnitBatches, UnitEncoder
from sft_assets.sources.files import DataFile
from sft_assets.sources.raw import Shape
from sft_assets.sources.readers import read_batches
from sft_assets.sources.units import Batch, Unit, naming_file_in_errors, out_of_memory
from sft_assets.store.atomic import save_record
from sft_assets.store.root import Root
from sft_assets.tokenizer.frozen import FrozenTokenizer
from sft_assets.tokenizer.text_encoder import EngineMismatch, TextEncoder

_FEWEST_IN_A_BUNDLE = 8


@dataclass(frozen=True)
class EncoderSpec:
    """How to make a source's encoder. A worker keeps what it made for as long as the two fingerprints hold."""

    root: Root
    tokenizer_fingerprint: str
    settings_fingerprint: str
    kind: RowKind = field(compare=False)
    spec: SourceSpec = field(compare=False)
    shape: Shape = field(compare=False)
    distrusted: tuple[str, ...] = ()  # engines


@dataclass(frozen=True)
class UnitTask:
    encoder: EncoderSpec
    file: DataFile
    file_key: str
    number: int
    unit: Unit
    checks: Checks | None = None
    is_small_file: bool = False  # the unit is all of its file, and may share a bundle

    def batches(self, text_column: str | None) -> Iterator[Batch]:
        with naming_file_in_errors(self.file):
            yield from read_batches(self.unit, text_column)
            self.file.require_unchanged()


@dataclass(frozen=True)
class UnitResult:
    file_key: str
    size: int
    number: int = 0
    record: ShardRecord | None = None  # the driver's own view of a shared disk may lag
    error: str | None = None
    rule_failure: RuleFailed | None = None  # the error, if it is a rule's, with its row's number in the unit
    mismatch: EngineMismatch | None = None  # then no shard was saved
    vocabulary: str = ""  # the fingerprint of the one for which the engine was wrong


def shard_name(file_key: str, number: int) -> str:
    return f"{file_key}/{number:06d}.arrow"


def record_path(root: Root, file_key: str, number: int) -> Path:
    return root.shards / f"{file_key}/{number:06d}.json"


def tokenize_units(tasks: list[UnitTask]) -> list[UnitResult]:
    """Saves the shard of each unit, and returns its record or why it has none. Many small files make a bundle."""
    small_files = defaultdict(list)
    for task in tasks:
        if task.is_small_file and task.encoder.kind.encodes_rows_apart:
            small_files[task.encoder].append(task)
    bundles = [own for own in small_files.values() if len(own) >= _FEWEST_IN_A_BUNDLE]
    bundled = {task.file_key for bundle in bundles for task in bundle}
    alone = [[task] for task in tasks if task.file_key not in bundled]
    return [result for group in (*bundles, *alone) for result in _tokenize_together(group)]


def _tokenize_together(tasks: list[UnitTask]) -> list[UnitResult]:
    first = tasks[0]
    result = UnitResult(first.file_key, first.unit.size, first.number)
    text_encoder = None
    try:
        text_encoder = _text_encoder_of(first.encoder)
        encoder = _unit_encoder(first.encoder, text_encoder)
        text_column = None if first.is_small_file else encoder.text_column  # a `TextBatch` can't be joined to others
        inputs = [UnitBatches(task.batches(text_column), task.unit.size, task.unit.notes) for task in tasks]
        encoded = encoder.encode_together(inputs, first.checks)
    except RuleFailed as failure:
        result = replace(result, error=str(failure), rule_failure=RuleFailed(failure.problem, failure.row))
    except UserError as error:
        result = replace(result, error=str(error))
    except MemoryError:
        result = replace(result, error=str(out_of_memory(first.file)))
    except EngineMismatch:
        pass  # the text encoder has kept it
    if text_encoder and text_encoder.mismatch:
        _text_encoder.cache_clear()
        return [replace(result, mismatch=text_encoder.mismatch, vocabulary=text_encoder.info.vocabulary_fingerprint)]
    if result.error and len(tasks) > 1:  # one by one, they show whose error it is
        return [own for task in tasks for own in _tokenize_together([task])]
    if result.error:
        return [result]
    records = _save(tasks, encoded)
    return [UnitResult(task.file_key, task.unit.size, task.number, records[task.file_key]) for task in tasks]


def _save(tasks: list[UnitTask], encoded: list[EncodedUnit]) -> dict[str, ShardRecord]:
    """Saves one unit in the folder of its file, or several as a bundle. Returns the records by the files' keys."""
    task, unit, root = tasks[0], encoded[0], tasks[0].encoder.root
    if len(tasks) > 1:
        by_key = {task.file_key: unit for task, unit in zip(tasks, encoded, strict=True)}
        return save_bundle(by_key, task.encoder.settings_fingerprint, root)
    name = shard_name(task.file_key, task.number)
    record = ShardRecord(name, unit.shard.save(root.shards / name), unit.span, unit.tally)
    save_record(record_path(root, task.file_key, task.number), record)
    if task.is_small_file:
        save_record(root.shards / task.file_key / UNITS, 1)
    return {task.file_key: record}


@lru_cache(maxsize=4)
def _unit_encoder(encoder: EncoderSpec, text_encoder: TextEncoder) -> UnitEncoder:
    return UnitEncoder(text_encoder, encoder.kind, encoder.spec, encoder.shape)


def _text_encoder_of(encoder: EncoderSpec) -> TextEncoder:
    return _text_encoder(encoder.root.tokenizer, encoder.tokenizer_fingerprint, encoder.distrusted)


@lru_cache(maxsize=1)
def _text_encoder(folder: Path, fingerprint: str, distrusted: tuple[str, ...]) -> TextEncoder:
    return TextEncoder(FrozenTokenizer.load(folder), distrusted)
