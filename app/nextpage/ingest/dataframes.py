"""Builds page views from the columns of a DataFrame."""

from typing import Any

import numpy as np

from nextpage.arrays import Ints
from nextpage.config.traffic_options import TrafficOptions
from nextpage.errors import NextpageError
from nextpage.ingest.dates import AMBIGUOUS_TIME, INVALID_TIME, MISSING_TIME
from nextpage.ingest.files.external_sort import sort_by_time
from nextpage.ingest.page_view_builder import PageViewBuilder, RawColumns
from nextpage.ingest.page_views import PageViews
from nextpage.ingest.times import infer_date_order, parse_times
from nextpage.ingest.timestamp_imputer import TimestampImputer


def build_views_from_columns(
    visitor: Any, page: Any, time: Any, options: TrafficOptions, salt: int = 0
) -> PageViews:
    """Return one row per input row, sorted by time.

    Each column is a sequence, an array, or a pandas or polars series. If `time` is None, timestamps are
    imputed from the row order. Otherwise a row without a time is rejected.
    """
    visitors, pages = _convert_to_list(visitor), _convert_to_list(page)
    times = (
        np.full(len(pages), MISSING_TIME) if time is None else _parse_time_column(time, options.date_order)
    )
    if not len(visitors) == len(pages) == len(times):
        raise NextpageError(
            "the visitor, page and time columns differ in length: "
            f"{len(visitors):,}, {len(pages):,} and {len(times):,} rows"
        )
    raw_columns = RawColumns().append_rows(len(pages), visitor=visitors, page=pages)
    views = PageViewBuilder(options, salt).build_views(raw_columns, times)
    return sort_by_time(TimestampImputer().impute_times(views))


def _convert_to_list(column: Any) -> list[Any]:
    for method in ("tolist", "to_list", "to_pylist"):
        if hasattr(column, method):
            return list(getattr(column, method)())
    return list(column)


def _parse_time_column(column: Any, date_order: str | None) -> Ints:
    if str(getattr(column, "dtype", "")).lower().startswith("datetime"):
        times: Ints = np.asarray(column, "datetime64[us]").astype(np.int64)
        return np.maximum(times, INVALID_TIME)
    values = _convert_to_list(column)
    times = parse_times(values, date_order)
    if (times == AMBIGUOUS_TIME).any():
        if not (date_order := infer_date_order(values)):
            ambiguous_value = values[int((times == AMBIGUOUS_TIME).argmax())]
            raise NextpageError(
                f"the order of day and month in {ambiguous_value!r} is ambiguous; "
                "convert the time column to datetimes"
            )
        times = parse_times(values, date_order)
    return np.maximum(times, INVALID_TIME)
