"""What differs between the inputs of two builds: their tokenizers, their keys and their files."""

import json
from collections.abc import Iterator
from typing import Any

from sft_assets.core.shortening import first_difference, shortened
from sft_assets.published.inputs import Input, Inputs
from sft_assets.published.manifest import Manifest

_LONGEST_VALUE = 60
# The manifests of release 0.1 lack these keys, and it did what their defaults do.
_DEFAULTS_SINCE_RELEASE: dict[str, Any] = {"decontaminate": None, "sample": {}, "epochs": 1}


def causes(old: Manifest, new: Manifest, old_inputs: Inputs | None, new_inputs: Inputs | None) -> list[str]:
    """Returns a sentence for each difference. Without `Inputs`, they are those that the manifests show."""
    found = list(_of_tokenizers(old, new))
    if old_inputs and new_inputs:
        keys = ({key: own for key, own in one.tokenizer.items() if key != "name"} for one in (old_inputs, new_inputs))
        found += _of_keys("tokenizer.", *keys)
    found += _of_keys("", _DEFAULTS_SINCE_RELEASE | old.settings, _DEFAULTS_SINCE_RELEASE | new.settings)
    found += _of_sources(old, new)
    if old_inputs and new_inputs:
        found += _of_inputs("sources", old_inputs.sources, new_inputs.sources)
        found += _of_inputs("benchmarks", old_inputs.benchmarks, new_inputs.benchmarks)
    found += _of_keys("", {"outputs": old.formats}, {"outputs": new.formats})
    return list(dict.fromkeys(found))


def _of_tokenizers(old: Manifest, new: Manifest) -> Iterator[str]:
    if old.fingerprints.get("vocabulary") != new.fingerprints.get("vocabulary"):
        before, after = (_tokenizer_name(one) for one in (old, new))
        yield f"the tokenizer changed: {before} → {after}" if before != after else f"the tokenizer {after} changed"
    templates = {one.fingerprints.get("template") for one in (old, new)}
    if None not in templates and len(templates) > 1:
        yield "the special tokens changed" if _has_same_template(old, new) else "the chat template changed"


def _has_same_template(old: Manifest, new: Manifest) -> bool:
    before, after = ({name: own for name, own in one.files.items() if name.endswith(".jinja")} for one in (old, new))
    return before == after


def _tokenizer_name(manifest: Manifest) -> str:
    name, commit = manifest.tokenizer.name, manifest.tokenizer.commit
    return f"{name}@{commit[:12]}" if commit else name


def _of_keys(prefix: str, old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    for key in {**old, **new}:
        before, after = (json.dumps(one[key], ensure_ascii=False) if key in one else "not set" for one in (old, new))
        if isinstance(old.get(key), dict) and isinstance(new.get(key), dict) and old[key] != new[key]:
            yield from _of_keys(f"{prefix}{key}.", old[key], new[key])
        elif before != after:
            yield f"`{prefix}{key}` changed: {' → '.join(_differing_parts(before, after))}"


def _differing_parts(before: str, after: str) -> Iterator[str]:
    """Returns two values, each shortened to the place where they start to differ if it is long."""
    alike = first_difference(before, after)
    start = max(alike - _LONGEST_VALUE // 3, 0) if max(len(before), len(after)) > _LONGEST_VALUE else 0
    return (shortened(value, _LONGEST_VALUE, start) for value in (before, after))


def _of_sources(old: Manifest, new: Manifest) -> Iterator[str]:
    yield from (f"the source `{key}` was added" for key in new.sources if key not in old.sources)
    yield from (f"the source `{key}` was removed" for key in old.sources if key not in new.sources)
    shared = [key for key in new.sources if key in old.sources]
    if shared != [key for key in old.sources if key in new.sources]:
        yield "the order of `sources` changed"
    for key in shared:
        before, after = (str(one.mix[key].commit or "none")[:12] for one in (old, new))
        if before != after:
            yield f"the commit of `{key}` changed: {before} → {after}"


def _of_inputs(section: str, old: dict[str, Input], new: dict[str, Input]) -> Iterator[str]:
    """Compares the sources, or the benchmarks, that both builds have. A source's subsets share its keys."""
    for key in (key for key in new if key in old):
        before, after, name = old[key], new[key], key.partition("/")[0]
        yield from _of_keys(f"{section}.{name}.", before.keys, after.keys)
        if before.transform and after.transform and before.transform.split(":")[0] != after.transform.split(":")[0]:
            yield f"the code of `{section}.{name}.transform` changed"
        yield from (f"{section}.{key}: {change}" for change in _of_files(before, after))


def _of_files(old: Input, new: Input) -> Iterator[str]:
    before, after = ({file.name: (file.size, file.digest) for file in one.files} for one in (old, new))
    gone = {content: name for name, content in before.items() if name not in after and content[1]}
    moved = set()
    for name, (size, digest) in after.items():
        if name in before:
            old_size, old_digest = before[name]
            if size != old_size or (digest and old_digest and digest != old_digest):
                yield f"{name} was edited"
        elif old_name := gone.pop((size, digest), None):
            moved.add(old_name)
            yield f"{old_name} was moved to {name}"
        else:
            yield f"{name} was added"
    yield from (f"{name} was removed" for name in before if name not in after and name not in moved)
