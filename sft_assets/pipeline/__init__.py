"""The stages as plain functions: freeze, pin, tokenize, mix, write, publish.

Every entry point runs these. Each stage does nothing if its result is already there, and finds out for
itself whether its inputs are current, so stages may run in separate processes on separate days.
"""
