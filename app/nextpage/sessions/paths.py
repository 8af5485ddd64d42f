"""A ragged array of page id sequences."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, Self

import numpy as np

from nextpage.arrays import Array, Bools, Columns, Ints, concat_ranges, mark_first_occurrences
from nextpage.storage.format import columns as stored_columns

UNKNOWN_PAGE = -1
"""The id that a query's path uses for a page that is not in the vocabulary."""


@dataclass(frozen=True, eq=False)
class PageSequence(Columns):
    """The `pages` of `Paths`, as a frame."""

    stored_names = stored_columns.PAGE_SEQUENCE

    page: Ints


@dataclass(frozen=True, eq=False)
class Paths:
    """Variable-length sequences of page ids, stored as two flat arrays.

    >>> paths = Paths.from_lists([[4, 7, 4], [2]])
    >>> paths.position.tolist(), paths.drop_revisits().tolist()
    ([0, 1, 2, 0], [[4, 7], [2]])
    """

    pages: Ints
    """[pages] The concatenated page ids of all paths."""
    lengths: Ints
    """[paths]"""

    @classmethod
    def from_lists(cls, paths: Sequence[Sequence[int]]) -> Self:
        lengths = np.fromiter(map(len, paths), np.int64, len(paths))
        return cls(np.fromiter(chain.from_iterable(paths), np.int32), lengths)

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        parts = parts or [cls.from_lists([])]
        return cls(
            np.concatenate([part.pages for part in parts]), np.concatenate([part.lengths for part in parts])
        )

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> Ints:
        """[paths] The offset of each path in `pages`."""
        starts: Ints = self.lengths.cumsum() - self.lengths
        return starts

    @cached_property
    def path_index(self) -> Ints:
        """[pages] The index of the path that each page belongs to."""
        return np.arange(len(self)).repeat(self.lengths)

    @cached_property
    def position(self) -> Ints:
        """[pages] Each page's zero-based index within its path."""
        return np.arange(len(self.pages)) - self.starts.repeat(self.lengths)

    def take(self, paths: Ints | Bools | slice) -> Self:
        lengths = self.lengths[paths]
        return type(self)(self.pages.take(concat_ranges(self.starts[paths], lengths)), lengths)

    def take_prefixes(self, ends: Ints) -> Self:
        """Return, for each of the indices `ends` into `pages`, the pages that precede it in its path."""
        lengths = self.position[ends]
        return type(self)(self.pages.take(concat_ranges(ends - lengths, lengths)), lengths)

    def take_suffixes(self, max_length: int | Ints) -> Self:
        """Return the last `max_length` pages of each path."""
        lengths = np.minimum(self.lengths, max_length)
        return type(self)(self.pages.take(concat_ranges(self.lengths.cumsum() - lengths, lengths)), lengths)

    def filter_pages(self, mask: Bools) -> Self:
        """Keep the entries of `pages` where `mask` is true. A path may become empty."""
        return type(self)(self.pages[mask], np.bincount(self.path_index[mask], minlength=len(self)))

    def contains_pages(self, path_indices: Ints, pages: Ints) -> Bools:
        """Return, for each i, whether path `path_indices[i]` contains `pages[i]`."""
        # The sentinel -2 matches no query, and keeps the array from being empty.
        sorted_keys = np.sort(np.append((self.path_index << 32) + self.pages, -2))
        query_keys = (path_indices << 32) + pages
        match_mask: Bools = sorted_keys.take(sorted_keys.searchsorted(query_keys), mode="clip") == query_keys
        return match_mask

    def drop_revisits(self) -> Self:
        """Keep only the first occurrence of each page in each path."""
        return self.filter_pages(mark_first_occurrences(self.path_index, self.pages))

    def to_kernel_arrays(self) -> tuple[Ints, Ints]:
        """Return `pages` as int32 and `lengths` as int64, the only dtypes that kernels are compiled for."""
        return np.ascontiguousarray(self.pages, np.int32), np.ascontiguousarray(self.lengths, np.int64)

    def tolist(self, names: Array | None = None) -> list[list[Any]]:
        """Return each path as a list of page ids, or of `names[page_id]` if `names` is given."""
        values = (self.pages if names is None else names[self.pages]).tolist()
        return [values[start:end] for start, end in pairwise([0, *self.lengths.cumsum().tolist()])]
