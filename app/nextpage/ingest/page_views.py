"""A columnar batch of normalized records."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nextpage.arrays import Array, Bools, Columns, Hashes, Ints, Texts
from nextpage.outcome import Outcome
from nextpage.storage.format import columns as stored_columns

TIE_BREAK_FLAG = 1 << 31
"""Marks a `PageViews.sequence` from an export's ordering column, which may restart and only orders equal times."""
_OPTIONAL_COLUMN_DTYPES = {
    "session": np.uint32,
    "address": np.uint32,
    "referrer": np.uint64,
    "sequence": np.uint32,
    "clock_skew_ms": np.int32,
    "is_new_tab": np.bool_,
}


@dataclass(frozen=True, eq=False)
class PageViews(Columns):
    """One row per record. Where `outcome` is not `VIEW`, `page` is "" and the other columns are undefined.

    The exception is a request for a page that failed with 404 or 410: an `ERROR` row with its `page` and `time`.
    """

    stored_names = stored_columns.PAGE_VIEWS

    outcome: NDArray[np.uint8]
    time: Ints
    """Microseconds since the epoch, as int64."""
    visitor: Hashes
    """A salted hash of the visitor ID."""
    witness: NDArray[np.uint16]
    """A nonzero hash of the client address, or else of the visitor. Distinguishes a page's first five visitors."""
    session: NDArray[np.uint32]
    """A hash of the record's session label, or 0 if it has none."""
    page: Texts
    """The URL variant, without secrets, tracking parameters, fragment or control characters."""
    address: NDArray[np.uint32]
    """A 24-bit hash of the client address of an event from the public port, or else 0. Its influence is bounded."""
    referrer: Hashes
    """The `hash_page_key` of the same-site page that the visitor came from, or 0 if it is unknown."""
    sequence: NDArray[np.uint32]
    """Orders one visitor's views, from 1, or 0 if the record has no sequence number. See `TIE_BREAK_FLAG`."""
    clock_skew_ms: NDArray[np.int32]
    """How far the record's own time was ahead of `time`. Order and pauses within a session follow that clock."""
    is_new_tab: NDArray[np.bool_]
    """Whether the view is the first of a browser tab that was opened from `referrer`."""

    @classmethod
    def from_columns(cls, outcome: Array, time: Ints, visitor: Hashes, page: Texts, **columns: Array) -> Self:
        """Return rows in which each column that is not given has its default."""
        for name, dtype in _OPTIONAL_COLUMN_DTYPES.items():
            if name not in columns:
                columns[name] = np.zeros(len(time), dtype)
        witness = columns.pop("witness") if "witness" in columns else compute_witnesses(visitor)
        return cls(outcome=outcome, time=time, visitor=visitor, witness=witness, page=page, **columns)

    @classmethod
    def empty(cls) -> Self:
        return cls.from_outcome(0, Outcome.VIEW)

    @classmethod
    def from_outcome(cls, row_count: int, outcome: Outcome) -> Self:
        """Return `row_count` rows with `outcome`, and default values in the other columns."""
        return cls.from_columns(
            np.full(row_count, outcome, np.uint8),
            np.zeros(row_count, np.int64),
            np.zeros(row_count, np.uint64),
            np.full(row_count, "", object),
        )

    def select_accepted(self) -> Self:
        """Return the rows whose outcome is `VIEW`."""
        return self.take(self.outcome == Outcome.VIEW) if self.outcome.any() else self

    def mark_failures(self) -> Bools:
        """Return a mask of the requests for a page that failed with 404 or 410."""
        mask: Bools = (self.outcome == Outcome.ERROR) | (self.outcome == Outcome.FAILURE_NOTICE)
        if mask.any():
            mask[mask] = self.page[mask] != ""
        return mask

    def count_drops(self) -> Counter[str]:
        """Count the skipped and rejected rows by label, such as `skipped.bot`."""
        counts = np.bincount(self.outcome, minlength=Outcome.FAILURE_NOTICE + 1).tolist()
        counts[Outcome.FAILURE_NOTICE] = 0
        return Counter({Outcome(code).label: count for code, count in enumerate(counts) if code and count})


def compute_witnesses(hashes: Hashes) -> Array:
    """Truncate `hashes` to the nonzero 16-bit values of `PageViews.witness`."""
    return np.maximum(hashes.astype(np.uint16), 1)
