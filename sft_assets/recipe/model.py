"""Every key of the recipe. Descriptions are in docs/recipe.md."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveInt,
    model_validator,
)

from sft_assets.recipe.section import Length, Name, Section, Share, Strings, Weight, check_encoding, listed, not_empty

BUILT_IN_TEMPLATES = ("chatml", "freqformer")
Role = Literal["system", "user", "assistant", "tool"]
TrainedKind = Literal["assistant", "reasoning", "tool_call"]


class TokenizerSpec(Section):
    name: str
    revision: str | None = None
    chat_template: str = "tokenizer"
    add_special_tokens: Strings = ()
    reference: Literal["tokenizer.json", "transformers"] | None = None
    trust_remote_code: bool = False


class MaskRatio(Section):
    min: Share = 0.01
    max: Share = 0.999

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"`min` ({self.min}) is above `max` ({self.max}).")
        return self


class Checks(Section):
    mask_ratio: MaskRatio = MaskRatio()
    max_rejected: Share = 0.05


class ChatOptions(Section):
    """How a row becomes labelled tokens. `ChatEncoder` takes the same keys."""

    column: str | None = None
    dialect: str | None = None
    prompt: str | None = None
    completion: str | None = None
    as_chat: bool = False
    role_field: str | None = None
    content_field: str | None = None
    roles: dict[str, Role] = {}
    template_args: dict[str, Any] = {}
    reasoning: Literal["template", "inline", "drop"] = "template"
    split_turns: bool = False
    special_tokens_in_text: Literal["text", "parse"] = "text"

    @model_validator(mode="after")
    def _paired(self) -> Self:
        if (self.prompt is None) != (self.completion is None):
            raise ValueError("`prompt` and `completion` go together: name both columns.")
        return self


class FileOptions(Section):
    """How a file becomes rows. Each of these is detected unless it is given."""

    format: Literal["json", "jsonl", "parquet", "arrow", "csv", "text"] | None = None
    encoding: Annotated[str, AfterValidator(check_encoding)] | None = None
    field: str | None = None
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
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


class SourceSpec(ChatOptions, FileOptions, TextOptions):
    path: str | None = None
    hub: str | None = None
    config: str | None = None
    split: Strings | None = None
    revision: str | None = None
    subsets: Strings | None = None
    limit: PositiveInt | None = None
    checks: Checks | None = None

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if (self.path is None) == (self.hub is None):
            raise ValueError("a source needs either `path` or `hub`.")
        if self.path is not None and self.revision is not None:
            raise ValueError("`revision` is for `hub` sources.")
        if self.split_sentences and self.keep_empty:
            raise ValueError("an empty document has no sentence: remove `keep_empty`.")
        if sum(bool(way) for way in (self.column, self.columns, self.text_template)) > 1:
            raise ValueError("give one of `column`, `columns` and `text_template`.")
        return self

    @property
    def chat_options(self) -> ChatOptions:
        return ChatOptions(**self.model_dump(include=set(ChatOptions.model_fields)))

    @property
    def reading(self) -> dict[str, Any]:
        """The keys that decide what a file's rows become, for fingerprints."""
        return self.model_dump(
            include={*ChatOptions.model_fields, *FileOptions.model_fields, *TextOptions.model_fields}
        )


class OutputOptions(Section):
    """A format with nothing to set."""


class ShardedOptions(OutputOptions):
    shards: PositiveInt | None = None


class Outputs(Section):
    freqsft: OutputOptions | None = None
    megatron: OutputOptions | None = None
    parquet: ShardedOptions | None = None
    jsonl: OutputOptions | None = None
    olmo: ShardedOptions | None = None
    megatron_bridge: ShardedOptions | None = None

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


class DatasetSpec(Section):
    sources: Annotated[Strings, AfterValidator(not_empty)]
    outputs: Annotated[Outputs, BeforeValidator(listed, json_schema_input_type=Outputs | list[str] | str)]
    max_length: Length | None = None
    overlong: Literal["turns", "truncate", "drop"] = "turns"
    train_on: Annotated[
        tuple[TrainedKind, ...],
        BeforeValidator(listed, json_schema_input_type=list[TrainedKind] | TrainedKind),
        AfterValidator(not_empty),
    ] = (
        "assistant",
        "reasoning",
        "tool_call",
    )
    train_turns: Literal["all", "last"] = "all"
    pack: bool = False
    dedup: bool = False
    repeat: dict[str, Weight] = {}
    shares: dict[str, Weight] = {}
    total_tokens: PositiveInt | None = None
    shares_count: Literal["tokens", "trained_tokens"] = "tokens"
    validation: Annotated[float, Field(ge=0, lt=1)] = 0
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
        return self


class Recipe(Section):
    root: str = "out"
    workers: PositiveInt | Literal["auto"] = "auto"
    executor: Literal["local", "ray"] = "local"
    schedule: str = "0 2 * * *"
    tokenizer: TokenizerSpec
    sources: Annotated[dict[Name, SourceSpec], Field(min_length=1)]
    checks: Checks = Checks()
    datasets: Annotated[dict[Name, DatasetSpec], Field(min_length=1)]

    @model_validator(mode="after")
    def _distinct_datasets(self) -> Self:
        seen: dict[str, str] = {}
        for name in self.datasets:
            if (other := seen.setdefault(name.lower().replace("-", "_"), name)) != name:
                raise ValueError(f"datasets: `{name}` and `{other}` differ too little to be told apart everywhere.")
        return self

    def checks_for(self, source: SourceSpec) -> Checks:
        """The recipe's checks, with the figures that the source sets for itself."""
        own = source.checks or Checks()
        ratio = self.checks.mask_ratio.model_copy(update=own.mask_ratio.model_dump(exclude_unset=True))
        rejected = own if "max_rejected" in own.model_fields_set else self.checks
        return Checks(mask_ratio=ratio, max_rejected=rejected.max_rejected)

    def anchored_at(self, folder: Path) -> "Recipe":
        """The same recipe with its relative paths starting at `folder`."""

        def anchor(path: str) -> str:
            path = path.removeprefix("file://")
            return path if "://" in path else str(folder / Path(path).expanduser())

        name, template = self.tokenizer.name, self.tokenizer.chat_template
        is_folder = name.startswith((".", "~")) or Path(anchor(name)).is_dir()
        is_file = template not in ("tokenizer", *BUILT_IN_TEMPLATES)
        tokenizer = self.tokenizer.model_copy(
            update={
                "name": anchor(name) if is_folder else name,
                "chat_template": anchor(template) if is_file else template,
            }
        )
        sources = {
            key: source.model_copy(update={"path": anchor(source.path)}) if source.path else source
            for key, source in self.sources.items()
        }
        return self.model_copy(update={"root": anchor(self.root), "tokenizer": tokenizer, "sources": sources})
