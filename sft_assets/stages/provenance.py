"""What a dataset says of where it came from: `inputs.json`, and the resolved recipe that builds it again."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import yaml

from sft_assets.published.inputs import INPUTS, RECIPE, Input, InputFile, Inputs
from sft_assets.published.manifest import Manifest
from sft_assets.recipe.excerpt import Keys
from sft_assets.recipe.selection import Target
from sft_assets.recipe.source import SourceSpec
from sft_assets.sources.raw import Listing
from sft_assets.stages.curating.curate_keys import PinnedBenchmarks
from sft_assets.stages.pin import Pinned
from sft_assets.store.fingerprint import checksum_of_bytes
from sft_assets.tokenizer.frozen import TokenizerInfo

_MOST_HASHES = 200  # in the recipe, whose size has a limit
_HEADER = """\
# The resolved recipe of this dataset. Its paths are as they were first written, so build it from
# the first recipe's folder, or copy it there. Inputs with the hashes at its end give the same bytes.
"""


@dataclass(frozen=True)
class Provenance:
    inputs: Inputs
    files: dict[str, bytes]

    def is_in(self, manifest: Manifest) -> bool:
        """Returns whether a dataset has these files. A path or a limit can change them, though no token changes."""
        return not self.changed_since(manifest)

    def changed_since(self, manifest: Manifest) -> list[str]:
        """Returns the names of these files that a dataset lacks, or has with other bytes."""
        published = {name: entry.xxh128 for name in self.files if (entry := manifest.files.get(name))}
        return [name for name, content in self.files.items() if published.get(name) != checksum_of_bytes(content)]


def provenance_of(target: Target, tokenizer: TokenizerInfo, pinned: Pinned, benchmarks: PinnedBenchmarks) -> Provenance:
    excerpt = target.excerpt
    sources = {key: pinned.sources[key] for key in target.partitions}
    inputs = Inputs(
        tokenizer=_at(tokenizer.commit, excerpt.tokenizer),
        sources={
            key: _input(excerpt.sources[_source_name(key)], source.spec, source.raw.listing)
            for key, source in sources.items()
        },
        benchmarks={
            own.name: _input(excerpt.benchmarks[own.name], own.spec.as_source, own.listing)
            for own in benchmarks.required_by(target)
        },
    )
    return Provenance(inputs, {INPUTS: inputs.encode(), RECIPE: _resolved_recipe(target, inputs).encode()})


def _source_name(key: str) -> str:
    return key.partition("/")[0]


def _at(commit: str | None, keys: Keys) -> Keys:
    """Returns the keys with a commit, if there is one, in place of any branch or tag."""
    return {key: value for key, value in keys.items() if key != "revision"} | ({"revision": commit} if commit else {})


def _input(keys: Keys, spec: SourceSpec, listing: Listing) -> Input:
    files = [
        InputFile(file.name, file.size, None if spec.limit and file.is_local else file.digest) for file in listing.files
    ]
    own_keys = {key: value for key, value in keys.items() if key not in ("revision", "subsets", "checks")}
    return Input(own_keys, listing.commit, spec.transform_identity.get("transform"), files)


def _resolved_recipe(target: Target, inputs: Inputs) -> str:
    excerpt = target.excerpt
    commits = {_source_name(key): source.commit for key, source in inputs.sources.items()}
    sections = {
        "root": "rebuilt",
        "tokenizer": inputs.tokenizer,
        "tokenizers": {target.tokenizer_name: inputs.tokenizer} if target.tokenizer_name else {},
        "sources": {name: _at(commits[name], keys) for name, keys in excerpt.sources.items()},
        "benchmarks": {name: _at(inputs.benchmarks[name].commit, keys) for name, keys in excerpt.benchmarks.items()},
        "checks": excerpt.checks,
        "datasets": {target.name: excerpt.dataset},
    }
    recipe = {name: section for name, section in sections.items() if section}
    text = yaml.dump(recipe, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)
    hashes = list(islice(_hash_lines(inputs), _MOST_HASHES + 1))
    if len(hashes) > _MOST_HASHES:
        hashes[-1] = f"The rest are in {INPUTS}."
    return f"{_HEADER}{text}\n" + "".join(f"# {line}\n" for line in hashes)


def _hash_lines(inputs: Inputs) -> Iterator[str]:
    for section, entries in (("sources", inputs.sources), ("benchmarks", inputs.benchmarks)):
        for key, own in entries.items():
            if own.transform:
                yield f"{own.transform.partition(':')[0]}  {section}.{key}: transform"
            for file in own.files:  # `repr` keeps any name on one line
                yield f"{file.digest or f'{file.size} bytes, not hashed'}  {section}.{key}: {file.name!r}"


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, value: object) -> yaml.Node:
        """Only double quotes keep every character that can't be printed."""
        text = str(value)
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if text.isprintable() else '"')


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_multi_representer(object, _Dumper.represent_text)  # a recipe made in Python may hold any value
