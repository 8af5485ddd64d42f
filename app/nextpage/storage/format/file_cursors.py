"""The stored form of file cursors, in the state file of `serve` and on `NS.meta` for `replay`."""

from msgspec import Struct, field


class Segment(Struct, frozen=True, array_like=True):
    """Identifies consecutive records by their content, wherever they are in a file."""

    first_hash: int
    """The 64-bit hash of the first record."""
    record_count: int
    checksum: int
    """The sum of all the records' hashes, modulo 2**64."""


class FileCursor(Struct, frozen=True):
    """The page views in `segments` with `since <= time < until` have been consumed. Times are microseconds."""

    cursor_id: str = field(name="id")
    segments: tuple[Segment, ...] = field(name="segments")
    since: int = field(name="since")
    until: int = field(name="until")
    opened_at: int = field(name="opened_at")
    """When reading started. The oldest cursors are evicted first."""


type PrefixCursor = tuple[int, str, int]
"""Format 1's cursor: the size and digest of a file's first bytes, and the number of records consumed."""
