"""Tell whether a template could make a huge text in a few steps.

MiniJinja counts its steps but not its memory, and ends the process when that runs out. So it gets only templates in
which no text is repeated, padded or fed back into itself. Jinja2 renders the others, more slowly, in its sandbox.
"""

from collections import Counter
from collections.abc import Iterable

from jinja2 import nodes

_PADDING = {"batch", "center", "indent", "ljust", "rjust", "slice", "tojson", "zfill", "range"}
_WIDEST_PADDING = 64
_MOST_COPIES = 4096

# How many copies a value may hold of each thing that outlives a turn of a loop or a call: an attribute of a namespace,
# or the arguments of a macro. The key "" stands for any other text.
Copies = Counter[str]


class _Explodes(Exception):
    pass


def may_explode(template: nodes.Template) -> bool:
    """Says whether some value of the template could hold very many copies of a row's text, or of its own."""
    tracer = _Tracer(template)
    try:
        for _ in range(2):  # the second time, a loop's start sees what its end assigns
            tracer.variables.clear()
            tracer.trace(template)
    except (_Explodes, RecursionError):
        return True
    return False


class _Tracer:
    """Follows a template, with `Copies` in place of each value."""

    def __init__(self, template: nodes.Template) -> None:
        repeated = template.find_all((nodes.For, nodes.Macro, nodes.CallBlock, nodes.Block))
        self._repeated_targets = {id(target) for body in repeated for target in body.find_all(nodes.NSRef)}
        self._growth = 1  # by the assignments that run only once
        self.variables: dict[str, Copies] = {}
        self._attributes: dict[str, Copies] = {}
        self._macros: dict[str, int] = {}  # how many times each writes its arguments

    def trace(self, node: nodes.Node | None) -> Copies:
        match node:
            case None:
                return Copies()
            case nodes.Name():
                return self.variables.get(node.name) or Copies([""])
            case nodes.Const() | nodes.TemplateData():
                return Copies([""] * isinstance(getattr(node, "value", ""), str))
            case nodes.Getattr(attr=key) | nodes.Getitem(arg=nodes.Const(value=str(key))):
                return self.trace(node.node) | self._attributes.get(f"{getattr(node.node, 'name', '')}.{key}", Copies())
            case nodes.Mul() | nodes.Pow():
                raise _Explodes
            case nodes.Assign() | nodes.AssignBlock():
                self._assign(node.target, self._sum(node.iter_child_nodes(exclude=("target",))))
                return Copies()
            case nodes.For():
                self._assign(node.target, self.trace(node.iter))
                return self._sum(node.iter_child_nodes(exclude=("target", "iter")))
            case nodes.If():
                self.trace(node.test)
                return self._sum(node.body) | self._largest(node.elif_) | self._sum(node.else_)
            case nodes.Macro():
                self._define(node)
                return Copies()
            case nodes.Filter() | nodes.Call():
                return self._call(node)
            case nodes.Compare() | nodes.Test() | nodes.Not():
                self._sum(node.iter_child_nodes())
                return Copies()
            case nodes.CondExpr():
                self.trace(node.test)
                return self.trace(node.expr1) | self.trace(node.expr2)
            case nodes.Getitem() | nodes.And() | nodes.Or() | nodes.Dict():
                return self._largest(node.iter_child_nodes())
        return self._sum(node.iter_child_nodes())

    def _sum(self, parts: Iterable[nodes.Node]) -> Copies:
        return sum(map(self.trace, parts), Copies())

    def _largest(self, parts: Iterable[nodes.Node]) -> Copies:
        largest = Copies()
        for part in parts:
            largest |= self.trace(part)
        return largest

    def _assign(self, target: nodes.Node, copies: Copies) -> None:
        if copies[""] > _MOST_COPIES:
            raise _Explodes
        if isinstance(target, nodes.NSRef):
            key = f"{target.name}.{target.attr}"
            self._growth *= max(copies[key], 1)
            if self._growth > _MOST_COPIES or (copies[key] > 1 and id(target) in self._repeated_targets):
                raise _Explodes
            # What it gathered before is left out, or every `ns.text = ns.text + more` would count twice.
            held = Copies({other: 1 for other in copies if other not in (key, "")})
            self._attributes[key] = self._attributes.get(key, Copies([key])) | held
        for name in [target, *target.find_all(nodes.Name)]:
            if isinstance(name, nodes.Name):
                self.variables[name.name] = self.variables.get(name.name, Copies()) | copies

    def _define(self, macro: nodes.Macro) -> None:
        outer = self.variables
        self.variables = outer | {argument.name: Copies(["", macro.name]) for argument in macro.args}
        self._macros[macro.name] = 1
        self._macros[macro.name] = self._sum(macro.body)[macro.name]
        self.variables = outer

    def _call(self, node: nodes.Filter | nodes.Call) -> Copies:
        name = getattr(node, "name", None) or getattr(node.node, "attr", None) or getattr(node.node, "name", "")
        arguments = [*node.args, *(keyword.value for keyword in node.kwargs)]
        copies = self.trace(node.node) | self._largest(arguments)
        pads_widely = name in _PADDING and not all(map(_is_narrow, arguments))
        if name == "format" or pads_widely or copies[name] > 1:
            raise _Explodes
        if name in ("length", "count"):
            return Copies()
        times = 2 if name in ("join", "replace") and not _only_removes(name, arguments) else self._macros.get(name, 1)
        return Copies({key: count * times for key, count in copies.items()})


def _is_narrow(argument: nodes.Node) -> bool:
    """Says whether an argument is a small constant, or at most the length of something."""
    parts = [argument, *argument.find_all(nodes.Node)]
    numbers = [part.value for part in parts if isinstance(part, nodes.Const) and isinstance(part.value, int)]
    is_parsed = any(isinstance(part, nodes.Filter) and part.name == "int" for part in parts)
    return max(numbers, default=0) <= _WIDEST_PADDING and not is_parsed


def _only_removes(name: str, arguments: list[nodes.Expr]) -> bool:
    texts = [str(argument.value) for argument in arguments if isinstance(argument, nodes.Const)]
    return len(texts) == len(arguments) and (name == "join" or len(texts) < 2 or len(texts[1]) <= len(texts[0]))
