"""Parsers that extract the fields of a record: JSON events, tracker payloads and access log lines."""
