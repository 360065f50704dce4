"""Rows that keep a prompt apart from its answers: pairs, votes and prompts. `read.py` is the way in."""
