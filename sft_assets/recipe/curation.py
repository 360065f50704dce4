"""The values of a dataset's `dedup` and `decontaminate`."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError

from sft_assets.recipe.section import Section, Strings, not_empty


class NearDedup(Section):
    # Below a half, two rows differ in more than they share.
    near: Annotated[float, Field(ge=0.5, le=1)] = 0.8
    compare: Literal["all", "prompt"] = "all"


class Decontamination(Section):
    against: Annotated[Strings, AfterValidator(not_empty)]
    coverage: Annotated[float, Field(gt=0, le=1)] = 0.6


def _read_dedup(value: Any) -> bool | NearDedup:
    """Returns the one form that the value is meant as, so that a mistake in it is told once."""
    if value == "near":
        return NearDedup()
    if isinstance(value, dict | NearDedup):
        return NearDedup.model_validate(value)
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise ValueError(f"expected true, false, near, or a mapping such as {{near: 0.8}}, not {value!r}.") from None


def _read_decontaminate(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return {"against": value} if value else None
    return {"against": [value]} if type(value) in (str, int) else value


Dedup = Annotated[
    bool | NearDedup, BeforeValidator(_read_dedup, json_schema_input_type=bool | Literal["near"] | NearDedup)
]
Decontaminate = Annotated[
    Decontamination | None,
    BeforeValidator(_read_decontaminate, json_schema_input_type=Decontamination | list[str] | str | None),
]
