import json
import shutil

import pytest

from sft_assets.cli.inspect import run_inspect
from sft_assets.core.errors import UserError
from sft_assets_tests.support.chats import A, S, T, U, call, chat
from sft_assets_tests.support.tokenizers import trl_template
from sft_assets_tests.support.workspace import run_cli

ROW = chat(
    S("Be brief."), U("Tea?"), A("On it.", reasoning="Hm.", tool_calls=[call("brew", {"cups": 2})]), T("ok"), A("Done.")
)


@pytest.fixture
def inspect():
    def run(path, tokenizer=None):
        return json.loads(json.dumps(run_inspect(path, "0", tokenizer and str(tokenizer), None, as_json=True)))

    return run


def texts(shown):
    return [(segment["kind"], segment["text"].strip()) for segment in shown["segments"] if segment["kind"] != "markup"]


def test_the_prompt_shows_segments_plain_text_and_mistakes(space):
    space.source("s", [chat(U("\x1b]0;x\x07[red]"), A("Hi"))])
    result = run_cli("inspect", space.build().published, input="0\n0-d\n7\nq\n0\n")
    assert result.stdout.count("example 0:") == 1
    assert "from s, s.jsonl, row 1" in result.stdout
    assert [line.split()[:3] for line in result.stdout.splitlines() if line.startswith("+")] == [
        ["+", "assistant", "2"],
        ["+", "end_of_turn", "1"],
    ]
    assert "<|im_start|>user\n\\x1b]0;x\\x07[red]<|im_end|>" in result.stdout
    assert "\x1b" not in result.stdout
    assert "'7' is not an index from 0 to 0" in result.stderr


def test_the_four_totals(space, inspect):
    space.source("s", [ROW])
    shown = inspect(space.build().published)
    size = {
        kind: sum(s["stop"] - s["start"] for s in shown["segments"] if s["kind"] == kind)
        for kind in ("assistant", "tool_call", "reasoning")
    }
    text, calls, thought = size.values()
    assert list(shown["totals"].values()) == [text, text + calls, text + thought, sum(shown["loss_mask"]) - 2]


@pytest.mark.parametrize("format", ["freqsft", "megatron"])
def test_another_tools_files_are_segmented_by_their_markers(space, inspect, format):
    space.recipe["tokenizer"]["chat_template"] = str(space.write("t.jinja", trl_template("qwen3")))
    space.source("s", [ROW])
    own = inspect(space.build(outputs=[format], max_length=300).published)
    copy = shutil.copytree(space.published / format, space.folder / "foreign")
    for path in copy.glob("*.mask.*") if format == "megatron" else ():
        path.unlink()
    foreign = inspect(copy / "train.bin", space.root / "tokenizer")
    assert (foreign["input_ids"], foreign["origins"]) == (own["input_ids"], [])
    assert texts(foreign) == [
        (kind, f"<tool_response>\n{text}\n</tool_response>" if kind == "tool_result" else text)
        for kind, text in texts(own)
    ]


@pytest.mark.parametrize("template", ["llama3", "gemma", "mistral_v3", "phi3"])
def test_the_markers_come_from_the_tokenizer(space, inspect, template):
    added = [
        "<|eot_id|>",
        "<|start_header_id|>",
        "<|end_header_id|>",
        "<start_of_turn>",
        "<end_of_turn>",
        "[INST]",
        "[/INST]",
        "<|end|>",
    ]
    space.recipe["tokenizer"] |= {
        "chat_template": str(space.write("t.jinja", trl_template(template))),
        "add_special_tokens": added,
    }
    space.source("s", [chat(U("One?"), A("Yes."), U("Two?"), A("No."))])
    own = inspect(space.build().published)
    assert texts(
        inspect(shutil.copytree(space.published / "megatron", space.folder / "foreign"), space.root / "tokenizer")
    ) == texts(own)


def test_the_wrong_tokenizer_is_named(space, inspect, toy):
    space.source("s", [ROW])
    with pytest.raises(UserError, match="the tokenizer has 15"):
        inspect(space.build().published, toy)
