"""What a plan leaves in its folder: the index, the ledger, the row table and the manifest's counts."""
