"""The immutable version of a model that every reader shares."""
