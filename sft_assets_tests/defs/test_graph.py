import json
import subprocess
import sys

import dagster as dg
import pytest
import yaml

from sft_assets import build_definitions, open_dataset
from sft_assets.core.errors import UserError
from sft_assets.defs.runs import JOB, range_tags
from sft_assets_tests.support.chats import A, U, chat, numbered_chats
from sft_assets_tests.support.history import history
from sft_assets_tests.support.tokenizers import EXAMPLE
from sft_assets_tests.support.workspace import build_command, run_cli


def dagster_cli(*arguments, folder, recipe=None):
    (folder / "dagster.yaml").write_text("telemetry: {enabled: false}\n")
    command = ["asset", "materialize", "-m", "sft_assets.definitions", *arguments]
    return run_cli(*command, module="dagster", cwd=folder, env={"SFT_ASSETS_RECIPE": str(recipe)} if recipe else {})


def run(space, keys, selection=None):
    job = build_definitions(space.save()).resolve_job_def(JOB)
    assets = selection and [dg.AssetKey.from_user_string(key) for key in selection]
    return job.execute_in_process(asset_selection=assets, tags=range_tags(keys), raise_on_error=False)


def failures(result):
    return "\n".join(event.step_failure_data.error.message for event in result.get_step_failure_events())


def test_plain_dagster_builds_every_format_of_the_example(tmp_path):
    result = dagster_cli("--select", "*", "--partition-range", "plain...starcoderdata/rust", folder=tmp_path)
    assert result.returncode == 0, result.stderr
    manifests = [json.loads(path.read_text()) for path in sorted(tmp_path.glob("out/datasets/*/manifest.json"))]
    assert [manifest["formats"] for manifest in manifests] == [
        ["megatron", "jsonl", "olmo"],
        ["freqsft", "megatron", "parquet", "megatron_bridge"],
    ]
    assert manifests[1]["sources"]["tools"] == {"read": 6, "written": 6, "unused": 0, "rejected": {}}


def test_a_failed_check_exits_non_zero_with_its_figures(space):
    space.source("good", numbered_chats(2))
    space.source("bad", [chat(U("No answer."))])
    result = dagster_cli("--select", "*", "--partition-range", "good...bad", folder=space.folder, recipe=space.save())
    assert result.returncode == 1
    assert "bad: reject_rate failed: 1 of 1 rows rejected" in result.stderr
    assert not space.published.exists()


def test_loading_the_definitions_imports_neither_transformers_nor_torch():
    code = "import sys, sft_assets.definitions; print({'transformers', 'torch', 'datasets'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_mix_depends_on_just_its_own_keys():
    graph = build_definitions(EXAMPLE).resolve_asset_graph()
    mapping = graph.get_partition_mapping(dg.AssetKey(["sft", "mix"]), dg.AssetKey("tokens"))
    assert mapping.partition_keys == ["plain", "reasoning", "tools", "support"]
    assert all(node.description and node.group_name != "default" for node in graph.asset_nodes)


def test_a_reversed_range_is_refused(space):
    space.source("a", numbered_chats(1))
    space.source("b", numbered_chats(1))
    assert "all of them is a...b" in failures(run(space, ["b", "a"]))


def test_a_bad_partition_cannot_hide_in_an_earlier_run(space):
    space.source("bad", [chat(U("No answer."))])
    space.source("good", numbered_chats(2))
    assert not run(space, ["bad"], ["tokenizer", "raw", "tokens"]).success
    assert run(space, ["good"], ["tokens"]).success
    assert "bad: reject_rate failed" in failures(run(space, ["good"], ["d/mix"]))


def test_the_mix_judges_its_sources_for_itself(space):
    space.source("bad", [chat(U("No answer."))])
    space.source("good", numbered_chats(3))
    run(space, ["bad"], ["tokens"])
    assert "good: its tokens are not current" in failures(run(space, ["good"], ["d/mix"]))
    run(space, ["good"], ["tokens"])
    assert "bad: reject_rate failed" in failures(run(space, ["good"], ["d/mix"]))
    space.source("bad", numbered_chats(1))
    assert "bad: its tokens are not current (edited: bad.jsonl)" in failures(run(space, ["good"], ["d/mix"]))
    before = space.shards()
    assert len(space.build().shards().items() - before.items()) == 1


def test_each_asset_runs_by_itself_on_what_the_one_before_stored(space):
    space.source("s", numbered_chats(3))
    for asset, after, complaint in [
        ("tokenizer", "d/mix", "s: its tokens are not current (it has not been built)"),
        ("raw", "d/mix", "s: its tokens are not current (it has not been built)"),
        ("tokens", "d/megatron", "d/mix is missing or out of date"),
        ("d/mix", "d/published", "d/megatron is missing, out of date or changed"),
    ]:
        assert run(space, ["s"], [asset]).success
        assert complaint in failures(run(space, ["s"], [after]))
    assert run(space, ["s"], ["d/megatron"]).success
    assert run(space, ["s"], ["d/published"]).success
    assert not space.pending()


def test_the_assets_run_in_a_process_each_beside_a_teams_resources(space):
    space.source("s", numbered_chats(3))
    space.write(
        "team.py",
        "import dagster as dg, sft_assets\n"
        "own = {'store': 1, 'workers': 2}\n"
        "defs = dg.Definitions.merge(sft_assets.build_definitions('recipe.yaml'), dg.Definitions(resources=own))\n",
    )
    space.write("dagster.yaml", "telemetry: {enabled: false}\n")
    command = ["asset", "materialize", "-f", "team.py", "--select", "*", "--partition", "s"]
    forked = {"start_method": {"forkserver": {"preload_modules": ["sft_assets.defs.graph"]}}}  # to import it once
    command += ["--config-json", json.dumps({"execution": {"config": {"multiprocess": forked}}})]
    result = run_cli(*command, module="dagster", cwd=space.save().parent)
    assert (result.returncode, "multiprocess executor" in result.stderr) == (0, True), result.stderr
    assert len(space.ids()) == 3


def test_the_command_runs_only_what_is_pending(space):
    def built_by_next_run():
        with history(space) as instance:
            earlier = set(instance.get_run_ids())
            build_command(space.save())
            events = [event for id in set(instance.get_run_ids()) - earlier for event in instance.all_logs(id)]
        built = [event.asset_materialization for event in events if event.asset_materialization]
        return sorted(own.asset_key.path[0] + f"[{own.partition}]" * bool(own.partition) for own in built)

    for key in "ab":
        space.source(key, numbered_chats(2, key))
    space.recipe["datasets"] = {"x": {"sources": "a", "outputs": "jsonl"}, "y": {"sources": "b", "outputs": "jsonl"}}
    space.build()
    everything = ["raw[a]", "raw[b]", "tokenizer", "tokens[a]", "tokens[b]", *"xxxyyy"]
    assert built_by_next_run() == everything, "the history has nothing yet"
    assert built_by_next_run() == []
    space.source("b", numbered_chats(3))
    assert built_by_next_run() == ["raw[b]", "tokenizer", "tokens[b]", *"yyy"]
    space.recipe["datasets"]["x"]["seed"] = 1
    assert built_by_next_run() == [*"xxx"]

    space.recipe["sources"]["a"]["checks"] = {"mask_ratio": {"min": 0.9}}
    space.recipe["datasets"]["y"]["seed"] = 1
    with pytest.raises(UserError, match="a: mask_ratio failed"):
        build_command(space.save())
    del space.recipe["sources"]["a"]["checks"]
    assert built_by_next_run() == ["raw[a]", "tokenizer", "tokens[a]", *"xxx"], "or the failed check would stay red"


def test_a_failed_source_undoes_no_other(space):
    space.source("empty", "")
    space.source("good", numbered_chats(2))
    space.recipe["datasets"]["other"] = {"sources": "good", "outputs": "jsonl"}
    with pytest.raises(UserError) as error:
        build_command(space.save())
    assert [path.name for path in space.published.parent.iterdir()] == ["other"]
    assert [problem[:26] for problem in str(error.value).splitlines()] == ["empty: the source is empty"]
    with history(space) as instance:
        assert instance.get_materialized_partitions(dg.AssetKey("tokens")) == {"good"}


def test_each_partition_has_its_own_metadata_in_which_users_text_stays_text(space):
    space.allow_rejects()
    space.source("a", [chat(U("```\n![x](http://127.0.0.1/x)"), A("Ok")), chat({"role": "![x](y)|", "content": ""})])
    space.source("b", numbered_chats(3))
    result = run(space, ["a", "b"])
    shown = {event.partition: event.metadata for event in result.asset_materializations_for_node("tokens")}
    assert [shown[key]["dagster/partition_row_count"].value for key in "ab"] == [2, 3]
    assert shown["a"]["rebuilt_because"].value == "it has not been built"
    assert shown["a"]["sample"].value.startswith("````diff\n")
    assert "\n+ assistant   │ Ok\n" in shown["a"]["sample"].value
    assert r"\!\[x\](y)\|" in shown["a"]["rejects"].value
    checks = {(check.asset_key.path[-1], check.check_name): check for check in result.get_asset_check_evaluations()}
    assert sorted(checks) == [
        ("megatron", "integrity"),
        ("megatron", "mask_ratio"),
        ("mix", "no_leakage"),
        ("tokens", "mask_ratio"),
        ("tokens", "reject_rate"),
    ]
    assert "| b | passed | 0 of 3 rows" in checks["tokens", "reject_rate"].metadata["results"].value


def test_a_team_adds_its_own_assets_and_check(space):
    space.source("s", numbered_chats(40))
    space.dataset |= {"validation": 0.3, "outputs": ["freqsft", "megatron", "parquet", "jsonl"]}
    inputs = {format: dg.AssetIn(["d", format]) for format in space.dataset["outputs"]}

    @dg.asset(ins=inputs | {"jsonl": dg.AssetIn(["d", "jsonl"], metadata={"split": "val"})})
    def sizes(context, **datasets):
        context.add_output_metadata({name: len(dataset) for name, dataset in datasets.items()})

    @dg.asset
    def shard_rows(context, tokens):
        context.add_output_metadata({key: sum(len(shard.ids) for shard in shards) for key, shards in tokens.items()})

    @dg.asset_check(asset=dg.AssetKey(["d", "parquet"]))
    def has_segments(parquet):
        return dg.AssetCheckResult(passed=bool(parquet[0].segments))

    own = dg.Definitions(
        assets=[sizes, shard_rows], asset_checks=[has_segments], resources={"io_manager": dg.mem_io_manager}
    )
    merged = dg.Definitions.merge(build_definitions(space.save()), own)
    result = merged.resolve_implicit_global_asset_job_def().execute_in_process(tags=range_tags(["s"]))
    reported = {
        name: value.value for name, value in result.asset_materializations_for_node("sizes")[0].metadata.items()
    }
    train = len(open_dataset(space.published))
    assert reported == {"freqsft": train, "megatron": train, "parquet": train, "jsonl": 40 - train}
    assert result.asset_materializations_for_node("shard_rows")[0].metadata["s"].value == 40
    assert [check.passed for check in result.get_asset_check_evaluations() if check.check_name == "has_segments"] == [
        True
    ]


def test_ambers_98_partitions_build_as_one_run(text_space):
    amber = yaml.safe_load((EXAMPLE / "amber.yaml").read_text())
    for name, source in amber["sources"].items():
        source.pop("hub", None)
        source["path"] = name
        for subset in source.get("subsets", ["data"]):
            text_space.write(f"{name}/{subset}/part.jsonl", [{source.get("column", "text"): "a b c " * 700}])
    text_space.recipe |= {"sources": amber["sources"], "datasets": {"d": amber["datasets"]["amber"]}}
    result = run(text_space, ["redpajama_v1/arxiv", "starcoderdata/jupyter-structured-clean-dedup"])
    assert result.success, failures(result)
    assert (
        len({source for source, _ in text_space.rows()}) == len(result.asset_materializations_for_node("tokens")) == 98
    )
