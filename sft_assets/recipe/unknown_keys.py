"""What to say of a key that its section doesn't have: where it belongs, or what it resembles."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, get_args, get_origin

from pydantic import BaseModel

from sft_assets.core.errors import near_matches, suggest

_SLIP = 0.8  # the likeness of a key that is only misspelt


def advice_on(key: str, section: type[BaseModel], whole: type[BaseModel]) -> str:
    """Returns the sentence that follows "unknown key", for a section of the model `whole`."""
    places = _places_of_keys(whole)
    of_here = near_matches(key, section.model_fields, _SLIP)
    if key in places:
        here = f" Or did you mean `{of_here[0]}`?" if of_here else ""
        return f"It belongs {' or '.join(places[key])}.{here}"
    if not of_here and (elsewhere := near_matches(key, places, _SLIP)):
        return f"Did you mean `{elsewhere[0]}`? It belongs {' or '.join(places[elsewhere[0]])}."
    return suggest(key, section.model_fields)


def _places_of_keys(whole: type[BaseModel]) -> dict[str, list[str]]:
    """Returns where each key can stand. Of a section that has several places, it gives the outermost."""
    outermost: dict[type[BaseModel], str] = {}
    for place, section in sorted(_sections_in(whole, ""), key=lambda found: found[0].count(".")):
        outermost.setdefault(section, f"under `{place}`" if place else "at the top level")
    places = defaultdict(list)
    for section, place in outermost.items():
        for key in section.model_fields:
            places[key].append(place)
    return places


def _sections_in(annotation: Any, place: str) -> Iterator[tuple[str, type[BaseModel]]]:
    """Yields each section within a type, with its place, such as `datasets.<name>.validation`."""
    if get_origin(annotation) is dict:
        yield from _sections_in(get_args(annotation)[1], f"{place}.<name>")
    elif get_origin(annotation):
        for inner in get_args(annotation):
            yield from _sections_in(inner, place)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield place, annotation
        for name, field in annotation.model_fields.items():
            yield from _sections_in(field.annotation, f"{place}.{name}".lstrip("."))
