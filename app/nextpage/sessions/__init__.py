"""Sessionization: converts page views to sessions and order-weighted vectors."""
