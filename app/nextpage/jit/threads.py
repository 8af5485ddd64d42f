"""Runs calls that spend their time in a `nogil_kernel` on several cores."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from threading import current_thread

_THREAD_NAME_PREFIX = "nextpage-batch"
_MAX_THREAD_COUNT = 4
"""Beyond this the code that holds the GIL is the bottleneck, and more threads only use more memory."""


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield `function(item)` for each of `items` in order, with at most one unfinished call per core.

    `items` is consumed lazily, on the calling thread. `PYTHON_CPU_COUNT` overrides the number of cores.
    A nested call starts no more threads.
    """
    thread_count = min(os.process_cpu_count() or 1, _MAX_THREAD_COUNT)
    if thread_count == 1 or current_thread().name.startswith(_THREAD_NAME_PREFIX):
        yield from map(function, items)
        return
    executor, futures = ThreadPoolExecutor(thread_count, _THREAD_NAME_PREFIX), deque[Future[R]]()
    try:
        for item in items:
            futures.append(executor.submit(copy_context().run, function, item))
            if len(futures) > thread_count:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)
