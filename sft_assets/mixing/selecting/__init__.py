"""Which rows a dataset uses, and how often: cut to length, deduplicated, held out, sampled and repeated."""
