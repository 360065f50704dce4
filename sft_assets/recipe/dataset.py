"""An entry of the recipe's `datasets`."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, create_model, model_validator

from sft_assets.core.dataset_rules import DEFAULT_MAX_LENGTH
from sft_assets.formats import OUTPUTS
from sft_assets.formats.base import Format, ShardedWriter, Untokenized
from sft_assets.recipe.curation import Decontaminate, Dedup
from sft_assets.recipe.mix import MAX_EPOCHS, Size, TotalTokens, ValidationSetting
from sft_assets.recipe.section import Length, Section, Strings, Weight, listed, not_empty

TrainedKind = Literal["assistant", "reasoning", "tool_call"]


class OutputOptions(Section):
    """A format with nothing to set."""


class ShardedOptions(OutputOptions):
    shards: PositiveInt | None = None


class BridgeOptions(ShardedOptions):
    pad_seq_to_mult: PositiveInt = 1


class _Outputs(Section):
    @model_validator(mode="before")
    @classmethod
    def _from_list(cls, data: Any) -> Any:
        if isinstance(data, list):
            data = dict.fromkeys(map(str, data))
        if not data:
            raise ValueError(f"name at least one format: {', '.join(cls.model_fields)}.")
        if isinstance(data, dict):
            return {name: {} if options is None else options for name, options in data.items()}
        return data

    @property
    def chosen(self) -> dict[str, OutputOptions]:
        return {name: options for name, options in self if options is not None}


_OWN_OPTIONS: dict[str, type[OutputOptions]] = {"megatron_bridge": BridgeOptions}


def _options_of(name: str, format: Format | Untokenized) -> Any:
    usual = ShardedOptions if issubclass(format.writer, ShardedWriter) else OutputOptions
    return _OWN_OPTIONS.get(name, usual) | None, None


if TYPE_CHECKING:
    Outputs = _Outputs
else:  # with a key for each format
    Outputs = create_model(
        "Outputs", __base__=_Outputs, **{name: _options_of(name, own) for name, own in OUTPUTS.items()}
    )


class DatasetSpec(Section):
    sources: Annotated[Strings, AfterValidator(not_empty)]
    outputs: Annotated[Outputs, BeforeValidator(listed, json_schema_input_type=Outputs | list[str] | str)]
    tokenizer: str | None = None  # a name under the recipe's `tokenizers`
    max_length: Length | None = None
    overlong: Literal["turns", "truncate", "drop", "split"] = "turns"
    train_on: Annotated[
        tuple[TrainedKind, ...],
        BeforeValidator(listed, json_schema_input_type=list[TrainedKind] | TrainedKind),
        AfterValidator(not_empty),
    ] = ("assistant", "reasoning", "tool_call")
    train_turns: Literal["all", "last"] = "all"
    pack: bool = False
    dedup: Dedup = False
    decontaminate: Decontaminate = None
    repeat: dict[str, Weight] = {}
    shares: dict[str, Weight] = {}
    total_tokens: TotalTokens = None
    shares_count: Literal["tokens", "trained_tokens"] = "tokens"
    validation: ValidationSetting = 0
    sample: dict[str, Size] = {}
    epochs: Annotated[int, Field(gt=0, le=MAX_EPOCHS)] = 1
    shuffle: bool = True
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 42
    bos: bool = False
    eos: bool = True
    chunk: Length | None = None
    wrap: bool = True

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.repeat and self.shares:
            raise ValueError("weigh the sources with `repeat` or with `shares`, not both.")
        if bool(self.shares) != (self.total_tokens is not None):
            raise ValueError("`shares` and `total_tokens` go together: give both.")
        if self.chunk and (self.pack or self.max_length):
            raise ValueError("`chunk` already fixes the length. Remove `max_length` and `pack`.")
        if self.pad_multiple > 1 and (not self.pack or (self.max_length or DEFAULT_MAX_LENGTH) % self.pad_multiple):
            raise ValueError(
                f"`pad_seq_to_mult` needs `pack: true`, and a `max_length` that is a multiple of {self.pad_multiple}."
            )
        return self

    @property
    def pad_multiple(self) -> int:
        """What Megatron-Bridge pads each sequence of a pack to a multiple of."""
        return getattr(self.outputs.chosen.get("megatron_bridge"), "pad_seq_to_mult", 1)
