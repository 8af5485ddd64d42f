"""Exponential decay of scores, implemented as forward decay: newer clicks get larger weights."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nextpage.arrays import Ints

BASE_WEIGHT = 256
"""The weight of a click at the anchor age."""
_RESCALE_AFTER_HALF_LIVES = 4
_MAX_DOUBLINGS = 24


@dataclass(frozen=True)
class ExponentialDecay:
    """A new click's weight doubles every `half_life`, which is equivalent to halving all existing scores.

    An age is either a number of page views, or microseconds of event time in which each idle period counts as at
    most one session gap. To bound the weights, a step boundary rescales: it divides them and all scores by the
    same power of two.
    """

    half_life: int
    """0 disables decay."""
    anchor: int = 0
    """The age at which a click's weight is `BASE_WEIGHT`."""

    def _count_doublings(self, age: int) -> float:
        return min((age - self.anchor) / self.half_life, _MAX_DOUBLINGS) if self.half_life else 0

    def compute_weights(self, ages: Ints) -> Ints:
        """Return the weight of a click at each of `ages`, rounded to an integer."""
        if not self.half_life:
            return np.full(len(ages), BASE_WEIGHT)
        doublings = np.minimum((ages - self.anchor) / self.half_life, _MAX_DOUBLINGS)
        weights: Ints = np.rint(BASE_WEIGHT * np.exp2(doublings)).astype(np.int64)
        return weights

    def get_click_weight(self, age: int) -> float:
        """Return the weight of a click at `age`. A score divided by it is a decayed count."""
        return BASE_WEIGHT * math.exp2(self._count_doublings(age))

    @property
    def next_rescale_age(self) -> int:
        """The age from which a rescale is due."""
        return self.anchor + _RESCALE_AFTER_HALF_LIVES * self.half_life if self.half_life else 1 << 62

    def plan_rescale(self, age: int) -> tuple[Self, int]:
        """Return the decay to use from `age` on, and the number of bits to shift scores right by (0 if not due)."""
        if age < self.next_rescale_age:
            return self, 0
        shift_bits = int(self._count_doublings(age))
        anchor = age if shift_bits == _MAX_DOUBLINGS else self.anchor + shift_bits * self.half_life
        return replace(self, anchor=anchor), shift_bits
