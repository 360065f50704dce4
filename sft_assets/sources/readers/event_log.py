"""A coding agent's log: JSON Lines whose lines are the events of one conversation, and so make one row."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sft_assets.core.errors import RowRejected
from sft_assets.core.notes import Note
from sft_assets.recipe.source import SourceSpec
from sft_assets.sources import units
from sft_assets.sources.files import DataFile
from sft_assets.sources.readers.json_lines import parse_row
from sft_assets.sources.stream import Stream
from sft_assets.sources.units import Blank, ParsedRows, Unit

_COLUMN = "events"
# Each type of event that no ordinary row resembles, with the key that it has.
_KEY_OF_TYPE = {
    **dict.fromkeys(("session_meta", "response_item", "event_msg", "turn_context"), "payload"),  # Codex CLI
    "summary": "leafUuid",  # Claude Code, whose log may have nothing else
    "file-history-snapshot": "snapshot",
    "queue-operation": "sessionId",
}
_START_OF_EVENT = re.compile(
    rb'\{[^\[{]*"type":\s*"(?:(?:user|assistant)",\s*"message|(?:session_meta|response_item)",\s*"payload)":\s*\{'
)


@dataclass(frozen=True)
class EventLog:
    data: bytes
    size: int
    notes: tuple[Note, ...] = ()

    @property
    def unpacked_size(self) -> int:
        return len(self.data)

    def rows(self) -> Iterator[Any]:
        yield self._row()

    def _row(self) -> Any:
        events = []
        for number, event in enumerate(map(parse_row, io.BytesIO(self.data)), 1):
            if isinstance(event, RowRejected):
                return RowRejected(event.reason, f"line {number}: {event.detail}")
            if isinstance(event, dict):
                events.append(event)
            elif event is not Blank:
                return RowRejected("unknown_shape", f"line {number}: an event must be an object")
        return {_COLUMN: events}


def is_event_log(head: bytes, spec: SourceSpec) -> bool:
    """Returns whether JSON Lines that start with `head` are an agent's log. A source that names columns reads lines."""
    if spec.column not in (None, _COLUMN) or spec.columns or spec.prompt or spec.text_template or b'"type"' not in head:
        return False
    for line in io.BytesIO(head):
        row = parse_row(line)
        if isinstance(row, RowRejected):
            if _START_OF_EVENT.match(line):  # the head may end within it
                return True
        elif row is not Blank:
            if not isinstance(row, dict) or not isinstance(row.get("type"), str):
                return False
            if _is_agent_event(row):
                return True
    return False


def _is_agent_event(row: dict[str, Any]) -> bool:
    if row["type"] in ("user", "assistant"):
        return isinstance(row.get("message"), dict) and "content" in row["message"]
    key = _KEY_OF_TYPE.get(row["type"], "")
    return isinstance(row.get(key), dict) if key == "payload" else bool(key) and key in row


def event_log_unit(file: DataFile, stream: Stream) -> Unit:
    data = bytearray()
    for block in stream.blocks_of_lines():
        data += block
        if len(data) > units.MAX_ROW_BYTES:
            line = data.count(b"\n", 0, units.MAX_ROW_BYTES) + 1
            detail = f"line {line}: the log, which is one row, passes the limit of {units.MAX_ROW_BYTES >> 20} MiB"
            return ParsedRows([RowRejected("too_large", detail)], file.size)
    return EventLog(bytes(data), file.size)
