"""The tokenizer with which to read a dataset: its own, or one that the user names."""

from dataclasses import dataclass
from pathlib import Path

from sft_assets.chat.guess_segments import SegmentGuesser
from sft_assets.core.errors import Damaged
from sft_assets.formats.dataset import find_dataset_folder
from sft_assets.published.manifest import read_manifest
from sft_assets.recipe.tokenizer import TokenizerSpec
from sft_assets.tokenizer.frozen import RECORD, FrozenTokenizer, unsound_file
from sft_assets.tokenizer.loading import load_tokenizer
from sft_assets.tokenizer.reference import Reference


@dataclass(frozen=True)
class Vocabulary:
    size: int
    bos_id: int | None
    reference: Reference
    segment_guesser: SegmentGuesser

    @property
    def stop_ids(self) -> list[int]:
        ids = map(self.reference.tokenizer.token_to_id, self.segment_guesser.end_markers)
        return [id for id in ids if id is not None]


def _published_tokenizer(folder: Path) -> FrozenTokenizer:
    """Loads a dataset's tokenizer. Its other files are for transformers, and users may have edited them."""
    path = unsound_file(folder)
    if path and path.name in (RECORD, "tokenizer.json"):
        raise Damaged(f"{path} is missing or has changed. Pass --tokenizer, or run `sft-assets verify` for a remedy.")
    return FrozenTokenizer.load(folder)


def vocabulary_for(path: Path, name: str | None) -> Vocabulary | None:
    """Loads the tokenizer called `name`, or else the one published with the dataset. Returns None without either."""
    if name:
        tokenizer = load_tokenizer(TokenizerSpec(name=name))
    elif home := find_dataset_folder(path.absolute()):
        tokenizer = _published_tokenizer(home / read_manifest(home).folder / "tokenizer")
    else:
        return None
    reference = Reference(tokenizer.definition)
    return Vocabulary(
        tokenizer.info.vocab_size, tokenizer.info.bos_id, reference, SegmentGuesser(tokenizer.info, reference)
    )
