"""Benchmarks. As in the CLI, BLAS is single-threaded: its busy-waiting threads would count as CPU time."""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
