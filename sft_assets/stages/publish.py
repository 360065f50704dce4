"""Stage: once every check has passed, put a dataset's outputs together as a build, and under `datasets/`."""

import logging
import shutil
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from sft_assets.chat.template.render import TEMPLATE_DATE
from sft_assets.checks.leakage import leakage_verdict
from sft_assets.checks.verdicts import failures
from sft_assets.core.errors import UserError
from sft_assets.core.notes import ReportedWarning, rule_counts, unused_columns
from sft_assets.core.warnings import warnings_of_sources
from sft_assets.published.build import NAME_DIGITS
from sft_assets.published.inputs import CARD, INPUTS, RECIPE
from sft_assets.published.manifest import PARTS_VERSION, SEQUENCES_VERSION, FileEntry, Manifest, TokenizerEntry
from sft_assets.recipe.selection import Target
from sft_assets.recipe.tokenizer import section_of, with_keys_of
from sft_assets.stages.builds import (
    build_folder,
    is_newest,
    keep_released_build,
    link,
    link_build,
    manifest_in,
    note_as_newest,
    set_aside_additions,
    sound_manifest,
)
from sft_assets.stages.changes import note_changes
from sft_assets.stages.claims import claim
from sft_assets.stages.curating.curate_keys import PinnedBenchmarks
from sft_assets.stages.destination import require_publishable
from sft_assets.stages.pin import Pinned
from sft_assets.stages.provenance import Provenance, provenance_of
from sft_assets.stages.read_back import output_verdicts
from sft_assets.stages.write import WrittenOutput
from sft_assets.store.atomic import discard, leftovers_of, new_folder, save_record
from sft_assets.store.fingerprint import checksum_of_bytes, checksums, fingerprint
from sft_assets.store.records import encode_record
from sft_assets.store.seals import Seal, seal_folder, seals_under
from sft_assets.store.store import Store
from sft_assets.tokenizer.frozen import RECORD, FrozenTokenizer, TokenizerInfo, load_info, require_sound
from sft_assets.views.dataset_card import render_card
from sft_assets.views.report import render_report
from sft_assets.workers.workers import Workers

log = logging.getLogger(__name__)

VERSION = 1
_REPORT = "report.html"
_SMALL_FILES = (_REPORT, CARD, RECIPE, INPUTS)  # like the tokenizer's, they have no seal, and so are read


def publish(
    target: Target,
    outputs: list[WrittenOutput],
    pinned: Pinned,
    benchmarks: PinnedBenchmarks,
    store: Store,
    workers: Workers,
) -> Manifest:
    """Publishes the outputs of one plan. It judges them again, since Dagster's checks block only within one run."""
    plan, root = outputs[0].plan, store.root
    with store.writing():
        verdicts = [leakage_verdict(target.name, plan.record)]
        verdicts += [verdict for output in outputs for verdict in output_verdicts(target, output, store, workers)]
        if failed := failures(verdicts):
            raise UserError("\n".join([f"{target.name} was not published:", *failed]))

        manifest = stored_manifest(target.name, store)
        key = dataset_fingerprint(target, [output.fingerprint for output in outputs])
        seals = [plan.record.files, *(output.record.files for output in outputs)]
        require_sound(root.tokenizer, store.seen.get(root.tokenizer))
        tokenizer = FrozenTokenizer.load(root.tokenizer).info
        provenance = provenance_of(target, tokenizer, pinned, benchmarks)
        tokenizer = _as_published(tokenizer, provenance.inputs.tokenizer["name"])
        is_same = manifest and manifest.fingerprints["dataset"] == key and provenance.is_in(manifest)
        if not (manifest and is_same and is_intact(manifest, seals, store)):
            require_publishable(target.name, store)
            log.info("%s: publishing", target.name)
            if manifest and manifest.dataset == target.name:
                keep_released_build(manifest, root)
            before, described = manifest, _describe(target, outputs, key, tokenizer)
            manifest = _store_build(described, outputs, provenance, tokenizer, store)
            for leftover in leftovers_of(root.published(target.name)):
                discard(leftover, root.scratch)
            set_aside_additions(manifest, before, root)
            link_build(manifest, build_folder(manifest, root), root.published(target.name), root)
            note_as_newest(manifest, root)
        note_changes(manifest, root)
        claim(store, [target.name], target.partitions)
        if store.mirror:
            store.mirror.publish(target.name, root.tokenizer)

        in_use = {*manifest.fingerprints.values(), *(output.folder.name for output in outputs)}
        for folder in list(root.work(target.name).glob("*/")):
            if folder.name not in in_use:
                discard(folder, root.scratch)
        return manifest


def dataset_fingerprint(target: Target, output_fingerprints: list[str]) -> str:
    """Returns what a published dataset goes by. A further tokenizer's name is in it, as its warnings name its keys."""
    return fingerprint(VERSION, output_fingerprints, *filter(None, [target.tokenizer_name]))


def stored_manifest(dataset: str, store: Store) -> Manifest | None:
    return manifest_in(store.root.published(dataset))


def is_intact(manifest: Manifest, seals: Iterable[dict[str, Seal]], store: Store) -> bool:
    """Returns whether a published dataset and its build's folder are untouched, and have the root's tokenizer.

    `seals` are of the plans and outputs in the store. A published file is a link to one of theirs, and so has its time.
    """
    folder, build = store.root.published(manifest.dataset), build_folder(manifest, store.root)
    if manifest_in(build) != manifest or not is_newest(manifest, store.root):
        return False
    frozen = load_info(store.root.tokenizer)
    if frozen is None or load_info(folder / "tokenizer") != _as_published(frozen, manifest.tokenizer.name):
        return False
    linked = {(name, seal.xxh128): seal for own in seals for name, seal in own.items()}
    for name, entry in manifest.files.items():
        paths = (folder / name, build / name)
        if name in _SMALL_FILES or name.startswith("tokenizer/"):
            holds = all(map(Path.is_file, paths)) and set(checksums(paths)) == {entry.xxh128}
        else:
            seal = linked.get((name, entry.xxh128))
            holds = seal is not None and all(map(seal.holds, paths))
        if not holds:
            return False
    return True


def _as_published(tokenizer: TokenizerInfo, name: str) -> TokenizerInfo:
    """Returns the record under its name as written, and without how the recipe asked for it.

    So neither moving the project nor naming the tokenizer's commit changes a byte.
    """
    warnings = tuple(warning.replace(tokenizer.name, name, 1) for warning in tokenizer.warnings)
    return replace(tokenizer, name=name, warnings=warnings, inputs_fingerprint="")


def _store_build(
    described: Manifest, outputs: list[WrittenOutput], provenance: Provenance, tokenizer: TokenizerInfo, store: Store
) -> Manifest:
    """Puts a build in the folder that its bytes name. One that is there is left alone, for those who read it."""
    plan = outputs[0].plan
    plan_files = {name: seal for name, seal in plan.record.files.items() if not name.endswith(".places.npy")}
    stored = {plan.folder: plan_files, **{output.folder: output.record.files for output in outputs}}
    written = {**provenance.files, f"tokenizer/{RECORD}": encode_record(tokenizer)}
    entries = {f"tokenizer/{name}": _entry(seal) for name, seal in seal_folder(store.root.tokenizer).items()}
    entries |= {name: FileEntry(len(content), checksum_of_bytes(content)) for name, content in written.items()}
    for source, files in stored.items():
        store.rot.require_sound(seals_under(source, files))
        entries |= {name: _entry(seal) for name, seal in files.items()}
    manifest = _named(described, entries)

    folder = build_folder(manifest, store.root)
    if (kept := sound_manifest(folder)) and kept.fingerprints == manifest.fingerprints:
        return kept
    with new_folder(folder, store.root.scratch, synced=True) as unfinished:
        shutil.copytree(store.root.tokenizer, unfinished / "tokenizer")
        for name, content in written.items():
            (unfinished / name).write_bytes(content)
        for source, files in stored.items():
            for name in files:
                link(source / name, unfinished / name)
        (unfinished / _REPORT).write_text(render_report(manifest, unfinished), "utf-8")
        (unfinished / CARD).write_text(render_card(manifest, provenance.inputs, unfinished), "utf-8")
        entries |= {name: _entry(Seal.of(unfinished / name)) for name in (_REPORT, CARD)}
        manifest = replace(manifest, files=dict(sorted(entries.items())))
        save_record(unfinished / "manifest.json", manifest)
    return manifest


def _named(manifest: Manifest, entries: dict[str, FileEntry]) -> Manifest:
    """Returns the manifest with the name of its build, which is a hash of the rest of it and of these files."""
    name = fingerprint(manifest, sorted(entries.items()))[:NAME_DIGITS]
    return replace(manifest, fingerprints={**manifest.fingerprints, "build": name})


def _entry(seal: Seal) -> FileEntry:
    return FileEntry(seal.size, seal.xxh128)


def _describe(target: Target, outputs: list[WrittenOutput], key: str, tokenizer: TokenizerInfo) -> Manifest:
    plan = outputs[0].plan.record
    fingerprints = {"dataset": key, "mix": plan.fingerprint, "vocabulary": tokenizer.vocabulary_fingerprint}
    if plan.rules.masked:
        fingerprints["template"] = tokenizer.template_fingerprint
    if plan.curated:
        fingerprints["curated"] = plan.curated
    warnings = [_for_tokenizer(target.tokenizer_name, warning) for warning in _warnings(outputs, tokenizer)]
    return Manifest(
        format_version=PARTS_VERSION if plan.rules.layout else SEQUENCES_VERSION,
        dataset=target.name,
        fingerprints=fingerprints,
        tokenizer=TokenizerEntry(
            name=tokenizer.name,
            commit=tokenizer.commit,
            vocab_size=tokenizer.vocab_size,
            bos_id=tokenizer.bos_id,
            eos_id=tokenizer.eos_id,
            pad_id=tokenizer.pad_id,
            template_date=TEMPLATE_DATE.date().isoformat(),
        ),
        settings=target.settings,
        formats=[output.format for output in outputs],
        row_length=plan.rules.row_length,
        masked=plan.rules.masked,
        packed=plan.rules.packed,
        splits=plan.splits,
        sources=plan.accounts,
        mix=plan.contributions,
        warnings=[warning.message for warning in warnings],
        files={},
        warning_details=warnings,
        unused_columns={key: unused_columns(findings) for key, findings in plan.findings.items()},
        rules={key: counts for key, findings in plan.findings.items() if (counts := rule_counts(findings))},
        matches=plan.matches,
        tokens=plan.tokens,
        histograms=plan.histograms,
        shared_prompts=plan.leakage.shared_prompts if plan.leakage and plan.rules.masked else None,
        kind=plan.rules.kind,
        balance=plan.balance,
    )


def _for_tokenizer(name: str | None, warning: ReportedWarning) -> ReportedWarning:
    """Returns a warning that names the keys of the dataset's own tokenizer."""
    key = section_of(name) if warning.key == "tokenizer" else warning.key and with_keys_of(name, warning.key)
    return replace(warning, message=with_keys_of(name, warning.message), key=key)


def _warnings(outputs: list[WrittenOutput], tokenizer: TokenizerInfo) -> list[ReportedWarning]:
    plan = outputs[0].plan.record
    warnings = [ReportedWarning(message, "tokenizer", key="tokenizer") for message in tokenizer.warnings]
    warnings += warnings_of_sources(plan.findings) + plan.warnings
    for output in outputs:
        warnings += [ReportedWarning(message, "output", key="outputs") for message in output.record.warnings]
    return warnings
