"""Per-page statistics that do not depend on the path: page features, revisits, popularity and the URL index."""

import weakref
from functools import cached_property

import numpy as np

from nextpage.arrays import Bools, Floats, Ints
from nextpage.mining.count_table import CountTable
from nextpage.mining.count_tables import CountTables
from nextpage.mining.transitions import LANDINGS_ROOT, RECENT_ROOT, REVISITS_ROOT
from nextpage.ranking.blend.url_index import build_url_index
from nextpage.sessions.page_vocabulary import PageVocabulary
from nextpage.storage.format.features import PAGE_FEATURES
from nextpage.storage.format.names import LATEST_VIEWS_TABLE, TRANSITION_TABLE, TREND_TABLE

_TOP_PAGES_CACHE_SIZE = 2048
_MASK_CACHE_SIZE = 256


class Popularity:
    """Arrays are indexed by page id, with one extra last element for `UNKNOWN_PAGE`."""

    def __init__(self, counts: CountTables, vocabulary: PageVocabulary) -> None:
        page_keys = vocabulary.keys
        self._page_keys, self._transition_table = page_keys, counts.tables[TRANSITION_TABLE]
        self._filtered_top_pages: dict[tuple[int, int], tuple[weakref.ref[Bools], Ints]] = {}

        def read_decayed_counts(table_name: str, context: int) -> Floats:
            scores = _read_dense_row(counts.tables[table_name], context, len(page_keys), decayed=True)
            return scores / counts.get_click_weight(table_name)

        views = read_decayed_counts(TRANSITION_TABLE, RECENT_ROOT)
        self.view_shares = views / (views.sum() + 1)
        self.url_index = build_url_index(vocabulary.locations, views, page_keys)
        columns = {"views": views, "view_share": 3000 * self.view_shares}
        for prefix, table_name in ("latest", LATEST_VIEWS_TABLE), ("trend", TREND_TABLE):
            recent_views = columns[f"{prefix}_views"] = read_decayed_counts(table_name, RECENT_ROOT)
            columns[f"{prefix}_view_share"] = recent_views * (3000 / (recent_views.sum() + 30))
        for name, context in ("revisit_rate", REVISITS_ROOT), ("landing_rate", LANDINGS_ROOT):
            clicks = read_decayed_counts(TRANSITION_TABLE, context)
            # Smoothed with 5 pseudo-views at the site-wide rate.
            columns[name] = 50 * (clicks + 5 * clicks.sum() / (views.sum() + 1)) / (views + 5)
        self.page_features = np.stack([columns[name] for name in PAGE_FEATURES], axis=1, dtype=np.float32)
        """[pages, PAGE_FEATURES], each as log(1 + x)."""
        np.log1p(self.page_features, out=self.page_features)

    @cached_property
    def view_counts(self) -> Floats:
        """[pages], without decay."""
        return _read_dense_row(self._transition_table, RECENT_ROOT, len(self._page_keys), decayed=False)

    @cached_property
    def revisit_counts(self) -> Floats:
        """[2, pages]: revisits and all views, without decay. Column `UNKNOWN_PAGE` has the site-wide totals."""
        revisits = _read_dense_row(self._transition_table, REVISITS_ROOT, len(self._page_keys), decayed=False)
        counts = np.array([revisits, self.view_counts])
        counts[:, -1] = counts.sum(1)
        return counts

    def get_top_pages(self, limit: int, allowed: Bools | None) -> Ints:
        """Return up to `limit` of the `allowed` pages, most popular first. `allowed` must not be mutated later."""
        key = (id(allowed), limit)
        if (entry := self._filtered_top_pages.get(key)) is not None and entry[0]() is allowed:
            return entry[1]
        cached_pages = self._cached_top_pages
        pages = cached_pages if allowed is None else cached_pages[allowed.take(cached_pages)]
        if len(pages) < limit and len(cached_pages) == _TOP_PAGES_CACHE_SIZE:
            pages = self._select_top_pages(limit, allowed)
        if allowed is not None:
            if len(self._filtered_top_pages) >= _MASK_CACHE_SIZE:
                self._filtered_top_pages = {}
            self._filtered_top_pages[key] = (weakref.ref(allowed), pages[:limit])
        return pages[:limit]

    @cached_property
    def _cached_top_pages(self) -> Ints:
        return self._select_top_pages(_TOP_PAGES_CACHE_SIZE, None)

    def _select_top_pages(self, limit: int, allowed: Bools | None) -> Ints:
        view_counts = self.view_counts[:-1]
        pages = np.flatnonzero(view_counts if allowed is None else allowed & (view_counts > 0))
        if len(pages) > limit:
            shares = self.view_shares.take(pages)
            pages = pages[shares >= np.partition(shares, -limit)[-limit]]
        return pages.take(np.lexsort((self._page_keys.take(pages), -self.view_shares.take(pages)))[:limit])


def _read_dense_row(table: CountTable, context: int, page_count: int, *, decayed: bool) -> Floats:
    """Return the row of `context` as [page_count]: its scores if `decayed`, or else its counts."""
    contexts, values = np.array([context], np.uint64), np.zeros(page_count)
    for run in table.load_runs_for(contexts):
        _, entry_indices = run.find_entries(contexts)
        values[run.page[entry_indices]] += (run.score if decayed else run.count)[entry_indices]
    return values
