"""The result of an itemset search, and the limits on its size and work."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nextpage.arrays import Bools, Floats, Ints
from nextpage.errors import NextpageError
from nextpage.sessions.paths import Paths

MAX_ITEMSETS = 2_000_000
MAX_STEPS = 4_000_000_000
"""The work limit. A step is about a nanosecond, but steps are counted, so the limit is the same on every machine."""
STEPS_PER_CLICK = 2000
"""Added to `MAX_STEPS` for each click of the input."""


class SearchLimitError(NextpageError):
    """The thresholds admit more itemsets or rules than can be mined in seconds."""


@dataclass(frozen=True, eq=False)
class Itemsets:
    """Frequent itemsets of pages. The collection is downward closed: it has every subset of each itemset."""

    sets: Paths
    count: Ints
    """[itemsets] The number of sessions, out of `total`, that contain the itemset."""
    total: int
    scans: int
    """The number of passes that the algorithm made over the sessions."""

    def __len__(self) -> int:
        return len(self.count)

    def take(self, rows: Ints | Bools) -> Self:
        return replace(self, sets=self.sets.take(rows), count=self.count[rows])

    @property
    def support(self) -> Floats:
        return self.count / max(self.total, 1)

    @property
    def interest(self) -> Floats:
        """Support divided by the product of the pages' supports: equation 2 of Suneetha and Krishnamoorti."""
        sets, support = self.sets, self.support
        singleton_indices = np.flatnonzero(sets.lengths == 1)
        support_by_page = np.ones(sets.pages.max(initial=0) + 1)
        support_by_page[sets.pages[sets.starts[singleton_indices]]] = support[singleton_indices]
        expected_support = np.ones(len(self))
        for size in range(1, sets.lengths.max(initial=0) + 1):
            size_mask = sets.lengths == size
            # Sorting the factors makes the floating-point product identical for every algorithm.
            factors = np.sort(support_by_page[sets.take(size_mask).pages].reshape(-1, size))
            expected_support[size_mask] = factors.prod(axis=1)
        return support / expected_support


class ItemsetCollector:
    """Holds the thresholds of a search, collects its frequent itemsets, and enforces its limits.

    `search_itemsets` adds the single items, and an algorithm adds the itemsets of two or more.
    """

    def __init__(self, min_count: int, max_size: int | None, max_itemsets: int, max_steps: int) -> None:
        self.min_count = min_count
        """The minimum count of a frequent itemset."""
        self.max_size = max_size or 1 << 30
        self.scans = 1
        """The number of passes over the sessions. The first counts the single pages."""
        self._itemset_parts: list[Ints] = []
        self._count_parts: list[Ints] = []
        self._max_itemsets = self._remaining_itemsets = max_itemsets
        self._max_steps = self._remaining_steps = max_steps

    def add_itemsets(self, itemsets: Ints, counts: Ints) -> None:
        """Add the [itemsets, size] frequent `itemsets`. Raises `SearchLimitError` beyond `max_itemsets`."""
        self._remaining_itemsets -= len(itemsets)
        # All subsets of a frequent itemset are frequent, so one large itemset can prove the limit exceeded.
        if self._remaining_itemsets < 0 or (
            len(itemsets) and 1 << itemsets.shape[1] > self._max_itemsets + 1
        ):
            raise SearchLimitError(
                f"more than {self._max_itemsets:,} itemsets are frequent: raise --min-support or lower --max-size"
            )
        self._itemset_parts.append(itemsets)
        self._count_parts.append(counts)

    def consume_steps(self, step_count: int) -> None:
        """Account for `step_count` steps before they are executed. Raises `SearchLimitError` beyond `max_steps`."""
        self._remaining_steps -= step_count
        if self.is_step_limit_exceeded:
            raise SearchLimitError(
                f"the itemset search exceeds its limit of {self._max_steps:,} steps: "
                "raise --min-support or lower --max-size"
            )

    @property
    def is_step_limit_exceeded(self) -> bool:
        return self._remaining_steps < 0

    def build_itemsets(self, page_by_item: Ints, total: int) -> Itemsets:
        """Return the collected itemsets as page ids. `total` is the number of sessions."""
        parts = self._itemset_parts
        lengths = np.repeat([part.shape[1] for part in parts], [len(part) for part in parts])
        items = np.concatenate([part.ravel() for part in parts])
        counts = np.concatenate(self._count_parts).astype(np.int64)
        return Itemsets(Paths(page_by_item.take(items), lengths), counts, total, self.scans)
