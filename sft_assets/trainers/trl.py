"""TRL's DPO, KTO and reward trainers, taking the ids of our Parquet as they are.

Only the preparing of a dataset differs from TRL's own. A dataset of text still goes TRL's way.
"""

import copy
import inspect
from typing import Any

import numpy as np
import pyarrow.compute as pc

from sft_assets.core.errors import UserError

try:
    import trl
except ImportError as error:
    raise ImportError("sft_assets.trainers.trl needs TRL. Install it with `pip install 'sft-assets[trl]'`.") from error

from datasets import Dataset, IterableDataset

__all__ = ["DPOTrainer", "KTOTrainer", "RewardTrainer"]

_PAIR = ("prompt_ids", "chosen_ids", "rejected_ids")
_VOTE = ("prompt_ids", "completion_ids", "label")


class _TakesIds:
    """What the three share. It stands before TRL's class among their bases."""

    _kind: str
    _columns: tuple[str, ...]

    def __init__(self, *positional: Any, **named: Any) -> None:
        start: Any = super().__init__
        call = inspect.signature(start).bind(*positional, **named)
        config, dataset = call.arguments.get("args"), call.arguments.get("train_dataset")
        if isinstance(dataset, Dataset | IterableDataset) and "prompt_ids" in _columns_of(dataset):
            call.arguments["args"] = _without_default_length(config)
        start(*call.args, **call.kwargs)

    def _prepare_dataset(self, dataset: Any, processing_class: Any, args: Any, dataset_name: str) -> Any:
        columns = _columns_of(dataset)
        if not {"prompt_ids", "input_ids"} & set(columns):
            return super()._prepare_dataset(dataset, processing_class, args, dataset_name)  # type: ignore[misc]
        if missing := [name for name in self._columns if name not in columns]:
            raise UserError(
                f"The {dataset_name} dataset has no `{missing[0]}`. {type(self).__name__} takes the `parquet` output "
                f"of sources of `kind: {self._kind}`, and this has: {', '.join(columns)}."
            )
        if args.max_length is not None:
            answers = [name for name in self._columns[1:] if name.endswith("_ids")]
            dataset = _refusing_cuts(dataset, answers, args.max_length, dataset_name)
        with args.main_process_first():
            return self._prepare_ids(dataset, args, dataset_name)

    def _prepare_ids(self, dataset: Any, args: Any, dataset_name: str) -> Any:
        """Returns our rows as the trainer's collator takes them."""
        return dataset


class DPOTrainer(_TakesIds, trl.DPOTrainer):
    """TRL's `DPOTrainer`, for `prompt_ids`, `chosen_ids` and `rejected_ids`."""

    _kind, _columns = "preference", _PAIR


class KTOTrainer(_TakesIds, trl.KTOTrainer):
    """TRL's `KTOTrainer`, for `prompt_ids`, `completion_ids` and `label`."""

    _kind, _columns = "unpaired", _VOTE

    def _prepare_ids(self, dataset: Any, args: Any, dataset_name: str) -> Any:
        # Its sampler is sequential, since a row's KL answer must come from its own batch. So TRL too shuffles here.
        if dataset_name == "train" and isinstance(dataset, Dataset):
            dataset = dataset.shuffle(seed=args.seed)
        if not self.calculate_KL:
            return dataset
        return dataset.map(_mismatched_answers, batched=True, batch_size=args.per_device_train_batch_size)


class RewardTrainer(_TakesIds, trl.RewardTrainer):
    """TRL's `RewardTrainer`, with the prompt before each answer.

    TRL's own takes `chosen_ids` and `rejected_ids` for whole conversations, and would score our answers alone.
    """

    _kind, _columns = "preference", _PAIR

    def _prepare_ids(self, dataset: Any, args: Any, dataset_name: str) -> Any:
        return dataset.map(_whole_conversations, remove_columns=["prompt_ids"])


def _columns_of(dataset: Any) -> list[str]:
    return list(dataset.column_names or next(iter(dataset)))


def _without_default_length(config: Any) -> Any:
    """Returns the config, or a copy with no `max_length` if that was left at TRL's default. The build has set one."""
    if not hasattr(type(config), "max_length") or config.max_length != type(config).max_length:
        return config
    config = copy.copy(config)
    config.max_length = None
    return config


def _refusing_cuts(dataset: Any, answers: list[str], max_length: int, dataset_name: str) -> Any:
    """Returns the dataset, unless TRL would cut or drop a row of it. A stream is checked as it is read."""

    def check(row: int, length: int) -> None:
        if length > max_length:
            raise UserError(
                f"Row {row:,} of the {dataset_name} dataset has {length:,} tokens, and with `max_length={max_length}` "
                "TRL would cut or drop it. Pass `max_length=None` in the trainer's config, "
                f"or build the dataset with `max_length: {max_length}`."
            )

    def check_row(row: dict[str, Any], number: int) -> dict[str, Any]:
        check(number, len(row["prompt_ids"]) + max(len(row[name]) for name in answers))
        return row

    if isinstance(dataset, IterableDataset):
        return dataset.map(check_row, with_indices=True, features=dataset.features)
    first = 0
    for table in dataset.with_format("arrow").iter(batch_size=1000):
        prompts, *others = (pc.list_value_length(table[name]).to_numpy() for name in ("prompt_ids", *answers))
        lengths = prompts + np.max(others, axis=0)
        check(first + int(lengths.argmax()), int(lengths.max()))
        first += len(table)
    return dataset


def _mismatched_answers(batch: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Gives each row of a batch the answer of the row before it, and the first that of the last."""
    answers = batch["completion_ids"]
    return {"KL_completion_ids": [answers[row - 1] for row in range(len(answers))]}


def _whole_conversations(pair: dict[str, Any]) -> dict[str, Any]:
    return {side: pair["prompt_ids"] + pair[side] for side in ("chosen_ids", "rejected_ids")}
