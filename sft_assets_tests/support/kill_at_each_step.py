"""Build RECIPE again and again from one starting state, killed just before the 1st, 2nd, ... change of a name.

After each kill it prints a digest of the published folder, then builds to the end and prints another.
"""

import hashlib
import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

from sft_assets import build
from sft_assets.sources import units
from sft_assets_tests.support.workspace import contents


def digest(folder):
    return hashlib.sha1(repr(sorted(contents(folder).items())).encode()).hexdigest()


def build_in_child(recipe, steps):
    def count(event, arguments):
        nonlocal steps
        if event in ("os.rename", "os.link", "shutil.rmtree") and (steps := steps - 1) == 0:
            os.kill(os.getpid(), signal.SIGKILL)

    if (child := os.fork()) == 0:
        sys.addaudithook(count)
        build(recipe)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


if __name__ == "__main__":
    units.UNIT_BYTES = 2000
    recipe = Path(sys.argv[1])
    root, start = recipe.with_name("out"), shutil.copytree(recipe.with_name("out"), recipe.with_name("start"))
    for steps in itertools.count(1):
        shutil.rmtree(root)
        shutil.copytree(start, root)
        if build_in_child(recipe, steps) != -signal.SIGKILL:
            break
        after_kill = digest(root / "datasets")
        print(after_kill, build_in_child(recipe, 0), digest(root / "datasets"), flush=True)
