"""Derives the probability thresholds of prefetching from NEXTPAGE_PREFETCH_BUDGET."""

from collections import deque
from collections.abc import Sequence
from itertools import chain

import numpy as np

POINTER_SHARE = 0.2
"""The share of the budget for loads on hover or press. The script enforces it for each session."""

_WINDOW_VIEWS = 1000
_MAX_WASTE_PER_HIT = 10
"""Per unit of budget. It sets the lowest threshold, so that a spare budget is not spent on improbable pages."""
_HOVER_THRESHOLD_RATIO = 1 / 8
_TIE_BREAK_STEP = 1e-9


class WasteBudget:
    """Finds the lowest threshold whose expected unused loads, averaged over recent views, fit the budget.

    A page that is opened with probability p wastes 1 - p loads. For a given total, one threshold for all
    views serves the most clicks.
    """

    def __init__(self, unused_loads_per_view: float) -> None:
        self._immediate_budget = unused_loads_per_view * (1 - POINTER_SHARE)
        self._min_threshold = 1 / (1 + _MAX_WASTE_PER_HIT * unused_loads_per_view)
        self._recent_views = deque[list[float]](maxlen=_WINDOW_VIEWS)
        self._views_since_update = 0
        self._threshold = 1.0

    def split_tiers(self, probabilities: Sequence[float]) -> tuple[int, int]:
        """Record a view's `probabilities`, in descending order, and return two indices into them.

        The pages before the first index are loaded immediately, and the others before the second on hover.
        """
        # Of equally probable pages, the budget may allow only some.
        keys = [probability - rank * _TIE_BREAK_STEP for rank, probability in enumerate(probabilities)]
        self._recent_views.append([key for key in keys if key >= self._min_threshold])
        self._views_since_update += 1
        if self._views_since_update > len(self._recent_views) // 20:
            self._views_since_update, self._threshold = 0, self._compute_threshold()
        hover_threshold = self._threshold * _HOVER_THRESHOLD_RATIO
        return sum(key >= self._threshold for key in keys), sum(key >= hover_threshold for key in keys)

    def _compute_threshold(self) -> float:
        probabilities = np.sort(np.fromiter(chain.from_iterable(self._recent_views), float))[::-1]
        total_budget = self._immediate_budget * len(self._recent_views)
        affordable_count = (1 - probabilities).cumsum().searchsorted(total_budget, "right")
        if affordable_count == len(probabilities):
            return self._min_threshold
        return float(np.nextafter(probabilities[affordable_count], 1))
