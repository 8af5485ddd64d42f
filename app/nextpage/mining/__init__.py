"""Counts chunks of sessions, merges and prunes the counts, and mines rules and itemsets from them."""
