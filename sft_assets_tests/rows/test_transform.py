"""`transform`: the user's own function."""

import pickle
import shutil
import textwrap

import pytest

from sft_assets.recipe.load import load_recipe
from sft_assets.recipe.partitions import list_partitions
from sft_assets.shards.shard import TokenShard
from sft_assets.shards.source_reader import read_contents
from sft_assets.stages.pin import pin
from sft_assets_tests.support.chats import A, U, chat
from sft_assets_tests.support.rules import counts, error_of
from sft_assets_tests.support.workspace import Workspace, parquet

pytestmark = pytest.mark.usefixtures("chatml_eos")

ASK_EACH = """
def clean(row):
    return [{"instruction": row["q"], "output": answer} for answer in row["answers"]]
"""


def hook(space, code, rows, file=None, **keys):
    space.write("hooks.py", textwrap.dedent(code).lstrip())
    space.source("s", rows, file, transform="hooks.py:clean", **keys)


def only_shard(space):
    (path,) = space.shards()
    return TokenShard.open(path)


def test_the_rows_that_it_makes_keep_their_origin_and_none_is_lost_in_silence(space):
    answers = [["a", "b"], [], ["", "c", "no", "d"], ["no", ""], ["no", "no"]]
    hook(space, ASK_EACH, [{"q": "?", "answers": own} for own in answers], drop_matching={"assistant": "no"})
    space.allow_rejects()
    space.build()
    assert space.texts(trained_only=True) == [f"{answer}<|im_end|>" for answer in "abcd"]
    assert space.rows() == [("s", 1), ("s", 1), ("s", 3), ("s", 3)]
    assert space.rejected == [(2, "filtered"), (4, "empty_answer"), (5, "filtered")]
    account = space.manifest["sources"]["s"]
    assert (account["read"], account["written"], account["unused"]) == (5, 2, 0)
    assert counts(space) == {"transform": (5, 1, 4), "drop_matching.assistant": (4, 1, 2)}
    assert space.warnings == [("partly_lost", "empty_answer")]
    assert (space.manifest["warning_details"][0]["row"], only_shard(space).parts.tolist()) == (3, [0, 1, 0, 1])


def test_a_row_has_the_id_of_what_it_became(space):
    hook(space, ASK_EACH, [{"q": "?", "answers": ["a"]}], replace={"a": "b"})
    plain = Workspace(space.folder / "plain", space.recipe["tokenizer"])
    plain.source("s", [chat(U("?"), A("a"))])
    assert only_shard(space.build()).row_ids.tolist() == only_shard(plain.build()).row_ids.tolist()


def test_it_gets_every_column_and_the_other_keys_see_its_result(space):
    code = """
    import numpy as np

    def clean(row):
        row["body"] += row.pop("tail")
        row["size"] = np.int64(len(row["body"]))
        return row
    """
    rows = parquet([{"body": "a", "tail": "b"}, {"body": "c", "tail": ""}])
    hook(space, code, rows, "s.parquet", column="body", where="size > 1", keep_columns="size")
    assert (space.build(eos=False).texts(), space.manifest["unused_columns"]) == (["ab"], {"s": []})
    assert only_shard(space).kept_columns.to_pylist() == [{"size": "2"}]


def test_the_shape_is_found_past_the_rows_that_it_leaves_out(space):
    code = "def clean(row):\n    if row['n'] == 300: yield {'prompt': 'a', 'completion': 'b'}"
    hook(space, code, [{"n": n} for n in range(301)], as_chat=True)
    assert (space.build().rows(), counts(space)) == ([("s", 301)], {"transform": (301, 300, 1)})


def test_its_bytes_decide_what_is_built_and_its_place_does_not(space, tmp_path_factory):
    hook(space, "def clean(row): return {'text': row['text'] + '1'}", [{"text": "a"}])
    assert space.build(eos=False).texts() == ["a1"]
    moved = Workspace(tmp_path_factory.mktemp("moved") / "project", {})
    shutil.copytree(space.folder, moved.folder)
    moved.recipe = space.recipe
    assert moved.shards() == moved.build().shards()
    space.write("hooks.py", "def clean(row): return {'text': row['text'] + '2'}")
    assert space.build().texts() == ["a2"]


def test_a_worker_runs_the_code_that_was_pinned_and_needs_no_file(space):
    hook(space, "def clean(row):\n    row['text'] += '!'\n    return row", [{"text": "a"}])
    source = pin(list_partitions(load_recipe(space.save()))["s"], space.store)
    (space.folder / "hooks.py").unlink()
    spec, items = pickle.loads(pickle.dumps(source.spec)), [{"text": "a"}]
    assert list(read_contents(items, source.kind, spec, source.raw.shape)) == [(1, ["a!"])]
    assert items == [{"text": "a"}]


def test_one_that_remembers_rows_is_warned_of_and_loses_none_to_being_tried(space):
    code = """
    seen = set()

    def clean(row):
        if row["text"] not in seen:
            seen.add(row["text"])
            return row
    """
    hook(space, code, [{"text": text} for text in "aba"])
    assert (space.build(eos=False).texts(), space.warnings) == (["a", "b"], [("unsteady_transform",)])


def test_what_lies_beside_its_file_is_explained_or_warned_of(space, monkeypatch):
    space.write("beside_hooks.py", "WORD = 'a'")
    hook(space, "def clean(row):\n    return {'text': open('beside_hooks.py').read()}", [{"x": 1}])
    assert "Begin it with `Path(__file__).parent`." in error_of(space)
    hook(space, "import json\nfrom beside_hooks import WORD\ndef clean(row):\n    return {'text': WORD}", [{"x": 1}])
    assert "The workers are sent this file alone." in error_of(space)
    monkeypatch.syspath_prepend(space.folder)  # as `python -m sft_assets` does there
    assert space.build().warnings == [("transform_import", "beside_hooks")]


FAILS_LATE = """
import pandas as pd

def share(row):
    return 1 / row["n"]

def clean(row):
    return {"text": f"{pd.Timestamp(2020, 1, 1).year} {share(row):.0f}"}
"""


def test_in_workers_it_may_use_pandas_and_its_exception_names_the_line_and_the_row(space, small_units):
    space.recipe["workers"] = 2
    hook(space, FAILS_LATE, [{"n": int(n != 699)} for n in range(900)])
    assert error_of(space) == (
        f"s: {space.folder}/s.jsonl, row 700: `transform` raised ZeroDivisionError: division by zero\n"
        f'  at {space.folder}/hooks.py, line 4: return 1 / row["n"]'
    )


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (
            "def clean(row):\n    return row['nope']",
            "row 1: `transform` raised KeyError: 'nope'\n  at hooks.py, line 2",
        ),
        ("def clean(row):\n    raise SystemExit", "raised SystemExit\n  at hooks.py, line 2"),
        ("def clean(): pass", "takes 0 positional arguments but 1 was given (hooks.py)"),
        ("def clean(row): return 'a'", "`clean` in hooks.py returned 'a'"),
        ("def clean(row): return {'a': 1, 'b': 2}", "after `transform`, s.jsonl: can't tell what to train on"),
        ("def clean(row): pass", "`transform` left out all 1 rows"),
        ("def claen(row): pass", "hooks.py has no function `clean`. Did you mean `claen`?"),
        ("\ndef clean(row:", "hooks.py, line 1, is not Python"),
        ("import nosuch", "No module named 'nosuch'\n  at hooks.py, line 1: import nosuch"),
        (None, "`transform` names hooks.py, which can't be read"),
    ],
    ids=range(10),
)
def test_a_fault_in_the_users_file_is_named(space, code, words):
    hook(space, code or "", [{"x": 1, "y": 2}])
    if code is None:
        (space.folder / "hooks.py").unlink()
    assert words in error_of(space).replace(f"{space.folder}/", "")
