"""The stored format: every name that is written to Redis, Kafka or a file, apart from any Python name.

This is the lowest layer, so that any package can declare its state with it. A change to a string in this package
changes the format, and needs a new version and a migration in `migrations`.
"""
