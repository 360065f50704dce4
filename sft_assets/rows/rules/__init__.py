"""A source's filters and edits. To add one, write a module with a `Rule`, and list it in `table.py`."""
