"""Settings and options, and their order of precedence."""
