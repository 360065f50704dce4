"""What all sections of a recipe share: strictness about keys, and the types of values."""

import re
from collections.abc import Collection, Iterator
from datetime import date
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from sft_assets.core.url_secrets import hide_secrets, public_url
from sft_assets.recipe.unknown_keys import advice_on


def listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def not_empty(values: tuple[str, ...]) -> tuple[str, ...]:
    if not values:
        raise ValueError("the list is empty.")
    return values


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,99}", name):
        raise ValueError(f"`{name}` can't be a name: use up to 100 letters, digits, `_` and `-`.")
    return name


def check_encoding(name: str) -> str:
    try:
        b"0000".decode(name, "ignore")
    except LookupError:
        raise ValueError(f"`{name}` is not an encoding. Try utf-8, utf-16, cp1252 or gb18030.") from None
    return name


Name = Annotated[str, AfterValidator(_check_name)]
Strings = Annotated[tuple[str, ...], BeforeValidator(listed, json_schema_input_type=list[str] | str)]
Length = Annotated[int, Field(gt=0, le=2**28)]
Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class _UnknownKey(ValueError):
    def __init__(self, key: str, section: type[BaseModel]) -> None:
        self.key, self.section = key, section
        super().__init__(self.within(section))

    def within(self, whole: type[BaseModel]) -> str:
        return f"unknown key `{hide_secrets(self.key)}`. {advice_on(self.key, self.section, whole)}"


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, hide_input_in_errors=True)

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        for key, value in super().__repr_args__():
            yield key, public_url(value) if key in ("path", "root") and isinstance(value, str) else value

    def non_default(self, *, include: Collection[str] | None = None, exclude: Collection[str] = ()) -> dict[str, Any]:
        """Returns the keys that differ from their defaults, in order of name: all that a fingerprint holds.

        So adding a key rebuilds nothing, and whoever changes a default must raise the version of its stage.
        """
        keys = set(type(self).model_fields if include is None else include) - set(exclude)
        return dict(sorted(self.model_dump(include=keys, exclude_defaults=True).items()))

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                raise _UnknownKey(str(key), cls)
        return data

    @field_validator("*", mode="wrap")
    @classmethod
    def _refuse_yes_for_one(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        result = validate(value)
        if isinstance(value, bool) and not isinstance(result, bool):
            raise ValueError(f"expected a number, not {str(value).lower()}.")
        return result


def explain(error: ValidationError, where: str, whole: type[BaseModel] | None = None) -> str:
    """Returns a line for each mistake, with its place. A key in the wrong section is looked for in `whole`."""
    lines = []
    for problem in error.errors():
        place = ".".join(str(part) for part in problem["loc"] if "[" not in str(part) and part != "constrained-int")
        if problem["type"] == "missing":
            cause = "this key is required."
        elif problem["type"] == "value_error":
            raised = problem["ctx"]["error"]
            cause = raised.within(whole) if whole and isinstance(raised, _UnknownKey) else str(raised)
        elif problem["type"] in ("model_type", "dict_type"):
            cause = f"expected `key: value` pairs, not {problem['input']!r}."
        elif problem["type"] == "string_type" and isinstance(problem["input"], bool | date):
            cause = f"expected text, but YAML reads this as {str(problem['input']).lower()}. Put it in quotes."
        else:
            cause = f"{problem['msg']} (got {problem['input']!r})."
        lines.append(": ".join(filter(None, [where, place, cause])))
    return hide_secrets("\n".join(lines))
