"""Counts each actor's views of each page, so that no actor has an unbounded influence on the scores.

An actor is a visitor, or an address on the public port. Its quota is renewed once per half-life.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nextpage.arrays import Columns, Hashes, Stored, enumerate_within_runs, mark_run_starts, stable_argsort
from nextpage.storage.format import session_state

MAX_RANK = 12
"""Views are counted up to this number."""
MAX_QUOTA_ENTRIES = 1_000_000
"""Beyond this, a step boundary keeps only the actors that have viewed a page repeatedly."""
_TIER_GROWTH_FACTOR = 4
_MIN_TIER_SIZE = 1 << 14


@dataclass(frozen=True, eq=False)
class _HashRun(Columns):
    stored_names = session_state.QUOTA_RUN

    hash: Hashes
    """Sorted, with one entry for each view."""


class ActorQuota:
    """An immutable multiset of hashes of (actor, page, period), stored as size-tiered sorted runs."""

    def __init__(self, runs: Sequence[_HashRun] = ()) -> None:
        self.runs = tuple(runs)

    def __len__(self) -> int:
        return sum(map(len, self.runs))

    def add_views(self, hashes: Hashes) -> tuple[Self, NDArray[np.uint8]]:
        """Return the multiset with `hashes` added, and how often each occurred before, up to `MAX_RANK`."""
        order = stable_argsort(hashes)
        hashes = hashes.take(order)
        ranks = enumerate_within_runs(mark_run_starts(hashes))
        for run in self.runs:
            starts = run.hash.searchsorted(hashes)
            indices = np.flatnonzero(run.hash.take(starts, mode="clip") == hashes)
            ranks[indices] += run.hash.searchsorted(hashes.take(indices), "right") - starts.take(indices)
        runs, merged = list(self.runs), [hashes[ranks < MAX_RANK]]
        while runs and len(runs[-1]) < max(_TIER_GROWTH_FACTOR * sum(map(len, merged)), _MIN_TIER_SIZE):
            merged.append(runs.pop().hash)
        unsorted_ranks = np.empty(len(order), np.uint8)
        unsorted_ranks[order] = np.minimum(ranks, MAX_RANK)
        return self._with_run(runs, np.sort(np.concatenate(merged))), unsorted_ranks

    def enforce_capacity(self) -> Self:
        if len(self) <= MAX_QUOTA_ENTRIES:
            return self
        hashes = np.sort(np.concatenate([run.hash for run in self.runs]))
        counts = np.diff(np.flatnonzero(mark_run_starts(hashes)), append=len(hashes))
        min_count = 2
        while counts[counts >= min_count].sum() > MAX_QUOTA_ENTRIES // 4:
            min_count += 1
        return self._with_run([], hashes[(counts >= min_count).repeat(counts)])

    def _with_run(self, runs: list[_HashRun], hashes: Hashes) -> Self:
        return type(self)([*runs, _HashRun(hashes)] if len(hashes) else runs)

    @classmethod
    def from_state(cls, runs: Sequence[Stored]) -> Self:
        return cls([run.load_rows(_HashRun) for run in runs])
