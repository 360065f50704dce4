"""Cut a text short for showing."""


def shortened(text: str, length: int, start: int = 0) -> str:
    """Returns up to `length` characters from `start`, with `…` at each end where more was."""
    return "…" * (start > 0) + text[start : start + length] + "…" * (start + length < len(text))


def first_difference(one: str, other: str) -> int:
    """Returns the place of the first character that differs, or the length of the shorter text."""
    places = (place for place, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1])
    return next(places, min(len(one), len(other)))
