"""Sentences that agree with their count."""

import re

_FORMS = re.compile(r"\[([^][|]*)\|([^][|]*)\]")


def examples_that(count: int, predicate: str) -> str:
    """Returns `1 example is …` or `2 examples are …`, from a predicate that gives both forms, as `[is|are] …`."""
    return _FORMS.sub(r"\1" if count == 1 else r"\2", f"{count:,} [example|examples] {predicate}")
