"""Strategies that score the next pages of a path."""
