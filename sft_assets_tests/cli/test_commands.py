import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from sft_assets_tests.support.chats import A, U, chat, numbered_chats
from sft_assets_tests.support.workspace import call_cli, run_cli


def test_init_then_build_then_nothing_to_do(tmp_path):
    assert run_cli("init", "demo", cwd=tmp_path).returncode == 0
    result = run_cli("build", "demo/recipe.yaml", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert ["reasoning", "8", "8", "0", "0"] in [line.split()[:5] for line in result.stdout.splitlines()]
    assert f"{tmp_path}/demo/out/datasets/pretrain/" in result.stdout
    assert "Warning:" not in result.stderr
    ledger = pq.read_table(tmp_path / "demo/out/datasets/sft/rejected.parquet").to_pylist()
    assert sorted((row["row"], row["reason"], row["match"]) for row in ledger) == [
        (4, "near_duplicate", "support:support.json:3"),
        (5, "filtered", None),
        (6, "contaminated", "quiz:quiz.csv:1"),
    ]
    assert run_cli("build", "demo", "--dry-run", cwd=tmp_path).stdout == "Nothing to do: everything is up to date.\n"
    (tmp_path / "demo/recipe.yaml").write_text("mine")
    assert "overwrites nothing" in run_cli("init", "demo", cwd=tmp_path).stderr


@pytest.mark.parametrize(("max_length", "shown"), [(128, 128), (None, 4096)])
def test_build_says_how_many_rows_it_cut_and_to_what_length(space, max_length, shown):
    space.source("s", [*numbered_chats(2), chat(U("Hi"), A("Hello."), U("More?"), A("Tea, " * 4096))])
    space.dataset["max_length"] = max_length
    assert f"cut: 1 shortened to max_length {shown}\n" in call_cli("build", space.save()).stdout


def test_build_takes_a_selection_and_shows_the_top_rejects(space):
    space.allow_rejects()
    for key in "abc":
        space.source(key, [*numbered_chats(2, key), chat(U("Anyone?"))])
    space.dataset["sources"] = ["a", "c"]
    space.recipe["datasets"]["other"] = {"sources": "b", "outputs": "jsonl"}
    result = call_cli("build", space.save(), "--dataset", "d")
    assert (
        "rejected: 2 no_answer, such as a, a.jsonl, row 3: the conversation has no assistant message" in result.stdout
    )
    assert (
        call_cli("build", space.save(), "--dry-run").stdout
        == "tokens[b]: it has not been built\nother: mix, jsonl, published\n"
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sources": {"s": {"path": "s.json"}}}, "s.json doesn't exist. Did you mean `s.jsonl`?"),
        ({"tokenizer": {"name": "./nowhere"}}, "tokenizer.name: there is no folder"),
        ({"schedule": "nightly"}, "schedule: 'nightly' is not a cron schedule"),
        ({"checks": {"mask_ratio": {"min": 0.9}}}, "s: mask_ratio failed"),
    ],
)
def test_a_mistake_gets_a_few_lines_and_no_traceback(space, change, message):
    space.source("s", numbered_chats(2))
    space.recipe |= change
    result = call_cli("build", space.save())
    assert result.returncode == 1
    assert message in result.stderr
    assert len(result.stderr.splitlines()) < 6, result.stderr


def test_preview_shows_what_is_trained_without_colour_and_writes_nothing(space):
    space.source("s", [chat(U("Hi \x1b[2J[bold]"), A("Hello")), chat(U("a " * 99), A("b"))])
    space.dataset |= {"max_length": 50, "outputs": ["freqsft"]}
    result = call_cli("preview", space.save(), "-n", 1)
    lines = result.stdout.splitlines()
    assert "chat: messages in `messages`" in result.stdout
    assert "  user        │ Hi \\x1b[2J[bold]" in lines
    assert [line for line in lines if line.startswith("+")] == ["+ assistant   │ Hello", "+ end_of_turn │ <|im_end|>"]
    assert lines[-2:] == ["on disk, about: freqsft 500 B", "over max_length 50: s 50.0%"]
    assert not space.root.exists()


def test_preview_counts_a_pack_that_is_not_full(space):
    space.source("s", numbered_chats(2))
    space.dataset |= {"pack": True, "max_length": 8192}
    assert "about 1 pack and " in call_cli("preview", space.save()).stdout


def test_an_ascii_terminal_does_not_crash_it(space):
    space.source("s", [chat(U("Café?"), A("Oui"))])
    assert "Caf??" in run_cli("preview", space.save(), env={"PYTHONIOENCODING": "ascii"}).stdout


def test_help_imports_nothing_heavy():
    code = "import sys, sft_assets.cli.main; print({'dagster', 'numpy', 'torch', 'transformers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
