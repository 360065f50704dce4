"""Writing one file of lines from parts whose sizes the plan doesn't give."""

import shutil
from pathlib import Path

from sft_assets.formats.base import BaseWriter

_COPY_BYTES = 1 << 24


class JoinedWriter(BaseWriter):
    """Writes each part to a file of its own, and joins them at the end as `<split>.jsonl`."""

    def part_path(self, number: int) -> Path:
        return self.folder / f"{self.split.name}.{number}.part"

    def finish(self, parts: int) -> None:
        joined = self.part_path(0).rename(self.folder / f"{self.split.name}.jsonl")
        with joined.open("ab") as file:
            for path in map(self.part_path, range(1, parts)):
                with path.open("rb") as part:
                    shutil.copyfileobj(part, file, _COPY_BYTES)
                path.unlink()
