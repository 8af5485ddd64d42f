"""Collects the requests that failed with 404 or 410 while files are read."""

import numpy as np

from nextpage.arrays import enumerate_within_runs, mark_run_starts
from nextpage.ingest.page_views import PageViews

MISSING_PAGE_STATUSES = frozenset({"404", "410"})
MIN_FAILURES = 3
"""A page is withdrawn after this many failures with no view after the first of them."""
NOTICE_USER_AGENT = "nextpage-replay"
"""Marks the event by which `replay` reports a failed request that it has counted already."""
_MAX_ROWS = 100_000


class FailedRequestBuffer:
    """Retains the latest `MIN_FAILURES` requests for each page, and the latest `_MAX_ROWS` of those."""

    def __init__(self) -> None:
        self._parts: list[PageViews] = []
        self._row_count = 0

    def add_failures(self, views: PageViews) -> None:
        if (mask := views.mark_failures()).any():
            self._parts.append(views.take(mask & (views.time >= 0)))
            self._row_count += len(self._parts[-1])
            if self._row_count > 2 * _MAX_ROWS:
                self._parts = [self.drain_rows()]
                self._row_count = len(self._parts[0])

    def drain_rows(self) -> PageViews:
        """Remove and return the rows, in time order."""
        parts, self._parts, self._row_count = self._parts, [], 0
        if not parts:
            return PageViews.empty()
        views = PageViews.concat(parts)
        page_ids = np.unique(views.page, return_inverse=True)[1]
        order = np.lexsort((-views.time, page_ids))
        rows = order[enumerate_within_runs(mark_run_starts(page_ids.take(order))) < MIN_FAILURES]
        return views.take(rows.take(views.time.take(rows).argsort(kind="stable"))[-_MAX_ROWS:])
