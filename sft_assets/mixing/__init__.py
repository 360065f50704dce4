"""From shards to a plan: which rows, how cut, on which side of the split, in what order and pack.

    selecting/, a task a slice of shards        ordering/, a task a block of output      recording/
    candidates ─▶ dedup ─▶ choose ─▶ scatter ══▶ shuffle, and pack or chunk ───────────▶ the index
                              └────────────────────────────────────────────────────────▶ the ledger and the counts

`planner.py` calls these steps in turn, and `plan.py` reads what they leave. Slices and blocks have about `BLOCK_ROWS`
rows. A task passes its results on in files, so memory is flat and a killed plan resumes.

A *candidate* is an example of a shard, cut to length. A *use* is one appearance of it, or of a part of it, in the
output. Once saved, a use is a *piece* of the published index.
"""
