"""Rows that a dataset leaves out for what they say: near-duplicates, and the items of benchmarks."""
