"""The values of a dataset's `validation`, `total_tokens` and `sample`."""

import re
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, TypeAdapter, model_validator

from sft_assets.recipe.section import Section

MAX_EPOCHS = 10_000  # passes over one source, in all
MAX_VALIDATION_ROWS = 1_000_000  # as a number: their keys go to every task

_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,20})?(?:e\+?\d{1,2})?) ?([kmbt]?)", re.IGNORECASE | re.ASCII)
_FACTORS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12}


def _read_size(value: Any) -> Any:
    """Returns the number that a size such as `400k`, `1.2B` or `1e9` stands for. Other values stay as they are."""
    if not (isinstance(value, str) and re.search(r"[a-z]", value, re.IGNORECASE)):
        return value
    if match := _SIZE.fullmatch(value.strip()):
        size = Decimal(match[1]) * _FACTORS[match[2].lower()]
        if size == int(size):
            return int(size)
    raise ValueError(f"expected a whole number, such as 5000, 400k, 1.2B or 1e9, not {value!r}.")


Size = Annotated[int, Field(gt=0, lt=2**63), BeforeValidator(_read_size, json_schema_input_type=PositiveInt | str)]
_Share = Annotated[float, Field(ge=0, lt=1)]


class Validation(Section):
    share: _Share | None = None
    rows: Size | None = None
    by: Annotated[str, Field(min_length=1)] = "row"

    @model_validator(mode="after")
    def _one_size(self) -> Self:
        if (self.share is None) == (self.rows is None):
            raise ValueError("give either `share` or `rows`.")
        if (self.rows or 0) > MAX_VALIDATION_ROWS:
            raise ValueError(f"`rows` can be at most {MAX_VALIDATION_ROWS:,}. Give a `share` instead.")
        return self

    @property
    def column(self) -> str | None:
        return None if self.by in ("row", "prompt") else self.by


def _read_validation(value: Any) -> float | Validation:
    """Returns the one form that the value is meant as, so that a mistake in it is told once."""
    return TypeAdapter(Validation if isinstance(value, dict | Validation) else _Share).validate_python(value)


def _read_total_tokens(value: Any) -> Any:
    return value if value in ("max", None) else TypeAdapter(Size).validate_python(value)


ValidationSetting = Annotated[
    float | Validation, BeforeValidator(_read_validation, json_schema_input_type=_Share | Validation)
]
TotalTokens = Annotated[
    int | Literal["max"] | None, BeforeValidator(_read_total_tokens, json_schema_input_type=PositiveInt | str | None)
]
