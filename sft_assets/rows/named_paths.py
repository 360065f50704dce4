"""The columns, and the fields inside them, that a Jinja tree names."""

from collections.abc import Iterator

from jinja2 import nodes

from sft_assets.rows.columns import EACH

FieldPath = tuple[str | int, ...]  # such as ("messages", -1, "role")

_GUARDS = ("defined", "undefined", "none", "None", "default", "d")  # the tests and filters that ask for a missing value
_BY_FIELD = ("selectattr", "rejectattr")
_SAME_ENTRIES = (*_BY_FIELD, "list", "reject", "reverse", "select", "sort", "unique")


def named_paths(tree: nodes.Node) -> dict[FieldPath, bool]:
    """Returns each path, with whether the tree asks if a row has it."""
    guards = (node for node in tree.find_all((nodes.Test, nodes.Filter)) if node.name in _GUARDS)
    guarded = {path for guard in guards for path in _paths(guard)}
    paths = {path: _is_within(path, guarded) for path in _paths(tree)}
    for node in tree.find_all(nodes.Filter):
        if path := _field_of_entries(node):
            paths[path] = node.name in _BY_FIELD or any(keyword.key == "default" for keyword in node.kwargs)
    return paths


def _paths(node: nodes.Node) -> Iterator[FieldPath]:
    """Yields the longest paths that a tree spells out."""
    if path := _path(node):
        yield path
    else:
        for child in node.iter_child_nodes():
            yield from _paths(child)


def _path(node: nodes.Node | None) -> FieldPath:
    match node:
        case nodes.Name(name=name, ctx="load"):
            return (name,)
        case nodes.Getitem(node=owner, arg=nodes.Const(value=str() | int() as step)) if start := _path(owner):
            return (*start, step)
        case nodes.Getitem(node=owner, arg=nodes.Neg(node=nodes.Const(value=int() as step))) if start := _path(owner):
            return (*start, -step)
    return ()


def _field_of_entries(node: nodes.Filter) -> FieldPath:
    """Returns the path that a filter names in quotes, as `messages | map(attribute="role")` does, if there is one."""
    keywords = [keyword.value for keyword in node.kwargs if keyword.key == "attribute"]
    entries = node.node
    while isinstance(entries, nodes.Filter) and entries.name in _SAME_ENTRIES:
        entries = entries.node
    match node.args[:1] if node.name in _BY_FIELD else keywords:
        case [nodes.Const(value=str() as field)] if (start := _path(entries)) and "," not in field:
            return (*start, EACH, *(int(step) if step.isdecimal() else step for step in field.split(".")))
    return ()


def _is_within(path: FieldPath, others: set[FieldPath]) -> bool:
    return any(path[:length] in others for length in range(1, len(path) + 1))
