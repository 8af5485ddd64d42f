"""Keeps forgotten pages out of source records that precede their `forget`, whenever those are read."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np

from nextpage.arrays import Bools, Ints
from nextpage.bounded_cache import BoundedCache
from nextpage.ingest.page_views import PageViews
from nextpage.outcome import Outcome
from nextpage.storage.format.metadata import ForgetRecord
from nextpage.urls.patterns import PagePatterns


def discard_forgotten_pages(
    views: PageViews,
    source: str,
    offsets: Ints,
    timestamps_ms: Ints,
    forgotten_patterns: Mapping[str, ForgetRecord],
    default_host: str,
) -> PageViews:
    """Return `views` with the outcome `IGNORED` where the page was forgotten after the record was written.

    `offsets` and `timestamps_ms` have one value per row. A record precedes an order if either of them says so,
    since offsets can be reused and producers choose the timestamps.
    """
    if not len(views):
        return views
    min_timestamp_us = int(timestamps_ms.min()) * 1000
    forgotten_mask, whole_batch_patterns = np.zeros(len(views), bool), []
    for pattern, record in forgotten_patterns.items():
        end_offset = record.end_offsets.get(source, 0)
        if offsets[0] < end_offset or min_timestamp_us < record.ordered_at:
            earlier_mask = (offsets < end_offset) | (timestamps_ms * 1000 < record.ordered_at)
            if earlier_mask.all():
                whole_batch_patterns.append(pattern)
            else:
                forgotten_mask |= earlier_mask & _mark_matches(views, (pattern,), default_host)
    if whole_batch_patterns:
        forgotten_mask |= _mark_matches(views, tuple(whole_batch_patterns), default_host)
    if not forgotten_mask.any():
        return views
    outcome, page = views.outcome.copy(), views.page.copy()
    outcome[forgotten_mask & (outcome == Outcome.VIEW)], page[forgotten_mask] = Outcome.IGNORED, ""
    return replace(views, outcome=outcome, page=page)


def _mark_matches(views: PageViews, patterns: tuple[str, ...], default_host: str) -> Bools:
    return np.array(_create_matcher(patterns, default_host).get_many(views.page), bool)


@lru_cache(4)
def _create_matcher(patterns: tuple[str, ...], default_host: str) -> BoundedCache[str, bool]:
    matches_page = PagePatterns(patterns, default_host).matches_page
    return BoundedCache(lambda page: bool(page) and matches_page(page))
