"""Finds pages by section and by series, for a current page that has too few transitions of its own.

The index is derived from the pages' locations and decayed views, so it adds no count to the model.
"""

from math import log
from typing import NamedTuple

import numpy as np

from nextpage.arrays import Floats, Hashes, Ints
from nextpage.jit import kernel, noalloc_kernel
from nextpage.ranking.blend.candidate_entries import CandidateEntries, set_entry
from nextpage.sessions.paths import UNKNOWN_PAGE
from nextpage.sessions.url_locations import MAX_SECTION_DEPTH, NUMBER_FIELD, SERIES_FIELD
from nextpage.storage.format.features import URL_FEATURES

PAGES_PER_SECTION = 12
SERIES_RADIUS = 2
"""The number of pages that are retrieved on each side of the current page in its series."""
MAX_URL_ENTRIES = 2 * (PAGES_PER_SECTION + 1) + 2 * SERIES_RADIUS + 1
_MAX_SERIES_DISTANCE = 100
_SERIES_PROXIMITIES = np.log1p(_MAX_SERIES_DISTANCE / np.arange(1, _MAX_SERIES_DISTANCE + 1))
_LIFT, _ASCENT, _DESCENT, _SERIES_NEXT, _SERIES_PREVIOUS = map(
    URL_FEATURES.index, ("section_lift", "url_ascent", "url_descent", "series_next", "series_previous")
)
_HASH_SHIFT = np.uint64(32)


class UrlIndex(NamedTuple):
    """Covers the pages that have views. It depends on page keys, and not on page ids."""

    locations: Ints
    """[page ids + 1, LOCATION_SIZE]"""
    section_keys: Hashes
    """Sorted, with one entry for each page in each of its sections: section hash << 32 | rank by views."""
    section_pages: Ints
    cumulative_views: Floats
    """[section entries + 1]: the prefix sums of the decayed views of `section_pages`."""
    total_views: float
    series_keys: Hashes
    """Sorted, with one entry for each numbered page: series hash << 32 | number."""
    series_pages: Ints


def build_url_index(locations: Ints, views: Floats, page_keys: Hashes) -> UrlIndex:
    """The arguments are indexed by page id, with a last element for `UNKNOWN_PAGE`."""
    pages = np.flatnonzero(views > 0)
    # The bits of a positive float32 have the order of its value.
    view_bits = (~views.take(pages).astype(np.float32).view(np.uint32)).astype(np.uint64)
    pages = pages.take(np.argsort(view_bits << _HASH_SHIFT | page_keys.take(pages) >> _HASH_SHIFT))
    pages, page_locations = pages.astype(np.int32), locations.take(pages, axis=0)
    hashes = page_locations[:, :MAX_SECTION_DEPTH].ravel()
    indices = np.flatnonzero(hashes).view(np.uint64)
    section_keys = np.sort(
        hashes.take(indices).astype(np.uint64) << _HASH_SHIFT | indices // MAX_SECTION_DEPTH
    )
    section_pages = pages.take(section_keys.astype(np.uint32))
    ranks = np.flatnonzero(page_locations[:, SERIES_FIELD])
    series_keys = page_locations[ranks, SERIES_FIELD].astype(np.uint64) << _HASH_SHIFT
    series_keys |= page_locations[ranks, NUMBER_FIELD]
    order = np.argsort(series_keys)  # Equal keys have an order that depends only on the ranks.
    return UrlIndex(
        locations=locations,
        section_keys=section_keys,
        section_pages=section_pages,
        cumulative_views=np.append(0.0, views.take(section_pages).cumsum()),
        total_views=float(views.take(pages).sum()),
        series_keys=series_keys.take(order),
        series_pages=pages.take(ranks.take(order)),
    )


@kernel
def get_current_location(index: UrlIndex, path: Ints, unknown_locations: Ints, path_index: int) -> Ints:
    """Return the location of the last page of `path`. `unknown_locations` is from `get_unknown_locations`."""
    has_unknown_location = path[-1] == UNKNOWN_PAGE and len(unknown_locations) > 0
    location: Ints = unknown_locations[path_index] if has_unknown_location else index.locations[path[-1]]
    return location


@noalloc_kernel
def add_section_entries(
    index: UrlIndex, location: Ints, entries: CandidateEntries, entry_count: int, output_ranges: Ints
) -> int:
    """Append the top pages of the two innermost sections of `location` that add a page. Returns `entry_count`.

    The entries have the pages' decayed views, and their start and end are written to `output_ranges[:2]`.
    """
    section_count, inner_size = 0, 0
    for depth in range(MAX_SECTION_DEPTH - 1, -1, -1):
        start, end = _find_section(index, location[depth])
        is_leaf = depth + 1 < MAX_SECTION_DEPTH and not location[depth + 1]
        if section_count == 2 or end - start <= max(inner_size, int(is_leaf)):
            continue
        output_ranges[section_count, 0], top_end = entry_count, min(end, start + PAGES_PER_SECTION)
        for entry in range(start, top_end):
            views = index.cumulative_views[entry + 1] - index.cumulative_views[entry]
            set_entry(entries, entry_count, index.section_pages[entry], views, 0)
            entry_count += 1
        remaining_views = index.cumulative_views[end] - index.cumulative_views[top_end]
        set_entry(entries, entry_count, UNKNOWN_PAGE, remaining_views, 0)
        output_ranges[section_count, 1] = entry_count = entry_count + 1
        section_count, inner_size = section_count + 1, end - start
    return entry_count


@noalloc_kernel
def add_series_entries(
    index: UrlIndex, location: Ints, entries: CandidateEntries, entry_count: int, output_range: Ints
) -> int:
    """Append the pages whose numbers are nearest to that of `location` in its series. Returns `entry_count`."""
    output_range[0] = entry_count
    if location[SERIES_FIELD]:
        series, keys = np.uint64(location[SERIES_FIELD]), index.series_keys
        key = series << _HASH_SHIFT | np.uint64(location[NUMBER_FIELD])
        lower_end = _bisect_left(keys, key)
        upper_start = lower_end + int(lower_end < len(keys) and keys[lower_end] == key)
        for entry in range(max(0, lower_end - SERIES_RADIUS), min(len(keys), upper_start + SERIES_RADIUS)):
            if keys[entry] >> _HASH_SHIFT == series:
                set_entry(entries, entry_count, index.series_pages[entry], 1.0, 0)
                entry_count += 1
    output_range[1] = entry_count
    return entry_count


@noalloc_kernel
def write_url_features(index: UrlIndex, origin: Ints, pages: Ints, features: Floats, offset: int) -> None:
    """Write the `URL_FEATURES` of each of `pages`, relative to the location `origin`.

    They go to the zeroed `features[:, offset:]`, which has a row for each of `pages`.
    """
    origin_depth = _get_depth(origin)
    for depth in range(origin_depth):
        lift = -1.0
        for row, page in enumerate(pages):
            if index.locations[page, depth] == origin[depth]:
                if lift < 0:
                    start, end = _find_section(index, origin[depth])
                    section_views = index.cumulative_views[end] - index.cumulative_views[start]
                    lift = log(1 + index.total_views / (section_views + 1))
                features[row, offset + _LIFT] = lift
                features[row, offset + _ASCENT] = 4 / (origin_depth - depth)
                features[row, offset + _DESCENT] = 4 / (_get_depth(index.locations[page]) - depth)
    if origin[SERIES_FIELD]:
        for row, page in enumerate(pages):
            distance = np.int64(index.locations[page, NUMBER_FIELD]) - np.int64(origin[NUMBER_FIELD])
            is_in_series = index.locations[page, SERIES_FIELD] == origin[SERIES_FIELD]
            if is_in_series and 0 < abs(distance) <= _MAX_SERIES_DISTANCE:
                feature = _SERIES_NEXT if distance > 0 else _SERIES_PREVIOUS
                features[row, offset + feature] = _SERIES_PROXIMITIES[abs(distance) - 1]


@noalloc_kernel
def _get_depth(location: Ints) -> int:
    depth = 0
    for field in range(MAX_SECTION_DEPTH):
        depth += int(location[field] != 0)
    return depth


@noalloc_kernel
def _find_section(index: UrlIndex, section_hash: np.uint32) -> tuple[int, int]:
    """Return the start and end of the section's entries."""
    if not section_hash:
        return 0, 0
    key = np.uint64(section_hash) << _HASH_SHIFT
    return _bisect_left(index.section_keys, key), _bisect_left(
        index.section_keys, key | np.uint64(0xFFFFFFFF)
    )


@noalloc_kernel
def _bisect_left(keys: Hashes, key: np.uint64) -> int:
    return int(np.searchsorted(keys, key))
