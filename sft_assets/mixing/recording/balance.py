"""Count how the training examples are balanced: good votes against bad, and longer chosen answers against shorter."""

import numpy as np

from sft_assets.core.ragged import groups_of
from sft_assets.mixing.fetch import fetch_parts
from sft_assets.mixing.job import Job
from sft_assets.published.manifest import Balance


def balance_of(job: Job, uses: np.ndarray) -> dict[str, Balance]:
    """Returns the balance of each source that these uses draw on, as they are cut. Chat and text have none."""
    layout = job.rules.layout
    if layout is None:
        return {}
    balances = {}
    for source, own in groups_of(uses["source"]):
        parts = fetch_parts(job.catalog, layout, uses.take(own)).cut_to(job.rules.max_length)
        groups = job.kinds[source].balance_groups(parts)
        balances[job.keys[source]] = Balance(
            examples={name: int(is_in.sum()) for name, is_in in groups.items()},
            tokens=dict(zip(layout.parts, parts.lengths.sum(axis=0).tolist(), strict=True)),
        )
    return balances


def add_balances(keys: list[str], blocks: list[dict[str, Balance]]) -> dict[str, Balance]:
    by_source = {key: [block[key] for block in blocks if key in block] for key in keys}
    return {key: Balance.total(own) for key, own in by_source.items() if own}
