"""What a worker does in the tokenizing stage: one unit to one shard."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from sft_assets.core.errors import UserError
from sft_assets.kinds.base import RowKind
from sft_assets.recipe.checks import Checks
from sft_assets.recipe.source import SourceSpec
from sft_assets.rows.rules.base import RuleFailed
from sft_assets.shards.source_index import ShardRecord
from sft_assets.shards.unit_encoder import UnitEncoder
from sft_assets.sources.files import DataFile
from sft_assets.sources.raw import Shape
from sft_assets.sources.units import Unit, naming_file_in_errors, out_of_memory
from sft_assets.store.atomic import save_record
from sft_assets.store.root import Root
from sft_assets.tokenizer.frozen import FrozenTokenizer
from sft_assets.tokenizer.text_encoder import EngineMismatch, TextEncoder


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


def tokenize_unit(task: UnitTask) -> UnitResult:
    """Saves a unit's shard and returns its record, or returns why it has none."""

    def read_items() -> Iterator[Any]:
        with naming_file_in_errors(task.file):
            yield from task.unit.rows()

    result = UnitResult(task.file_key, task.unit.size, task.number)
    text_encoder = None
    try:
        text_encoder = _text_encoder_of(task.encoder)
        encoder = _unit_encoder(task.encoder, text_encoder)
        encoded = encoder.encode(read_items(), task.unit.size, task.unit.notes, task.checks)
        with naming_file_in_errors(task.file):
            task.file.require_unchanged()
    except RuleFailed as failure:
        result = replace(result, error=str(failure), rule_failure=RuleFailed(failure.problem, failure.row))
    except UserError as error:
        result = replace(result, error=str(error))
    except MemoryError:
        result = replace(result, error=str(out_of_memory(task.file)))
    except EngineMismatch:
        pass  # the text encoder has kept it
    if text_encoder and text_encoder.mismatch:
        _text_encoder.cache_clear()
        return replace(result, mismatch=text_encoder.mismatch, vocabulary=text_encoder.info.vocabulary_fingerprint)
    if result.error:
        return result

    root, name = task.encoder.root, shard_name(task.file_key, task.number)
    record = ShardRecord(name, encoded.shard.save(root.shards / name), encoded.span, encoded.tally)
    save_record(record_path(root, task.file_key, task.number), record)
    return replace(result, record=record)


@lru_cache(maxsize=4)
def _unit_encoder(encoder: EncoderSpec, text_encoder: TextEncoder) -> UnitEncoder:
    return UnitEncoder(text_encoder, encoder.kind, encoder.spec, encoder.shape)


def _text_encoder_of(encoder: EncoderSpec) -> TextEncoder:
    return _text_encoder(encoder.root.tokenizer, encoder.tokenizer_fingerprint, encoder.distrusted)


@lru_cache(maxsize=1)
def _text_encoder(folder: Path, fingerprint: str, distrusted: tuple[str, ...]) -> TextEncoder:
    return TextEncoder(FrozenTokenizer.load(folder), distrusted)
