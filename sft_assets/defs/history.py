"""The run history that the command line keeps: where it is, what to say when it fails, and what `clean` removes."""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import dagster as dg
import yaml

from sft_assets.core.errors import UserError
from sft_assets.core.system_errors import explain_system_error, no_room
from sft_assets.store.atomic import new_file
from sft_assets.store.store import Store

_SETTINGS = "telemetry: {enabled: false}\nnux: {enabled: false}  # the sign-up dialog\n"
# Capturing the output would take the terminal from the progress bars. This is how dagster.yaml turns it off.
_NO_CAPTURE = {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}
_QUICK_LOG = {"module": "sft_assets.defs.quick_event_log", "class": "QuickEventLog"}
_STORAGE_KEYS = frozenset({"storage", "event_log_storage", "instance_class"})  # by which a home chooses its own
_STORAGE_MODULES = ("sqlalchemy", "sqlite3", "alembic", "json", "dagster_shared.serdes")
_LEAST_ROOM = 1 << 20  # a run takes about half of this


def dagster_home(store: Store) -> Path:
    """Returns DAGSTER_HOME if it is set, and else the root's own home, which it makes if need be."""
    if chosen := os.environ.get("DAGSTER_HOME"):
        if not (Path(chosen).is_absolute() and Path(chosen).is_dir()):
            raise UserError(f"DAGSTER_HOME is {chosen}, but must be the absolute path of a folder that exists.")
        return Path(chosen)
    home = store.root.dagster_home
    if not (home / "dagster.yaml").exists():
        with store.writing(), new_file(home / "dagster.yaml") as draft:
            draft.write_text(_SETTINGS)
    return home


def open_history(home: Path) -> dg.DagsterInstance:
    overrides: dict[str, object] = {"compute_logs": _NO_CAPTURE}
    file = home / "dagster.yaml"
    settings = yaml.safe_load(file.read_bytes()) if file.exists() else None
    if _STORAGE_KEYS.isdisjoint(settings or ()) and _has_quick_log():
        overrides["event_log_storage"] = {**_QUICK_LOG, "config": {"base_dir": str(home / "history" / "runs")}}
    return dg.DagsterInstance.local_temp(str(home), overrides)


def _has_quick_log() -> bool:
    """Returns whether our event log works with this Dagster. Its own is slower, and writes the same files."""
    try:
        from sft_assets.defs.quick_event_log import fits_dagster
    except (ImportError, TypeError):  # the class that it extends is gone, or can't be extended
        return False
    return fits_dagster()


@contextmanager
def explaining_history(home: Path, whatever: bool = True) -> Iterator[None]:
    """Turns an error inside into a `UserError` about the history. Without `whatever`, only its databases' errors."""
    try:
        yield
    except (UserError, BrokenPipeError):
        raise
    except Exception as error:  # of SQLite, SQLAlchemy, Alembic, YAML or Dagster's serializer
        if not whatever and not type(error).__module__.startswith(_STORAGE_MODULES):
            raise
        cause = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
        raise UserError(explain_system_error(error, home) or history_problem(home, cause)) from None


def history_problem(home: Path, cause: str) -> str:
    """Returns the message, with its fix, for a history that failed for this cause."""
    if shutil.disk_usage(home).free < _LEAST_ROOM or "disk is full" in cause:
        return no_room(home)
    if "Too many open files" in cause or "unable to open" in cause or "readonly" in cause:
        return f"Can't use the run history in {home}: {cause:.200}. Check its permissions, and `ulimit -n`."
    if "database is locked" in cause:
        return f"Another program has locked the run history in {home}. Try again once it has finished."
    if "disk I/O error" in cause:
        return f"Can't use the run history in {home}: {cause:.200}. Check the disk, its quota and `ulimit -f`."
    damaged = next(filter(_is_damaged, sorted(home.rglob("*.db"), key=lambda path: len(path.name))), None)
    what = f"{damaged} is damaged" if damaged else f"Can't use dagster.yaml or the run history in {home}"
    fix = "Mend or unset DAGSTER_HOME." if os.environ.get("DAGSTER_HOME") else f"Delete {home}, which holds no data."
    return f"{what}: {cause.rstrip('.'):.200}. {fix}"


def remove_old_runs(home: Path, kept: int, dry_run: bool) -> int:
    """Removes the finished runs before the newest `kept`, and returns how many.

    A run stays while it is the last to have made some asset or partition, which the UI would then show as missing.
    """
    with explaining_history(home), open_history(home) as instance:
        old, made_later = [], set[tuple[object, str | None]]()
        for number, run in enumerate(instance.get_runs()):
            made = _made_by(run.run_id, instance)
            if number >= kept and run.is_finished and made <= made_later:
                old.append(run.run_id)
            made_later |= made
        for run_id in [] if dry_run else old:
            instance.delete_run(run_id)
            for path in (home / "history" / "runs").glob(f"{run_id}.db*"):  # Dagster only empties it
                path.unlink()
            shutil.rmtree(home / "storage" / run_id, ignore_errors=True)
    return len(old)


def _made_by(run_id: str, instance: dg.DagsterInstance) -> set[tuple[object, str | None]]:
    entries = instance.all_logs(run_id, of_type=dg.DagsterEventType.ASSET_MATERIALIZATION)
    return {(event.asset_key, event.partition) for entry in entries if (event := entry.dagster_event)}


def _is_damaged(database: Path) -> bool:
    try:
        with closing(sqlite3.connect(database)) as connection:
            return connection.execute("PRAGMA quick_check").fetchone() != ("ok",)
    except (sqlite3.DatabaseError, UnicodeDecodeError):
        return True
