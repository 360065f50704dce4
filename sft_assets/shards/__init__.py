"""Token shards: what a unit of rows becomes, with the ledger of the rows that became nothing."""
