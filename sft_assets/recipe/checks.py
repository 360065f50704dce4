"""The recipe's `checks` section, which a source may also have."""

from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from sft_assets.core.drops import REASONS
from sft_assets.core.errors import suggest
from sft_assets.recipe.section import Section, Share, Strings


def _check_reasons(reasons: tuple[str, ...]) -> tuple[str, ...]:
    for reason in reasons:
        if reason not in REASONS:
            raise ValueError(f"`{reason}` is no reason to reject a row. {suggest(reason, REASONS)}")
    return reasons


class MaskRatio(Section):
    min: Share = 0.01
    max: Share = 0.999

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"`min` ({self.min}) is above `max` ({self.max}).")
        return self


class Checks(Section):
    mask_ratio: MaskRatio = MaskRatio()
    max_rejected: Share = 0.05
    ignore: Annotated[Strings, AfterValidator(_check_reasons)] = ()

    def counted(self, rejected: Mapping[str, int]) -> dict[str, int]:
        """Returns those of the counts of rejected rows, by reason, that go toward `max_rejected`."""
        return {reason: n for reason, n in rejected.items() if REASONS[reason].counts and reason not in self.ignore}

    def overridden_by(self, own: "Checks | None") -> "Checks":
        """Returns these checks, with the keys that a source sets for itself."""
        if own is None:
            return self
        ratio = self.mask_ratio.model_copy(update=own.mask_ratio.model_dump(exclude_unset=True))
        return self.model_copy(update=own.model_dump(exclude_unset=True) | {"mask_ratio": ratio})
