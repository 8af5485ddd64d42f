"""A page's location: its position in the site's URL hierarchy, and in a series of numbered URLs.

A section is a prefix of a URL's segments, so `/sport` and `/sport/tennis` are in the section `/sport`. A series is
the URLs that differ only in their numbers, such as `/docs/part-1` and `/docs/part-2`.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self

import numpy as np
from xxhash import xxh32_intdigest

from nextpage.arrays import Bools, Columns, Ints
from nextpage.sessions.paths import Paths
from nextpage.storage.format import columns as stored_columns
from nextpage.urls.canonical import canonicalize_url

MAX_SECTION_DEPTH = 4
SERIES_FIELD, NUMBER_FIELD = MAX_SECTION_DEPTH, MAX_SECTION_DEPTH + 1
LOCATION_SIZE = NUMBER_FIELD + 1
"""A location has the hash of each of its sections from the outermost, the hash of its series, and its last number.

The fields are uint32, and 0 where a URL has no such section or no number. The hashes are stored.
"""

_NO_LOCATIONS = np.empty((0, LOCATION_SIZE), np.uint32)
_split_at_numbers = re.compile(rb"([0-9]{1,9})").split


@dataclass(frozen=True, eq=False)
class UrlLocations(Columns):
    """Rows are aligned with those of `UrlVariants`."""

    stored_names = stored_columns.URL_LOCATIONS

    location: Ints
    """[rows, LOCATION_SIZE]"""


@dataclass(frozen=True, eq=False)
class LocatedPaths(Paths):
    """Paths whose current page keeps its location even if it is `UNKNOWN_PAGE`."""

    unknown_locations: Ints | None = None
    """[paths, LOCATION_SIZE] The location of each path's last page if that is unknown, and otherwise 0."""

    def take(self, paths: Ints | Bools | slice) -> Self:
        locations = None if self.unknown_locations is None else self.unknown_locations[paths]
        return replace(super().take(paths), unknown_locations=locations)


def get_unknown_locations(paths: Paths) -> Ints:
    """Return `LocatedPaths.unknown_locations`, or an array with no rows if `paths` has none."""
    locations = paths.unknown_locations if isinstance(paths, LocatedPaths) else None
    return _NO_LOCATIONS if locations is None else locations


def compute_locations(url_variants: Iterable[str], default_host: str) -> Ints:
    """Return [len(url_variants), LOCATION_SIZE]. All variants of a page have the same location.

    >>> first, second = compute_locations(["/docs/part-1", "/docs/part-2"], "")
    >>> (first == second).tolist(), int(second[NUMBER_FIELD])
    ([True, False, True, True, True, False], 2)
    """
    locations = (_compute_location(*canonicalize_url(name, default_host)) for name in url_variants)
    return np.fromiter(chain.from_iterable(locations), np.uint32).reshape(-1, LOCATION_SIZE)


def _compute_location(host: str, target: str) -> list[int]:
    location, encoded_target = [0] * LOCATION_SIZE, target.encode().strip(b"/")
    if not encoded_target:
        return location
    host_hash = section_hash = xxh32_intdigest(host.encode())
    for depth, segment in enumerate(encoded_target.replace(b"?", b"/").split(b"/")[:MAX_SECTION_DEPTH]):
        location[depth] = section_hash = xxh32_intdigest(segment, section_hash) or 1
    if len(parts := _split_at_numbers(encoded_target)) > 1:
        location[SERIES_FIELD] = xxh32_intdigest(b"0".join(parts[::2]), host_hash) or 1
        location[NUMBER_FIELD] = int(parts[-2])
    return location
