"""Metrics, baselines, the experiments of both papers, and HTML reports."""
