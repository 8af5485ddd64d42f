"""Measures the benefit and the cost of prefetching, from what browsers report."""
