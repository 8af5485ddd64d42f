"""Predicted exit probabilities, and the metrics that depend on where sessions end."""

from dataclasses import dataclass

import numpy as np

from nextpage.arrays import Bools, Columns, Floats
from nextpage.evaluation.click_results import CALIBRATION_BINS, ClickResults


@dataclass(frozen=True, eq=False)
class ExitResults(Columns):
    """One row per page view: the page before each predicted click, and the last page of each session."""

    probability: Floats
    is_exit: Bools

    def compute_calibration_error(self) -> float:
        """Return the expected calibration error of `probability`, over equal-width bins."""
        bins = np.minimum(self.probability * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(np.int64)
        return float(np.abs(np.bincount(bins, self.probability - self.is_exit)).sum() / len(self))

    def simulate_prefetching(
        self, clicks: ClickResults, last_pages: ClickResults, threshold: float
    ) -> tuple[float, float]:
        """Return the hits and the wasted loads per click.

        A top prediction is loaded if probability × (1 − exit probability) reaches `threshold`. `clicks` has the
        rows that are no exit, and `last_pages` the others, where every load is wasted.
        """

        def count_loads(results: ClickResults, row_mask: Bools) -> Floats:
            probabilities = results.probability * (1 - self.probability[row_mask, None])
            load_counts: Floats = np.count_nonzero(probabilities >= np.float32(threshold), axis=1)
            return load_counts

        load_counts = count_loads(clicks, ~self.is_exit)
        hit_count = np.count_nonzero(clicks.rank <= load_counts)
        wasted_count = load_counts.sum() + count_loads(last_pages, self.is_exit).sum() - hit_count
        return float(hit_count / len(clicks)), float(wasted_count / len(clicks))
