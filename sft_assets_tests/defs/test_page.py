"""The team project, the CI job and the component of docs/dagster.md, as they are written there."""

import json
import re
import shlex
from pathlib import Path

import pytest
import yaml
from dagster.components.testing import create_defs_folder_sandbox
from tokenizers import Tokenizer

from sft_assets import RecipeComponent
from sft_assets_tests.support.manual import run_dagster
from sft_assets_tests.support.workspace import call_cli

PAGE = (Path(__file__).parents[2] / "docs" / "dagster.md").read_text()
FILES = {name: text for text, name in re.findall(r"```\w+\n(# (\S+)\n.*?)```", PAGE, re.DOTALL)}


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name in ("recipe.yaml", "team.py"):
        (tmp_path / name).write_text(FILES[name])
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_ci_job_builds_the_team_project_and_its_command_trains_on_that(project):
    steps = yaml.safe_load(FILES[".github/workflows/data.yml"])["jobs"]["build"]["steps"]
    _install, build, verify = (shlex.split(step["run"]) for step in steps if "run" in step)
    run_dagster(build)
    assert (verify[0], call_cli(*verify[1:]).returncode) == ("sft-assets", 0)
    assert (project / steps[-1]["with"]["path"]).is_file()
    assert not (project / "model").exists()

    (command,) = re.findall(r"```sh\n(dagster .* team\.py .*)\n```", PAGE)
    run_dagster(shlex.split(command))
    tokenizer = Tokenizer.from_file("model/tokenizer.json")
    answers = "Under Account, then Billing.<|im_end|>Choose Reset on the sign-in page.<|im_end|>"
    counts = json.loads((project / "model" / "counts.json").read_text())
    trained = sorted(int(id) for id, count in counts.items() for _ in range(count))
    assert trained == sorted(tokenizer.encode(answers).ids)


def test_the_component_loads_with_its_prefix_its_deps_and_its_owners():
    with create_defs_folder_sandbox() as sandbox:
        (sandbox.project_root / "recipe.yaml").write_text(FILES["recipe.yaml"])
        contents = yaml.safe_load(FILES["src/team/defs/sft/defs.yaml"])
        folder = sandbox.scaffold_component(RecipeComponent, defs_yaml_contents=contents)
        with sandbox.load_component_and_build_defs(folder) as (_, definitions):
            specs = {spec.key.to_user_string(): spec for spec in definitions.resolve_all_asset_specs()}
    assert [dep.asset_key.path for dep in specs["sft/raw"].deps] == [["tickets_export"]]
    assert specs["sft/chat/published"].owners == ["team:data"]
