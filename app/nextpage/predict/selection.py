"""Applies a query's filters to the model's pages and to the catalog's, before ranking."""

import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from typing import NamedTuple

import numpy as np

from nextpage.arrays import Bools, Ints
from nextpage.catalog.catalog import NO_ENTRY
from nextpage.catalog.failures import get_withdrawn_keys
from nextpage.catalog.terms import hash_attribute, hash_location
from nextpage.predict.catalog_view import CatalogView
from nextpage.predict.cold_start import ColdStartRanker, intersect_sorted
from nextpage.predict.page_filter import PageFilter
from nextpage.predict.query import Prediction, Query
from nextpage.sessions.paths import UNKNOWN_PAGE
from nextpage.snapshot.model_snapshot import ModelSnapshot
from nextpage.urls.actions import is_action_url
from nextpage.urls.canonical import canonicalize_url

_SELECTION_CACHE_SIZE = 64


class Filters(NamedTuple):
    """A query's filters, as a cache key."""

    only: tuple[str, ...]
    exclude: tuple[str, ...]
    where: tuple[tuple[str, tuple[str, ...]], ...]
    recent_count: int | None
    """The number of entries within `max_age`, which changes far less often than the time does."""
    candidates: tuple[str, ...] | None
    in_catalog: bool


class Selection:
    """The pages that one set of filters allows."""

    def __init__(self, allowed_mask: Bools | None, create_ranker: Callable[[], ColdStartRanker]) -> None:
        self.allowed_mask = allowed_mask
        """[page ids], or None if every page is allowed."""
        self._create_ranker = create_ranker

    @cached_property
    def cold_start_ranker(self) -> ColdStartRanker:
        return self._create_ranker()


class PageSelector:
    """Caches the selections of one snapshot. `visible_mask` has the pages that any answer may contain."""

    def __init__(self, snapshot: ModelSnapshot, page_filter: PageFilter, visible_mask: Bools | None) -> None:
        self._snapshot, self._page_filter, self._visible_mask = snapshot, page_filter, visible_mask
        self.view: CatalogView = page_filter.get_catalog_view(snapshot)
        self._selections: dict[Filters, Selection] = {}

    @cached_property
    def withdrawn_indices(self) -> frozenset[int]:
        """The entries whose page fails with 404 or 410."""
        keys = get_withdrawn_keys(self._snapshot.state.catalog)
        return frozenset(self.view.find_withdrawn_indices(keys).tolist() if len(keys) else ())

    def get_filters(self, query: Query) -> Filters:
        max_age, catalog = query.max_age, self.view.catalog
        return Filters(
            to_pattern_tuple(query.only),
            to_pattern_tuple(query.exclude),
            tuple(query.where.items()) if query.where else (),
            None if max_age is None else catalog.count_published_since(time.time() - max_age),
            query.candidates,
            query.in_catalog,
        )

    def find_selection(self, filters: Filters) -> Selection | None:
        return self._selections.get(filters)

    def select_pages(self, query: Query) -> Selection:
        filters = self.get_filters(query)
        if (selection := self.find_selection(filters)) is None:
            if len(self._selections) >= _SELECTION_CACHE_SIZE:
                self._selections = {}
            selection = self._selections[filters] = self._create_selection(filters)
        return selection

    def _create_selection(self, filters: Filters) -> Selection:
        vocabulary, view = self._snapshot.vocabulary, self.view
        masks = [] if self._visible_mask is None else [self._visible_mask]
        for patterns, must_match in (filters.only, True), (filters.exclude, False):
            if patterns:
                masks.append(self._page_filter.match_patterns(vocabulary, patterns) == must_match)
        index_sets = [self._find_attribute_indices(name, values) for name, values in filters.where]
        if index_sets:
            index_sets = [reduce(intersect_sorted, sorted(index_sets, key=len))]
            masks.append(view.mark_pages(index_sets[0]))
        if filters.in_catalog or filters.recent_count is not None:
            masks.append(view.listed_mask)
        if filters.recent_count is not None:
            masks.append(view.page_indices < filters.recent_count)
        if filters.candidates is not None:
            pages = self._normalize_pages(filters.candidates)
            candidate_mask = np.zeros(len(vocabulary) + 1, bool)
            candidate_mask[list(map(vocabulary.find_page_id, pages))] = True
            masks.append(candidate_mask[:-1])
            index_sets.append(np.unique(view.find_indices(pages)))
        allowed_mask = reduce(np.logical_and, masks) if masks else None
        # A reference to `self` would be a cycle, which would keep each snapshot in memory until a collection.
        create_ranker = partial(
            _create_ranker, self._snapshot, view, filters, index_sets, self.withdrawn_indices
        )
        selection = Selection(allowed_mask, create_ranker)
        if filters.only or filters.exclude or self._snapshot.state.hidden_patterns:
            _ = selection.cold_start_ranker  # Matching patterns is too slow for a query that counts as warm.
        return selection

    def _find_attribute_indices(self, name: str, values: tuple[str, ...]) -> Ints:
        parts = [self.view.catalog.find_term_indices(hash_attribute(name, value)) for value in values]
        return parts[0] if len(parts) == 1 else np.unique(np.concatenate([np.empty(0, np.int32), *parts]))

    def _normalize_pages(self, raw_pages: Sequence[str]) -> list[str]:
        """Omit the pages that ingestion would skip or reject, such as the external links of a page."""
        return [
            page for page in self._page_filter.normalizer.cache.get_many(raw_pages) if isinstance(page, str)
        ]

    def append_cold_pages(
        self,
        predictions: list[Prediction],
        selection: Selection,
        current_page: int,
        raw_path: Sequence[str],
        query: Query,
    ) -> None:
        """Fill `predictions` up to `query.k` with pages that have no views.

        If `current_page` is `UNKNOWN_PAGE`, it is the last page of `raw_path`, which needs only the unknown pages.
        """
        if not (ranker := selection.cold_start_ranker):
            return
        view, is_known = self.view, current_page != UNKNOWN_PAGE
        pages = self._normalize_pages(raw_path) if query.unseen or not is_known else []
        pages = pages if query.unseen else pages[-1:]
        visited_indices = view.find_indices(pages).tolist() if pages else []
        if is_known:
            page, index = (
                self._snapshot.vocabulary.names.item(current_page),
                view.page_indices.item(current_page),
            )
        else:
            page, index = (pages[-1], visited_indices[-1]) if pages else ("/", NO_ENTRY)
        terms = (
            view.catalog.get_terms(index)
            if index != NO_ENTRY
            else tuple(hash_location(*canonicalize_url(page, view.host)))
        )
        count = query.k - len(predictions)
        ranking = ranker.rank_entries(terms, query.k + len(visited_indices))
        predictions += view.create_predictions(
            [each for each in ranking if each not in visited_indices][:count]
        )


def _create_ranker(
    snapshot: ModelSnapshot,
    view: CatalogView,
    filters: Filters,
    index_sets: list[Ints],
    withdrawn_indices: frozenset[int],
) -> ColdStartRanker:
    catalog, indices = view.catalog, view.cold_indices
    if filters.recent_count is not None:
        indices = indices[: indices.searchsorted(np.int32(filters.recent_count))]
    indices = reduce(intersect_sorted, index_sets, indices)
    pattern_filters = (filters.only, True), (filters.exclude, False), (snapshot.state.hidden_patterns, False)
    for patterns, must_match in pattern_filters:
        if patterns and len(indices):
            indices = indices[catalog.match_patterns(patterns, indices) == must_match]
    if withdrawn_indices:
        indices = indices[~np.isin(indices, list(withdrawn_indices))]
    return ColdStartRanker(catalog, indices, is_action_url if snapshot.options.site else None)


def to_pattern_tuple(patterns: Sequence[str]) -> tuple[str, ...]:
    return (patterns,) if isinstance(patterns, str) else tuple(patterns)
