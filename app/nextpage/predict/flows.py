"""Navigation analytics: the most viewed pages, the transitions into and out of a page, and trends."""

from functools import cached_property
from typing import Literal, TypedDict

import numpy as np

from nextpage.arrays import Array, Bools, Ints
from nextpage.mining.contexts import extend_context
from nextpage.mining.count_table import PAGE_ID_LIMIT, TableRows
from nextpage.mining.transitions import RECENT_ROOT
from nextpage.snapshot.model_snapshot import ModelSnapshot
from nextpage.storage.format.names import SHORT_TERM_TABLE, TRANSITION_TABLE

TrendSpan = Literal["minutes", "days"]

_MIN_Z_SCORE = 2.5


class PageCount(TypedDict):
    page: str
    count: int


class FlowSide(TypedDict):
    """The transitions into or out of a page. `pages`, `other` and `none` sum to the page's views."""

    pages: list[PageCount]
    other: int
    """Transitions whose other page is hidden or beyond the limit."""
    none: int
    """Views that are the first of a session (in `before`) or the last (in `after`)."""


class PageFlow(TypedDict):
    page: str
    views: int
    before: FlowSide
    after: FlowSide


class Trend(TypedDict):
    """A transition's share of all transitions: recently (`now`) and in the longer baseline period (`usual`)."""

    path: list[str]
    now: float
    usual: float
    count: int


class TrendRow(Trend):
    direction: Literal["rising", "fading"]


class Trends(TypedDict):
    """The transitions whose share rose or fell significantly, the most significant first."""

    rising: list[Trend]
    fading: list[Trend]


class FlowAnalyzer:
    """Analyzes the transitions of one snapshot. No result names a page of `hidden_mask`."""

    def __init__(self, snapshot: ModelSnapshot, hidden_mask: Bools | None) -> None:
        self._counts, self._vocabulary = snapshot.counts, snapshot.vocabulary
        live_mask = self._vocabulary.live_mask
        self._visible_mask = live_mask if hidden_mask is None else live_mask & ~hidden_mask
        popularity = self._counts.get_popularity()
        self._view_counts = np.zeros(len(self._vocabulary), np.int64)
        self._view_counts[popularity.page] = popularity.counts

    def list_top_pages(self, search: str, limit: int) -> list[PageCount]:
        """Return the `limit` most viewed pages whose names contain `search`, ignoring case."""
        pages = np.flatnonzero(self._visible_mask & (self._view_counts > 0))
        if search := search.casefold():
            names = self._vocabulary.names[pages].tolist()
            pages = pages[np.fromiter((search in name.casefold() for name in names), bool, len(pages))]
        return self._select_top_counts(pages, self._view_counts[pages], limit)

    def get_page_flow(self, page_id: int, limit: int) -> PageFlow | None:
        """Return the top `limit` pages before and after `page_id`, or None if it is unknown or hidden."""
        if page_id < 0 or not self._visible_mask[page_id]:
            return None
        transitions = self._transitions
        sources, targets, counts = transitions.context_index, transitions.page, transitions.counts
        incoming_mask, outgoing_mask = targets == page_id, sources == page_id
        view_count = int(
            max(self._view_counts[page_id], counts[incoming_mask].sum(), counts[outgoing_mask].sum())
        )
        return PageFlow(
            page=self._vocabulary.names[page_id],
            views=view_count,
            before=self._build_side(sources[incoming_mask], counts[incoming_mask], view_count, limit),
            after=self._build_side(targets[outgoing_mask], counts[outgoing_mask], view_count, limit),
        )

    def compute_trends(self, span: TrendSpan, limit: int) -> Trends:
        """Return up to `limit` transitions in each direction whose z-score reaches `_MIN_Z_SCORE`.

        With `span="minutes"`, the short-term counts, which decay in minutes, are compared with the counts
        that decay by `half_life`. With `span="days"`, those are compared with the undecayed counts.
        """
        transitions = self._transitions
        sources, targets = transitions.context_index, transitions.page
        decayed_counts = transitions.scores / self._counts.get_click_weight(TRANSITION_TABLE)
        recent_counts, baseline_counts = (
            (self._compute_short_term_counts(), decayed_counts)
            if span == "minutes"
            else (decayed_counts, transitions.counts)
        )
        if not recent_counts.any() or not baseline_counts.any():
            return Trends(rising=[], fading=[])
        recent_shares = recent_counts / recent_counts.sum()
        baseline_shares = baseline_counts / baseline_counts.sum()
        expected_counts = baseline_shares * recent_counts.sum()
        # After the Anscombe transform, a Poisson count has a variance of about 1 for any mean.
        z_scores = 2 * (np.sqrt(recent_counts + 3 / 8) - np.sqrt(expected_counts + 3 / 8))
        z_scores *= self._visible_mask[sources] & self._visible_mask[targets]

        def select_significant_trends(scores: Array) -> list[Trend]:
            indices = np.flatnonzero(scores >= _MIN_Z_SCORE)
            return [
                Trend(
                    path=self._vocabulary.names[[sources[index], targets[index]]].tolist(),
                    now=float(recent_shares[index]),
                    usual=float(baseline_shares[index]),
                    count=int(transitions.counts[index]),
                )
                for index in indices[np.argsort(-scores[indices], kind="stable")[:limit]]
            ]

        return Trends(rising=select_significant_trends(z_scores), fading=select_significant_trends(-z_scores))

    @cached_property
    def _transitions(self) -> TableRows:
        return self._read_transitions(TRANSITION_TABLE)

    def _read_transitions(self, table_name: str) -> TableRows:
        """Return every first-order transition, with the source page's id in `context_index`."""
        pages = np.flatnonzero(self._vocabulary.live_mask)
        contexts = extend_context(RECENT_ROOT, self._vocabulary.keys[pages])
        rows = self._counts.tables[table_name].get_rows(contexts)
        return rows._replace(context_index=pages[rows.context_index])

    def _compute_short_term_counts(self) -> Array:
        """Return the short-term count of each row of `_transitions`."""
        short_term = self._read_transitions(SHORT_TERM_TABLE)
        transition_keys, short_term_keys = (
            rows.context_index * PAGE_ID_LIMIT + rows.page for rows in (self._transitions, short_term)
        )
        # Each table is pruned separately, so a short-term row can be missing from `_transitions`.
        shared_mask = np.isin(short_term_keys, transition_keys, assume_unique=True)
        scores = np.zeros(len(transition_keys))
        scores[transition_keys.searchsorted(short_term_keys[shared_mask])] = short_term.scores[shared_mask]
        return scores / self._counts.get_click_weight(SHORT_TERM_TABLE)

    def _build_side(self, pages: Ints, counts: Ints, view_count: int, limit: int) -> FlowSide:
        is_visible = self._visible_mask[pages] & (counts > 0)
        top_pages = self._select_top_counts(pages[is_visible], counts[is_visible], limit)
        transition_count, listed_count = int(counts.sum()), sum(row["count"] for row in top_pages)
        return FlowSide(
            pages=top_pages, other=transition_count - listed_count, none=view_count - transition_count
        )

    def _select_top_counts(self, pages: Ints, counts: Ints, limit: int) -> list[PageCount]:
        top_indices = np.argsort(-counts, kind="stable")[:limit]
        names = self._vocabulary.names[pages[top_indices]].tolist()
        return [
            PageCount(page=name, count=count)
            for name, count in zip(names, counts[top_indices].tolist(), strict=True)
        ]
