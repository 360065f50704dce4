"""Fuzz the parsers: each spoiled input must give a result or a `UserError`, soon and in little memory.

A case depends only on its target and its number, so `--target T --first N --cases 1` repeats a find.
"""

import argparse
import io
import logging
import random
import resource
import signal
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path

from sft_assets.core.errors import UserError
from sft_assets_tests.fuzz.targets import TARGETS
from sft_assets_tests.support.tokenizers import save_bpe

CPU_SECONDS = 20  # for a case that takes milliseconds
MEMORY_CAP = 2500 << 20


class Hang(BaseException):
    """Not an `Exception`, which the product may catch."""


@dataclass
class Outcome:
    counts: Counter = field(default_factory=Counter)  # of uses: "read", "refused" or "failed"
    finds: dict = field(default_factory=dict)  # the first traceback from each place


@contextmanager
def stopping_hangs():
    def stop(*_):
        raise Hang

    previous = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def try_use(use):
    """Returns "read" or "refused", and lets any other ending through."""
    try:
        with stopping_hangs(), redirect_stdout(io.StringIO()):
            use()
    except UserError as error:
        if "of memory" in str(error) or "enough memory" in str(error):
            raise
        return "refused"
    return "read"


def fuzz(name, cases, folder, tokenizer):
    target, outcome = TARGETS[name](folder, tokenizer), Outcome()
    for case in cases:
        for use in target(random.Random(f"{name} {case}")):
            try:
                outcome.counts[try_use(use)] += 1
            except (KeyboardInterrupt, SystemExit):
                raise
            except BaseException as error:  # a panic in Rust is no `Exception`
                outcome.counts["failed"] += 1
                ours = [frame for frame in traceback.extract_tb(error.__traceback__) if "sft_assets" in frame.filename]
                place = type(error), ours[-1].filename, ours[-1].lineno
                outcome.finds.setdefault(place, f"{name}, case {case}:\n{traceback.format_exc()}")
    return outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", action="append", choices=TARGETS)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--cases", type=int, default=10_000, help="for each target")
    arguments = parser.parse_args()
    logging.disable()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    cases, finds = range(arguments.first, arguments.first + arguments.cases), 0
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer = save_bpe(Path(tempfile.mkdtemp(dir=scratch)))
        for name in arguments.target or TARGETS:
            outcome = fuzz(name, cases, Path(tempfile.mkdtemp(dir=scratch)), tokenizer)
            print(
                *outcome.finds.values(), f"{name}: {len(cases):,} cases, {dict(outcome.counts)}", sep="\n", flush=True
            )
            finds += len(outcome.finds)
    sys.exit(1 if finds else 0)


if __name__ == "__main__":
    main()
