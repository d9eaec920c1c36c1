"""What is known: records, the store, its queries and the ranker."""
