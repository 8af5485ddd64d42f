"""Divides the stream of page views into steps, at boundaries that depend on the data alone."""

from dataclasses import dataclass

import numpy as np

from nextpage.arrays import NEVER, SECOND, Ints
from nextpage.config.options import Options
from nextpage.mining import budget
from nextpage.mining.count_tables import CountTables
from nextpage.storage.format.state import LearnerProgress

_MIN_STEP_SIZE = 16
_MIN_TIMED_STEP_SIZE = 128
_TIMED_STEP_US = 1800 * SECOND
"""A step of `_MIN_TIMED_STEP_SIZE` views ends at this age, or sooner if the scores are due for a rescale."""
_MAX_STEP_US = 86400 * SECOND


@dataclass(frozen=True)
class StepSchedule:
    """The position in the current step. It ends at the first change of time after it has enough views.

    Each `times` argument holds the sorted event times of the views that come next.
    """

    options: Options
    progress: LearnerProgress
    counts: CountTables
    watermark: int

    @property
    def step_size(self) -> int:
        """The number of views in a full step, which grows with the model."""
        size = max(_MIN_STEP_SIZE, self.progress.step_start_views // 4)
        return min(size, budget.get_max_step_size(self.options))

    def compute_ages(self, times: Ints) -> Ints:
        """Return each view's age: event time in which a pause or a delay counts for at most one session gap."""
        watermark, gap_us = self.watermark, round(self.options.session_gap * SECOND)
        advances = np.diff(
            np.maximum(times, watermark), prepend=times[0] if watermark == NEVER else watermark
        )
        ages: Ints = (
            self.counts.age + advances.clip(max=gap_us).cumsum() - (watermark - times).clip(0, gap_us)
        )
        return ages

    def count_earlier_views(self, times: Ints) -> Ints:
        """Return the number of views with an earlier time than each. A late view counts as at the watermark."""
        earlier_counts = self.counts.view_count + times.searchsorted(times)
        return np.where(times > self.watermark, earlier_counts, self.progress.views_before_watermark)

    def count_views_in_step(self, times: Ints) -> int:
        """Return how many of the next views belong to the current step."""
        counts, start_age = self.counts, self.progress.step_start_age
        max_size = budget.get_max_step_size(self.options)
        current_size = counts.view_count - self.progress.step_start_views
        ages = self.compute_ages(times[: 2 * max_size])

        def count_views_until(age: int) -> int:
            return 0 if counts.age >= age else int(ages.searchsorted(age)) + 1

        timed_end = count_views_until(min(counts.next_rescale_age, start_age + _TIMED_STEP_US))
        timed_end = max(timed_end, _MIN_TIMED_STEP_SIZE - current_size)
        end = max(
            0, min(self.step_size - current_size, timed_end, count_views_until(start_age + _MAX_STEP_US))
        )
        if end >= len(times):
            return len(times)
        last_time = times[end - 1] if end else self.watermark
        if times[end] != last_time:
            return end
        max_end = max_size + budget.get_max_step_overrun(self.options) - current_size
        return max(0, min(int(times.searchsorted(last_time, "right")), max_end))
