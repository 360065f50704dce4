"""A recipe's file to plain values, within limits."""

from pathlib import Path
from typing import Any

import yaml

from sft_assets.core.errors import UserError
from sft_assets.core.paths import stat_of_file
from sft_assets.core.url_secrets import fail_without_secrets
from sft_assets.recipe.typed_numbers import as_typed

MAX_BYTES = 1 << 20
MAX_VALUES = 1_000_000  # with each alias written out
MAX_DEPTH = 50


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, where plain YAML keeps the last and loses a source, and aliases that have no end."""

    def construct_document(self, node: yaml.Node) -> Any:
        level, values = [node], 1
        for _ in range(MAX_DEPTH):
            values += sum(len(own.value) for own in level if not isinstance(own, yaml.ScalarNode))
            if values > MAX_VALUES:
                raise yaml.YAMLError(f"with its aliases written out, it has over {MAX_VALUES:,} values")
            level = [child for own in level for child in _children(own)]
        if level:
            raise RecursionError
        return super().construct_document(node)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return as_typed(super().construct_object(node, deep), node.value)
        except (ValueError, LookupError, AttributeError, TypeError) as error:  # from 2026-13-45, or `!!bool x`
            problem = f"{node.value!r:.40} can't be read ({error!s:.80}); if it is text, put it in quotes"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def read_yaml(path: Path) -> Any:
    try:
        if stat_of_file(path).st_size > MAX_BYTES:
            raise UserError(f"{path} is over 1 MiB, the limit for a recipe. If it is data, name it in one.")
        return yaml.load(path.read_bytes(), _Loader)
    except FileNotFoundError:
        raise UserError(f"{path}: there is no such recipe. `sft-assets init DIR` writes one.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        fail_without_secrets(f"{path}{line}: not valid YAML: {_problem_of(error)}")
    except yaml.reader.ReaderError as error:
        raise UserError(
            f"{path} can't be read as YAML: {error.reason} at {error.position}. Save it as UTF-8."
        ) from None
    except RecursionError:
        raise UserError(f"{path} is nested over {MAX_DEPTH} levels deep, or has an alias inside its anchor.") from None
    except (OSError, ValueError, OverflowError, yaml.YAMLError) as error:
        raise UserError(f"{path} can't be read as YAML: {error}") from None


def _problem_of(error: yaml.MarkedYAMLError) -> str:
    if error.context == "while scanning an alias":
        return "a value that starts with `*` needs quotes."
    if (error.problem or "").startswith("but "):
        return f"{error.context}, {error.problem}."
    return f"{error.problem}. {_advice_for(error)}".rstrip()


def _advice_for(error: yaml.MarkedYAMLError) -> str:
    """Returns the likely cure. Expressions, patterns and templates are full of YAML's own punctuation."""
    problem = error.problem or ""
    if "escape" in problem:
        return "Put a text that has a backslash in single quotes."
    if "unhashable key" in problem:
        return "A text that starts with `{{` needs quotes."
    if problem.startswith("expected ',' or") and error.context_mark:
        return (
            "Within brackets, a text that has any of `, : ? [ ] { }` needs quotes. "
            f"Or is the bracket on line {error.context_mark.line + 1} not closed?"
        )
    if problem.startswith(("mapping values", "expected <block end>")):
        return "Check the indentation. A text that has `: `, or starts with a quote or a bracket, needs quotes."
    return ""
