"""The common output of the readers for every file format, before and after normalization."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from xxhash import xxh3_64_intdigest

from nextpage.arrays import Bools, Hashes, Ints, Texts
from nextpage.ingest.page_view_builder import RawColumns
from nextpage.ingest.page_views import PageViews


@dataclass(frozen=True)
class RawBatch:
    """Records in file order, whose fields have been extracted but not validated."""

    columns: RawColumns
    line_numbers: Sequence[int] | Ints
    get_record_hashes: Callable[[], Hashes]
    raw_records: Sequence[bytes] | None = None


@dataclass(frozen=True)
class RecordBatch:
    """Records in file order, one per row. Empty when a followed file has no new data."""

    views: PageViews
    line_numbers: Sequence[int] | Ints
    get_raw_visitors: Callable[[], Texts]
    """Returns each row's visitor ID as written in the file, before hashing."""
    get_record_hashes: Callable[[], Hashes]
    """Returns an unsalted hash of each row's record. File cursors store these, so they must never change."""
    raw_records: Sequence[bytes] | None = None
    """Each row's bytes, for rejection messages. None for tables and `.seq` files."""
    is_newest_first: bool | None = False
    """Whether the file is in descending time order. None until it has had two different times."""

    def select_rows(self, mask: Bools) -> RecordBatch:
        return replace(
            self,
            views=self.views.take(mask),
            line_numbers=np.asarray(self.line_numbers)[mask],
            get_raw_visitors=lambda: self.get_raw_visitors()[mask],
            get_record_hashes=lambda: self.get_record_hashes()[mask],
            raw_records=self.raw_records and list(compress(self.raw_records, mask.tolist())),
        )


def hash_records(records: Iterable[bytes]) -> Hashes:
    return np.fromiter(map(xxh3_64_intdigest, records), np.uint64)


def combine_hashes(hashes: Hashes, numbers: Ints) -> Hashes:
    """Hash each pair of `hashes` and `numbers`, with the finalizer of SplitMix64."""
    mixed = hashes + numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ mixed >> 27) * np.uint64(0x94D049BB133111EB)
    result: Hashes = mixed ^ mixed >> 31
    return result


EMPTY_RAW_BATCH = RawBatch(RawColumns(), [], lambda: np.empty(0, np.uint64))
EMPTY_BATCH = RecordBatch(PageViews.empty(), [], lambda: np.empty(0, object), lambda: np.empty(0, np.uint64))
