"""Put a script's files where it would have, and say what became of the rows."""

import shutil
import signal
from contextlib import ExitStack
from pathlib import Path

import pyarrow.parquet as pq

from sft_assets.core.warnings import warnings_of
from sft_assets.mixing.plan import Plan
from sft_assets.published.ledger import LEDGER
from sft_assets.store.atomic import new_file
from sft_assets.views import console


def move_into_place(moves: dict[Path, Path]) -> None:
    """Moves files to their targets. Each is first put beside its target, and no Ctrl-C comes between the renames."""
    with ExitStack() as afterwards, ExitStack() as renames:
        for source, target in moves.items():
            shutil.move(source, renames.enter_context(new_file(target, synced=True)))
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
        afterwards.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)


def report_rows(plan: Plan, ledger: Path) -> None:
    """Says what became of the rows, and leaves the ledger if it has any."""
    for key, account in plan.record.accounts.items():
        share = plan.record.contributions[key]
        counts = {f"rejected as {reason}": count for reason, count in account.rejected.items()}
        tokens = plan.record.tokens[key]
        in_no_chunk = tokens.cut.get("wrap", 0) + tokens.unused.get("tail", 0)
        counts |= {"unused": account.unused, "cut": share.cut, "tokens left out of the chunks": in_no_chunk}
        others = "".join(f", {count:,} {what}" for what, count in counts.items() if count)
        console.say(f"{key}: {account.read:,} rows read, {account.written:,} written{others}")
        for warning in warnings_of(key, plan.record.findings[key]):
            console.show_warning(warning.message)
    if leave_ledger(plan, ledger):
        console.say(f"The rejected rows are in {ledger}.")


def leave_ledger(plan: Plan, ledger: Path) -> bool:
    """Puts the plan's ledger at this path if it has any rows, and returns whether it has. An older one is removed."""
    has_rows = pq.read_metadata(plan.folder / LEDGER).num_rows > 0
    if has_rows:
        move_into_place({plan.folder / LEDGER: ledger})
    else:
        ledger.unlink(missing_ok=True)
    return bool(has_rows)
