"""What people ask of a published folder: where a row went, which examples hold a text, and what has changed."""
