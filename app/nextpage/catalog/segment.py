"""An immutable run of catalog entries, sorted by key, with its inverted index."""

from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from threading import Lock
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import LRUCache

from nextpage.arrays import Bools, Columns, Hashes, Ints, Texts, mark_run_starts, stable_argsort
from nextpage.catalog.record import CatalogRecord
from nextpage.catalog.terms import hash_attributes, hash_location
from nextpage.storage.format import catalog_state
from nextpage.urls.canonical import canonicalize_url
from nextpage.urls.patterns import PagePatterns

UNPUBLISHED = -1
"""The `published_at` of an entry that has none."""
_PATTERN_CACHE_SIZE = 32


@dataclass(frozen=True, eq=False)
class Entries(Columns):
    stored_names = catalog_state.CATALOG_ENTRIES

    key: Hashes
    published_at: Ints
    is_removed: Bools
    text: Texts
    """The page, the title and the JSON attributes, separated by tabs. None of them has a control character."""


@dataclass(frozen=True, eq=False)
class Postings(Columns):
    """One row for each term of each entry, sorted by term."""

    stored_names = catalog_state.CATALOG_POSTINGS

    term: Hashes
    row: Ints


_pattern_masks = WeakKeyDictionary[Entries, LRUCache[tuple[tuple[str, ...], str], Bools]]()
_pattern_lock = Lock()


class Segment(NamedTuple):
    entries: Entries
    postings: Postings

    @classmethod
    def from_records(cls, record_by_key: Mapping[int, CatalogRecord], host: str) -> Self:
        """The pages must be normalized. `host` is the catalog's."""
        records = record_by_key.values()  # Visiting them in key order would miss the CPU cache.
        texts = [f"{record.page}\t{record.title or ''}\t{record.attributes_json}" for record in records]
        entries = Entries(
            np.fromiter(record_by_key, np.uint64),
            np.array([UNPUBLISHED if r.published_at is None else r.published_at for r in records], np.int64),
            np.array([record.is_removed for record in records], bool),
            np.fromiter(texts, object, len(texts)),
        )
        terms, term_counts = array("Q"), []
        for record in records:
            terms.fromlist(record_terms := compute_terms(record, host))
            term_counts.append(len(record_terms))
        order, rows = entries.key.argsort(), np.empty(len(records), np.int32)
        rows[order] = np.arange(len(order))
        postings = Postings(np.array(terms, np.uint64), rows.repeat(term_counts))
        postings = postings.take(stable_argsort(postings.row))
        return cls(entries.take(order), postings.take(postings.term.argsort(kind="stable")))

    @classmethod
    def merge_segments(cls, segments: Sequence[Self]) -> Self:
        """Return one segment with the last entry of each key."""
        entries = Entries.concat([segment.entries for segment in segments])
        order = entries.key.argsort(kind="stable")
        last_rows = order[mark_run_starts(entries.key.take(order)[::-1])[::-1]]
        starts = np.cumsum([0, *(len(segment.entries) for segment in segments[:-1])], dtype=np.int32)
        postings = Postings.concat(
            [Postings(each.term, each.row + start) for (_, each), start in zip(segments, starts, strict=True)]
        )
        return cls(entries, postings.take(postings.term.argsort(kind="stable"))).take_rows(last_rows)

    def take_rows(self, rows: Ints) -> Self:
        new_rows = np.full(len(self.entries), -1, np.int32)
        new_rows[rows] = np.arange(len(rows))
        postings = Postings(self.postings.term, new_rows.take(self.postings.row))
        return type(self)(self.entries.take(rows), postings.take(postings.row >= 0))

    def find_rows(self, keys: Hashes) -> Ints:
        """Return the row of each of `keys`, or -1."""
        rows = self.entries.key.searchsorted(keys)
        return np.where(self.entries.key.take(rows, mode="clip") == keys, rows, -1)

    def find_term_rows(self, term: int) -> Ints:
        terms, value = self.postings.term, np.uint64(term)
        return self.postings.row[terms.searchsorted(value) : terms.searchsorted(value, "right")]

    def match_patterns(self, patterns: tuple[str, ...], host: str) -> Bools:
        """Return a mask of the entries whose page matches. It is cached for every catalog with this segment."""
        with _pattern_lock:
            cache = _pattern_masks.setdefault(self.entries, LRUCache(_PATTERN_CACHE_SIZE))
            mask = cache.get((patterns, host))
        if mask is None:
            matches_page = PagePatterns(patterns, host).matches_page
            mask = np.array([matches_page(text.partition("\t")[0]) for text in self.entries.text], bool)
            with _pattern_lock:
                cache[patterns, host] = mask
        return mask


def compute_terms(record: CatalogRecord, host: str) -> list[int]:
    location_terms = hash_location(*canonicalize_url(record.page, host))
    if record.attributes_json == "{}":
        return location_terms
    return [*location_terms, *hash_attributes(record.attributes)]
