"""Counts how often a session continues from each page, which gives the probability that it ends there."""

import numpy as np

from nextpage.arrays import Floats, Hashes, Ints
from nextpage.mining.contexts import extend_context, hash_root
from nextpage.mining.count_table import CountTable, SortedRun
from nextpage.mining.transitions import RECENT_ROOT
from nextpage.sessions.paths import Paths
from nextpage.storage.format import names as stored_names

EXIT_ROOTS = np.array([hash_root(name) for name in stored_names.EXIT_ROOTS], np.uint64)
"""The row of all clicks, and the row of the clicks that another followed."""
_MIN_PRIOR_VIEWS, _MAX_PRIOR_VIEWS = 2, 64


def count_exits(sessions: Paths, new_indices: Ints, weights: Ints) -> SortedRun:
    """Count each new click, and its predecessor as continued. `weights` is [pages of `sessions`].

    A session counts as ended until it continues, so a young model does not wait for sessions to close.
    """
    continued_indices = new_indices[sessions.position.take(new_indices) > 0] - 1
    indices = np.append(new_indices, continued_indices)
    contexts = EXIT_ROOTS.repeat([len(new_indices), len(continued_indices)])
    return SortedRun.aggregate_observations(contexts, sessions.pages.take(indices), weights.take(indices))


def derive_exit_table(transitions: CountTable, keys: Hashes) -> CountTable:
    """Return the exit table of a model of format 1, which stores only the transitions from each page."""
    views = transitions.get_rows(np.array([RECENT_ROOT], np.uint64))
    departures = transitions.get_rows(extend_context(RECENT_ROOT, keys.take(views.page)))
    run = SortedRun.aggregate_observations(
        EXIT_ROOTS.repeat([len(views.page), len(departures.page)]),
        np.append(views.page, views.page.take(departures.context_index)),
        np.append(views.scores, departures.scores),
        np.append(views.counts, departures.counts),
    )
    return CountTable([run], 1)


def compute_exit_probabilities(table: CountTable, click_weight: float, page_count: int) -> Floats:
    """Return [page_count + 1] probabilities. The last, for `UNKNOWN_PAGE`, is the site-wide rate."""
    rows, scores = table.get_rows(EXIT_ROOTS), np.zeros((2, page_count + 1))
    scores[rows.context_index, rows.page] = rows.scores / click_weight
    views, exits = scores[0], (scores[0] - scores[1]).clip(min=0)
    site_rate = (exits.sum() + 0.5) / (views.sum() + 1)
    prior_views = _estimate_prior_views(views[views >= 1], exits[views >= 1], site_rate)
    probabilities: Floats = (exits + prior_views * site_rate) / (views + prior_views)
    return probabilities


def _estimate_prior_views(views: Floats, exits: Floats, site_rate: float) -> int:
    """Return how many views at `site_rate` smooth each page's rate. It is few if the pages differ much.

    This is the method-of-moments estimate for a beta-binomial distribution.
    """
    chi_square = ((exits - site_rate * views) ** 2 / views).sum() / (site_rate * (1 - site_rate))
    correlation = (chi_square - len(views)) / max(views.sum() - len(views), 1)
    return max(_MIN_PRIOR_VIEWS, round(1 / max(correlation, 1 / _MAX_PRIOR_VIEWS)))
