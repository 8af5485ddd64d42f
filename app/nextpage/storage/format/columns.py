"""The stored column names of each kind of frame, in the order of the fields of its `Columns` class."""

from typing import Final

import numpy as np

from nextpage.arrays import Array, Columns, repeat_value

URL_VARIANTS: Final = ("name", "page", "host", "path")
URL_LOCATIONS: Final = ("location",)
PAGE_STATS: Final = ("views", "witnesses")
PAGE_SEQUENCE: Final = ("page",)
SORTED_RUN: Final = ("key", "page", "count", "score")
ADAM_STATE: Final = ("average", "weights", "momentum", "variance")
SAMPLE_HEADERS: Final = ("lot", "target", "length")
INTEGERS: Final = ("value",)
PAGE_VIEWS: Final[tuple[str, ...]] = (
    "outcome",
    "time",
    "visitor",
    "witness",
    "session",
    "page",
    "address",
    "referrer",
    "sequence",
    "clock_skew_ms",
    "is_new_tab",
)
BUFFERED_VIEWS: Final = (*PAGE_VIEWS, "lane", "seen_at")

OFFSET: Final = "offset"
"""The column that an event batch has before those of `PAGE_VIEWS`."""

COLUMN_DEFAULTS: Final[dict[str, Array]] = {
    "session": np.zeros((), np.uint32),
    "address": np.zeros((), np.uint32),
    "referrer": np.zeros((), np.uint64),
    "sequence": np.zeros((), np.uint32),
    "clock_skew_ms": np.zeros((), np.int32),
    "is_new_tab": np.zeros((), np.bool_),
    "day": np.zeros((), np.int32),
    "referrer_page": np.full((), -1, np.int32),
    "referrer_rank": np.zeros((), np.uint8),
}
"""The value of every row in a column that a frame or a message omits. Format 1 lacks most of these."""


def get_stored_columns(rows: Columns) -> dict[str, Array]:
    """Return the arrays of `rows` by their stored names."""
    return dict(zip(rows.stored_names, rows.get_columns().values(), strict=True))


def omit_default_columns(columns: dict[str, Array]) -> dict[str, Array]:
    """Return `columns` without those that `build_columns` restores."""

    def is_default(column: Array, default: Array | None) -> bool:
        return default is not None and column.dtype == default.dtype and bool((column == default).all())

    return {
        name: column for name, column in columns.items() if not is_default(column, COLUMN_DEFAULTS.get(name))
    }


def build_columns[C: Columns](kind: type[C], stored: dict[str, Array]) -> C:
    """Return the instance of `kind` for arrays that are keyed by stored name."""
    row_count = len(next(iter(stored.values())))
    return kind(
        *(
            stored[name] if name in stored else repeat_value(COLUMN_DEFAULTS[name], row_count)
            for name in kind.stored_names
        )
    )
