"""Assigns each page a dense integer id, and counts the views of its URL variants."""

from dataclasses import dataclass
from itertools import repeat
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nextpage.arrays import (
    Array,
    Bools,
    Columns,
    Hashes,
    Ints,
    Texts,
    enumerate_within_runs,
    mark_run_starts,
)
from nextpage.sessions.url_locations import UrlLocations, compute_locations
from nextpage.storage.format import columns as stored_columns
from nextpage.storage.format.vocabulary_state import VocabularyState
from nextpage.urls.canonical import canonicalize_url, hash_host, hash_page

BYTES_PER_BUDGET_UNIT = 200
"""A URL variant takes one unit of `max_pages` for each 200 bytes or part of them, so the budget bounds bytes too."""
_MIN_WITNESS_SLOTS = 5


@dataclass(frozen=True, eq=False)
class UrlVariants(Columns):
    """One row per URL variant. A page's id is the row index of its first variant."""

    stored_names = stored_columns.URL_VARIANTS

    name: Texts
    page: Ints
    """The id of the variant's page, or -1 in a free row."""
    host: Hashes
    """A hash of the canonical host, or 0 if there is none."""
    path: Hashes
    """A hash of the canonical path. `host ^ path` is the page's key, which is the same in every model."""


@dataclass(frozen=True, eq=False)
class PageStats(Columns):
    """The columns that change with every chunk. Rows are aligned with those of `UrlVariants`."""

    stored_names = stored_columns.PAGE_STATS

    views: Ints
    witnesses: NDArray[np.uint16]
    """[rows, slots] The witnesses (16-bit visitor fingerprints) of a page's first distinct visitors.

    An empty slot is 0. A full row is overwritten with ones, so that no fingerprint is retained. There are as many
    slots as the highest `min_visitors` that the model has learned with, and at least 5.
    """


class VocabularyBuilder:
    """The mutable page vocabulary of a learner. Readers use the immutable `PageVocabulary`."""

    def __init__(
        self,
        default_host: str,
        url_variants: UrlVariants | None = None,
        stats: PageStats | None = None,
        min_visitors: int = 1,
        locations: UrlLocations | None = None,
    ) -> None:
        self.default_host = default_host
        self.primary_host = default_host or None
        """See `PageVocabulary.primary_host`. It is None until `pin_primary_host` finds a page."""
        self._is_primary_host_configured = bool(default_host)
        self.url_variants = url_variants or UrlVariants(
            *(np.empty(0, dtype) for dtype in ("O", "i4", "u8", "u8"))
        )
        stats = stats or PageStats(np.empty(0, np.int64), np.empty((0, _MIN_WITNESS_SLOTS), np.uint16))
        self.stats = PageStats(stats.views, _widen_witnesses(stats.witnesses, min_visitors))
        self.locations = locations or UrlLocations(
            compute_locations(self.url_variants.name.tolist(), default_host)
        )
        self._rebuild_indexes()

    def _rebuild_indexes(self) -> None:
        rows = np.flatnonzero(self.url_variants.page >= 0)
        variants = self.url_variants.take(rows)
        self._row_by_variant = dict(zip(variants.name.tolist(), rows.tolist(), strict=True))
        self.budget_units = int(count_budget_units(variants.name.tolist()).sum())
        """The part of `max_pages` that is in use."""
        self._page_by_key = dict(
            zip((variants.host ^ variants.path).tolist(), variants.page.tolist(), strict=True)
        )

    def __len__(self) -> int:
        return len(self._row_by_variant)

    def encode_pages(self, names: Texts, witnesses: NDArray[np.uint16]) -> Ints:
        """Return the page id of each of `names`, and record one view of it by the corresponding witness."""
        rows = np.fromiter(map(self._row_by_variant.get, names.tolist(), repeat(-1)), np.int32, len(names))
        unknown_indices = np.flatnonzero(rows < 0)
        if len(unknown_indices):
            unknown_names = names[unknown_indices].tolist()
            self._add_variants(list(dict.fromkeys(unknown_names)))
            rows[unknown_indices] = [self._row_by_variant[name] for name in unknown_names]
        page_ids = self.url_variants.page.take(rows)
        row_count = len(self.url_variants)
        views = _pad_rows(self.stats.views, row_count) + np.bincount(rows, minlength=row_count)
        self.stats = PageStats(
            views, _record_witnesses(_pad_rows(self.stats.witnesses, row_count), page_ids, witnesses)
        )
        return page_ids

    def find_page_ids(self, keys: Hashes) -> Ints:
        """Return the page id for each of `keys`, which are as in `PageVocabulary.keys`, or -1 if it is unknown."""
        return np.fromiter(map(self._page_by_key.get, keys.tolist(), repeat(-1)), np.int32, len(keys))

    def _add_variants(self, names: list[str]) -> None:
        """Add the distinct new `names`, reusing free rows first."""
        row_count = len(self.url_variants)
        reused_rows = np.flatnonzero(self.url_variants.page < 0)[: len(names)].tolist()
        rows = [*reused_rows, *range(row_count, row_count + len(names) - len(reused_rows))]
        hosts, paths = zip(*[hash_page(name, self.default_host) for name in names], strict=True)
        page_ids = [
            self._page_by_key.setdefault(host ^ path, row)
            for host, path, row in zip(hosts, paths, rows, strict=True)
        ]
        self._row_by_variant.update(zip(names, rows, strict=True))
        self.budget_units += int(count_budget_units(names).sum())
        columns = [
            _pad_rows(column, max(row_count, rows[-1] + 1))
            for column in self.url_variants.get_columns().values()
        ]
        row_indices = np.array(rows)
        for column, values in zip(columns, (names, page_ids, hosts, paths), strict=True):
            column[row_indices] = np.array(values, column.dtype)
        self.url_variants = UrlVariants(*columns)
        locations = _pad_rows(self.locations.location, len(self.url_variants))
        locations[row_indices] = compute_locations(names, self.default_host)
        self.locations = UrlLocations(locations)

    def free_rows(self, row_mask: Bools) -> None:
        """Free the rows in `row_mask`, and every variant of a page whose id is in `row_mask`."""
        free_mask = row_mask | row_mask[self.url_variants.page] | (self.url_variants.page < 0)
        names, page_ids, hosts, paths = self.url_variants.get_columns().values()
        self.url_variants = UrlVariants(
            np.where(free_mask, "", names),
            np.where(free_mask, -1, page_ids),
            hosts * ~free_mask,
            paths * ~free_mask,
        )
        self.stats = PageStats(self.stats.views * ~free_mask, self.stats.witnesses * ~free_mask[:, None])
        self.locations = UrlLocations(self.locations.location * ~free_mask[:, None])
        self._rebuild_indexes()
        if self.primary_host is not None and not self._is_primary_host_configured:
            host_hash = hash_vocabulary_host(self.primary_host, self.default_host)
            if not (hosts[~free_mask] == host_hash).any():
                self.primary_host = None

    def pin_primary_host(self) -> None:
        """Make the most viewed host the primary one, unless there is one. It stays for as long as it has a page."""
        if self.primary_host is None and len(self):
            self.primary_host = rank_hosts(self.url_variants, self.stats, self.default_host)[0]

    def dump_state(self) -> VocabularyState:
        return VocabularyState(
            self.default_host, self.url_variants, self.stats, self.primary_host, self.locations
        )

    @classmethod
    def from_state(cls, state: VocabularyState, site_host: str, min_visitors: int = 1) -> Self:
        """Restore a builder, with `site_host` as the primary host and as the host of the pages that have none.

        The stored default host stays if `site_host` is empty or already has pages of its own.
        """
        url_variants = state.url_variants.load_rows(UrlVariants)
        keeps_default_host = not site_host or (url_variants.host == hash_host(site_host)).any()
        default_host = state.default_host if keeps_default_host else site_host
        locations = None if state.locations is None else state.locations.load_rows(UrlLocations)
        self = cls(default_host, url_variants, state.page_stats.load_rows(PageStats), min_visitors, locations)
        self._is_primary_host_configured = bool(site_host)
        if site_host or state.primary_host is not None:
            self.primary_host = site_host or state.primary_host
        self.pin_primary_host()
        return self


def count_budget_units(names: list[str]) -> Ints:
    """Return the units of `max_pages` that each of `names` takes. The empty name of a free row takes none."""
    byte_counts = np.fromiter(map(len, map(str.encode, names)), np.int64, len(names))
    return -(-byte_counts // BYTES_PER_BUDGET_UNIT)


def hash_vocabulary_host(host: str, default_host: str) -> int:
    """Return the value of `UrlVariants.host` for the pages on the normalized `host`."""
    return 0 if host == default_host else hash_host(host)


def rank_hosts(url_variants: UrlVariants, stats: PageStats, default_host: str) -> list[str]:
    """Return the normalized hosts, most viewed first. Pages that have none are on `default_host`."""
    rows = np.flatnonzero(url_variants.page >= 0)
    hosts, first_indices, inverse = np.unique(url_variants.host[rows], return_index=True, return_inverse=True)
    order = np.lexsort((hosts, np.bincount(inverse, stats.views[rows])))[::-1]
    return [
        canonicalize_url(name, default_host)[0] or default_host if host else default_host
        for host, name in zip(
            hosts[order].tolist(), url_variants.name[rows[first_indices[order]]], strict=True
        )
    ]


def _widen_witnesses(slots: NDArray[np.uint16], slot_count: int) -> NDArray[np.uint16]:
    """Return `slots` with at least `slot_count` columns.

    A full row restarts at 0, since without its fingerprints a returning visitor would count twice.
    """
    if slots.shape[1] >= slot_count:
        return slots
    return np.pad(slots * (slots[:, -1:] == 0), ((0, 0), (0, slot_count - slots.shape[1])))


def _pad_rows(column: Array, row_count: int) -> Array:
    """Return a copy of `column`, zero-padded to `row_count` rows."""
    return np.concatenate([column, np.zeros((row_count - len(column), *column.shape[1:]), column.dtype)])


def _record_witnesses(
    slots: NDArray[np.uint16], page_ids: Ints, witnesses: NDArray[np.uint16]
) -> NDArray[np.uint16]:
    """Write each page's new witnesses into its empty `slots` (see `PageStats.witnesses`), and return `slots`."""
    unfilled_indices = np.flatnonzero(slots[:, -1].take(page_ids) == 0)
    pairs = np.sort(page_ids[unfilled_indices].astype(np.int64) << 16 | witnesses[unfilled_indices])
    pairs = pairs[mark_run_starts(pairs)]
    pair_pages, pair_witnesses = pairs >> 16, pairs & 0xFFFF
    recorded_witnesses = slots.take(pair_pages, axis=0)  # [pairs, slots]
    new_mask = ~(recorded_witnesses == pair_witnesses[:, None]).any(axis=1)
    pair_pages, pair_witnesses = pair_pages[new_mask], pair_witnesses[new_mask]
    used_slot_counts = np.count_nonzero(recorded_witnesses[new_mask], axis=1)
    slot_indices = used_slot_counts + enumerate_within_runs(mark_run_starts(pair_pages))
    in_range_mask = slot_indices < slots.shape[1]
    slots[pair_pages[in_range_mask], slot_indices[in_range_mask]] = pair_witnesses[in_range_mask]
    slots[pair_pages[slot_indices == slots.shape[1] - 1]] = 1
    return slots
