"""What a published dataset holds beside its formats: the manifest, the example index, the row table and the ledger."""
