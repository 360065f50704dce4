"""Jinja over the columns of a row, which a source's templates and its `where` share.

A value that is null is the same as one that is missing, since Parquet can't tell them apart.
"""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

import jinja2
import msgspec
from jinja2 import meta, nodes
from jinja2.visitor import NodeTransformer

from sft_assets.core.errors import UserError
from sft_assets.core.sandbox import Sandbox, render_bounded
from sft_assets.rows.columns import NamedColumn, child_of, column_of, is_null, spelled_data
from sft_assets.rows.named_paths import named_paths

SYNTAX_ERRORS = (jinja2.TemplateError, RecursionError, ValueError)
_AS_JSON = "as_json"
_LIST_FILTERS = ("list", "map", "reject", "rejectattr", "reverse", "select", "selectattr", "unique")


class ColumnSandbox(Sandbox):
    """The sandbox in which `a.b` is what the data holds, and nothing is random."""

    def __init__(self, key: str, undefined: type[jinja2.Undefined]) -> None:
        super().__init__(f"`{key}`", undefined=undefined, keep_trailing_newline=True, optimized=False)
        del self.globals["lipsum"], self.filters["random"]
        self.filters |= {name: _of_lists(self.filters[name]) for name in _LIST_FILTERS}
        self.tests["none"] = lambda value: value is None or isinstance(value, jinja2.Undefined)

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Returns a method. One that is misspelt, or not allowed, must not pass for a missing value."""
        method = super().getattr(obj, attribute)
        if isinstance(method, jinja2.Undefined) and not isinstance(obj, jinja2.Undefined):
            raise TypeError(f"a {type(obj).__name__} has no method `{attribute}` that can be used here")
        return method

    def getitem(self, obj: Any, argument: Any) -> Any:
        if not isinstance(obj, dict | list | str) or isinstance(argument, slice):
            return super().getitem(obj, argument)
        value = child_of(obj, argument)
        return self.undefined(name=str(argument)) if is_null(value) else value


class ColumnCode:
    """A template, compiled from the tree that the recipe's `key` gave, and the columns that it names."""

    def __init__(self, key: str, tree: nodes.Template, sandbox: ColumnSandbox) -> None:
        self._complaint = f"`{key}` failed"
        tree = _FieldsAsItems().visit(tree).set_environment(sandbox)
        self._variables = sorted({name.name for name in tree.find_all(nodes.Name) if name.ctx == "load"})
        undeclared = meta.find_undeclared_variables(tree)
        _refuse_functions(tree, undeclared)
        paths = named_paths(tree).items()
        self.columns = [NamedColumn(key, path, is_guarded) for path, is_guarded in paths if path[0] in undeclared]
        self._template = sandbox.from_string(tree)

    def render(self, row: dict[str, Any]) -> str:
        """Returns what the template writes for a row. The row's values are data, and are never compiled."""
        values = {name: value for name in self._variables if not is_null(value := column_of(row, name))}
        return render_bounded(self._template, values, self._complaint)


class ColumnTemplate:
    """One of a source's templates. A row that lacks a value which it writes is rejected."""

    def __init__(self, key: str, source: str) -> None:
        sandbox = _writing_sandbox(key)
        try:
            code = ColumnCode(key, sandbox.parse(source), sandbox)
        except SYNTAX_ERRORS as error:
            raise syntax_error(key, error) from None
        self.columns, self.render = code.columns, code.render


class ColumnValue:
    """A template that makes a value. One `{{ expression }}` alone keeps its type, and any other gives text."""

    def __init__(self, key: str, source: str) -> None:
        sandbox = _writing_sandbox(key)
        try:
            tree = sandbox.parse(source)
            match tree.body:
                case [nodes.Output(nodes=[lone]) as output] if not isinstance(lone, nodes.TemplateData):
                    sandbox.filters[_AS_JSON] = _as_json
                    output.nodes = [nodes.Filter(lone, _AS_JSON, [], [], None, None, lineno=lone.lineno)]
            self._code = ColumnCode(key, tree, sandbox)
        except SYNTAX_ERRORS as error:
            raise syntax_error(key, error) from None
        self._is_typed = _AS_JSON in sandbox.filters
        self.columns = self._code.columns

    def evaluate(self, row: dict[str, Any]) -> Any:
        text = self._code.render(row)
        return msgspec.json.decode(text) if self._is_typed else text


def _writing_sandbox(key: str) -> ColumnSandbox:
    sandbox = ColumnSandbox(key, _Unwritable)
    sandbox.finalize = _not_null
    sandbox.filters["join"] = _without_nulls(sandbox.filters["join"])
    return sandbox


def _as_json(value: Any) -> str:
    """Returns a value as JSON. A missing one raises, as it does when it is written."""
    return msgspec.json.encode(value, enc_hook=_as_data).decode()


def _as_data(value: Any) -> Any:
    return list(value) if isinstance(value, Iterator) else str(value)


def syntax_error(key: str, error: Exception) -> UserError:
    if isinstance(error, jinja2.TemplateSyntaxError):
        return UserError(f"{key}, line {error.lineno}: {error.message}")
    return UserError(f"{key} is nested too deeply." if isinstance(error, RecursionError) else f"{key}: {error!s:.200}")


def _refuse_functions(tree: nodes.Template, undeclared: set[str]) -> None:
    for call in tree.find_all(nodes.Call):
        if isinstance(call.node, nodes.Name) and call.node.name in undeclared:
            problem = f"there is no function `{call.node.name}`. Jinja has filters instead, as in `text | length`."
            raise jinja2.TemplateSyntaxError(problem, call.lineno)


def _of_lists(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a filter that takes a list as JSON too, and gives a list. Jinja's generator is true even if empty."""
    place = int(hasattr(function, "jinja_pass_arg"))  # of the value, which may follow Jinja's own argument

    @wraps(function)
    def listing(*args: Any, **kwargs: Any) -> Any:
        result = function(*args[:place], spelled_data(args[place]), *args[place + 1 :], **kwargs)
        return list(result) if isinstance(result, Iterator) else result

    return listing


def _not_null(value: Any) -> Any:
    if is_null(value):
        raise ValueError("it would write a value that is null")
    return value


def _without_nulls(join: Callable[..., str]) -> Callable[..., str]:
    @wraps(join)
    def joined(context: Any, values: Any, *args: Any, **kwargs: Any) -> str:
        return join(context, list(map(_not_null, spelled_data(values))), *args, **kwargs)

    return joined


class _Unwritable(jinja2.StrictUndefined):
    """A missing value, which a template may test and not write."""

    def __bool__(self) -> bool:  # type: ignore[override]
        return False

    def __eq__(self, other: object) -> bool:  # type: ignore[override]
        return other is None or isinstance(other, jinja2.Undefined)

    def __ne__(self, other: object) -> bool:  # type: ignore[override]
        return not self == other

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __getitem__(self, key: Any) -> Any:
        return self


class _FieldsAsItems(NodeTransformer):
    """Rewrites `a.b` as `a["b"]` unless it is called, so that a field named `items` or `title` is no method.

    `a.get("b")` becomes that with a default, so that it is checked for a misspelling too.
    """

    def visit_Call(self, node: nodes.Call) -> nodes.Node:
        method = node.node
        self.generic_visit(node)
        if not isinstance(method, nodes.Getattr):
            return node
        if method.attr == "get" and len(node.args) in (1, 2):
            item = nodes.Getitem(method.node, node.args[0], "load", lineno=node.lineno)
            default = node.args[1:] or [nodes.Const(None, lineno=node.lineno)]
            return nodes.Filter(item, "default", default, [], None, None, lineno=node.lineno)
        node.node = method
        return node

    def visit_Getattr(self, node: nodes.Getattr) -> nodes.Node:
        if node.attr.startswith("__") and node.attr.endswith("__"):
            raise jinja2.TemplateSyntaxError(f"`{node.attr}` is outside the sandbox", node.lineno)
        node.node = self.visit(node.node)
        return nodes.Getitem(node.node, nodes.Const(node.attr), "load", lineno=node.lineno)
