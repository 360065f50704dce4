"""Follows a page of the manual as its reader would, but in this process, and with a tiny model for each one it names.

| A fenced block | Is |
|---|---|
| Opening with `# NAME.yaml` or `# NAME.py`, or `# at the end of NAME.yaml` | Saved as that file, or added to it |
| Any other `yaml` | Built as a recipe. Without a `tokenizer`, it gets one. |
| Any other `python` | Run |
| `sh` | Run a line at a time, except for `NOT_RUN` |
| `text` | Looked for, line by line, in what the block before it printed. `…` stands for anything. |
| `json` | Looked for in the files of the folder |
"""

import io
import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from contextlib import redirect_stdout
from functools import reduce
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import jsonschema
import pytest
import typer
import yaml

from sft_assets import build
from sft_assets.cli.main import app
from sft_assets.compat import run_script

REPOSITORY = Path(__file__).parents[2]
SCHEMA = json.loads((REPOSITORY / "docs/recipe.schema.json").read_text())
MODELS = re.compile(r"HuggingFaceTB/SmolLM[\w-]+|allenai/(?:OLMo-2|Olmo-3)[\w-]+|openai-community/gpt2")


def blocks_of(page):
    """Returns the language and the text of each fenced block."""
    return re.findall(r"^```(\w*)\n(.*?)^```", (REPOSITORY / page).read_text(), re.DOTALL | re.MULTILINE)


def commands(script):
    return [line for line in script.replace("\\\n", " ").splitlines() if shlex.split(line, comments=True)]


def _has_the_target(words):
    assert re.search(rf"^{words[1]}:", (REPOSITORY / "Makefile").read_text(), re.MULTILINE)


def _has_the_flags(words):
    source = Path(find_spec(words[2]).origin).read_text()
    assert all(f'"{word}"' in source for word in words if word.startswith("--"))


def _parses(words):
    typer.main.get_command(app).commands[words[1]].make_context(words[1], words[2:])


# The commands that can't be run here, each with what is checked in its place.
NOT_RUN = {
    "make ": _has_the_target,  # they install packages, and `make test` would run this
    "python -m benchmarks.": _has_the_flags,  # they take minutes, or files that we don't have
    "sft-assets ui ": _parses,  # it never ends; defs/test_ui.py starts it
}


def run_dagster(command):
    """Runs a command line in this process, which spares the seconds that Dagster takes to start."""
    with mock.patch.object(sys, "argv", command), pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_module(command[0], run_name="__main__")


class Reader:
    """Works in the current folder."""

    def __init__(self, model):
        self.model, self.variables, self.printed = str(model), {}, ""

    def follow(self, page):
        self.do(blocks_of(page))

    def do(self, blocks):
        for language, text in blocks:
            text = MODELS.sub(self.model, text)
            if file := re.match(r"# (at the end of )?(\w+\.(?:yaml|py))\n", text):
                self.save(Path(file[2]), text, append=bool(file[1]))
            elif language == "text":
                self.find_printed(text)
            elif language == "json":
                assert any(text.strip() in path.read_text() for path in Path().rglob("*.json*") if path.is_file()), text
            elif language:
                with redirect_stdout(io.StringIO()) as printed:
                    {"yaml": self.build, "python": self.run_python, "sh": self.run_shell}[language](text)
                self.printed = printed.getvalue()

    def save(self, path, text, append=False):
        path.write_text(path.read_text() + text if append else text)
        if path.suffix == ".yaml":
            jsonschema.validate(yaml.safe_load(path.read_text()), SCHEMA)

    def build(self, text):
        tokenizer = "" if "tokenizer" in yaml.safe_load(text) else f"tokenizer: {{name: {self.model}}}\n"
        self.save(Path("shown.yaml"), f"root: shown\nworkers: 1\n{tokenizer}{text}")
        build("shown.yaml")

    def find_printed(self, text):
        printed = [" ".join(line.split()) for line in self.printed.splitlines()]
        for line in filter(None, text.splitlines()):
            pattern = ".*".join(map(re.escape, " ".join(line.split()).split("…")))
            assert any(re.fullmatch(pattern, own) for own in printed), f"{line}\nis not in\n{self.printed}"

    def run_python(self, text):
        exec(text, {})

    def run_shell(self, script):
        for line in commands(script):
            line = re.sub(r"\$(\w+)", lambda name: self.variables[name[1]], line)
            if check := next((check for start, check in NOT_RUN.items() if line.startswith(start)), None):
                check(shlex.split(line, comments=True))
            elif query := re.fullmatch(r"(\w+)=\$\((.* --json) \| jq -r \.([\w.]+)\)", line):  # jq may be missing
                self.variables[query[1]] = str(reduce(dict.__getitem__, query[3].split("."), self.run(query[2])))
            else:
                self.run(line)

    def run(self, line):
        """Runs one command, and returns the document that `sft-assets` would print with `--json`."""
        match shlex.split(line, comments=True):
            case ["cd", folder]:
                os.chdir(folder)
            case ["sft-assets", "compat", *arguments] | ["torchrun", _, _, "-m", "sft_assets", "compat", *arguments]:
                run_script(arguments)
            case ["sft-assets", *arguments]:
                return app(arguments, standalone_mode=False)
            case ["python", *arguments]:
                with mock.patch.object(sys, "argv", arguments):
                    runpy.run_path(arguments[0], run_name="__main__")
            case [setting, "dagster", *arguments]:
                sys.modules.pop("sft_assets.definitions", None)  # it reads the setting when it is imported
                with mock.patch.dict(os.environ, [setting.split("=")]):
                    run_dagster(["dagster", *arguments])
                del sys.modules["sft_assets.definitions"]
            case _:
                subprocess.run(line, shell=True, check=True)
        return None
