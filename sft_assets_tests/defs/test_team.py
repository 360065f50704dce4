"""A recipe's definitions in a team's project: beside another recipe's, below the team's assets and above them."""

import logging
from pathlib import Path

import dagster as dg
import pytest

from sft_assets import build_definitions, open_dataset
from sft_assets.core.errors import UserError
from sft_assets.defs.runs import range_tags
from sft_assets_tests.support.workspace import Workspace


def materialize(definitions, key, selection=None):
    job = definitions.resolve_implicit_global_asset_job_def()
    assets = selection and [dg.AssetKey.from_user_string(key) for key in selection]
    return job.execute_in_process(asset_selection=assets, tags=range_tags([key]), raise_on_error=False)


def parents(definitions, key):
    node = definitions.resolve_asset_graph().get(dg.AssetKey.from_user_string(key))
    return sorted(parent.to_user_string() for parent in node.parent_keys)


def test_two_recipes_and_an_asset_named_raw_build_in_one_run_from_files_that_were_not_there(text_space):
    other = Workspace(text_space.folder / "other", text_space.recipe["tokenizer"])
    for space in (text_space, other):
        space.recipe["sources"]["s"] = {"path": "export/s.jsonl"}
    given = {}

    @dg.asset
    def raw() -> None:
        text_space.write("export/s.jsonl", [{"text": "a b"}])
        other.write("export/s.jsonl", [{"text": "c"}])

    @dg.asset(ins={"one": dg.AssetIn(["d", "d", "published"]), "two": dg.AssetIn(["team", "b-2", "d", "published"])})
    def train(one, two: str) -> None:
        given.update(one=one, two=two)

    definitions = dg.Definitions.merge(
        build_definitions(text_space.save(), key_prefix="d", deps={"s": raw}),
        build_definitions(other.save(), key_prefix=["team", "b-2"], deps={"s": "raw"}),
        dg.Definitions(assets=[raw, train]),
    )
    assert parents(definitions, "d/raw") == parents(definitions, "team/b-2/raw") == ["raw"]
    assert [job.name for job in definitions.jobs] == ["sft_assets_build__d", "sft_assets_build__team__b_2"]
    assert materialize(definitions, "s").success
    assert [open_dataset(folder)[0].input_ids.tolist() for folder in given.values()] == [[10, 11, 2], [12, 2]]
    assert given["one"] == text_space.root / "builds" / "d" / text_space.manifest["fingerprints"]["build"]
    assert (Path(given["two"]) / "tokenizer" / "tokenizer.json").is_file()


def test_a_prefixed_schedule_asks_for_its_own_assets_and_they_run(text_space):
    text_space.source("s", [{"text": "a"}])
    definitions = build_definitions(text_space.save(), key_prefix="p")
    repository = definitions.get_repository_def()
    with dg.instance_for_test() as instance, dg.build_schedule_context(instance, repository_def=repository) as context:
        (request,) = definitions.resolve_schedule_def("sft_assets_backfill__p").evaluate_tick(context).run_requests
    job = definitions.resolve_job_def("sft_assets_build__p")
    job.execute_in_process(asset_selection=request.asset_selection, tags=request.tags)
    assert text_space.ids() == [[10, 2]]


def test_an_asset_run_by_itself_is_told_of_a_build_that_is_missing_behind_or_damaged(text_space):
    text_space.source("s", [{"text": "a"}])
    given = []

    @dg.asset(ins={"data": dg.AssetIn(["d", "published"])})
    def train(data: Path) -> None:
        given.append(data)

    def complaints():
        definitions = dg.Definitions.merge(build_definitions(text_space.save()), dg.Definitions(assets=[train]))
        with dg.DagsterInstance.ephemeral() as instance:
            job = definitions.resolve_implicit_global_asset_job_def()
            run = job.execute_in_process(instance=instance, asset_selection=[train.key], raise_on_error=False)
            warnings = [own.user_message for own in instance.all_logs(run.run_id) if own.level == logging.WARNING]
        return "".join(warnings + [event.step_failure_data.error.message for event in run.get_step_failure_events()])

    assert "d has no published build" in complaints()
    text_space.build()
    assert (complaints(), len(given)) == ("", 1)
    text_space.source("s", [{"text": "b b"}])
    assert "is out of date (s: edited: s.jsonl)" in complaints()
    assert [open_dataset(folder)[0].input_ids.tolist() for folder in given] == [[10, 2], [10, 2]]
    (given[0] / "megatron" / "train.bin").write_bytes(b"\x0b\0\2\0")
    assert ("is damaged" in complaints(), len(given)) == (True, 2)


def test_an_asset_that_takes_tokens_is_told_of_those_that_are_out_of_date(text_space):
    for key in "st":
        text_space.source(key, [{"text": "a"}])
    text_space.build().source("t", [{"text": "b b"}])

    @dg.asset
    def count(tokens) -> None:
        assert tokens["t"][0].ids[0].tolist() == [10]

    definitions = dg.Definitions.merge(build_definitions(text_space.save()), dg.Definitions(assets=[count]))
    with dg.DagsterInstance.ephemeral() as instance:
        job = definitions.resolve_implicit_global_asset_job_def()
        run = job.execute_in_process(instance=instance, asset_selection=[count.key])
        warnings = [own.user_message for own in instance.all_logs(run.run_id) if own.level == logging.WARNING]
    assert warnings == ["t: using its stored tokens, which a build would not (edited: t.jsonl)."]


def test_deps_take_assets_in_any_form_and_a_benchmarks_go_before_the_benchmarks(text_space):
    text_space.recipe["sources"] = {key: {"path": f"{key}.jsonl"} for key in "ab"}
    text_space.recipe["benchmarks"] = {"quiz": {"path": "quiz.jsonl"}}
    text_space.dataset["decontaminate"] = ["quiz"]

    @dg.multi_asset(specs=[dg.AssetSpec("x"), dg.AssetSpec("y")])
    def both(): ...

    deps = {"a": [both, "crm/z"], "b": (dg.AssetKey("x"), dg.AssetDep("w")), "quiz": dg.AssetSpec("q")}
    definitions = build_definitions(text_space.save(), deps=deps)
    assert (parents(definitions, "raw"), parents(definitions, "benchmarks")) == (["crm/z", "w", "x", "y"], ["q"])
    assert definitions.resolve_asset_graph().has(dg.AssetKey(["crm", "z"]))


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"deps": {"suport": "x"}}, "no source or benchmark `suport`. Did you mean `support`?"),
        ({"deps": {"support": print}}, "deps.support: expected an asset"),
        ({"deps": {"support": "crm//x"}}, "deps.support: expected an asset"),
        ({"deps": ["x"]}, "deps: say which source each asset writes"),
        (
            {"deps": {"support": ["x", dg.AssetDep("x", partition_mapping=dg.LastPartitionMapping())]}},
            "`x` is given twice",
        ),
        ({"key_prefix": "my recipe"}, "key_prefix: 'my recipe' can't begin an asset key"),
        ({"key_prefix": "sft/"}, "key_prefix: 'sft/' can't begin an asset key"),
    ],
)
def test_a_wrong_argument_is_named(text_space, arguments, complaint):
    text_space.source("support", [{"text": "a"}])
    with pytest.raises(UserError) as error:
        build_definitions(text_space.save(), **arguments)
    assert complaint in str(error.value)
