"""Parses records and files into normalized page views."""
