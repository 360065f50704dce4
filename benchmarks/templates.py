"""Chat under models' own templates, all with OLMo-2's vocabulary."""

import re
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

from benchmarks.bench import Bench
from benchmarks.peers import ROW_LENGTH
from sft_assets.formats.freqsft import HEADER_BYTES
from sft_assets.recipe.tokenizer import TokenizerSpec

FREQSFT = {"outputs": "freqsft", "max_length": ROW_LENGTH, "overlong": "truncate", "shuffle": False}
_OF_TRL = {"Qwen3": "qwen3", "Llama 3.1": "llama3_1", "Gemma 3": "gemma3", "gpt-oss": "gptoss"}
_MARKER = re.compile(r"<\|\w+\|>|<\w+_of_turn>")


def require_rows_of_loop(bench: Bench, out: Path) -> None:
    """Stops the run unless our FREQSFT1 files start with the loop's ids and masks."""
    for path, name in ((out, "train.bin"), (Path(f"{out}.mask"), "train.mask.bin")):
        theirs = np.fromfile(path, np.uint8)
        own = np.fromfile(bench.root / "datasets/d/freqsft" / name, np.uint8, len(theirs), offset=HEADER_BYTES)
        if not np.array_equal(theirs, own):
            raise SystemExit("The loop and sft-assets wrote different tokens.")


def own_template(bench: Bench) -> None:
    data, part = bench.chats(500), bench.chats(40)
    for _ in range(bench.runs):
        ours = bench.ours("Chat to FREQSFT1, OLMo-2's template: **sft-assets**", data, bench.recipe(data, FREQSFT))
        slow, out = bench.peer("transformers loop, on a slice", part, "template_loop", bench.tokenizer, part.path)
        require_rows_of_loop(bench, out)
    bench.conclude(f"Chat under OLMo-2's template: {ours.rate / slow.rate:.1f} times the loop's rate.")


def stock_templates(bench: Bench) -> None:
    from huggingface_hub import hf_hub_download

    of_trl = Path(str(distribution("trl").locate_file("trl/chat_templates")))
    paths = {"SmolLM3": Path(hf_hub_download("HuggingFaceTB/SmolLM3-3B", "chat_template.jinja"))}
    paths |= {model: of_trl / f"{name}.jinja" for model, name in _OF_TRL.items()}
    specs = {"`chatml`": TokenizerSpec(name=str(bench.tokenizer), chat_template="chatml")}
    for model, path in paths.items():
        markers = tuple(sorted(set(_MARKER.findall(path.read_text()))))  # which are tokens of the model's own
        specs[f"{model}'s template"] = TokenizerSpec(
            name=str(bench.tokenizer), chat_template=str(path), add_special_tokens=markers
        )
    data, results = bench.chats(500), {}
    for _ in range(bench.runs):
        for name, spec in specs.items():
            tokenizer = bench.frozen(re.sub(r"\W+", "-", f"olmo {name}"), spec)
            results[name] = bench.ours(f"Chat, {name}", data, bench.recipe(data, FREQSFT, {"name": str(tokenizer)}))
    built_in = results.pop("`chatml`")
    times = ", ".join(f"{name} {result.seconds / built_in.seconds:.2f}" for name, result in results.items())
    bench.conclude(f"Times that of `chatml`: {times}.")


TEMPLATE_CASES = (own_template, stock_templates)
