"""Counts the transitions and co-occurrences from which `blend` generates candidates.

`weights` always has the decay weight of each click to count.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nextpage.arrays import Array, Bools, Hashes, Ints
from nextpage.mining.actor_quota import MAX_RANK
from nextpage.mining.contexts import CONTEXT_MASK, SEQUENCE_MULTIPLIER, extend_context, hash_root
from nextpage.mining.count_table import PAGE_ID_LIMIT, SortedRun
from nextpage.sessions.paths import Paths
from nextpage.storage.format import names as stored_names

_ADJACENT_ROW_OFFSET = PAGE_ID_LIMIT * pow(SEQUENCE_MULTIPLIER, -1, CONTEXT_MASK + 1)
"""A page's row under `root + offset` directly follows its row under `root`, so one read fetches both."""

RECENT_ROOT = hash_root(stored_names.RECENT_ROOT)
"""The last few pages ⇒ the next page. The root's row counts every click, which gives page popularity."""
AFTER_ROOT = (RECENT_ROOT + _ADJACENT_ROW_OFFSET) & CONTEXT_MASK
"""A page ⇒ the pages up to `COOCCURRENCE_WINDOW` clicks after it, weighted by 1 / distance."""
BEFORE_ROOT = (AFTER_ROOT + _ADJACENT_ROW_OFFSET) & CONTEXT_MASK
"""A page ⇒ the pages up to `COOCCURRENCE_WINDOW` clicks before it, weighted by 1 / distance."""
LANDINGS_ROOT = hash_root(stored_names.LANDINGS_ROOT)
"""A single row that counts the first click of each session."""
REVISITS_ROOT = hash_root(stored_names.RETURNS_ROOT)
"""A single row that counts the clicks on a page that the session had already visited."""
VISITED_SET_FLAG = 1 << 63
"""Set in the contexts of "set of visited pages and current page ⇒ next page"."""
VISITED_SET_MASK = CONTEXT_MASK >> 1
RECENT_DEPTH = 3
"""The maximum antecedent length of a `recent` rule."""
SEQUENCE_DEPTH = 4
"""The maximum antecedent length under `RECENT_ROOT`. Only `blend` reads those longer than `RECENT_DEPTH`."""
COOCCURRENCE_WINDOW = 8
MAX_VISITED_SET_CLICKS = 24
"""The last session position at which the visited set is counted. Later visited sets rarely recur."""
QUOTA_VIEWS = 2
"""Only an actor's first this many views of a page add to the scores of that page and of what follows it."""
LONG_CONTEXT_QUOTA_VIEWS = MAX_RANK
"""The same for contexts of several pages. An actor's repeated views spread over many of those."""

type Observations = tuple[Hashes, Ints, Ints]
"""Parallel arrays of contexts, pages and scores."""


@dataclass(frozen=True, eq=False)
class RankedClicks:
    """The clicks to count, within their paths. A rank beyond its quota gives a score of 0, but still a count."""

    paths: Paths
    indices: Ints
    """[clicks] Into `paths.pages`."""
    page_keys: Hashes
    """[pages of `paths`]"""
    view_ranks: Ints
    """[pages of `paths`] The number of the actor's earlier views of the page."""
    departure_ranks: Ints
    """[pages of `paths`] The number of the actor's earlier departures from the page."""

    @cached_property
    def pages(self) -> Ints:
        return self.paths.pages.take(self.indices)

    @cached_property
    def positions(self) -> Ints:
        return self.paths.position.take(self.indices)

    def limit_view_weights(self, weights: Ints) -> Ints:
        limited_weights: Ints = weights * (self.view_ranks.take(self.indices) < QUOTA_VIEWS)
        return limited_weights


def count_transitions(clicks: RankedClicks, first_visit_mask: Bools, weights: Ints) -> SortedRun:
    """Count the sequences, co-occurrences, visited sets, landings and revisits of `clicks`."""
    return _aggregate_observations(
        *_observe_sequences(clicks, weights, SEQUENCE_DEPTH),
        *_observe_cooccurrences(clicks, weights),
        *_observe_visits(clicks, first_visit_mask, weights),
    )


def count_sequences(clicks: RankedClicks, weights: Ints) -> SortedRun:
    """Count only the sequences under `RECENT_ROOT`, for the model of a period."""
    return _aggregate_observations(*_observe_sequences(clicks, weights, SEQUENCE_DEPTH))


def count_short_term_transitions(clicks: RankedClicks, weights: Ints) -> SortedRun:
    """Count page views and first-order transitions, for `SHORT_TERM_TABLE` and `LATEST_VIEWS_TABLE`."""
    return _aggregate_observations(*_observe_sequences(clicks, weights, 1))


def count_page_views(clicks: RankedClicks, weights: Ints) -> SortedRun:
    """Count only page views, for `TREND_TABLE`."""
    return _aggregate_observations(*_observe_sequences(clicks, weights, 0))


def hash_visited_sets(set_hashes: Hashes, current_page_keys: Hashes) -> Hashes:
    """Return the contexts of `visited` rules. A set's hash is the sum of its pages' keys."""
    contexts: Array = extend_context(set_hashes, current_page_keys) & VISITED_SET_MASK | VISITED_SET_FLAG
    return contexts


def _aggregate_observations(*observations: Observations) -> SortedRun:
    return SortedRun.aggregate_observations(*map(np.concatenate, zip(*observations, strict=True)))


def _observe_sequences(clicks: RankedClicks, weights: Ints, max_length: int) -> list[Observations]:
    """Observe each click in the contexts of its preceding 0 to `max_length` pages."""
    # `contexts[i]` is the context of the `length` pages before `clicks.paths.pages[i]`.
    contexts = np.full(len(clicks.page_keys), RECENT_ROOT, np.uint64)
    observations = [(contexts[: len(weights)], clicks.pages, clicks.limit_view_weights(weights))]
    for length in range(1, max_length + 1):
        if length <= 2:
            quota = QUOTA_VIEWS if length == 1 else LONG_CONTEXT_QUOTA_VIEWS
            scores = weights * (clicks.departure_ranks.take(clicks.indices - 1) < quota)
        contexts = np.roll(extend_context(contexts, clicks.page_keys), 1)
        eligible_indices = np.flatnonzero(clicks.positions >= length)
        observations.append(
            (
                contexts.take(clicks.indices.take(eligible_indices)),
                clicks.pages.take(eligible_indices),
                scores.take(eligible_indices),
            )
        )
    return observations


def _observe_cooccurrences(clicks: RankedClicks, weights: Ints) -> list[Observations]:
    """Observe each click with each of its `COOCCURRENCE_WINDOW` predecessors, in both directions."""
    after_contexts, before_contexts = (
        extend_context(AFTER_ROOT, clicks.page_keys),
        extend_context(BEFORE_ROOT, clicks.page_keys),
    )
    paths, indices = clicks.paths, clicks.indices
    after_mask, before_mask = clicks.departure_ranks < QUOTA_VIEWS, clicks.view_ranks < QUOTA_VIEWS
    observations: list[Observations] = []
    for distance in range(1, COOCCURRENCE_WINDOW + 1):
        eligible_indices = np.flatnonzero(paths.position.take(indices) >= distance)
        indices, weights = indices.take(eligible_indices), weights.take(eligible_indices)
        earlier_indices, scores = indices - distance, weights // distance
        after_scores, before_scores = (
            scores * after_mask.take(earlier_indices),
            scores * before_mask.take(indices),
        )
        observations.append((after_contexts.take(earlier_indices), paths.pages.take(indices), after_scores))
        observations.append((before_contexts.take(indices), paths.pages.take(earlier_indices), before_scores))
    return observations


def _observe_visits(clicks: RankedClicks, first_visit_mask: Bools, weights: Ints) -> list[Observations]:
    """Observe each click in its visited-set context, and as a landing or a revisit if it is one."""
    pages, positions, page_keys = clicks.pages, clicks.positions, clicks.page_keys
    prefix_sums = np.zeros(len(page_keys) + 1, np.uint64)
    np.cumsum(page_keys * first_visit_mask, out=prefix_sums[1:])
    eligible_indices = np.flatnonzero((positions > 0) & (positions <= MAX_VISITED_SET_CLICKS))
    click_indices = clicks.indices.take(eligible_indices)
    set_hashes = prefix_sums.take(click_indices) - prefix_sums.take(
        click_indices - positions.take(eligible_indices)
    )
    scores = weights.take(eligible_indices) * (clicks.departure_ranks.take(click_indices - 1) < QUOTA_VIEWS)
    contexts = hash_visited_sets(set_hashes, page_keys.take(click_indices - 1))
    observations = [(contexts, pages.take(eligible_indices), scores)]
    view_weights = clicks.limit_view_weights(weights)
    for root, mask in (
        (LANDINGS_ROOT, positions == 0),
        (REVISITS_ROOT, ~first_visit_mask.take(clicks.indices)),
    ):
        indices = np.flatnonzero(mask)
        observations.append(
            (np.full(len(indices), root, np.uint64), pages.take(indices), view_weights.take(indices))
        )
    return observations
