"""`messages`: the rows untokenized, a JSON object a line, each with its origin."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from sft_assets.core.dataset_rules import Rules
from sft_assets.core.json_types import JsonType, to_features
from sft_assets.formats.base import Examples, JoinedWriter

NAME = "messages"
ORIGIN: dict[str, JsonType] = {"source": "string", "file": "string", "row": "int64"}


class Writer(JoinedWriter):
    def __init__(
        self, folder: Path, split: Examples, shards: int | None, lines: Callable[[Examples, range], Iterable[bytes]]
    ) -> None:
        super().__init__(folder, split, shards)
        self._lines = lines

    @staticmethod
    def estimate_bytes(rules: Rules, examples: float, tokens: float) -> float:
        return tokens * 4.5 + examples * 150

    def write(self, number: int, examples: range) -> None:
        with self.part_path(number).open("wb", buffering=1 << 20) as file:
            file.writelines(self._lines(self.split, examples))


def path_of(folder: Path, split: str) -> Path:
    return folder / f"{split}.jsonl"


def write_card(folder: Path, columns: dict[str, JsonType]) -> None:
    """Gives `load_dataset` the columns' types. It would guess them from the first lines, and fail on a later key."""
    header = json.dumps({"dataset_info": {"features": to_features(columns)}}, indent=2, ensure_ascii=False)
    (folder / "README.md").write_text(f"---\n{header}\n---\n\nUntokenized rows, written by sft-assets.\n", "utf-8")


def read_card(folder: Path) -> dict[str, Any]:
    """Returns what `write_card` told `load_dataset`."""
    header = (folder / "README.md").read_text("utf-8").removeprefix("---\n").partition("\n---\n")[0]
    return json.loads(header)
