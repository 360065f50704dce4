"""Find near-duplicates: MinHash signatures, LSH buckets, scored pairs, and then which rows stay."""
