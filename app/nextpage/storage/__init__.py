"""The stored format, archives, messages and Redis."""
