"""`dedup: near` and `decontaminate` in a build."""

import gzip
import json
import os
import random
import shutil
import subprocess
import sys

import dagster as dg
import pytest

from sft_assets import build_definitions
from sft_assets.cli.build import run_build
from sft_assets.cli.preview import show_preview
from sft_assets.core.errors import UserError
from sft_assets.defs.runs import JOB, range_tags
from sft_assets.pipeline.clean import clean
from sft_assets.pipeline.pending import DatasetWork
from sft_assets.recipe.load import load_recipe
from sft_assets_tests.support.chats import A, S, T, U, call, chat, tool
from sft_assets_tests.support.workspace import contents, lines, parquet

EVERY_STEP = ["curated", "mix", "megatron", "published"]


def prose(seed, count=44):
    """Returns 44 words unless told otherwise, which are 40 shingles."""
    rng = random.Random(seed)
    return " ".join(f"w{rng.randrange(10**5)}" for _ in range(count))


def documents(*texts):
    return [{"text": text} for text in texts]


def drops(space):
    return [(row["source"], row["row"], row["reason"], row["match"], row["score"]) for row in space.ledger]


def scans(space):
    return {path: path.stat().st_mtime_ns for path in space.root.glob("store/*/shards/*/scan-*.arrow")}


def benchmark(space, name, *questions):
    space.write(f"{name}.jsonl", [{"question": question} for question in questions])
    space.recipe.setdefault("benchmarks", {})[name] = {"path": f"{name}.jsonl", "column": "question"}


@pytest.fixture
def curated(space):
    """Row 2 is a near-duplicate, and row 3 holds an item of the benchmark."""
    space.source("a", documents(prose(1), f"{prose(1)} more", prose(2), prose(3)))
    benchmark(space, "quiz", prose(0), prose(2, 20))
    space.dataset |= {"dedup": "near", "decontaminate": "quiz"}
    return space


# Which rows


@pytest.mark.usefixtures("both_entry_points")
def test_a_dropped_row_names_its_match_and_its_score(curated):
    curated.build()
    assert curated.rows() == [("a", 1), ("a", 4)]
    assert drops(curated) == [
        ("a", 2, "near_duplicate", "a:a.jsonl:1", 40 / 41),
        ("a", 3, "contaminated", "quiz:quiz.jsonl:2", 1.0),
    ]
    assert curated.ledger[0]["detail"] == "it shares 98% of its runs of words with a:a.jsonl:1"
    assert not curated.pending()


def test_the_copy_that_stays_is_the_first_in_the_order_of_the_datasets_sources(space):
    space.source("a", [chat(U(prose(1)), A("Yes."))])
    space.source("b", [{"instruction": prose(2), "output": "No."}, {"instruction": prose(1).upper(), "output": "yes"}])
    assert drops(space.build(dedup="near", sources=["b", "a"])) == [("a", 1, "near_duplicate", "b:b.jsonl:2", 1.0)]


def test_a_system_prompt_and_a_tool_list_make_rows_neither_alike_nor_different(space):
    long, tools = S(prose(0, 100)), [tool("find", prose(9, 100))]
    rows = [
        chat(long, U("Name a fruit."), A("A plum."), tools=tools),
        chat(long, U("Name a river."), A("The Nile."), tools=tools),
        chat(S("Be brief."), U("Name a fruit."), A("A plum.")),
    ]
    space.source("a", rows, checks={"mask_ratio": {"min": 0}})
    assert drops(space.build(dedup="near")) == [("a", 3, "near_duplicate", "a:a.jsonl:1", 1.0)]


@pytest.mark.parametrize(("compare", "rejected"), [("all", []), ("prompt", [(2, "near_duplicate")])])
def test_compare_prompt_looks_at_the_users_turns_alone(space, compare, rejected):
    space.source("a", [chat(U(prose(1)), A(prose(2))), chat(U(prose(1)), A(prose(3))), chat(U("Hi"), A(prose(2)))])
    assert space.build(dedup={"near": 0.8, "compare": compare}).rejected == rejected


def test_a_row_that_is_contaminated_or_has_no_answer_is_never_the_copy_that_stays(space):
    space.allow_rejects()
    benchmark(space, "quiz", prose(0))
    asked = U(prose(1))
    answers = [A(prose(0)), A(" "), A("Not this.", weight=0), A("Good."), A("Also good.")]
    space.source("a", [chat(asked, answer) for answer in answers])
    space.build(dedup={"compare": "prompt"}, decontaminate=["quiz"])
    assert space.rows() == [("a", 4)]
    assert sorted(drops(space)) == [
        ("a", 1, "contaminated", "quiz:quiz.jsonl:1", 1.0),
        ("a", 2, "empty_answer", None, None),
        ("a", 3, "nothing_to_train", None, None),
        ("a", 5, "near_duplicate", "a:a.jsonl:4", 1.0),
    ]


def test_scripts_without_spaces_and_rows_without_words_are_compared(space):
    poem = "".join(chr(0x4E00 + 7 * number) for number in range(44))
    space.source("a", documents(poem, poem[::-1], f"{poem}好", "👍", "👎", "👍 ", "?!"))
    assert drops(space.build(dedup="near")) == [
        ("a", 3, "near_duplicate", "a:a.jsonl:1", 40 / 41),
        ("a", 6, "near_duplicate", "a:a.jsonl:4", 1.0),
    ]


def test_a_source_with_nothing_to_compare_keeps_its_rows(space):
    space.source("a", [chat(S("Greet."), A("Hello."))] * 2)
    assert space.build(dedup={"compare": "prompt"}).rejected == []


@pytest.mark.usefixtures("small_units")
def test_rows_are_named_rightly_across_units_blank_lines_formats_and_a_limit(space):
    texts = [prose(number) for number in range(30)]
    space.source("a", gzip.compress(("\n\n" + lines(documents(*texts))).encode()), "a.jsonl.gz")
    space.source("b", parquet(documents(*map(prose, range(40, 60)), texts[25]), row_group_size=4), "b.parquet")
    space.write("c/1.jsonl", documents(*map(prose, range(60, 80))))
    space.write("c/2.jsonl", documents(*map(prose, range(80, 95)), prose(55), texts[0]))
    space.recipe["sources"]["c"] = {"path": "c", "limit": 36}
    space.build(dedup="near")
    assert [(row["file"], row["row"], row["match"]) for row in space.ledger] == [
        ("b.parquet", 21, "a:a.jsonl.gz:28"),
        ("2.jsonl", 16, "b:b.parquet:16"),
    ]
    assert {(own["row"], own["text"], own["matched_text"]) for own in space.manifest["matches"]} == {
        ("b:b.parquet:21", texts[25], texts[25]),
        ("c:2.jsonl:16", prose(55), prose(55)),
    }


def test_one_of_the_rows_that_a_transform_makes_is_dropped_alone(space):
    space.write("hooks.py", "def split(row):\n    return [{'text': text} for text in row['text'].split(';')]\n")
    space.source("a", documents("one;two;one;three", "four;two", "three"), transform="hooks.py:split")
    space.build(dedup="near", eos=False)
    assert space.texts() == ["one", "two", "three", "four"]
    assert drops(space) == [("a", 3, "near_duplicate", "a:a.jsonl:1", 1.0)]
    assert ("answers_left_out",) in space.warnings
    assert "· 3 shown" in (space.published / "report.html").read_text()


def test_an_item_is_found_behind_the_escapes_of_a_call_or_a_result(space):
    lines_of_words, poem = prose(1).replace(" ", "\n"), "床前明月光，疑是地上霜。举头望明月，低头思故乡。"
    in_call = chat(U("Ask."), A(None, tool_calls=[call("ask", json.dumps({"q": lines_of_words}))]))
    in_result = chat(U("Find."), A(None, tool_calls=[call("find", "{}")]), T(json.dumps([poem, "\ud800"])), A("Here."))
    space.source("a", [in_call, in_result, chat(U("Tea?"), A("Yes."))])
    benchmark(space, "quiz", prose(1), poem)
    assert drops(space.build(decontaminate="quiz")) == [
        ("a", 1, "contaminated", "quiz:quiz.jsonl:1", 1.0),
        ("a", 2, "contaminated", "quiz:quiz.jsonl:2", 1.0),
    ]


def test_preview_shows_what_a_benchmark_holds_and_stores_nothing(curated, capsys):
    show_preview(curated.save(), [], 0)
    shown = capsys.readouterr().out
    assert f"benchmark quiz\n2 items; the first is in quiz.jsonl, row 1:\n  {prose(0, 3)}" in shown
    assert "tokens, before curating" in shown
    assert not curated.root.exists()


def test_a_transform_that_gives_other_rows_the_second_time_is_an_error(space):
    space.write("hooks.py", "import os\ndef keep(row):\n    return None if os.path.exists(row['flag']) else row\n")
    space.source("a", [{"text": "one", "flag": str(space.published)}], transform="hooks.py:keep")
    with pytest.raises(UserError, match="gives other rows than when it was last read"):
        space.build().build(dedup="near")


def test_rows_are_compared_after_the_sources_rules(space):
    rows = documents(f"{prose(1)} spam", prose(1), "Hello NAME", "Hello Ada")
    space.source("a", rows, drop_matching={"text": "spam"}, replace={"NAME": "Ada"})
    assert space.build(dedup="near").rejected == [(1, "filtered"), (4, "near_duplicate")]


def test_two_sources_of_one_content_are_copies(space):
    space.source("a", documents(prose(1)))
    space.source("b", documents(prose(1)))
    assert drops(space.build(dedup="near")) == [("b", 1, "near_duplicate", "a:a.jsonl:1", 1.0)]


def test_the_samples_hold_the_matches_nearest_the_threshold(space):
    originals = [prose(number) for number in range(20)]
    longer = [f"{text} {prose(100 + number, number // 2 + 1)}" for number, text in enumerate(originals)]
    space.source("a", documents(*originals, *longer))
    matches = space.build(dedup="near").manifest["matches"]
    assert len(matches) == 8
    assert [own["score"] for own in matches[:5]] == [40 / 50, 40 / 50, 40 / 49, 40 / 49, 40 / 48]
    for own in matches:
        number = int(own["match"].rpartition(":")[2]) - 1
        assert (own["text"], own["matched_text"]) == (longer[number], originals[number])


def test_token_ids_are_not_passed_off_as_compared_or_searched(curated):
    curated.source("ids", [{"input_ids": [5, 6, 7]}] * 2)
    with pytest.raises(UserError, match="the rows of `ids` are token ids, and have no text to search"):
        curated.build()
    assert ("not_compared",) in curated.build(decontaminate=None).warnings


# The same every time


@pytest.mark.usefixtures("small_units")
def test_the_bytes_are_the_same_on_any_number_of_workers(curated):
    curated.source("b", documents(*(f"{prose(number % 7)} {prose(number, number % 13)}" for number in range(60))))
    alone = contents(curated.build().published)
    shutil.rmtree(curated.root)
    curated.recipe["workers"] = 2
    assert contents(curated.build().published) == alone


def test_the_rows_are_the_same_under_another_tokenizer(curated, mistral):
    before = drops(curated.build())
    shutil.rmtree(curated.root)
    curated.recipe["tokenizer"] = {"name": str(mistral)}
    assert drops(curated.build()) == before


# What a change costs


def test_a_new_threshold_tokenizes_and_scans_nothing(curated):
    shards, before = curated.build().shards(), scans(curated)
    curated.dataset["dedup"] = {"near": 0.99}
    assert curated.pending().datasets == {"d": DatasetWork(EVERY_STEP, "`dedup` changed")}
    assert curated.build().rejected == [(3, "contaminated")]
    assert (curated.shards(), scans(curated)) == (shards, before)


def test_a_changed_benchmark_makes_no_new_tokens_or_signatures(curated):
    shards = curated.build().shards()
    benchmark(curated, "quiz", prose(3))
    assert curated.pending().datasets == {"d": DatasetWork(EVERY_STEP, "the benchmark `quiz` changed")}
    assert curated.build().rejected == [(2, "near_duplicate"), (4, "contaminated")]
    assert [path.name[:17] for path, _ in curated.shards().items() - shards.items()] == ["scan-contaminated"]


def test_a_new_file_costs_its_own_scans(curated):
    before = scans(curated.build())
    curated.source("b", documents(prose(3)))
    after = scans(curated.build())
    assert before.items() < after.items()
    assert len(after) == 4
    assert drops(curated)[-1] == ("b", 1, "near_duplicate", "a:a.jsonl:4", 1.0)


def test_a_new_length_does_not_curate_again(curated):
    curated.build().dataset["max_length"] = 50
    assert curated.pending().datasets == {"d": DatasetWork(EVERY_STEP[1:], "`max_length` changed")}


def test_clean_removes_the_scans_that_no_dataset_uses(curated):
    curated.build().build(decontaminate=None)
    clean(curated.selection(), curated.store)
    assert [path.name[:15] for path in scans(curated)] == ["scan-signatures"]
    assert not curated.pending()


def test_a_recipe_that_does_not_curate_imports_none_of_it():
    code = "import sys, sft_assets.defs.launch; print([name for name in sys.modules if '.curation.' in name])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "['sft_assets.curation.curated']\n"


# Damage


def rot(path):
    data, stat = bytearray(path.read_bytes()), path.stat()
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


@pytest.mark.parametrize("pattern", ["scan-signatures*.arrow", "scan-contaminated*.arrow", "scan-signatures*.json"])
def test_a_damaged_scan_is_made_again_when_it_is_used(curated, pattern, caplog):
    [path] = curated.build().root.rglob(pattern)
    [scan] = path.parent.glob(f"{path.stem}.arrow")
    sound = scan.read_bytes()
    rot(path)
    assert curated.build(dedup={"near": 0.9}).rejected == [(2, "near_duplicate"), (3, "contaminated")]
    assert scan.read_bytes() == sound
    assert f"{path} was damaged on disk" in caplog.text


def test_damaged_drops_are_made_again_before_a_mix_uses_them(curated):
    [path] = curated.build().root.rglob("drops.arrow")
    rot(path)
    assert curated.build(seed=1).rejected == [(2, "near_duplicate"), (3, "contaminated")]


def test_repair_restores_the_drops_and_the_scans(curated):
    [drops_file], [scan] = curated.build().root.rglob("drops.arrow"), curated.root.rglob("scan-signatures*.arrow")
    for path in (drops_file, scan):
        sound = path.read_bytes()
        rot(path)
        run_build(curated.save(), [], [], dry_run=False, repair=True)
        assert path.read_bytes() == sound


# The recipe and the graph


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dedup": 0.8}, r"dedup: expected true, false, near, or a mapping such as \{near: 0.8\}, not 0.8"),
        ({"dedup": {"near": 80}}, "dedup.near: Input should be less than or equal to 1"),
        ({"dedup": {"compare": "answer"}}, "dedup.compare: Input should be 'all' or 'prompt'"),
        ({"decontaminate": "quizz"}, "decontaminate: there is no benchmark `quizz`. Did you mean `quiz`?"),
        ({"decontaminate": {"coverage": 0.5}}, "decontaminate.against: this key is required"),
    ],
)
def test_a_mistake_in_the_keys_is_named(curated, settings, message):
    curated.dataset |= settings
    with pytest.raises(UserError, match=message):
        load_recipe(curated.save())


def test_a_benchmark_that_no_dataset_names_warns(curated, caplog):
    curated.build(decontaminate=[])
    assert "benchmarks.quiz: no dataset's `decontaminate` names it" in caplog.text


@pytest.mark.usefixtures("both_entry_points")
def test_a_benchmark_that_fails_stops_only_the_datasets_that_name_it(curated):
    curated.recipe["datasets"]["other"] = {"sources": "a", "outputs": "megatron", "dedup": "near"}
    (curated.folder / "quiz.jsonl").unlink()
    with pytest.raises(UserError, match=r"benchmarks\.quiz: .*quiz\.jsonl"):
        curated.build()
    assert [path.name for path in curated.root.glob("datasets/[a-z]*")] == ["other"]
    assert list(curated.pending().datasets) == ["d"]


def test_the_assets_exist_only_where_the_recipe_asks_for_them(curated):
    plain = {"sources": "a", "outputs": "megatron", "dedup": True}
    curated.recipe["datasets"] |= {"near": plain | {"dedup": "near"}, "plain": plain}
    graph = build_definitions(curated.save()).resolve_asset_graph()
    parents = {
        node.key.to_user_string(): sorted(key.to_user_string() for key in node.parent_keys)
        for node in graph.asset_nodes
        if node.key.path[-1] in ("benchmarks", "curated", "mix")
    }
    assert parents == {
        "benchmarks": [],
        "d/curated": ["benchmarks", "tokens"],
        "d/mix": ["d/curated", "tokens"],
        "near/curated": ["tokens"],
        "near/mix": ["near/curated", "tokens"],
        "plain/mix": ["tokens"],
    }


def test_the_mix_refuses_curated_rows_that_are_out_of_date_and_the_assets_have_metadata(curated):
    def run(*keys):
        job = build_definitions(curated.save()).resolve_job_def(JOB)
        assets = list(map(dg.AssetKey.from_user_string, keys))
        return job.execute_in_process(asset_selection=assets, tags=range_tags(["a"]), raise_on_error=False)

    benchmark(curated.build(), "quiz", prose(1), prose(2), prose(4))
    [failure] = run("d/mix").get_step_failure_events()
    assert "d/curated is missing or out of date" in failure.step_failure_data.error.to_string()
    result = run("benchmarks", "d/curated", "d/mix")
    assert result.success
    benchmarks, own = (
        result.asset_materializations_for_node(node)[0].metadata for node in ("benchmarks", "d__curated")
    )
    assert benchmarks["dagster/row_count"].value == 3
    assert [own[name].value for name in ("compared", "contaminated", "near_duplicate")] == [4, 3, 0]
