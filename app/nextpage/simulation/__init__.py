"""Reproducible synthetic traffic on a simulated site."""
