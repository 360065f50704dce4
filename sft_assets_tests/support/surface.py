"""Everything that a user's program can name, as a flat list. It uses only what every release has."""

import argparse
import dataclasses
import inspect
import sys
from contextlib import suppress
from unittest import mock

import typer

import sft_assets
from sft_assets import definitions, loaders
from sft_assets.cli.main import app, main
from sft_assets.errors import UserError
from sft_assets.examples import Example, Origin
from sft_assets.formats.dataset import Dataset
from sft_assets.segments import Segment

SCRIPTS = ("sft-data", "concat-tokens", "offline-processing", "preprocess-megatron")


def surface():
    return sorted({*_python(), *_commands(), *_scripts(), *_recipe_keys(), *_dagster()})


def _python():
    named = [getattr(module, name) for module in (sft_assets, loaders) for name in module.__all__]
    for thing in (*named, Dataset, Example, Origin, Segment, UserError):
        yield f"python {thing.__name__}"
        if not inspect.isclass(thing):
            yield from _parameters(thing.__name__, thing)
            continue
        for position, field in enumerate(dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()):
            yield f"python {thing.__name__}.{field.name} at {position}"
        for name in vars(thing):
            is_public = not name.startswith("_") or name in ("__init__", "__call__", "__getitem__", "__len__")
            if is_public and inspect.isroutine(method := getattr(thing, name)):
                yield from _parameters(f"{thing.__name__}.{name}", method)


def _parameters(name, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = f"at {position}" if parameter.kind == parameter.POSITIONAL_OR_KEYWORD else "by name"
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        yield f"python {name}({parameter.name} {place}{default})"


def _commands():
    for name, command in typer.main.get_command(app).commands.items():
        yield f"command {name}"
        for parameter in command.params:
            yield from (f"command {name} {spelling} = {parameter.default!r}" for spelling in parameter.opts)


def _scripts():
    """Each script is stopped when it is about to parse its flags."""
    for script in SCRIPTS:
        stop = mock.patch.object(argparse.ArgumentParser, "parse_known_args", autospec=True, side_effect=SystemExit)
        command_line = mock.patch.object(sys, "argv", ["sft-assets", "compat", script])
        with stop as parse, command_line, mock.patch("gc.set_threshold"), suppress(SystemExit):
            main()
        for action in parse.call_args.args[0]._actions:
            yield from (f"compat {script} {spelling} = {action.default!r}" for spelling in action.option_strings)


def _recipe_keys():
    schema = type(definitions.recipe).model_json_schema()

    def walk(node, place):
        if "$ref" in node:
            yield from walk(schema["$defs"][node["$ref"].rpartition("/")[2]], place)
        for choice in node.get("enum", ()):
            yield f"recipe {place}: {choice}"
        for inner in (*node.get("anyOf", ()), node.get("items"), node.get("additionalProperties")):
            if isinstance(inner, dict):
                yield from walk(inner, place)
        for key, inner in node.get("properties", {}).items():
            default = "" if isinstance(inner.get("default"), dict) else f" = {inner.get('default')!r}"
            yield f"recipe {place}.{key}{default}"
            yield from walk(inner, f"{place}.{key}")

    return walk(schema, "")


def _dagster():
    graph = definitions.defs.resolve_asset_graph()
    for node in graph.asset_nodes:
        key = node.key.to_user_string()
        yield f"asset {key} in {node.group_name}"
        yield from (f"asset {key} after {parent.to_user_string()}" for parent in node.parent_keys)
        if node.partitions_def:
            yield from (f"asset {key} by {partition}" for partition in node.partitions_def.get_partition_keys())
    yield from (f"check {check.to_user_string()}" for check in graph.asset_check_keys)
    yield from (f"job {job.name}" for job in definitions.defs.jobs)
    yield from (f"schedule {schedule.name}" for schedule in definitions.defs.schedules)
