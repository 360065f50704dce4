"""What is pending, and running it without Dagster.

Pins ─▶ take_snapshot ─▶ Snapshot ─▶ pending ─▶ Pending ─▶ build(), the command line, the schedule, --dry-run

All of that is of one tokenizer. Each entry point goes through `Selection.by_tokenizer()`, with the same pins.
"""
