"""Prints docs/reference/reasons.md, from the table of reasons."""

from sft_assets.core.drops import REASONS

_HEAD = """\
# Why a row is rejected

These are the values of `reason` in `rejected.parquet` and in `RowRejected`. The last column says whether a row counts
toward `max_rejected`. That check is of a source, so a row that a dataset's own settings leave out never counts.

| Reason | Meaning | Counts |
|---|---|---|
"""


def reasons_page() -> str:
    rows = (
        f"| `{name}` | {reason.meaning} | {'Yes' if reason.counts else 'No'} |\n" for name, reason in REASONS.items()
    )
    return _HEAD + "".join(rows)


if __name__ == "__main__":
    print(reasons_page(), end="")
