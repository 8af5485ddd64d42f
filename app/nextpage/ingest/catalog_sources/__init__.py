"""Reads catalog rows from JSON, CSV, sitemaps and feeds."""
