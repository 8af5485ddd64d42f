"""Tracks each URL's 404 and 410 responses since its last view, to withdraw deleted pages."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from msgspec.structs import replace

from nextpage.arrays import NEVER, Bools, Columns, Hashes, Ints
from nextpage.bounded_cache import BoundedCache
from nextpage.catalog.catalog import Catalog
from nextpage.ingest.failed_requests import MIN_FAILURES
from nextpage.ingest.page_views import PageViews
from nextpage.sessions.page_vocabulary import PageVocabulary
from nextpage.storage.format import catalog_state
from nextpage.storage.format.catalog_state import CatalogState
from nextpage.urls.canonical import hash_page_key

MAX_FAILING_PAGES = 20_000
_KEY_CACHE_BYTES = 8 << 20


@dataclass(frozen=True, eq=False)
class Failures(Columns):
    """Sorted by key."""

    stored_names = catalog_state.PAGE_FAILURES

    key: Hashes
    """From `hash_url`."""
    times: Ints
    """[pages, MIN_FAILURES] Of the latest failures, newest first, padded with `NEVER`."""


def hash_url(page: str, default_host: str) -> int:
    """Return the page's key with its lowest bit set for a trailing slash, since a server may fail only one form."""
    return hash_page_key(page, default_host) & ~1 | has_trailing_slash(page)


def has_trailing_slash(page: str) -> bool:
    path = page.partition("?")[0]
    return path.endswith("/") and path != "/" and not (path[0] != "/" and path.count("/") == 3)


def mark_withdrawn(withdrawn_keys: Hashes, page_keys: Hashes, get_page: Callable[[int], str]) -> Bools:
    """Return a mask of the `page_keys` whose page, in the form that `get_page(index)` gives, is withdrawn."""
    mask = np.isin(page_keys >> 1, withdrawn_keys >> 1)
    indices = np.flatnonzero(mask).tolist()
    keys = [page_keys.item(index) & ~1 | has_trailing_slash(get_page(index)) for index in indices]
    mask[indices] = np.isin(np.array(keys, np.uint64), withdrawn_keys)
    return mask


def get_withdrawn_keys(state: CatalogState) -> Hashes:
    """Return the sorted `hash_url` of each withdrawn URL."""
    failures = _load_failures(state)
    return failures.key.compress(failures.times[:, -1] != NEVER)


class FailureTracker:
    """Each method returns `state` itself if nothing changes."""

    def __init__(self, default_host: str) -> None:
        self._key_cache = BoundedCache(partial(hash_url, default_host=default_host), _KEY_CACHE_BYTES)

    def add_failures(
        self, state: CatalogState, failed: PageViews, get_vocabulary: Callable[[], PageVocabulary]
    ) -> CatalogState:
        """Add the `failed` requests. Past the limit, pages of the model or the catalog are evicted last."""
        if not len(failed):
            return state
        old, new_keys = _load_failures(state), self._hash_pages(failed)
        updated_mask = np.isin(old.key, new_keys)
        keys = np.append(old.key[updated_mask].repeat(MIN_FAILURES), new_keys)
        times = np.append(old.times[updated_mask], failed.time)
        order = np.lexsort((-times, keys))
        unique_keys, starts, rows = np.unique(keys.take(order), return_index=True, return_inverse=True)
        ranks = np.arange(len(order)) - starts.take(rows)
        updated, latest_mask = np.full((len(unique_keys), MIN_FAILURES), NEVER), ranks < MIN_FAILURES
        updated[rows[latest_mask], ranks[latest_mask]] = times.take(order)[latest_mask]
        failures = Failures.concat([old.take(~updated_mask), Failures(unique_keys, updated)])
        if len(failures) > MAX_FAILING_PAGES:
            known_keys = np.append(get_vocabulary().keys, Catalog.from_state(state).keys)
            priority = np.lexsort((failures.times[:, 0], np.isin(failures.key >> 1, known_keys >> 1)))
            failures = failures.take(priority[-MAX_FAILING_PAGES * 9 // 10 :])
        return replace(state, failures=failures.take(failures.key.argsort(kind="stable")))

    def clear_failures(self, state: CatalogState, views: PageViews) -> CatalogState:
        """Delete the failures that any of the accepted `views` follows."""
        if state.failures is None or not len(views):
            return state
        failures, keys = _load_failures(state), self._hash_pages(views)
        if not (mask := _mark_members(keys, failures.key)).any():
            return state
        viewed_at = np.full(len(failures), NEVER)
        np.maximum.at(viewed_at, failures.key.searchsorted(keys[mask]), views.time[mask])
        times = np.where(failures.times > viewed_at[:, None], failures.times, NEVER)
        if np.array_equal(times, failures.times):
            return state
        remaining = Failures(failures.key, times).take(times[:, 0] != NEVER)
        return replace(state, failures=remaining if len(remaining) else None)

    def _hash_pages(self, views: PageViews) -> Hashes:
        return np.array(self._key_cache.get_many(views.page.tolist()), np.uint64)


def _mark_members(keys: Hashes, sorted_keys: Hashes) -> Bools:
    mask: Bools = sorted_keys.take(sorted_keys.searchsorted(keys), mode="clip") == keys
    return mask


def _load_failures(state: CatalogState) -> Failures:
    if state.failures is None:
        return Failures(np.empty(0, np.uint64), np.empty((0, MIN_FAILURES), np.int64))
    return state.failures.load_rows(Failures)
