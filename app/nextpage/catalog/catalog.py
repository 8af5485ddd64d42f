"""One immutable version of the page catalog."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from threading import Lock
from weakref import WeakValueDictionary

import numpy as np
from cachetools import LRUCache

from nextpage.arrays import SECOND, Bools, Hashes, Ints, Texts
from nextpage.catalog.record import CatalogRecord
from nextpage.catalog.segment import UNPUBLISHED, Entries, Postings, Segment, compute_terms
from nextpage.storage.format.catalog_state import CatalogState

NO_ENTRY = -1
_TIE_BITS = 26
"""The low bits of a sort key, which come from the entry's key. The others hold its time in seconds."""
_TERM_CACHE_BYTES = 64 << 20
_ENTRY_CACHE_SIZE = 10_000
_MIN_CACHED_ROWS = 1024
_TERM_OVERHEAD_BYTES = 256


class Catalog:
    """An entry's index is its rank by recency: the newest is 0, and those with no publication time are last.

    The methods of a catalog without entries return empty results.
    """

    def __init__(self, segments: Sequence[Segment] = (), host: str = "") -> None:
        self.segments, self.host = tuple(segments), host
        self._starts = np.cumsum([0, *(len(segment.entries) for segment in segments)]).tolist()
        self._term_cache = LRUCache[int, Ints](_TERM_CACHE_BYTES, lambda x: x.nbytes + _TERM_OVERHEAD_BYTES)
        self._terms_by_index: dict[int, tuple[int, ...]] = {}
        self._lock = Lock()

    @staticmethod
    def from_state(state: CatalogState) -> Catalog:
        """Load `state`. Model versions with the same entries share one instance, and so its indexes."""
        segments = [
            Segment(s.entries.load_rows(Entries), s.postings.load_rows(Postings)) for s in state.segments
        ]
        identity = (state.host, *(id(segment.entries) for segment in segments))
        return _instances.setdefault(identity, Catalog(segments, state.host))

    def __len__(self) -> int:
        return self._entry_count

    def find_records(self, keys: Hashes) -> list[CatalogRecord | None]:
        """Return the entry of each of `keys`, without building the recency order."""
        records: list[CatalogRecord | None] = [None] * len(keys)
        for segment in self.segments:
            rows = segment.find_rows(keys)
            for position in np.flatnonzero(rows >= 0).tolist():
                records[position] = _decode_record(segment.entries, rows.item(position))
        return records

    def get_record(self, index: int) -> CatalogRecord:
        row = self._rows.item(index)
        segment_index = bisect_right(self._starts, row) - 1
        return _decode_record(self.segments[segment_index].entries, row - self._starts[segment_index])

    def get_terms(self, index: int) -> tuple[int, ...]:
        """Return the sorted terms of an entry."""
        if (terms := self._terms_by_index.get(index)) is None:
            if len(self._terms_by_index) >= _ENTRY_CACHE_SIZE:
                self._terms_by_index = {}
            terms = self._terms_by_index[index] = tuple(
                sorted(compute_terms(self.get_record(index), self.host))
            )
        return terms

    def iter_records(self) -> Iterator[CatalogRecord]:
        """Yield every entry, newest first, including the removed ones."""
        return map(self.get_record, range(len(self)))

    def find_indices(self, keys: Hashes) -> Ints:
        indices = np.full(len(keys), NO_ENTRY, np.int32)
        for segment, start in zip(self.segments, self._starts, strict=False):
            rows = segment.find_rows(keys)
            indices = np.where(rows >= 0, self._indices.take(rows + start), indices)
        return indices

    def find_term_indices(self, term: int) -> Ints:
        """Return the sorted indices of the entries that have `term`."""
        row_arrays = [segment.find_term_rows(term) for segment in self.segments]
        if sum(map(len, row_arrays)) < _MIN_CACHED_ROWS:
            return self._convert_rows(row_arrays)
        with self._lock:
            indices = self._term_cache.get(term)
        if indices is None:
            indices = self._convert_rows(row_arrays)
            with self._lock:
                self._term_cache[term] = indices
        return indices

    def _convert_rows(self, row_arrays: list[Ints]) -> Ints:
        """Return the sorted indices of the live entries among the given rows of each segment."""
        if len(row_arrays) == 1:
            indices = self._indices.take(row_arrays[0])
        else:
            rows = [rows + start for rows, start in zip(row_arrays, self._starts, strict=False)]
            indices = self._indices.take(np.concatenate([np.empty(0, np.int32), *rows]))
            indices = indices[indices != NO_ENTRY]
        indices.sort()
        return indices

    def count_published_since(self, time_s: float) -> int:
        """Return the number of entries published at or after `time_s`, which are the first ones."""
        return int(self._negated_times_s.searchsorted(-max(0, int(time_s)), "right"))

    def match_patterns(self, patterns: tuple[str, ...], indices: Ints) -> Bools:
        """Return a mask of the `indices` whose page matches any of `patterns`."""
        masks = [np.empty(0, bool), *(each.match_patterns(patterns, self.host) for each in self.segments)]
        return np.concatenate(masks).take(self._rows.take(indices))

    @cached_property
    def keys(self) -> Hashes:
        return self._concat_column("key", np.uint64).take(self._rows)

    @cached_property
    def texts(self) -> Texts:
        """[entries] As in `Entries.text`."""
        return self._concat_column("text", np.object_).take(self._rows)

    @cached_property
    def removed_mask(self) -> Bools:
        return self._concat_column("is_removed", np.bool_).take(self._rows)

    def _concat_column[T: np.generic](self, name: str, dtype: type[T]) -> np.typing.NDArray[T]:
        return np.concatenate([np.empty(0, dtype), *(getattr(each.entries, name) for each in self.segments)])

    @cached_property
    def _live_mask(self) -> Bools:
        """[rows of all segments] The entries that no later segment supersedes."""
        mask = np.ones(self._starts[-1], bool)
        for position, (segment, start) in enumerate(zip(self.segments, self._starts, strict=False)):
            for later_segment in self.segments[position + 1 :]:
                rows = segment.find_rows(later_segment.entries.key)
                mask[rows[rows >= 0] + start] = False
        return mask

    @cached_property
    def _entry_count(self) -> int:
        return int(np.count_nonzero(self._live_mask))

    @cached_property
    def _rows(self) -> Ints:
        """[entries] The row of each index, counted through all segments."""
        rows = np.flatnonzero(self._live_mask).astype(np.int32)
        times_s = (self._concat_column("published_at", np.int64) // SECOND + 1).astype(np.uint64)
        sort_keys = times_s << _TIE_BITS | self._concat_column("key", np.uint64) >> 64 - _TIE_BITS
        return rows.take((~sort_keys).take(rows).argsort())

    @cached_property
    def _indices(self) -> Ints:
        """The inverse of `_rows`, with `NO_ENTRY` for a superseded row."""
        indices = np.full(self._starts[-1], NO_ENTRY, np.int32)
        indices[self._rows] = np.arange(len(self._rows))
        return indices

    @cached_property
    def _negated_times_s(self) -> Ints:
        return -(self._concat_column("published_at", np.int64).take(self._rows) // SECOND)


_instances = WeakValueDictionary[tuple[object, ...], Catalog]()


def _decode_record(entries: Entries, row: int) -> CatalogRecord:
    page, title, attributes_json = entries.text[row].split("\t")
    published_at = entries.published_at.item(row)
    return CatalogRecord(
        page,
        title or None,
        None if published_at == UNPUBLISHED else published_at,
        attributes_json,
        entries.is_removed.item(row),
    )
