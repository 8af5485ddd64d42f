"""Ranks the catalog pages that have no views, by what they share with the current page."""

import math
from collections.abc import Callable
from itertools import chain, islice

import numpy as np

from nextpage.arrays import Ints
from nextpage.catalog.catalog import Catalog

_MAX_PAGES_PER_TERM = 256
"""A term counts for only this many of the newest allowed pages, which bounds the cost of a query."""
_MAX_CACHE_SIZE = 4096


class ColdStartRanker:
    """Ranks `indices`, the sorted entries that a query allows. `is_excluded` tests a page's name.

    A page's score is the sum of the inverse document frequencies of the terms that it shares with the current
    page. Ties go to the newer page.
    """

    def __init__(self, catalog: Catalog, indices: Ints, is_excluded: Callable[[str], bool] | None) -> None:
        self._catalog, self._indices, self._is_excluded = catalog, indices, is_excluded
        self._matches_by_term: dict[int, tuple[Ints, float]] = {}
        self._rankings: dict[tuple[tuple[int, ...], int], list[int]] = {}

    def __bool__(self) -> bool:
        return len(self._indices) > 0

    def rank_entries(self, terms: tuple[int, ...], limit: int) -> list[int]:
        """Return the best `limit` entries for a current page with the sorted `terms`."""
        if max(len(self._rankings), len(self._matches_by_term)) >= _MAX_CACHE_SIZE:
            self._rankings, self._matches_by_term = {}, {}
        get_match = self._matches_by_term.get
        terms = tuple([term for term in terms if len((get_match(term) or self._find_matches(term))[0])])
        if (ranking := self._rankings.get((terms, limit))) is None:
            ranking = self._rankings[terms, limit] = self._compute_ranking(terms, limit)
        return ranking

    def _compute_ranking(self, terms: tuple[int, ...], limit: int) -> list[int]:
        related: list[int] = []
        if matches := list(map(self._find_matches, terms)):
            indices, positions = np.unique(np.concatenate([each for each, _ in matches]), return_inverse=True)
            weights = np.array([weight for _, weight in matches]).repeat([len(each) for each, _ in matches])
            related = indices.take((-np.bincount(positions, weights)).argsort(kind="stable")).tolist()
        ranking = chain(related, (index for index in map(int, self._indices) if index not in related))
        is_excluded, get_text = self._is_excluded, self._catalog.texts.item
        allowed = (i for i in ranking if not (is_excluded and is_excluded(get_text(i).partition("\t")[0])))
        return list(islice(allowed, limit))

    def _find_matches(self, term: int) -> tuple[Ints, float]:
        """Return the newest allowed entries that have `term`, and its weight."""
        if (match := self._matches_by_term.get(term)) is None:
            term_indices = self._catalog.find_term_indices(term)
            weight = math.log1p(len(self._catalog) / max(1, len(term_indices)))
            indices = intersect_sorted(term_indices, self._indices, _MAX_PAGES_PER_TERM)
            match = self._matches_by_term[term] = (indices, weight)
        return match


def intersect_sorted(first: Ints, second: Ints, limit: int | None = None) -> Ints:
    """Return the first `limit` values that both sorted arrays have, in time proportional to the shorter one."""
    shorter, longer = (first, second) if len(first) <= len(second) else (second, first)
    end = len(shorter) if limit is None else 4 * limit
    while True:
        values = shorter[:end]
        common: Ints = values[longer.take(longer.searchsorted(values), mode="clip") == values]
        if limit is None or len(common) >= limit or end >= len(shorter):
            return common[:limit].copy()
        end *= 8
