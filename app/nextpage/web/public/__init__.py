"""The public port, which browsers call."""
