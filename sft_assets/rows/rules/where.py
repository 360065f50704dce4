"""`where`: an expression over a row's columns, which gives one answer from any format of file."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import reduce
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.parser import Parser
from jinja2.visitor import NodeTransformer

from sft_assets.core.errors import UserError
from sft_assets.core.notes import ignorable
from sft_assets.recipe.source import SourceSpec
from sft_assets.rows.column_code import SYNTAX_ERRORS, ColumnCode, ColumnSandbox, syntax_error
from sft_assets.rows.columns import EACH, is_null
from sft_assets.rows.rules.base import Outcome, Rule
from sft_assets.rows.rules.comparing import as_number, compare, is_missing, is_true, unless_false

NO_VALUE = ignorable("no_value", "`where` found no value for {subject}, and took it as null")
_MOST_VALUES_SHOWN = 4
# By operator, the tests that compare as it does: `score is gt 3`, or `selectattr("score", ">", 3)`.
_COMPARING_TESTS = {
    "eq": ("eq", "==", "equalto"),
    "ne": ("ne", "!="),
    "gt": ("gt", ">", "greaterthan"),
    "gteq": ("ge", ">="),
    "lt": ("lt", "<", "lessthan"),
    "lteq": ("le", "<="),
    "in": ("in",),
}
_missed: ContextVar[list[str]] = ContextVar("missed")  # the names that the row in hand has no value for


class Where(Rule):
    names = ("where",)

    def __init__(self, spec: SourceSpec) -> None:
        sandbox = _sandbox()
        try:
            test = _filtered("_is_true", _ByValue().visit(_parse(str(spec.where), sandbox)))
            tree = nodes.Template([nodes.Output([test])])
            self._code = ColumnCode("where", tree.set_lineno(1), sandbox)  # type: ignore[arg-type]
        except SYNTAX_ERRORS as error:
            raise syntax_error("where", error) from None
        self.columns = self._code.columns
        self._guarded = {str(step) for column in self.columns if column.is_guarded for step in column.path}

    def apply(self, value: dict[str, Any]) -> Outcome | None:
        missed: list[str] = []
        _missed.set(missed)
        is_kept = self._code.render(value) == "True"
        if is_kept and not missed:
            return None
        notes = tuple(NO_VALUE.about(name) for name in dict.fromkeys(missed) if name not in self._guarded)
        return Outcome(value, left_out="" if is_kept else self._why(value), notes=notes)

    def _why(self, row: dict[str, Any]) -> str:
        columns = [column for column in self.columns if EACH not in column.path][:_MOST_VALUES_SHOWN]
        shown = ", ".join(f"{column} is {_short(column.value_in(row))}" for column in columns)
        return f"`where` is false: {shown}" if shown else "`where` is false"


def _sandbox() -> ColumnSandbox:
    sandbox = ColumnSandbox("where", _Null)
    sandbox.globals = {"range": sandbox.globals["range"]}
    sandbox.filters |= {f"_{own.__name__}": own for own in (as_number, compare, is_true, unless_false)}
    sandbox.filters |= {name: _passing_null(sandbox.filters[name]) for name in ("abs", "float", "int", "round")}
    sandbox.filters |= dict.fromkeys(("default", "d"), _default)
    sandbox.tests |= {name: _comparison(how) for how, names in _COMPARING_TESTS.items() for name in names}
    sandbox.tests |= dict.fromkeys(("none", "None", "undefined"), is_missing)
    sandbox.tests["defined"] = lambda value: not is_missing(value)
    return sandbox


def _comparison(how: str) -> Callable[[Any, Any], bool]:
    return lambda left, right: compare(left, how, right)


def _default(value: Any, default_value: Any = "", boolean: bool = False) -> Any:
    return default_value if is_missing(value) or (boolean and not is_true(value)) else value


def _short(value: Any) -> str:
    if is_null(value):
        return "null"
    if isinstance(value, dict | list):
        return f"{'an object' if isinstance(value, dict) else 'a list'} of {len(value):,}"
    return repr(value[:40] + "…" * (len(value) > 40)) if isinstance(value, str) else f"{value!s:.40}"


def _passing_null(convert: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a numeric filter that leaves a missing value missing, as it does a CSV's empty cell."""

    def converted(value: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(value, jinja2.Undefined):
            return value
        return _Null() if value == "" else convert(as_number(value), *args, **kwargs)

    return converted


def _parse(source: str, sandbox: ColumnSandbox) -> nodes.Expr:
    if source.lstrip().startswith(("{{", "{%")):
        raise UserError("`where` is an expression, and not a template: leave out the braces round it.")
    parser = Parser(sandbox, source, state="variable")
    expression = parser.parse_expression()
    if not parser.stream.eos:
        token = parser.stream.current
        parser.fail(f"unexpected `{token.value}`. Compare with `==`, and join with `and`, `or` and `not`.")
    return expression


def _filtered(name: str, value: nodes.Expr, *arguments: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(value, name, list(arguments), [], None, None)


class _ByValue(NodeTransformer):
    """Rewrites comparisons, conditions and arithmetic so that they go through `comparing`."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> Any:
        node = super().generic_visit(node)
        if isinstance(node, nodes.Compare):
            lefts = [node.expr, *(operand.expr for operand in node.ops)]
            pairs = zip(lefts, node.ops, strict=False)
            return reduce(nodes.And, [_compared(left, own.op, own.expr) for left, own in pairs])
        if isinstance(node, nodes.And | nodes.Or):
            node.left, node.right = _as_operand(node.left), _as_operand(node.right)
        elif isinstance(node, nodes.Not):
            node.node = _filtered("_is_true", node.node)
        elif isinstance(node, nodes.CondExpr):
            node.test = _filtered("_is_true", node.test)
        elif isinstance(node, nodes.BinExpr):
            node.left, node.right = _filtered("_as_number", node.left), _filtered("_as_number", node.right)
        return node


def _compared(left: nodes.Expr, how: str, right: nodes.Expr) -> nodes.Expr:
    if how in ("eq", "ne") and isinstance(right, nodes.Const) and right.value is None:
        return nodes.Test(left, "none" if how == "eq" else "defined", [], [], None, None)
    return _filtered("_compare", left, nodes.Const(how), right)


def _as_operand(node: nodes.Expr) -> nodes.Expr:
    """Returns one side of an `and` or an `or`. It stays a value, and no flag, for the sake of `(score or 0) > 3`."""
    is_settled = isinstance(node, nodes.And | nodes.Or) or (isinstance(node, nodes.Filter) and node.name == "_compare")
    return node if is_settled else _filtered("_unless_false", node)


class _Null(jinja2.ChainableUndefined):
    """A missing value. As in SQL, whatever is worked out from it is missing too."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self._undefined_name:
            _missed.get([]).append(self._undefined_name)

    def _itself(self, *args: Any, **kwargs: Any) -> Any:
        return self

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = __call__ = _itself
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __pow__ = _itself
