"""Path completion: finds the page that each click was really made on.

The back button and tabs leave no page view, so a session is a tree. A click's parent is the latest earlier click
on its referrer, and otherwise the previous click.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nextpage.arrays import Bools, Ints, concat_ranges, forward_fill, mark_run_starts, stable_argsort
from nextpage.sessions.paths import UNKNOWN_PAGE, Paths

MAX_ANCESTORS = 64
"""The most pages that are kept before a branch. No count and no prediction looks further back."""
_NO_PARENT = -1


@dataclass(frozen=True, eq=False)
class Branches:
    """Paths through the sessions' trees, in which each page follows its parent."""

    paths: Paths
    click_indices: Ints
    """The indices into `paths.pages` of the requested clicks, in their order."""
    source_indices: Ints | None = None
    """[pages of `paths`] Indices into the sessions' pages, or None if `paths` are the sessions."""

    @classmethod
    def from_sessions(
        cls, sessions: Paths, click_indices: Ints, referrers: Ints, new_tab_mask: Bools
    ) -> Self:
        """Return branches that contain the sorted `click_indices`. The other arrays are [pages of `sessions`].

        A session that starts in a new tab is preceded by its referrer. That page's source index is the index of
        the session's first click.
        """
        if referrers.max(initial=UNKNOWN_PAGE) == UNKNOWN_PAGE:
            return cls(sessions, click_indices)
        page_count = len(sessions.pages)
        referrers = np.where(referrers == sessions.pages, UNKNOWN_PAGE, referrers)
        # Node `i + page_count` is the origin of click i: the page that opened its tab.
        parents = np.append(_find_parents(sessions, referrers), np.full(page_count, _NO_PARENT))
        tab_starts = np.flatnonzero((sessions.position == 0) & new_tab_mask & (referrers != UNKNOWN_PAGE))
        parents[tab_starts] = tab_starts + page_count

        # A branch is a run of consecutive clicks that each follow their parent, preceded by its ancestors.
        start_mask = mark_run_starts(click_indices - np.arange(len(click_indices)))
        start_mask |= (parents.take(click_indices) != click_indices - 1) | (click_indices == 0)
        run_starts = np.flatnonzero(start_mask)
        run_lengths = np.diff(run_starts, append=len(click_indices))
        ancestor_counts = np.zeros(len(run_starts), np.int64)
        generations: list[tuple[Ints, Ints]] = []
        branch_indices, nodes = np.arange(len(run_starts)), click_indices.take(run_starts)
        while len(nodes) and len(generations) < MAX_ANCESTORS:
            nodes = parents.take(nodes)
            branch_indices, nodes = branch_indices[nodes != _NO_PARENT], nodes[nodes != _NO_PARENT]
            ancestor_counts[branch_indices] += 1
            generations.append((branch_indices, nodes))
        lengths = ancestor_counts + run_lengths
        run_offsets = lengths.cumsum() - run_lengths
        branch_clicks = concat_ranges(run_offsets, run_lengths)
        branch_nodes = np.empty(lengths.sum(), np.int64)
        branch_nodes[branch_clicks] = click_indices
        for distance, (indices, ancestors) in enumerate(generations, 1):
            branch_nodes[run_offsets.take(indices) - distance] = ancestors
        pages = np.append(sessions.pages, referrers).take(branch_nodes)
        return cls(Paths(pages, lengths), branch_clicks, branch_nodes % page_count)

    def align_values(self, values: Ints) -> Ints:
        """Map `values`, which are [pages of the sessions], to [pages of `paths`]."""
        return values if self.source_indices is None else values.take(self.source_indices)


def _find_parents(sessions: Paths, referrers: Ints) -> Ints:
    """Return the index of each click's parent, or `_NO_PARENT` for a session's first click.

    A referrer that opened the session's tab is no click, so a return to it counts from the previous click.
    """
    page_count = len(sessions.pages)
    parents = np.where(sessions.position > 0, np.arange(page_count) - 1, _NO_PARENT)
    query_indices = np.flatnonzero(
        (referrers != UNKNOWN_PAGE) & (sessions.position > 1) & (referrers != np.roll(sessions.pages, 1))
    )
    if not len(query_indices):
        return parents
    # Sorted by page and index, the latest earlier click on a referrer is the last click before its query.
    indices = np.append(np.arange(page_count), query_indices)
    pages = np.append(sessions.pages, referrers.take(query_indices))
    order = stable_argsort(pages.astype(np.int64) * page_count + indices)
    click_mask = order < page_count
    queries, candidates = indices.take(order[~click_mask]), forward_fill(order, click_mask)[~click_mask]
    candidates = indices.take(candidates)
    match_mask = (sessions.pages.take(candidates) == referrers.take(queries)) & (candidates < queries)
    match_mask &= sessions.path_index.take(candidates) == sessions.path_index.take(queries)
    parents[queries[match_mask]] = candidates[match_mask]
    return parents
