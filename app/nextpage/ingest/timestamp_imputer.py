"""Synthetic timestamps for rows that have none. Every command imputes the same values."""

from dataclasses import replace

import numpy as np

from nextpage.arrays import SECOND, Ints, enumerate_within_runs, mark_run_starts, stable_argsort
from nextpage.ingest.dates import MISSING_TIME
from nextpage.ingest.page_views import PageViews

_YEAR_2000 = 946_684_800 * SECOND


def compute_synthetic_times(session_index: Ints, click_index: Ints) -> Ints:
    """Start session n at n/11 seconds after 2000-01-01, with clicks 30 seconds apart. Indices start at 0."""
    return _YEAR_2000 + session_index * SECOND // 11 + click_index * (30 * SECOND)


class TimestampImputer:
    """Numbers the sessions of one input by first appearance, and counts their clicks across batches."""

    def __init__(self) -> None:
        self._session_indices: dict[int, int] = {}
        self._click_counts = np.zeros(0, np.int64)

    def impute_times(self, views: PageViews) -> PageViews:
        """Return `views` with a synthetic timestamp for each page view whose time is `MISSING_TIME`."""
        rows = np.flatnonzero((views.time == MISSING_TIME) & (views.outcome == 0))
        if not len(rows):
            return views
        index_by_key = self._session_indices
        session_keys = (views.visitor[rows] + views.session[rows]).tolist()
        session_index = np.array([index_by_key.setdefault(key, len(index_by_key)) for key in session_keys])
        if len(index_by_key) > len(self._click_counts):
            self._click_counts = np.pad(self._click_counts, (0, len(index_by_key)))
        order = stable_argsort(session_index)
        rows, session_index = rows[order], session_index[order]
        click_index = self._click_counts[session_index] + enumerate_within_runs(
            mark_run_starts(session_index)
        )
        time = views.time.copy()
        time[rows] = compute_synthetic_times(session_index, click_index)
        np.add.at(self._click_counts, session_index, 1)
        return replace(views, time=time)
