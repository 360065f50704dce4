"""How much of each source a dataset wants: its passes in training, and its rows in validation."""

import numpy as np

from sft_assets.core.errors import UserError
from sft_assets.recipe.mix import MAX_EPOCHS
from sft_assets.recipe.selection import Target


def passes_by_source(target: Target, available: dict[str, int]) -> dict[str, float]:
    """Returns the passes that one epoch makes over each source, given its training tokens.

    Sources under one entry keep their proportions.
    """
    name, spec = target.name, target.spec
    entries = target.weights()
    passes = [weight for _, weight in entries]
    if spec.total_tokens:
        tokens = [sum(available[key] for key in keys) for keys, _ in entries]
        if 0 in tokens:
            keys, _ = entries[tokens.index(0)]
            raise UserError(f"datasets.{name}.shares: `{keys[0]}` has no rows left to fill its share with.")
        passes = _passes_for_shares(passes, tokens, spec.total_tokens)

    by_source = dict.fromkeys(available, 1.0)
    for (keys, _), own in zip(entries, passes, strict=True):
        if (times := own * spec.epochs) > MAX_EPOCHS:
            raise UserError(
                f"datasets.{name}: `{keys[0]}` would repeat {times:,.0f} times; the limit is {MAX_EPOCHS:,}."
            )
        by_source |= dict.fromkeys(keys, own)
    return by_source


def _passes_for_shares(shares: list[float], tokens: list[int], total: int | str) -> list[float]:
    if isinstance(total, int):
        return [share / sum(shares) * total / own for share, own in zip(shares, tokens, strict=True)]
    demands = [share / own for share, own in zip(shares, tokens, strict=True)]
    return [demand / max(demands) for demand in demands]


def sampled_shares(target: Target, rows: dict[str, float]) -> dict[str, float]:
    """Returns about what share of each source's rows `sample` keeps."""
    shares = dict.fromkeys(rows, 1.0)
    for keys, most in target.samples():
        shares |= dict.fromkeys(keys, most / max(sum(rows[key] for key in keys), most))
    return shares


def validation_rows(target: Target, rows: np.ndarray, wanted: int) -> np.ndarray:
    """Divides the validation rows among the sources as the mix divides training.

    It goes by rows and never by tokens, so that another tokenizer draws the same. A source gives at most half of its
    rows, unless that is too few.
    """
    by_source = dict(zip(target.partitions, rows.tolist(), strict=True))
    sampled = sampled_shares(target, by_source)
    weights = {key: count * sampled[key] for key, count in by_source.items()}
    for keys, weight in target.weights():
        if target.spec.shares:
            weight /= sum(weights[key] for key in keys) or 1
        weights |= {key: weights[key] * weight for key in keys}
    most = rows // 2 if (rows // 2).sum() >= wanted else rows
    return _apportion(min(wanted, int(rows.sum())), np.array(list(weights.values())), most)


def _apportion(total: int, weights: np.ndarray, most: np.ndarray) -> np.ndarray:
    """Returns whole numbers that add up to `total`, in proportion to the weights but none above its `most`."""
    parts = np.zeros(len(weights))
    free = most > 0
    while free.any():
        parts[free] = (total - parts[~free].sum()) * weights[free] / weights[free].sum()
        over = parts > most
        if not over.any():
            break
        parts[over] = most[over]
        free &= ~over
    return np.diff(np.floor(np.cumsum(parts) + 0.5), prepend=0)
