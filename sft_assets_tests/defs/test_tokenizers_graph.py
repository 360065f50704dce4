"""The graph of a recipe with several tokenizers."""

# ruff: noqa: F811

import os

import dagster as dg

from sft_assets import build_definitions
from sft_assets.cli.build import run_build
from sft_assets.defs.runs import JOB, range_tags
from sft_assets_tests.support.history import history
from sft_assets_tests.support.two_tokenizers import (  # noqa: F401
    FIRST,
    REVERSED,
    add_own_sources,
    ids_of,
    reversed_toy,
    two,
)


def test_each_tokenizer_has_its_assets_and_checks_though_a_dataset_has_its_name(two):
    two.recipe["datasets"]["rev"] = two.recipe["datasets"].pop("r")
    definitions = build_definitions(two.save())
    dg.Definitions.validate_loadable(definitions)
    graph = definitions.resolve_asset_graph()
    parents = {
        node.key.to_user_string(): sorted(key.to_user_string() for key in node.parent_keys)
        for node in graph.asset_nodes
    }
    assert [parents[key] for key in ("tokens", "rev/tokens", "d/mix", "rev/mix")] == [
        ["raw", "tokenizer"],
        ["raw", "rev/tokenizer"],
        ["tokens"],
        ["rev/tokens"],
    ]
    checks = {check.to_user_string() for check in graph.asset_check_keys}
    assert {"tokens:reject_rate", "rev/tokens:reject_rate", "rev/tokens:mask_ratio"} <= checks


def test_one_range_builds_all_and_a_teams_asset_gets_the_tokens_that_it_names(two):
    add_own_sources(two)
    given = {}

    @dg.asset(ins={"tokens": dg.AssetIn(["rev", "tokens"]), "data": dg.AssetIn(["r", "megatron"])})
    def team(tokens, data):
        given.update({key: shards[0].ids[0].tolist() for key, shards in tokens.items()}, examples=len(data))

    own = dg.Definitions(assets=[team], resources={"io_manager": dg.mem_io_manager})
    job = dg.Definitions.merge(build_definitions(two.save()), own).resolve_implicit_global_asset_job_def()
    result = job.execute_in_process(tags=range_tags(["s", "spare"]))
    assert (ids_of(two, "d"), ids_of(two, "r")) == ([*FIRST, [12, 2]], [*REVERSED, [21, 2]])
    assert (given, len(two.shards())) == ({"s": [24, 23], "of_r": [21], "examples": 2}, 5)
    shown = result.asset_materializations_for_node("rev__tokens")
    assert {event.partition for event in shown if "skipped" in event.metadata} == {"of_d", "spare"}


def test_the_command_records_raw_once_and_builds_only_what_is_selected(two):
    two.source("t", [{"text": "c"}])
    two.recipe["datasets"] |= {"of_t": two.dataset | {"sources": "t"}}
    two.recipe["datasets"]["r"]["sources"] = ["s", "t"]
    run_build(two.save(), ["s"], ["of_t"], dry_run=False)
    with history(two) as instance:
        events = [event for id in instance.get_run_ids() for event in instance.all_logs(id)]
    built = [event.asset_materialization for event in events if event.asset_materialization]
    assert sorted(f"{own.asset_key.to_user_string()}[{own.partition}]" for own in built if own.partition) == [
        "raw[s]",
        "raw[t]",
        "rev/tokens[s]",
        "tokens[s]",
        "tokens[t]",
    ]


def test_repair_restores_a_further_tokenizers_shard(two):
    (shard,) = [
        path for path in two.build().shards() if path.parent.name in next(two.root.glob("*/*/tokens/rev*")).read_text()
    ]
    sound, stat = shard.read_bytes(), shard.stat()
    shard.write_bytes(bytes(len(sound)))
    os.utime(shard, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    run_build(two.save(), [], ["r"], dry_run=False, repair=True)
    assert shard.read_bytes() == sound


def test_the_schedule_asks_for_just_the_tokenizers_with_work(two):
    add_own_sources(two)
    two.build().source("of_r", [{"text": "a"}])
    definitions = build_definitions(two.save())
    repository = definitions.get_repository_def()
    with history(two) as instance, dg.build_schedule_context(instance, repository_def=repository) as context:
        (request,) = definitions.resolve_schedule_def("sft_assets_backfill").evaluate_tick(context).run_requests
    assets = [key.to_user_string() for key in request.asset_selection]
    assert assets == ["rev/tokenizer", "raw", "rev/tokens", "r/mix", "r/megatron", "r/published"]
    definitions.resolve_job_def(JOB).execute_in_process(asset_selection=request.asset_selection, tags=request.tags)
    assert ids_of(two, "r") == [*REVERSED, [24, 2]]
