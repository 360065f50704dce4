"""The form in which a recipe's expressions name a file's columns."""

import re
from functools import lru_cache
from typing import Any


@lru_cache(4096)
def plain_name(column: Any) -> str:
    """Returns a column's name as a Jinja variable can spell it: `Tweet text` -> `tweet_text`"""
    return re.sub(r"\W+", "_", str(column).strip().lower())
