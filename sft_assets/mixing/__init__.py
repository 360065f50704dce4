"""From shards to a plan: which rows, how cut, on which side of the split, in what order and pack.

    for each slice of the shards             for each block of the output
    collect ─▶ dedup ─▶ choose ─▶ deal ═══▶  arrange ─▶ save ─▶ Plan
                           └─▶ account, ledger, fates ───────────┘

Slices and blocks have about `BLOCK_ROWS` rows. Each step is a task for each of them, which leaves files for the next.
"""
