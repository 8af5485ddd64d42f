"""Process-wide settings, which the CLI changes and the library must not."""

import atexit
import ctypes
import gc
import os
import sys

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
"""`mallopt` parameters, from glibc's malloc.h."""


def tune_process() -> None:
    """Configure BLAS, the garbage collector and malloc. Must be called before numpy is imported."""
    # The matrices are small, so a BLAS thread pool would only cost start-up time, memory and busy-waiting.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A batch allocates tens of thousands of short-lived objects, which the default thresholds rescan repeatedly.
    gc.set_threshold(200_000, 20, 20)
    # At exit, the final collections would scan every imported object, which takes about 0.1 s.
    atexit.register(gc.freeze)
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        # Threads share one arena, which retains a batch's scratch memory for the next batch. Count tables are
        # mmapped instead, because the fragmentation they cause would add 25% to a large worker's memory.
        mallopt(_ARENA_MAX, 1)
        mallopt(_TRIM_THRESHOLD, 32 << 20)
        mallopt(_MMAP_THRESHOLD, 8 << 20)
