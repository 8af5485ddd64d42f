"""Restricts a predictor's listings to a period."""

from functools import cached_property

import numpy as np

from nextpage.arrays import Bools
from nextpage.mining.days.calendar import Period
from nextpage.predict.predictor import Predictor
from nextpage.snapshot.period_snapshot import PeriodSnapshot


class PeriodPredictor(Predictor):
    """Resolves and hides the pages of a period. It has no strategy that could answer a query."""

    snapshot: PeriodSnapshot

    def __init__(self, predictor: Predictor, period: Period) -> None:
        super().__init__(PeriodSnapshot(predictor.snapshot, period))

    @cached_property
    def hidden_mask(self) -> Bools:
        forgotten_mask: Bools = np.arange(len(self.snapshot.vocabulary)) == 0
        mask = super().hidden_mask
        return forgotten_mask if mask is None else forgotten_mask | mask


def select_period(predictor: Predictor, period: Period) -> tuple[Predictor, str | None]:
    """Return the predictor of `period`, and a warning if part of it is not kept. Without limits it is the totals."""
    if period == Period():
        return predictor, None
    period_predictor = PeriodPredictor(predictor, period)
    return period_predictor, period_predictor.snapshot.warning
