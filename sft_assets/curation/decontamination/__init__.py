"""Find the rows that hold a benchmark's items, by their n-grams of words."""
