"""The mapping between page names and page ids in one version of a model."""

from collections.abc import Iterable
from functools import cached_property
from typing import Self

import numpy as np

from nextpage.arrays import Bools, Hashes, Ints, Stored, Texts, mark_run_starts
from nextpage.sessions.paths import UNKNOWN_PAGE
from nextpage.sessions.url_locations import LOCATION_SIZE, UrlLocations, compute_locations
from nextpage.sessions.vocabulary_builder import (
    PageStats,
    UrlVariants,
    count_budget_units,
    hash_vocabulary_host,
    rank_hosts,
)
from nextpage.storage.format.vocabulary_state import VocabularyState
from nextpage.urls.canonical import canonicalize_url, hash_page


class PageVocabulary:
    """An immutable page vocabulary. Its arrays are indexed by page id, and `live_mask` marks the ids in use."""

    def __init__(
        self,
        default_host: str,
        url_variants: UrlVariants,
        stats: PageStats,
        primary_host: str | None = None,
        locations: Stored | None = None,
    ) -> None:
        self.default_host = default_host
        """The host of the pages that were logged without one. It is part of page identity."""
        self._stored_primary_host = primary_host
        self.url_variants = url_variants
        self.stats = stats
        self._stored_locations = locations

    @classmethod
    def from_state(cls, state: VocabularyState) -> Self:
        """Load the result of `VocabularyBuilder.dump_state`."""
        return cls(
            state.default_host,
            state.url_variants.load_rows(UrlVariants),
            state.page_stats.load_rows(PageStats),
            state.primary_host,
            state.locations,
        )

    def __len__(self) -> int:
        return len(self.url_variants)

    @cached_property
    def live_mask(self) -> Bools:
        mask: Bools = self.url_variants.page == np.arange(len(self))
        return mask

    @cached_property
    def keys(self) -> Hashes:
        """[ids + 1] Each page's hash, which is independent of its id. `UNKNOWN_PAGE` indexes the last one."""
        return np.append(self.url_variants.host ^ self.url_variants.path, np.uint64(0x9E3779B97F4A7C15))

    @cached_property
    def locations(self) -> Ints:
        """[ids + 1, LOCATION_SIZE] Each page's location. That of `UNKNOWN_PAGE` is 0."""
        if self._stored_locations is None:  # Format 1 and the models of periods store none.
            locations = compute_locations(self.url_variants.name.tolist(), self.default_host)
        else:
            locations = self._stored_locations.load_rows(UrlLocations).location
        return np.concatenate([locations, np.zeros((1, LOCATION_SIZE), np.uint32)])

    def locate_pages(self, url_variants: Iterable[str]) -> Ints:
        """Return the location of each of the normalized `url_variants`, which need not be in the vocabulary.

        Hosts resolve as in `find_page_id`: a missing one to `primary_host`, and an unknown one to none.
        """
        names = []
        for name in url_variants:
            host, target = canonicalize_url(name, self.default_host)
            if host and hash_vocabulary_host(host, self.default_host) not in self.hosts:
                names.append(target)
            else:
                names.append(
                    f"https://{self.primary_host}{name}" if self.primary_host and name[:1] == "/" else name
                )
        return compute_locations(names, self.default_host)

    @cached_property
    def budget_units(self) -> Ints:
        """The units of `max_pages` that each row of `url_variants` takes."""
        return count_budget_units(self.url_variants.name.tolist())

    def has_visitors(self, visitor_count: int) -> Bools:
        """Return a mask of the pages that at least `visitor_count` distinct visitors are known to have viewed."""
        if visitor_count > self.stats.witnesses.shape[1]:
            return np.zeros(len(self), bool)
        return self.stats.witnesses[:, visitor_count - 1] > 0

    @cached_property
    def primary_variant_indices(self) -> Ints:
        """The row of each page's most viewed URL variant. Ties go to the lexicographically first name."""
        page_ids, primary_rows = self.url_variants.page, np.arange(len(self))
        extra_rows = np.flatnonzero(~self.live_mask & (page_ids >= 0))
        # Only the pages that have several variants need ranking.
        candidate_rows = np.union1d(extra_rows, page_ids[extra_rows]) if len(extra_rows) else extra_rows
        candidate_rows = candidate_rows[np.argsort(self.url_variants.name[candidate_rows], kind="stable")]
        candidate_rows = candidate_rows[
            np.lexsort((-self.stats.views[candidate_rows], page_ids[candidate_rows]))
        ]
        top_rows = candidate_rows[mark_run_starts(page_ids[candidate_rows])]
        primary_rows[page_ids[top_rows]] = top_rows
        return primary_rows

    @cached_property
    def names(self) -> Texts:
        """Each page's most viewed URL variant."""
        return self.url_variants.name.take(self.primary_variant_indices)

    @cached_property
    def hosts(self) -> dict[int, str]:
        """The normalized hosts, most viewed first, by their value in `UrlVariants.host`."""
        hosts = rank_hosts(self.url_variants, self.stats, self.default_host)
        return {hash_vocabulary_host(host, self.default_host): host for host in hosts}

    def list_hosts(self, limit: int) -> list[str]:
        """Return up to `limit` normalized hosts: `primary_host`, then the most viewed."""
        return [host for host in dict.fromkeys([self.primary_host, *self.hosts.values()]) if host][:limit]

    @cached_property
    def primary_host(self) -> str:
        """The host that a path or a Redis key without one refers to, which the manual calls the default host.

        It is the first host of the `site` option, or else the one that was the most viewed at the first commit.
        """
        if self._stored_primary_host is not None:
            return self._stored_primary_host
        return self.default_host or next(iter(self.hosts.values()), "")

    @cached_property
    def primary_host_hash(self) -> int:
        """`primary_host` as in `UrlVariants.host`."""
        return hash_vocabulary_host(self.primary_host, self.default_host)

    @cached_property
    def _host_priorities(self) -> dict[int, int]:
        return {host: -rank for rank, host in enumerate(self.hosts)} | {self.primary_host_hash: 1}

    @cached_property
    def _path_index(self) -> tuple[Hashes, Ints]:
        """The sorted path hashes of the live pages, and the page id of each."""
        page_ids = np.flatnonzero(self.live_mask)
        page_ids = page_ids[np.argsort(self.url_variants.path[page_ids])]
        return self.url_variants.path[page_ids], page_ids

    def find_page_id(self, url_variant: str) -> int:
        """Return the page id of a normalized `url_variant`, or `UNKNOWN_PAGE`.

        A path without a host resolves to `primary_host`, or else to the most viewed host that has that path.
        A URL with an unknown host resolves to its path without a host, because access logs record no host.
        """
        host, path = hash_page(url_variant, self.default_host)
        paths, page_ids = self._path_index
        page_by_host: dict[int, int] = {}
        index = int(paths.searchsorted(np.uint64(path)))
        while index < len(paths) and paths.item(index) == path:
            page_by_host[self.url_variants.host.item(page_ids.item(index))] = page_ids.item(index)
            index += 1
        if not host and page_by_host:
            if url_variant[:1] != "/" and "://" in url_variant:  # The URL names `default_host`.
                return page_by_host.get(0, UNKNOWN_PAGE)
            if len(page_by_host) == 1:
                return page_ids.item(index - 1)
            return page_by_host[max(page_by_host, key=self._host_priorities.__getitem__)]
        is_known_host = host in page_by_host or host in self.hosts
        return page_by_host.get(host if is_known_host else 0, UNKNOWN_PAGE)

    def get_lookup_key(self, page: int) -> str:
        """Return the canonical path and query of `page`, prefixed by its host unless that is `primary_host`."""
        host, path = canonicalize_url(self.url_variants.name[page], self.default_host)
        if self.url_variants.host.item(page) == self.primary_host_hash:
            return path
        return (host or self.default_host) + path

    def map_ids_from(self, other: PageVocabulary) -> Ints:
        """Return, for each page id of `other`, the id of the same page here, or `UNKNOWN_PAGE`."""
        page_ids = np.append(np.flatnonzero(self.live_mask), UNKNOWN_PAGE).astype(np.int32)
        page_ids = page_ids.take(self.keys.take(page_ids).argsort())
        nearest_ids = page_ids.take(self.keys.take(page_ids).searchsorted(other.keys[:-1]), mode="clip")
        return np.where(self.keys.take(nearest_ids) == other.keys[:-1], nearest_ids, UNKNOWN_PAGE)
