"""Restores the true order of page views with equal times, in a file that is sorted newest first."""

from collections.abc import Iterable, Iterator

import numpy as np

from nextpage.ingest.page_views import PageViews

MAX_EQUAL_TIME_ROWS = 1 << 20
"""Rows with one time are ordered together, in memory, up to this count."""
_MIN_DESCENT_RATIO = 4
"""A file is newest first if it has this many steps back in time for each step forward."""


def detect_newest_first(views: PageViews) -> bool | None:
    """Return whether `views`, in file order, descend in time. None if all their times are equal.

    Steps between the views of one visitor decide, because an export may be grouped by visitor. Without any,
    steps between adjacent rows do.
    """
    order = np.argsort(views.visitor, kind="stable")
    visitor_steps = np.diff(views.time[order])[np.diff(views.visitor[order]) == 0]
    steps = visitor_steps if visitor_steps.any() else np.diff(views.time)
    return bool((steps < 0).sum() > _MIN_DESCENT_RATIO * (steps > 0).sum()) if steps.any() else None


def reverse_newest_first[V: PageViews](batches: Iterable[tuple[V, bool | None]]) -> Iterator[V]:
    """Yield one file's rows, such that a stable sort by time puts equal times in their true order.

    Each batch comes with its `RecordBatch.is_newest_first`. A newest-first batch is reversed, after its last
    run of equal times has moved to the next batch, where that run may continue.
    """
    carried: list[V] = []
    is_newest_first = None
    for views, is_newest_first in batches:
        if is_newest_first is None and sum(map(len, carried)) < MAX_EQUAL_TIME_ROWS:
            carried.append(views)
            continue
        merged, carried = type(views).concat([*carried, views]), []
        if is_newest_first and len(merged):
            run_length = int((merged.time[::-1] != merged.time[-1]).argmax()) or len(merged)
            split_index = len(merged) - run_length * (run_length < MAX_EQUAL_TIME_ROWS)
            carried = [merged.take(slice(split_index, None))]
            merged = merged.take(slice(split_index)).take(slice(None, None, -1))
        yield merged
    if carried:
        yield type(carried[0]).concat(carried).take(slice(None, None, -1 if is_newest_first else 1))
