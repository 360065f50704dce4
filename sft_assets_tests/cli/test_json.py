import json
from importlib.metadata import version

import pytest

from sft_assets.cli.build import run_build
from sft_assets.cli.document import Failed
from sft_assets.cli.preview import show_preview
from sft_assets.core.errors import UserError
from sft_assets_tests.support.chats import A, U, chat, numbered_chats
from sft_assets_tests.support.workspace import run_cli

NOISY = "import os\nprint('imported')\ndef clean(row):\n    print('{')\n    os.write(1, b'}')\n    return row\n"
UNANSWERED = chat(U("Anyone?"))


def test_a_build_that_partly_fails_prints_one_document_whatever_a_transform_prints(space):
    space.write("hooks.py", NOISY)
    space.source("s", numbered_chats(2), transform="hooks.py:clean")
    space.source("bad", [*numbered_chats(1), UNANSWERED], file="\x1b[2Jé.jsonl")
    space.dataset["sources"] = ["s"]
    space.recipe["datasets"]["other"] = {"sources": "bad", "outputs": "jsonl"}
    result = run_cli("build", space.save(), "--json")
    document = json.loads(result.stdout)
    assert (result.returncode, document["ok"], list(document["datasets"])) == (1, False, ["d"])
    assert "bad: reject_rate failed: 1 of 2 rows" in document["error"]
    assert "\x1b[2Jé.jsonl" in document["error"]
    assert (result.stdout.isascii(), "\x1b" in result.stdout, "imported" in result.stderr) == (True, False, True)
    assert document["datasets"]["d"]["manifest"]["splits"] == space.manifest["splits"]


def test_a_wrong_flag_gets_a_document_and_exit_code_2():
    result = run_cli("verify", "--json", "--nope")
    assert (result.returncode, json.loads(result.stdout)["error"]) == (2, "No such option: --nope")


def test_the_version_is_the_packages():
    assert run_cli("--version").stdout == f"sft-assets {version('sft-assets')}\n"


def test_check_builds_nothing_and_fails_until_all_is_up_to_date(space):
    space.source("s", numbered_chats(2))
    with pytest.raises(Failed) as raised:
        run_build(space.save(), [], [], dry_run=False, check=True)
    assert [stale.name for stale in raised.value.document["pending"]] == ["tokenizer", "tokens[s]", "d"]
    assert not space.root.exists()
    assert run_build(space.build().save(), [], [], dry_run=False, check=True) == {"up_to_date": True, "pending": []}


@pytest.mark.parametrize(
    ("rows", "keys", "settings", "message"),
    [
        ([UNANSWERED] * 3, {}, {}, "s: reject_rate would fail: 3 of 3 rows"),
        ([UNANSWERED, *numbered_chats(9)], {}, {}, "s: reject_rate would fail: 1 of 10 rows"),
        ([UNANSWERED] * 1500, {}, {}, "s: reject_rate would fail, by its first 1,000 rows"),
        (numbered_chats(3), {"checks": {"mask_ratio": {"min": 0.9}}}, {}, "s: mask_ratio would fail"),
        (numbered_chats(3), {"where": "false"}, {}, "no training examples. Every row is rejected or filtered."),
        (numbered_chats(3), {}, {"max_length": 4, "overlong": "drop"}, "Every row is too long"),
        (numbered_chats(3), {}, {"validation": {"rows": 3}}, "`validation` takes all the rows"),
        ([{"text": "Short."}], {}, {"chunk": 99}, "No source has 99 tokens"),
    ],
)
def test_preview_fails_where_the_build_does(space, rows, keys, settings, message):
    space.source("s", rows, **keys)
    space.dataset |= settings
    with pytest.raises(Failed, match=message) as raised:
        show_preview(space.save(), [], 0)
    assert raised.value.document["sources"]["s"]["rows"] == len(rows)
    with pytest.raises(UserError):
        space.build()


@pytest.mark.parametrize("bad", [4, 10])
def test_preview_only_warns_of_a_bad_start_that_the_build_survives(space, monkeypatch, bad):
    monkeypatch.setattr("sft_assets.views.estimate._SAMPLE_ROWS", 10)
    space.source("s", [UNANSWERED] * bad + [chat(U("Hi"), A("Hello"))] * 300)
    warning = show_preview(space.save(), [], 0)["sources"]["s"]["warnings"][-1]
    assert warning.startswith("s: reject_rate may fail, by its first")
    assert len(space.build().rejected) == bad


def test_preview_reads_a_dataset_with_its_own_tokenizer(space, toy):
    space.source("s", [chat(U("Hi"), A("Hello"))])
    space.recipe |= {"tokenizer": {"name": str(toy)}, "tokenizers": {"t": space.recipe["tokenizer"]}}
    space.dataset["tokenizer"] = "t"
    document = show_preview(space.save(), [], 1)
    [segments] = document["sources"]["t/tokens[s]"]["examples"]
    assert [own["text"] for own in segments if own["trained"]] == ["Hello", "<|im_end|>"]
    assert document["datasets"]["d"]["tokens"] == len(space.build().ids()[0])


@pytest.mark.parametrize(("rows", "is_whole"), [(5, True), (15, True), (25, False)])
def test_preview_knows_whether_it_read_a_file_to_its_end(space, monkeypatch, rows, is_whole):
    monkeypatch.setattr("sft_assets.views.estimate._SAMPLE_BYTES", 1000)  # it reads twice that
    space.source("s", [{"text": "a" * 87}] * rows)  # of 100 bytes each
    source = show_preview(space.save(), [], 0)["sources"]["s"]
    assert (source["whole"], source["read"] == rows) == (is_whole, is_whole)
