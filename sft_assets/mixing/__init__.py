"""From shards to a plan: which rows, how cut, on which side of the split, in what order and pack.

candidates ─▶ dedup ─▶ split ─▶ weigh ─▶ chunk or pack ─▶ shuffle ─▶ Plan
"""
