"""Short ways to try a source's rules."""

import pytest

from sft_assets.core.errors import UserError
from sft_assets.kinds import KINDS
from sft_assets.recipe.source import SourceSpec
from sft_assets.shards.source_reader import Said, SourceReader
from sft_assets.sources.raw import Shape


def reader(kind="chat", **keys):
    return SourceReader(KINDS[kind], SourceSpec(path="x", **keys), Shape(kind))


def ruled(row, kind="chat", **keys):
    """The content of a row after the rules, or the reason why it has none."""
    (result,) = reader(kind, **keys).read(row)
    return result.content if isinstance(result, Said) else result.rejection.reason


def turns(row, **keys):
    return [(message.role, message.content) for message in ruled(row, **keys).messages]


def counts(space, source="s"):
    return {own["rule"]: (own["seen"], own["filtered"], own["edited"]) for own in space.manifest["rules"][source]}


def error_of(space):
    with pytest.raises(UserError) as error:
        space.build()
    return str(error.value)
