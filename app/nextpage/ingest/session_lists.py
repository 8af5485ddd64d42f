"""Builds page views from in-memory sessions, each a list of pages."""

from collections.abc import Iterable, Iterator, Mapping, Set
from itertools import chain, islice
from typing import Any

import numpy as np

from nextpage.arrays import concat_ranges
from nextpage.config.traffic_options import TrafficOptions
from nextpage.errors import NextpageError
from nextpage.ingest.files.external_sort import sort_batches_by_time
from nextpage.ingest.page_view_builder import PageViewBuilder
from nextpage.ingest.page_views import PageViews
from nextpage.ingest.timestamp_imputer import compute_synthetic_times
from nextpage.outcome import Outcome

_SESSION_BATCH_SIZE = 10_000
_USAGE_HINT = 'expected a list of sessions, each a list of pages, such as [["/", "/news"], ["/", "/sport"]]'


def build_views_from_lists(
    sessions: Any, options: TrafficOptions, salt: int = 0, first_session_index: int = 0
) -> Iterator[PageViews]:
    """Return batches in time order, with the synthetic timestamps that a `.seq` file would get.

    Sessions are numbered from `first_session_index`. All of them are read and validated before the first
    batch is yielded, so invalid input raises `NextpageError` before any output.
    """
    if not _is_list_like(sessions):
        raise NextpageError(f"sessions: {_USAGE_HINT}")
    builder = PageViewBuilder(options, salt)
    return sort_batches_by_time(_build_batches(iter(sessions), builder, first_session_index))


def _build_batches(
    sessions: Iterator[Any], builder: PageViewBuilder, next_session_index: int
) -> Iterator[PageViews]:
    read_count = 0
    while batch := list(islice(sessions, _SESSION_BATCH_SIZE)):
        batch = [
            session if type(session) is list else _convert_session(session, read_count + index)
            for index, session in enumerate(batch)
        ]
        lengths = np.fromiter(map(len, batch), np.int64, len(batch))
        raw_pages = list(chain.from_iterable(batch))
        page, outcome = builder.normalize_pages(raw_pages)
        if (rejected_mask := outcome >= Outcome.BAD_JSON).any():
            row = int(rejected_mask.argmax())
            input_index = read_count + lengths.cumsum().searchsorted(row, "right")
            raise NextpageError(
                f"session {input_index}: {repr(raw_pages[row])[:40]} is empty, too long or not a page; "
                "expected a string or an integer"
            )
        page[outcome != 0] = ""
        lengths = lengths[lengths > 0]
        session_indices = np.arange(next_session_index, next_session_index + len(lengths))
        visitor = builder.hash_strings([f"\0{index}" for index in session_indices.tolist()]).repeat(lengths)
        click_indices = concat_ranges(np.zeros_like(lengths), lengths)
        time = compute_synthetic_times(session_indices.repeat(lengths), click_indices)
        yield PageViews.from_columns(outcome, time, visitor, page)
        next_session_index += len(lengths)
        read_count += len(batch)


def _convert_session(session: Any, input_index: int) -> list[Any]:
    if not _is_list_like(session) or isinstance(session, Set):
        raise NextpageError(f"session {input_index} is a {type(session).__name__}: {_USAGE_HINT}")
    return list(session)


def _is_list_like(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
