"""Files as people save them. Knows nothing of schemas or privacy."""
