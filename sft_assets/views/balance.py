"""The balance of a dataset's pairs or votes, in words."""

from sft_assets.published.manifest import Balance, Manifest

LEANINGS = {
    "chosen_longer": "chosen is longer",
    "same_length": "same length",
    "rejected_longer": "rejected is longer",
    "good": "labelled good",
    "bad": "labelled bad",
}


def balance_line(manifest: Manifest) -> str:
    """Returns the share of the training examples that lean each way, or nothing for a kind that has no ways."""
    counts, examples = Balance.total(manifest.balance.values()).examples, manifest.splits["train"].examples
    return ", ".join(f"{count / examples:.1%} {LEANINGS[name]}" for name, count in counts.items())
