"""Records as Kim's paper defines them: a session's first visits, as an order-weighted vector."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nextpage.arrays import Ints, mark_first_occurrences
from nextpage.sessions.paths import Paths


@dataclass(frozen=True, eq=False)
class Records:
    """Sparse order-weighted vectors: `paths` has the indices of the non-zero entries, and `weights` their values.

    A record keeps the first visit of each page. It has at most `max_length` pages (P in the paper), and the
    session's next unvisited page starts a new record.

    >>> records = Records.from_sessions(Paths.from_lists([[5, 6, 5, 7, 8]]), max_length=3)
    >>> records.paths.tolist(), records.weights.tolist()
    ([[5, 6, 7], [8]], [3, 2, 1, 3])
    """

    paths: Paths
    click_indices: Ints
    """[pages of `paths`] Each page's index in the `pages` of the input sessions."""
    max_length: int

    @classmethod
    def from_sessions(cls, sessions: Paths, max_length: int) -> Self:
        first_visit_mask = mark_first_occurrences(sessions.path_index, sessions.pages)
        first_visits = sessions.filter_pages(first_visit_mask)
        starts = np.flatnonzero(first_visits.position % max_length == 0)
        lengths = np.diff(starts, append=len(first_visits.pages))
        return cls(Paths(first_visits.pages, lengths), np.flatnonzero(first_visit_mask), max_length)

    @property
    def weights(self) -> Ints:
        """[pages of `paths`] The page at position i has weight `max_length - i`."""
        return self.max_length - self.paths.position
