"""URL normalization, patterns, redaction of secrets, and detection of action URLs."""
