"""The `sar` and `hybrid` strategies, which match Kim's rules by cosine similarity."""
