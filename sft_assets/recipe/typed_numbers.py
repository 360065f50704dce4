"""Numbers that remember how they were typed. YAML makes 7 of `007`, and a key that takes text must get `007`."""

from typing import Any


class _Typed:
    text: str

    def __str__(self) -> str:  # pydantic makes text of a number with this
        return self.text


class _TypedInt(_Typed, int):
    pass


class _TypedFloat(_Typed, float):
    pass


def as_typed(value: Any, text: str) -> Any:
    """Returns a number that prints as `text`, and any other value as it is."""
    if type(value) not in (int, float) or str(value) == text:
        return value
    number = _TypedInt(value) if type(value) is int else _TypedFloat(value)
    number.text = text
    return number


def with_plain_numbers(value: Any) -> Any:
    """Returns data with ordinary numbers in place of those, for a key that takes values of any type."""
    if isinstance(value, dict):
        return {with_plain_numbers(key): with_plain_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(with_plain_numbers, value))
    if isinstance(value, _TypedInt):
        return int(value)
    return float(value) if isinstance(value, _TypedFloat) else value
