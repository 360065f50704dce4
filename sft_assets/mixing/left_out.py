"""The rows that a dataset leaves out: those that tokenizing dropped, and those that its own settings do."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sft_assets.core.drops import Drop, drops_to_arrow
from sft_assets.kinds.base import Fate
from sft_assets.mixing.candidates import lost_rows, usable
from sft_assets.mixing.inputs import MixInputs

_WHY_NO_CUT_HELPS = {"turns": "no whole answer fits in", "truncate": "no answer starts within", "drop": "over"}


def ledger_tables(candidates: np.ndarray, inputs: MixInputs) -> Iterator[pa.Table]:
    """Yields the drops of each shard that has any, in the order of their rows and with their full origins."""
    catalog = inputs.catalog
    lost = candidates[lost_rows(candidates)]
    originals = _originals(lost, candidates)
    bounds = np.searchsorted(lost["shard"], np.arange(len(catalog.entries) + 1))
    for number, entry in enumerate(catalog.entries):
        in_tokenizing = catalog.shard(number).rejected
        in_mixing = [_drop(lost[index], originals[index], inputs) for index in range(*bounds[number : number + 2])]
        if not (len(in_tokenizing) or in_mixing):
            continue
        drops = pa.concat_arrays([in_tokenizing, drops_to_arrow(in_mixing)]).sort(by="row")
        source, file = catalog.files[entry.file]
        yield pa.table(
            {
                "source": pa.repeat(source, len(drops)),
                "file": pa.repeat(file, len(drops)),
                "row": pc.add(drops.field("row"), entry.row_base),
                "reason": drops.field("reason"),
                "detail": drops.field("detail"),
                "match": pa.nulls(len(drops), pa.string()),
                "score": pa.nulls(len(drops), pa.float64()),
            }
        )


def _originals(lost: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Returns an array beside `lost` that has, wherever that has a duplicate, the copy that was kept."""
    if not (lost["fate"] == Fate.duplicate).any():
        return lost
    kept = candidates[usable(candidates) & np.isin(candidates["hash"], lost["hash"])]
    kept = kept[np.argsort(kept["hash"], kind="stable")]
    positions = np.searchsorted(kept["hash"], lost["hash"])
    return kept[np.minimum(positions, len(kept) - 1)]


def _drop(candidate: np.void, original: np.void, inputs: MixInputs) -> Drop:
    catalog, rules = inputs.catalog, inputs.rules
    fate = Fate(candidate["fate"])
    if fate == Fate.duplicate:
        entry = catalog.entries[original["shard"]]
        source, file = catalog.files[entry.file]
        detail = f"the same tokens as {source}, {file}, row {entry.row_base + int(original['row'])}"
    elif fate == Fate.nothing_to_train:
        subject = "its last answer" if rules.last_turn_only else "it"
        detail = f"{subject} has no trainable {' or '.join(rules.train_on)}"
    else:
        length = len(catalog.shard(int(candidate["shard"])).ids[candidate["entry"]])
        detail = f"{length:,} tokens: {_WHY_NO_CUT_HELPS[rules.overlong]} max_length {rules.max_length:,}"
    return Drop(int(candidate["row"]), fate.name, detail)
