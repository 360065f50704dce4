"""Dagster's SQLite event log, in the same files, made quick for a run with many partitions.

Dagster's own makes three engines for each asset event, compiles its statements anew and reads the schema. That takes
about 20 ms, and a run has four such events for each partition.

Dagster doesn't promise to keep that class as it is, so `fits_dagster` is asked before this one is used.
"""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Self

import dagster as dg
import sqlalchemy
from dagster._core.storage.event_log import SqliteEventLogStorage

_INDEX = "index"  # the database that all runs share
_BUSY_SECONDS = 30
# The methods that are overridden or called here, with the parameters that they have in Dagster 1.13.
_RELIED_ON = {
    "__init__": ["self", "base_dir", "inst_data"],
    "from_config_value": ["inst_data", "config_value"],
    "conn_string_for_shard": ["self", "shard_name"],
    "run_connection": ["self", "run_id"],
    "index_connection": ["self"],
    "has_table": ["self", "table_name"],
    "store_event": ["self", "event"],
    "dispose": ["self"],
}
_IF_PRESENT = {"_has_asset_key_col_on_connection": ["self", "conn", "column_name"]}  # 1.13.9 has none


def fits_dagster() -> bool:
    """Returns whether Dagster's class still has the methods that `QuickEventLog` was written against."""
    parent = SqliteEventLogStorage
    expected = _RELIED_ON | {name: own for name, own in _IF_PRESENT.items() if hasattr(parent, name)}
    return all(
        callable(method := getattr(parent, name, None)) and list(inspect.signature(method).parameters) == parameters
        for name, parameters in expected.items()
    )


class QuickEventLog(SqliteEventLogStorage):
    """For one command, during which the schema doesn't change."""

    def __init__(self, base_dir: str, inst_data: Any = None) -> None:
        self._engines: dict[str | None, sqlalchemy.Engine] = {}
        self._columns: dict[str, bool] = {}
        self._has_table = cache(super().has_table)
        super().__init__(base_dir, inst_data)

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> Self:
        return cls(config_value["base_dir"], inst_data)

    @contextmanager
    def run_connection(self, run_id: str | None = None) -> Iterator[sqlalchemy.Connection]:
        if run_id not in self._engines:
            with super().run_connection(run_id):  # which makes the tables
                self._engines[run_id] = _engine(self.conn_string_for_shard(str(run_id)))
        with self._engines[run_id].begin() as connection:
            yield connection

    def index_connection(self) -> Any:
        return self.run_connection(_INDEX)

    def has_table(self, table_name: str) -> bool:
        return self._has_table(table_name)

    def _has_asset_key_col_on_connection(self, conn: sqlalchemy.Connection, column_name: str) -> bool:
        if column_name not in self._columns:
            self._columns[column_name] = super()._has_asset_key_col_on_connection(conn, column_name)
        return self._columns[column_name]

    def store_event(self, event: dg.EventLogEntry) -> None:
        """Keeps the connections through a burst of asset events. The UI hears of a run's events once they close."""
        super().store_event(event)
        if not (event.dagster_event and event.dagster_event.partition):
            self._close_connections()

    def dispose(self) -> None:
        self._close_connections()
        super().dispose()

    def _close_connections(self) -> None:
        for engine in self._engines.values():
            engine.dispose()


def _engine(url: str) -> sqlalchemy.Engine:
    engine = sqlalchemy.create_engine(url, connect_args={"timeout": _BUSY_SECONDS})
    # With a write-ahead log, a power cut may then lose the last events, but can't damage the file.
    sqlalchemy.event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous=NORMAL"))
    return engine
