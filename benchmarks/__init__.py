"""Whole processes, side by side. `make bench` runs them; docs/performance.md has the results."""
