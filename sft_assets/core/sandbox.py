"""Jinja for templates that users bring: sandboxed, and bounded in its work and in what it writes."""

from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from types import BuiltinMethodType
from typing import Any, TypeVar

import jinja2
from jinja2 import nodes
from jinja2.runtime import LoopContext, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from sft_assets.core import template_budget as work
from sft_assets.core.errors import RowRejected, UserError
from sft_assets.core.paths import MAX_TEMPLATE_BYTES
from sft_assets.core.template_budget import check_bits, check_length, measure, spend, spend_on_reading, spend_on_text

# A row that fails slowly is rejected. But a template that does so on every row would keep a build busy for days.
MAX_SLOW_FAILURES = 3
ROWS_PER_SLOW_FAILURE = 1000

_STEPS_PER_TURN, _STEPS_PER_CALL, _STEPS_PER_MACRO = 10, 30, 100
_SHORT_TEXT = 4096  # characters, which are joined in the step that the operator has paid for
_FREE_FILTERS = {"attr", "count", "d", "default", "first", "items", "last", "length"}
# These go through a text in C. The others take a step for each character.
_QUICK_FILTERS = {"capitalize", "indent", "lower", "replace", "safe", "string", "tojson", "trim", "upper"}
_SIZED = (str, bytes, list, tuple, dict, range)
_DICT_ATTRIBUTES = frozenset(dir(dict))
# These are safe, and not asking Jinja whether they are wins back the time that counting takes.
_PLAIN_ATTRIBUTES = {
    dict: {"get", "items", "keys", "values"},
    str: {"endswith", "lstrip", "replace", "rstrip", "split", "startswith", "strip"},
    LoopContext: {"first", "index", "index0", "last", "length"},
}

Result = TypeVar("Result")


class Sandbox(ImmutableSandboxedEnvironment):
    """Jinja's sandbox, with its work counted. Run what it compiles with `render_bounded` or `run_bounded`."""

    intercepted_binops = frozenset({"*", "**", "+", "%"})

    def __init__(self, place: str = "The template", filters: dict[str, Any] | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.place = place
        self.slow_failures = 0.0  # less one for each `ROWS_PER_SLOW_FAILURE` rows since
        own = self.filters | (filters or {})
        self.filters = {name: each if name in _FREE_FILTERS else _counted(name, each) for name, each in own.items()}
        self.filters |= {"_spend": spend, "_read": spend_on_reading, "_hold": _hold, "_concat": _concat_values}

    def compile(self, source: Any, *args: Any, **kwargs: Any) -> Any:
        """Compiles a template so that it counts its steps. Raises `TemplateSyntaxError` for all that can be wrong."""
        if isinstance(source, str) and len(source) > MAX_TEMPLATE_BYTES:
            raise jinja2.TemplateSyntaxError(f"it is over the limit of {MAX_TEMPLATE_BYTES >> 20} MiB", 1)
        try:
            tree = _Counting().visit(self.parse(source) if isinstance(source, str) else source)
            return super().compile(tree.set_environment(self), *args, **kwargs)
        except (RecursionError, MemoryError):
            raise jinja2.TemplateSyntaxError("it is nested too deeply", 1) from None
        except (SyntaxError, ValueError) as error:  # Python's, of the code that Jinja made
            raise jinja2.TemplateSyntaxError(f"it can't be compiled: {error.args[0]}", 1) from None

    def getattr(self, obj: Any, attribute: str) -> Any:
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:  # Jinja gets here by way of an exception
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if attribute in _PLAIN_ATTRIBUTES.get(type(obj), ()):
            return getattr(obj, attribute)
        if type(obj) is Namespace and not attribute.startswith("_") and hasattr(obj, attribute):
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if type(obj) is dict and type(argument) is str and argument not in _DICT_ATTRIBUTES:
            return obj[argument] if argument in obj else self.undefined(obj=obj, name=argument)
        return super().getitem(obj, argument)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if operator == "+" and type(left) is type(right) is str and len(left) + len(right) < _SHORT_TEXT:
            return left + right
        _SPEND_ON_OPERATOR[operator](left, right)
        return self.binop_table[operator](left, right)

    def call(self, context: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        spend(_STEPS_PER_CALL)
        if isinstance(function, (Macro, jinja2.Undefined)):
            return super().call(context, function, *args, **kwargs)
        owner = spend_on_reading(getattr(getattr(function, "__wrapped__", function), "__self__", None))
        named = {name: value for name, value in kwargs.items() if name not in ("_loop_vars", "_block_vars")}
        if growth := work.METHOD_GROWTH.get(getattr(function, "__name__", "")):
            args = tuple(map(_listed, args))
            _spend_on_growth(growth, owner, args, named)
        if type(function) is BuiltinMethodType:  # which needs no context, and can't be marked as unsafe
            result = function(*args, **named)
        else:
            result = super().call(context, function, *args, **kwargs)
        if isinstance(owner, str) and isinstance(result, (str, bytes)):
            spend_on_text(len(result))
        return result

    @staticmethod
    def concat(pieces: Iterable[str]) -> str:
        """Joins what a macro or a block wrote."""
        pieces = list(pieces)
        if (length := sum(map(len, pieces))) >= _SHORT_TEXT:
            spend_on_text(length)
        return "".join(pieces)


class _Counting(NodeTransformer):
    """Rewrites a template to pay for each turn of a loop, each call of a macro, and what Jinja has no hook for."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> Any:
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):
            if node.test:
                payment = _apply("_spend", nodes.Const(_STEPS_PER_TURN + _steps(node.test)))
                node.test = nodes.And(payment, node.test)
            _pay_first(node.body, _STEPS_PER_MACRO if node.recursive else _STEPS_PER_TURN)
        elif isinstance(node, nodes.Macro | nodes.CallBlock | nodes.Block):
            _pay_first(node.body, _STEPS_PER_MACRO)
        elif isinstance(node, nodes.Concat):
            return _apply("_concat", nodes.List(node.nodes))
        elif isinstance(node, nodes.Operand) and _may_be_long(node.expr) and node.op in ("in", "notin"):
            node.expr = _apply("_read", node.expr)
        elif isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice):
            return _apply("_read", node)
        elif isinstance(node, nodes.List | nodes.Dict | nodes.Tuple) and _may_be_long(node):
            return _apply("_hold", node)
        return node


def _apply(name: str, value: nodes.Node) -> nodes.Filter:
    return nodes.Filter(value, name, [], [], None, None, lineno=value.lineno or 1)


def _pay_first(body: list[nodes.Node], steps: int) -> None:
    body.insert(0, nodes.ExprStmt(_apply("_spend", nodes.Const(steps + sum(map(_steps, body)))), lineno=1))


def _steps(node: nodes.Node) -> int:
    """Returns the steps on the longest way through a node, short of the loops and macros that pay for themselves."""
    if isinstance(node, nodes.For):
        return sum(map(_steps, [node.iter, *node.else_]))
    if isinstance(node, nodes.If):
        tests = sum(_steps(branch.test) for branch in [node, *node.elif_])
        bodies = [node.body, node.else_, *(branch.body for branch in node.elif_)]
        return tests + max(sum(map(_steps, body)) for body in bodies)
    return 1 + sum(map(_steps, node.iter_child_nodes()))


def _may_be_long(node: nodes.Node) -> bool:
    """Says whether an expression reads a variable."""
    return any(name.ctx == "load" for name in [node, *node.find_all(nodes.Name)] if isinstance(name, nodes.Name))


def _hold(collection: Result) -> Result:
    """Pays for all that a new list or mapping holds, so that none is larger than what was paid for."""
    spend_on_text(measure(collection))
    return collection


def _concat_values(values: list[Any]) -> str:
    texts = list(map(str, values))
    length = sum(map(len, texts))
    if length >= _SHORT_TEXT:
        _spend_on_appending(length, max(map(len, texts)))
    return "".join(texts)


def _spend_on_appending(length: int, longest: int) -> None:
    """Pays for a text that was joined from parts. Templates that gather their output copy its start many times."""
    check_length(length)
    spend(longest // work.COPIED_PER_STEP + (length - longest) // work.CHARACTERS_PER_STEP)


def _spend_on_sum(left: Any, right: Any) -> None:
    if isinstance(left, int):
        return
    if isinstance(left, str | bytes) and isinstance(right, str | bytes):
        _spend_on_appending(len(left) + len(right), max(len(left), len(right)))
    elif isinstance(left, list | tuple) and isinstance(right, list | tuple):
        shorter, longer = sorted((left, right), key=len)
        spend_on_reading(longer)
        _hold(shorter)


def _spend_on_product(left: Any, right: Any) -> None:
    repeated, times = (left, right) if isinstance(right, int) else (right, left)
    if isinstance(repeated, int) and isinstance(times, int):
        check_bits(repeated.bit_length() + times.bit_length())
    elif isinstance(repeated, str | bytes | list | tuple) and isinstance(times, int) and times > 0:
        spend_on_text(measure(repeated) * times)
        if isinstance(repeated, list | tuple):
            spend(len(repeated) * times * work.STEPS_PER_ITEM)


def _spend_on_power(base: Any, exponent: Any) -> None:
    if isinstance(base, int) and isinstance(exponent, int):
        check_bits((abs(base).bit_length() - 1) * exponent)


def _spend_on_remainder(left: Any, right: Any) -> None:
    if isinstance(left, str | bytes):
        spend_on_text(len(left) + work.percent_formatted(left, *(right if isinstance(right, tuple) else [right])))


_SPEND_ON_OPERATOR = {"+": _spend_on_sum, "*": _spend_on_product, "**": _spend_on_power, "%": _spend_on_remainder}


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, Iterator) else value


def _spend_on_growth(growth: work.Growth, value: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    try:
        characters = growth(value, *args, **kwargs)
    except (TypeError, AttributeError):  # the call itself will say what is wrong with its arguments
        return
    if characters:
        spend_on_text(characters)


def _counted(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a filter that pays for its work."""
    place = int(hasattr(function, "jinja_pass_arg"))  # of the value, which may follow Jinja's own argument
    growth, is_quick = work.FILTER_GROWTH.get(name), name in _QUICK_FILTERS

    @wraps(function)
    def counted(*args: Any, **kwargs: Any) -> Any:
        value = args[place]
        if not is_quick:
            value = _listed(value) if growth else value
            args = (*args[:place], value, *args[place + 1 :])
            items = len(value) if isinstance(value, _SIZED) else 0
            spend(_STEPS_PER_CALL + items * work.STEPS_PER_ITEM)
        if growth:
            _spend_on_growth(growth, value, args[place + 1 :], kwargs)
        result = function(*args, **kwargs)
        if isinstance(result, str) and len(result) >= _SHORT_TEXT:
            spend_on_text(len(result))
        return result

    return counted


def run_bounded(sandbox: Sandbox, run: Callable[[], Result], complaint: str) -> Result:
    """Returns the result of `run`, which evaluates something that `sandbox` compiled, on one row.

    Raises `RowRejected` if it passes a limit, or with `complaint` if it fails; and `UserError` if it keeps failing
    only after much work.
    """
    budget = work.Budget()
    token = work.BUDGET.set(budget)
    try:
        if sandbox.slow_failures > 0:
            sandbox.slow_failures -= 1 / ROWS_PER_SLOW_FAILURE
        return run()
    except RowRejected as error:
        rejection = error.with_traceback(None)
    except Exception as error:  # a template is a program, and can fail in any way
        rejection = RowRejected("template_error", f"{complaint}: {str(error) or type(error).__name__:.300}")
    finally:
        work.BUDGET.reset(token)
    sandbox.slow_failures += budget.steps < 0.9 * work.MAX_TEMPLATE_STEPS
    if sandbox.slow_failures > MAX_SLOW_FAILURES:
        raise UserError(f"{sandbox.place} does too much work on row after row: {rejection.detail}. Make it do less.")
    raise rejection


def render_bounded(template: jinja2.Template, variables: dict[str, Any], complaint: str) -> str:
    """Renders a template of a `Sandbox`. Raises as `run_bounded` does."""
    assert isinstance(template.environment, Sandbox)
    return run_bounded(template.environment, lambda: _render(template, variables), complaint)


def _render(template: jinja2.Template, variables: dict[str, Any]) -> str:
    pieces = []
    size = 0
    # Not `generate`, which compiles code to show the template's lines in a traceback that nobody sees.
    for piece in template.root_render_func(template.new_context(variables)):
        pieces.append(piece)
        size += len(piece)
        if size > work.MAX_OUTPUT_CHARACTERS:
            check_length(size)
    return "".join(pieces)
