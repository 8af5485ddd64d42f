"""Reads files into records: format detection, decompression, tailing and external sorting."""
