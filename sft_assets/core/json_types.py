"""One type for all of a column's JSON values, so that Parquet and `datasets` get a schema that fits every row."""

from collections.abc import Iterable
from functools import reduce
from typing import Any, TypeAlias

import msgspec
import pyarrow as pa

# A leaf's name, `[item]` for a list, `{name: field}` for an object, or None where there are only nulls.
JsonType: TypeAlias = "str | list[JsonType] | dict[str, JsonType] | None"
MIXED = "json"  # no one type holds them all

_LONG = "long"  # a whole number that a float would round
_LEAVES = {bool: "bool", float: "float64", str: "string", type(None): None}
_WIDER = {frozenset({"int64", "float64"}): "float64", frozenset({"int64", _LONG}): _LONG}
_MAX_FIELDS = 256  # beyond these, an object's keys are data and no schema
_MAX_DEPTH = 16


def type_of(value: Any, depth: int = 0) -> JsonType:
    """Returns the narrowest type that holds a JSON value."""
    kind = type(value)
    if kind in _LEAVES:
        return _LEAVES[kind]
    if kind is int:
        if abs(value) <= 2**53:
            return "int64"
        return _LONG if -(2**63) <= value < 2**63 else MIXED
    if depth < _MAX_DEPTH and kind is list:
        return [common_type(type_of(item, depth + 1) for item in value)]
    if depth < _MAX_DEPTH and kind is dict and len(value) <= _MAX_FIELDS:
        return {name: type_of(item, depth + 1) for name, item in value.items()}
    return MIXED


def common_type(types: Iterable[JsonType]) -> JsonType:
    return reduce(merged, types, None)


def merged(first: JsonType, second: JsonType) -> JsonType:
    """Returns the narrowest type that holds the values of both."""
    if first == second or second is None:
        return first
    match first, second:
        case None, _:
            return second
        case [one], [other]:
            return [merged(one, other)]
        case dict(one), dict(other):
            fields = merged_fields(one, other)
            return fields if len(fields) <= _MAX_FIELDS else MIXED
        case str(one), str(other):
            return _WIDER.get(frozenset({one, other}), MIXED)
    return MIXED


def merged_fields(first: dict[str, JsonType], second: dict[str, JsonType]) -> dict[str, JsonType]:
    return {name: merged(first.get(name), second.get(name)) for name in first | second}


def has_mixed(kind: JsonType) -> bool:
    """Tells whether any part of a type is `MIXED`. So is an object without keys, which Parquet can't store."""
    if isinstance(kind, list):
        return has_mixed(kind[0])
    if isinstance(kind, dict):
        return not kind or any(map(has_mixed, kind.values()))
    return kind == MIXED


def to_arrow(values: list[Any], kind: JsonType) -> pa.Array:
    """Returns values of this type as an array. What is mixed becomes text: a string as it is, and the rest as JSON."""
    if has_mixed(kind):
        values = [_with_mixed_as_text(value, kind) for value in values]
    return pa.array(values, _arrow_type(kind))


def _with_mixed_as_text(value: Any, kind: JsonType) -> Any:
    if value is None or isinstance(value, str):
        return value
    if kind in (MIXED, {}):
        return msgspec.json.encode(value).decode()
    if isinstance(kind, list):
        return [_with_mixed_as_text(item, kind[0]) for item in value]
    if isinstance(kind, dict):
        return {name: _with_mixed_as_text(item, kind[name]) for name, item in value.items()}
    return value


def _arrow_type(kind: JsonType) -> pa.DataType:
    if kind in (MIXED, {}):
        return pa.string()
    if isinstance(kind, list):
        return pa.list_(_arrow_type(kind[0]))
    if isinstance(kind, dict):
        return pa.struct([(name, _arrow_type(field)) for name, field in kind.items()])
    return pa.type_for_alias(_leaf_name(kind))


def to_features(fields: dict[str, JsonType]) -> list[dict[str, Any]]:
    """Returns columns as the `features` of a dataset's card."""
    return [{"name": name, **_feature(kind)} for name, kind in fields.items()]


def _feature(kind: JsonType) -> dict[str, Any]:
    if isinstance(kind, list):
        [(key, item)] = _feature(kind[0]).items()
        return {"list": {key: item} if key == "list" else item}
    if isinstance(kind, dict):
        return {"struct": to_features(kind)} if kind else {"dtype": MIXED}
    return {"dtype": _leaf_name(kind)}


def _leaf_name(kind: str | None) -> str:
    return "int64" if kind == _LONG else kind or "null"
