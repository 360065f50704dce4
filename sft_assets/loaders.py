"""torch datasets and loaders. They map the files in each worker, and never copy them."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from sft_assets.core.errors import UserError
from sft_assets.core.examples import Example
from sft_assets.core.ragged import positions_in
from sft_assets.formats import freqsft
from sft_assets.formats.dataset import find_dataset_folder
from sft_assets.formats.parquet import IGNORED
from sft_assets.published.build import Build
from sft_assets.published.manifest import read_manifest

try:
    import torch
    from torch.utils.data import DataLoader, Dataset, DistributedSampler
except ImportError as error:
    raise ImportError("sft_assets.loaders needs torch. Install it with `pip install 'sft-assets[torch]'`.") from error

__all__ = ["PackedCollator", "SFTDataset", "get_sft_dataloaders"]


class SFTDataset(Dataset):
    """A FREQSFT1 pair as `(input_ids, targets, label_mask)`, each of `seq_len`, with the targets shifted by one."""

    _build: Build | None = None  # a pickle from 0.1.0 has none

    def __init__(self, path_prefix: str | os.PathLike[str], max_seq_len: int | None = None) -> None:
        self._prefix = Path(path_prefix)
        home = find_dataset_folder(self._prefix.absolute()) if self._prefix.parent.name == "freqsft" else None
        self._build = Build.of(home, read_manifest(home), "freqsft") if home else None
        self.num_examples, self.file_seq_len, self.vocab_size, self.pad_id = self._reader.header
        self.seq_len = min(max_seq_len or self.file_seq_len, self.file_seq_len)

    @cached_property
    def _reader(self) -> freqsft.Reader:
        if self._build:
            return self._build.open(lambda files: freqsft.Reader(files / "freqsft", self._prefix.name, None))
        return freqsft.Reader(self._prefix.parent, self._prefix.name, None)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_reader"}

    def __len__(self) -> int:
        return self.num_examples

    def __getitem__(self, idx: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        ids = np.full(self.seq_len + 1, self.pad_id, np.int64)
        mask = np.zeros(self.seq_len + 1, bool)
        stored = min(self.seq_len + 1, self.file_seq_len)
        ids[:stored] = self._reader.ids[idx, :stored]
        mask[:stored] = self._reader.mask[idx, :stored]
        return torch.tensor(ids[:-1]), torch.tensor(ids[1:]), torch.tensor(mask[1:])


def get_sft_dataloaders(
    data_dir: str | os.PathLike[str],
    max_seq_len: int,
    batch_size: int,
    train_file: str = "train",
    val_file: str = "val",
    num_workers: int = 4,
    distributed: bool = False,
) -> tuple[DataLoader, DataLoader | None]:
    """Returns the shuffled training loader, and the validation loader or None. Both drop a short last batch."""

    def loader(name: str, shuffle: bool) -> DataLoader:
        dataset = SFTDataset(Path(data_dir, name), max_seq_len)
        return DataLoader(
            dataset,
            batch_size,
            shuffle=shuffle and not distributed,
            sampler=DistributedSampler(dataset, shuffle=shuffle) if distributed else None,
            num_workers=num_workers,
            persistent_workers=num_workers > 0,
            prefetch_factor=4 if num_workers else None,
            pin_memory=torch.cuda.is_available(),
            drop_last=True,
        )

    train = loader(train_file, shuffle=True)
    has_validation = Path(data_dir, f"{val_file}.bin").exists()
    validation = loader(val_file, shuffle=False) if has_validation else None
    return train, validation


class PackedCollator:
    """Batches the examples of `open_dataset`, packed or not, as a transformers model takes them.

    `position_ids` restart at each conversation, and no label crosses into the next. There is no
    `attention_mask`, since transformers then keeps attention within a conversation by the positions.
    """

    def __init__(self, pad_id: int = 0) -> None:
        self.pad_id = pad_id

    def __call__(self, examples: Sequence[Example]) -> dict[str, torch.Tensor]:
        if parts := next((example.parts for example in examples if example.parts), None):
            names = ", ".join(f"{part.name}_ids" for part in parts)
            raise UserError(f"PackedCollator takes chat and text. Collate these examples from their {names}.")
        width = max(len(example.input_ids) for example in examples)
        shape = (len(examples), width)
        ids = np.full(shape, self.pad_id, np.int64)
        labels = np.full(shape, IGNORED, np.int64)
        positions = np.empty(shape, np.int64)
        for row, example in enumerate(examples):
            length = len(example.input_ids)
            sequences = [origin.stop - origin.start for origin in example.origins] or [length]
            positions[row] = positions_in(np.array([*sequences, width - length]))  # the padding is a sequence too
            ids[row, :length] = example.input_ids
            labels[row, :length] = np.where(example.loss_mask, ids[row, :length], IGNORED)
        labels[positions == 0] = IGNORED
        return {
            "input_ids": torch.from_numpy(ids),
            "position_ids": torch.from_numpy(positions),
            "labels": torch.from_numpy(labels),
        }
