"""Batching and caching of live queries."""
