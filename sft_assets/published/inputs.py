"""`inputs.json`: the files that a dataset was made from, with their hashes, and the keys that they were read by."""

from pathlib import Path
from typing import Any, Literal

import msgspec

from sft_assets.core.errors import Damaged

INPUTS = "inputs.json"
RECIPE = "recipe.yaml"  # the resolved one, which builds the dataset again
CARD = "README.md"


class InputFile(msgspec.Struct, frozen=True):
    name: str  # within its source
    size: int
    digest: str | None  # XXH3-128 if it is local, or else by its server's hash. Under `limit` no local file is hashed.


class Input(msgspec.Struct, frozen=True):
    """A source, a subset of one, or a benchmark."""

    keys: dict[str, Any]  # as the recipe sets them, but for `revision`, `subsets` and `checks`
    commit: str | None
    transform: str | None  # the SHA-256 of its file, and its function
    files: list[InputFile]


class Inputs(msgspec.Struct, frozen=True):
    tokenizer: dict[str, Any]  # its keys
    sources: dict[str, Input]
    benchmarks: dict[str, Input]
    version: Literal[1] = 1

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n"


def read_inputs(folder: Path) -> Inputs | None:
    """Returns the inputs of a published dataset. Release 0.1 recorded none."""
    try:
        return msgspec.json.decode((folder / INPUTS).read_bytes(), type=Inputs)
    except FileNotFoundError:
        return None
    except (ValueError, RecursionError) as error:
        raise Damaged(f"{folder / INPUTS} is damaged, or is of a later release: {error}") from None
