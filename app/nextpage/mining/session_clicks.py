"""The clicks that a batch adds to the counts or retracts from them, with the paths that led to them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nextpage.arrays import Array, Hashes, Ints
from nextpage.mining.transitions import RankedClicks
from nextpage.sessions.navigation import Branches
from nextpage.sessions.paths import Paths
from nextpage.sessions.session_batch import SessionBatch, SessionViews


@dataclass(frozen=True, eq=False)
class SessionClicks:
    batch: SessionBatch
    indices: Ints
    """[clicks] Sorted indices into `sessions.pages`. Each session's clicks are a suffix of it."""
    keys: Hashes
    """`PageVocabulary.keys`."""

    @property
    def sessions(self) -> Paths:
        return self.batch.paths

    @property
    def views(self) -> SessionViews:
        return self.batch.views

    def get_values(self, column: Array) -> Array:
        """Map a column of `views` to [pages of `sessions`]."""
        return column if len(column) == len(self.sessions.pages) else column.take(self.batch.click_indices)

    @cached_property
    def ranked_clicks(self) -> RankedClicks:
        """The clicks on their branches, where each page follows the one that its link was on."""
        views = self.views
        branches = Branches.from_sessions(
            self.sessions,
            self.indices,
            self.get_values(views.referrer_page),
            self.get_values(views.is_new_tab),
        )
        view_ranks, referrer_ranks = (
            branches.align_values(self.get_values(ranks)) for ranks in (views.view_rank, views.referrer_rank)
        )
        return RankedClicks(
            branches.paths,
            branches.click_indices,
            self.keys.take(branches.paths.pages),
            view_ranks,
            np.maximum(view_ranks, np.roll(referrer_ranks, -1)),
        )
