"""The formats that trainers read. To add one, write a module and list it here."""

from sft_assets.core.layouts import ALL_KINDS
from sft_assets.formats import freqsft, jsonl, llama_factory, mds, megatron, megatron_bridge, messages, olmo, parquet
from sft_assets.formats.base import Format, Untokenized

FORMATS = {
    "freqsft": Format(freqsft.Writer, freqsft.Reader, "FREQSFT1: padded rows of ids, with a mask file."),
    "megatron": Format(megatron.Writer, megatron.Reader, "Megatron's MMIDIDX pair, with a second pair for a mask."),
    "parquet": Format(
        parquet.Writer, parquet.Reader, "Parquet shards of token ids, in the columns of TRL.", kinds=ALL_KINDS
    ),
    "jsonl": Format(jsonl.Writer, jsonl.Reader, "JSON Lines of token_ids, with each example's source."),
    "olmo": Format(olmo.Writer, olmo.Reader, "OLMo-core's raw arrays of ids and label masks."),
    "megatron_bridge": Format(
        megatron_bridge.Writer, megatron_bridge.Reader, "Megatron-Bridge's packed Parquet, with a shifted mask."
    ),
    "llama_factory": Format(
        llama_factory.Writer,
        llama_factory.Reader,
        "A folder for LLaMA-Factory's tokenized_path.",
        kinds=llama_factory.KINDS,
    ),
    "mds": Format(mds.Writer, mds.Reader, "MosaicML shards of tokens or turns, for llm-foundry."),
}
# All that a dataset's `outputs` can name. Those of `FORMATS` hold tokens, and come first.
OUTPUTS: dict[str, Format | Untokenized] = {
    **FORMATS,
    messages.NAME: Untokenized(messages.Writer, "JSON Lines of the rows, untokenized, in OpenAI's shape."),
}
