"""Tests which transitions differ between two periods.

Each transition has two rates: its probability among the clicks from its source, and its share of all transitions.
Each rate gets a G-test of its 2x2 table. Clicks within a session are not independent, so G is divided by the design
effect of sampling whole sessions (Rao and Scott's correction). The p-value is the Chernoff bound 2 exp(-G / 2),
which unlike the chi-squared approximation also holds for small counts and periods of very different sizes.
"""

from dataclasses import dataclass

import numpy as np

from nextpage.arrays import Bools, Columns, Floats, Hashes, Ints
from nextpage.mining.count_table import PAGE_ID_LIMIT
from nextpage.mining.days.period_clicks import PeriodClicks

MIN_TESTED_COUNT = 5
"""A transition with fewer clicks in both periods together is not tested, and so takes no power from the others."""


@dataclass(frozen=True, eq=False)
class Changes(Columns):
    """One row per tested transition. The rates are those of its more significant test."""

    source: Ints
    target: Ints
    counts: Ints
    """[rows, 2] In the first and in the second period."""
    rates: Floats
    """[rows, 2]"""
    is_share: Bools
    """Whether the rates are shares of all transitions, and not probabilities."""
    statistic: Floats
    q_value: Floats


@dataclass(frozen=True, eq=False)
class _Transitions(Columns):
    """One row per click that follows another page."""

    source: Ints
    target: Ints
    session: Ints
    period: Ints


def compare_transitions(periods: tuple[PeriodClicks, PeriodClicks], keys: Hashes) -> Changes:
    """`keys` has the sorted keys of the pages of both periods. The result's page ids are indices into it."""
    clicks = _Transitions.concat(
        [_list_transitions(period, index, keys) for index, period in enumerate(periods)]
    )
    pairs, pair_indices = np.unique(clicks.source * PAGE_ID_LIMIT + clicks.target, return_inverse=True)
    sources, targets = np.divmod(pairs, PAGE_ID_LIMIT)
    counts = np.bincount(2 * pair_indices + clicks.period, minlength=2 * len(pairs)).reshape(-1, 2)
    pair_repeats = _count_repeats(clicks.session, pair_indices)
    (probabilities, probability_statistics), (shares, share_statistics) = (
        _test_rates(clicks, counts, pair_indices, pair_repeats, groups) for groups in (sources, sources * 0)
    )
    share_mask = share_statistics > probability_statistics * (1 + 1e-9)
    statistics = np.where(share_mask, share_statistics, probability_statistics)
    rates = np.where(share_mask[:, None], shares, probabilities)
    tested_mask = counts.sum(axis=1) >= MIN_TESTED_COUNT
    q_values = np.ones(len(pairs))
    # The bound is doubled again for taking the better of two tests.
    q_values[tested_mask] = adjust_p_values(4 * np.exp(-statistics[tested_mask] / 2))
    return Changes(sources, targets, counts, rates, share_mask, statistics, q_values).take(tested_mask)


def adjust_p_values(p_values: Floats) -> Floats:
    """Return Benjamini and Hochberg's q-values.

    >>> adjust_p_values(np.array([0.5, 0.01, 0.012])).round(3).tolist()
    [0.5, 0.018, 0.018]
    """
    order, q_values = np.argsort(-p_values), np.empty(len(p_values))
    ranks = np.arange(len(order), 0, -1)
    q_values[order] = np.minimum.accumulate(p_values.take(order) * len(order) / ranks).clip(max=1)
    return q_values


def _list_transitions(period: PeriodClicks, period_index: int, keys: Hashes) -> _Transitions:
    branches, page_ids = period.find_branches(), keys.searchsorted(period.vocabulary.keys[:-1])
    indices = branches.click_indices[branches.paths.position.take(branches.click_indices) > 0]
    sessions = branches.align_values(period.clicks.paths.path_index).take(indices)
    sources, targets = (page_ids.take(branches.paths.pages.take(indices - lag)) for lag in (1, 0))
    return _Transitions(sources, targets, 2 * sessions + period_index, np.full(len(indices), period_index))


def _count_repeats(sessions: Ints, values: Ints) -> Ints:
    """Return, for each click, the number of clicks of its session that have its value."""
    _, indices, counts = np.unique(sessions << 32 | values, return_inverse=True, return_counts=True)
    repeats: Ints = counts.take(indices)
    return repeats


def _test_rates(
    clicks: _Transitions, counts: Ints, pair_indices: Ints, pair_repeats: Ints, groups: Ints
) -> tuple[Floats, Floats]:
    """Return each pair's rates among the clicks of its group, and its corrected G. `groups` is [pairs]."""
    click_groups = groups.take(pair_indices)
    totals = np.stack([np.bincount(groups, column).take(groups) for column in counts.T], axis=1)
    total = totals.sum(axis=1)
    pooled_rates = counts.sum(axis=1) / total
    statistics = np.zeros(len(counts))
    for observed, rates in (counts, pooled_rates), (totals - counts, 1 - pooled_rates):
        ratios = np.divide(observed, totals * rates[:, None], out=np.ones(counts.shape), where=observed > 0)
        statistics += 2 * (observed * np.log(ratios)).sum(axis=1)

    # A session has y clicks of the pair among n of the group. This is the sum of (y - rate * n)² over all sessions.
    group_repeats = _count_repeats(clicks.session, click_groups)
    variances = (
        np.bincount(pair_indices, pair_repeats)
        - 2 * pooled_rates * np.bincount(pair_indices, group_repeats)
        + pooled_rates**2 * np.bincount(click_groups, group_repeats).take(groups)
    )
    design_effects = variances / (total * pooled_rates * (1 - pooled_rates)).clip(min=1e-9)
    return counts / totals.clip(min=1), statistics / design_effects.clip(min=1)
