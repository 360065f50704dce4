"""The sandbox that renders a template with proxies. It allows only what has a known outcome for any text."""

import json
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

from jinja2 import nodes
from jinja2.runtime import Macro
from jinja2.utils import Namespace

from sft_assets.chat.template.proxies import (
    TRACE,
    LengthProxy,
    ObjectProxy,
    Proxy,
    TextProxy,
    require_small,
    spelling_of,
)
from sft_assets.chat.template.slots import SLOT, NoFrame
from sft_assets.core.sandbox import Sandbox

# These would work on what was written, where slots are plain characters.
_UNTRACEABLE = (nodes.EvalContextModifier, nodes.FilterBlock, nodes.Block)
_TYPE_TESTS = ("string", "mapping", "iterable", "sequence", "number", "integer", "float", "boolean", "callable")
# These only pass a value on, compare it, or see whether it is there.
_BLIND_FILTERS = ("default", "d", "_read", "_hold")
_BLIND_TESTS = ("defined", "undefined", "none", "true", "false", "eq", "equalto", "==", "ne", "!=", "in")


def is_traceable(template: nodes.Template) -> bool:
    texts = (str(node.as_const()) for node in template.find_all(nodes.Const))
    texts_between = (node.data for node in template.find_all(nodes.TemplateData))
    return not any(map(template.find, _UNTRACEABLE)) and not SLOT.search("".join([*texts, *texts_between]))


class TracingSandbox(Sandbox):
    """Runs the code that a `Sandbox` with a `finalize` has compiled."""

    def __init__(self, place: str, filters: dict[str, Any]) -> None:
        super().__init__(place, filters, finalize=spelling_of)
        self.filters = {
            name: each if name in _BLIND_FILTERS else _guarded(each, _PROXY_FILTERS.get(name))
            for name, each in self.filters.items()
        }
        tests: dict[str, Any] = self.tests
        self.tests = {name: _guarded_test(name, each) for name, each in tests.items()}
        self.filters["join"] = _joining(self.filters["join"])
        self.filters["_concat"] = lambda values: self.concat(map(spelling_of, values))
        self.filters["random"] = self.globals["lipsum"] = _untraceable

    def getattr(self, obj: Any, attribute: str) -> Any:
        if not isinstance(obj, Proxy):
            return super().getattr(obj, attribute)
        if isinstance(obj, TextProxy) and attribute in obj.METHODS:
            return lambda *args: obj.call(attribute, *args)
        if isinstance(obj, TextProxy) and not hasattr(str, attribute):
            return self.undefined(name=attribute)
        raise NoFrame

    def getitem(self, obj: Any, argument: Any) -> Any:
        _require_no_proxy(obj, argument)
        return super().getitem(obj, argument)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if not (isinstance(left, Proxy) or isinstance(right, Proxy)):
            return super().call_binop(context, operator, left, right)
        if operator != "+" or not {type(left), type(right)} <= {str, TextProxy}:
            raise NoFrame
        return TextProxy(super().call_binop(context, "+", spelling_of(left), spelling_of(right)))

    def call(self, context: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not (isinstance(function, Macro) or function is Namespace):
            _require_no_proxy(*args, *kwargs.values())
        return super().call(context, function, *args, **kwargs)

    @staticmethod
    def concat(pieces: Iterable[str]) -> Any:
        return TRACE.get().proxied(Sandbox.concat(pieces))


def _require_no_proxy(*values: Any) -> None:
    for value in values:
        if isinstance(value, Proxy):
            raise NoFrame


def _guarded(function: Callable[..., Any], for_proxy: Callable[..., Any] | None) -> Callable[..., Any]:
    """Returns a filter or a test that leaves a proxy to `for_proxy`, and takes none as an argument."""
    place = int(hasattr(function, "jinja_pass_arg"))  # of the value, which may follow Jinja's own argument

    @wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        if for_proxy and isinstance(args[place], Proxy):
            require_small(*args[place + 1 :], *kwargs.values())
            return for_proxy(*args[place:], **kwargs)
        _require_no_proxy(*args, *kwargs.values())
        return function(*args, **kwargs)

    return guarded


def _guarded_test(name: str, test: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a test that, if it asks for a value's type, is answered for a proxy by an example of that type."""
    if name in _BLIND_TESTS:
        return test
    return _guarded(test, (lambda proxy: test(proxy.example)) if name in _TYPE_TESTS else None)


def _joining(join: Callable[..., str]) -> Callable[..., Any]:
    @wraps(join)
    def joining(context: Any, items: Any, d: Any = "") -> Any:
        return TRACE.get().proxied(join(context, list(map(spelling_of, items)), spelling_of(d)))

    return joining


def _untraceable(*_: Any, **__: Any) -> None:
    raise NoFrame


def _string(proxy: Proxy) -> TextProxy:
    return TextProxy(spelling_of(proxy))


def _length(proxy: Proxy) -> LengthProxy:
    if not isinstance(proxy, TextProxy):
        raise NoFrame
    return LengthProxy(proxy.spelling)


def _lower(proxy: Proxy) -> TextProxy:
    if not SLOT.fullmatch(slot := spelling_of(proxy)):  # a sigma's case depends on its neighbours
        raise NoFrame
    return TextProxy(TRACE.get().rewrite(str.lower, slot))


def _tojson(
    proxy: Proxy, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> TextProxy:
    encode = json.JSONEncoder(
        ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    ).encode
    if isinstance(proxy, ObjectProxy):
        return TextProxy(TRACE.get().rewrite(encode, proxy.spelling))

    def escape(text: str) -> str:  # which goes a character at a time
        return encode(text)[1:-1]

    pieces = SLOT.split(spelling_of(proxy))  # text, slot, text, ...
    pieces[::2] = map(escape, pieces[::2])
    pieces[1::2] = [TRACE.get().rewrite(escape, slot) for slot in pieces[1::2]]
    return TextProxy(f'"{"".join(pieces)}"')


_PROXY_FILTERS: dict[str, Callable[..., Any]] = {
    "length": _length,
    "lower": _lower,
    "string": _string,
    "tojson": _tojson,
    "trim": lambda proxy, chars=None: _string(proxy).call("strip", chars),
    "replace": lambda proxy, old, new: _string(proxy).call("replace", old, new),
}
