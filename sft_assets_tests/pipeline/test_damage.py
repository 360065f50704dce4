"""Every kind of file under a root is flipped, cut short or deleted, with its time put back. Then comes a build.

By default each kind meets one damage and one change of recipe. `DAMAGE_ROUNDS=3` takes each through all of them three
times, in every format, and `DAMAGE_BY_COMMAND=1` builds with the command, whose run history is then among the kinds.
`DAMAGE_SEED` draws other bits, and `DAMAGE_KINDS` is a pattern for the kinds to try.
"""

import copy
import itertools
import os
import random
import re
import shutil
import traceback
from collections import Counter

import pytest

from sft_assets.checks.verify import verify
from sft_assets.core.errors import UserError
from sft_assets.formats import FORMATS
from sft_assets.pipeline.begin import begin
from sft_assets.workers.workers import Workers
from sft_assets_tests.support.chats import numbered_chats
from sft_assets_tests.support.damage import DAMAGES, copy_with_links, damage
from sft_assets_tests.support.workspace import build_command, contents

ROUNDS = int(os.environ.get("DAMAGE_ROUNDS", "0"))
SEED = int(os.environ.get("DAMAGE_SEED", "0"))
OUTPUTS = [format for format in FORMATS if format != "jsonl"] if ROUNDS else ["megatron"]

CHANGES = {
    "none": lambda recipe: None,
    "a format": lambda recipe: recipe["datasets"]["d"].update(outputs=[*OUTPUTS, "jsonl"]),
    "the seed": lambda recipe: recipe["datasets"]["d"].update(seed=1),
    "a file": lambda recipe: recipe["sources"]["s"].update(path="[st].jsonl"),
}


def kinds_under(root):
    """Returns the files by kind: their paths without fingerprints, numbers and the names of splits."""
    kinds = {}
    for path in sorted(path for path in root.rglob("*") if path.is_file() and path.stat().st_size):
        kind = re.sub(r"[0-9a-f-]{12,}|\d{4,}|train|validation|val", "*", path.relative_to(root).as_posix())
        if not ROUNDS:  # of arrays, and of the published links to stored files, one stands for its like
            kind = re.sub(r"[^/]*\.npy$|(?<=/)(index|megatron|tokenizer)/.*", "*", kind)
        kinds.setdefault(kind, []).append(path)
    return dict(sorted(kinds.items()))


def cases(root, rng):
    every = list(itertools.product(DAMAGES, CHANGES))
    in_turn = itertools.cycle(rng.sample(every, len(every)))
    for kind, paths in kinds_under(root).items():
        if re.search(os.environ.get("DAMAGE_KINDS", ""), kind):
            for how, change in every * ROUNDS or [next(in_turn)]:
                yield rng.choice(paths), how, change


def repair(space):
    store = space.store
    with store.writing():
        begin(space.selection(), store, Workers.of("local", 1), repair=True)
    space.build()


def outcome_of(space, path, damaged, change, expected):
    """Builds, and says how the damage came to light. Whatever was published must be right, or be found wrong."""
    try:
        space.build()
    except UserError as error:
        assert str(path) in str(error) or f"Delete {space.root / 'dagster'}," in str(error)
        assert path.is_relative_to(space.root / "dagster")  # all else is made again
        shutil.rmtree(space.root / "dagster")
        assert contents(space.build().published) == expected
        return "the build names it"

    def is_left():
        return damaged is not None and path.exists() and path.read_bytes() == damaged

    build = space.root / "builds/d" / space.manifest["fingerprints"]["build"]
    wrong = [folder for folder in (space.published, build) if contents(folder) != expected]
    assert not wrong or change == "none"  # only a build with nothing to do may overlook it
    assert all(verify(folder).problems for folder in wrong)
    if not is_left() or path.is_relative_to(space.root / "dagster"):
        assert not wrong
        return "made again, or not needed"
    repair(space)
    assert contents(space.published) == contents(build) == expected
    if is_left():  # in the build before, which can't be made again
        assert verify(space.root / "builds/d" / path.relative_to(space.root / "builds/d").parts[0]).problems
        return "verify finds it"
    return "--repair restores it"


def test_no_damage_to_any_kind_of_file_is_published(space, monkeypatch):
    monkeypatch.setattr("sft_assets.sources.units.UNIT_BYTES", 2000)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    if os.environ.get("DAMAGE_BY_COMMAND"):
        space.entry_point = build_command
    space.source("s", numbered_chats(30))
    space.write("t.jsonl", numbered_chats(3, "more"))
    space.write("b.jsonl", [{"question": "Which of the three teas that we tasted on Monday was the most bitter one?"}])
    space.recipe["benchmarks"] = {"b": {"path": "b.jsonl", "column": "question"}}
    space.dataset |= {"outputs": OUTPUTS, "shuffle": True, "validation": 0.2, "max_length": 64}
    space.dataset |= {"dedup": {"near": 0.95}, "decontaminate": ["b"]}
    recipes, expected = {}, {}
    for change, apply in reversed(CHANGES.items()):
        apply(recipes.setdefault(change, copy.deepcopy(space.recipe)))
    for change, space.recipe in recipes.items():
        shutil.rmtree(space.root, ignore_errors=True)
        expected[change] = contents(space.build().published)
    copy_with_links(space.root, space.folder / "sound")

    rng, outcomes, failures = random.Random(SEED), Counter(), []
    for path, how, change in list(cases(space.root, rng)):
        copy_with_links(space.folder / "sound", space.root)
        space.recipe = recipes[change]
        try:
            outcomes[outcome_of(space, path, damage(path, how, rng), change, expected[change])] += 1
        except Exception:
            failures.append(f"{how} {path.relative_to(space.root)}, then change {change}: {traceback.format_exc(-2)}")
            print(failures[-1], flush=True)
    print(dict(outcomes))
    assert not failures
    assert outcomes.total() > 20 or "DAMAGE_KINDS" in os.environ


def grouped_by_name(paths):
    files = sorted((path.name, path) for path in paths if path.stat().st_size)
    return [[path for _, path in alike] for _, alike in itertools.groupby(files, lambda named: named[0])]


def test_no_damage_to_the_steps_of_a_stopped_plan_is_published(space, small_blocks, monkeypatch):
    def stop(record, leakage):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    space.source("s", numbered_chats(40) + numbered_chats(3))
    space.dataset |= {"shuffle": True, "validation": 0.2, "max_length": 64, "pack": True, "dedup": True}
    space.dataset["repeat"] = {"s": 3.5}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("sft_assets.stages.mix.replace", stop)  # after the last step
        space.build()
    copy_with_links(space.root, space.folder / "stopped")
    (steps,) = space.root.glob("store/*/work/d/*.steps")
    by_step = [grouped_by_name(step.glob("*/*")) for step in sorted(steps.glob("*/"))]
    shutil.rmtree(space.root)
    expected = contents(space.build().published)

    rng, in_turn = random.Random(SEED), itertools.cycle(DAMAGES)
    assert len(by_step) > 5
    # Each task checks its own files, so one build can try a kind of file from every step.
    for kinds in list(itertools.zip_longest(*by_step)) * (3 * ROUNDS or 1):
        copy_with_links(space.folder / "stopped", space.root)
        damages = [(rng.choice(paths), next(in_turn)) for paths in kinds if paths]
        for path, how in damages:
            damage(path, how, rng)
        assert contents(space.build().published) == expected, damages
        assert not steps.exists()
