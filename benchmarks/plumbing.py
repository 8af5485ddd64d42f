"""Compares the hand-written cache and timestamp parser with libraries: `python -m benchmarks.plumbing`.

Each library replaces one component of `RecordDecoder`, and must give the same page views. Times are CPU time
for decoding, the minimum of several interleaved runs after a warm-up.
"""

import argparse
import time
import timeit
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import datetime
from functools import partial
from typing import Any
from unittest.mock import patch

import cachetools
import ciso8601
import dateutil.parser
import numpy as np
import pandas as pd

from nextpage.arrays import SECOND, Ints
from nextpage.cli.output import print_table
from nextpage.config.traffic_options import TrafficOptions
from nextpage.ingest import page_view_builder
from nextpage.ingest.decoder import RecordDecoder
from nextpage.ingest.page_views import PageViews
from nextpage.ingest.parsers import access_log
from nextpage.simulation.event_formatter import EventFormatter
from nextpage.simulation.generator import SimulatedSite, simulate_traffic
from nextpage.urls import page_normalizer

SEED = 41
PAGE_COUNT = 2000
BATCH_SIZE = 10_000

type Variant = Callable[[], AbstractContextManager[object]]
"""Patches a library into the decoder for the duration of a `with` block."""


class CachetoolsCache(cachetools.LRUCache):
    """The interface of `BoundedCache`, with enough capacity that nothing is evicted."""

    def __init__(self, compute_value: Callable[[str], Any]) -> None:
        super().__init__(1 << 20)
        self._compute_value = compute_value

    def __missing__(self, key: str) -> Any:
        self[key] = value = self._compute_value(key)
        return value

    def get_many(self, keys: Iterable[str]) -> list[Any]:
        return list(map(self.__getitem__, keys))


def parse_individually(
    parse_datetime: Callable[[str], datetime], values: Sequence[str], _: str | None
) -> Ints:
    seconds = np.fromiter(map(datetime.timestamp, map(parse_datetime, values)), np.float64, len(values))
    return np.rint(seconds * SECOND).astype(np.int64)


def parse_with_pandas(time_format: str, values: Sequence[str], _: str | None) -> Ints:
    return pd.to_datetime(values, format=time_format, utc=True).as_unit("us").asi8


@contextmanager
def replace_caches() -> Iterator[None]:
    with (
        patch.object(page_normalizer, "_PageCache", CachetoolsCache),
        patch.object(page_view_builder, "BoundedCache", CachetoolsCache),
        patch.object(access_log, "BoundedCache", CachetoolsCache),
    ):
        yield


def replace_time_parser(parse_times: Callable[[Sequence[str], str | None], Ints]) -> Variant:
    return partial(patch.object, page_view_builder, "parse_times", parse_times)


CACHE_VARIANTS: dict[str, Variant] = {"nextpage": nullcontext, "cachetools.LRUCache": replace_caches}
VARIANTS_BY_FORMAT = {
    "events": {
        **CACHE_VARIANTS,
        "ciso8601": replace_time_parser(partial(parse_individually, ciso8601.parse_datetime)),
        "pandas.to_datetime": replace_time_parser(partial(parse_with_pandas, "ISO8601")),
        "dateutil": replace_time_parser(partial(parse_individually, dateutil.parser.parse)),
    },
    # ciso8601 and dateutil cannot parse an access log's timestamps.
    "log": {
        **CACHE_VARIANTS,
        "pandas.to_datetime": replace_time_parser(partial(parse_with_pandas, "%d/%b/%Y:%H:%M:%S %z")),
    },
}


def measure_decoding(records: list[bytes]) -> tuple[float, PageViews]:
    """Return the CPU microseconds per record with warm caches, and the decoded page views."""
    decoder = RecordDecoder(TrafficOptions(), 1)
    batches = [records[start : start + BATCH_SIZE] for start in range(0, len(records), BATCH_SIZE)]

    def decode_batch(batch: list[bytes]) -> PageViews:
        return decoder.decode_records(batch, np.full(len(batch), -1), 2**62, 0)

    views = list(map(decode_batch, batches))
    # `timeit` disables the garbage collector, whose pauses would exceed the differences being measured.
    timings = (
        timeit.timeit(partial(decode_batch, batch), timer=time.process_time, number=1) for batch in batches
    )
    return sum(timings) / len(records) * 1e6, PageViews.concat(views)


def compare_variants(
    record_format: str, event_count: int, run_count: int
) -> list[tuple[str, str, float, float]]:
    formatter = EventFormatter(SimulatedSite(PAGE_COUNT), record_format)
    traffic = simulate_traffic(event_count, SEED, PAGE_COUNT, rate=200)
    records = [line for views in traffic for line in formatter.format_lines(views)]
    _, expected = measure_decoding(records)
    variants = VARIANTS_BY_FORMAT[record_format]
    best_times = dict.fromkeys(variants, float("inf"))
    for _ in range(run_count):
        for name, apply_variant in variants.items():
            with apply_variant():
                microseconds, views = measure_decoding(records)
            np.testing.assert_equal(views.get_columns(), expected.get_columns(), name)
            best_times[name] = min(best_times[name], microseconds)
    baseline = best_times["nextpage"]
    return [(record_format, name, best_time, best_time / baseline) for name, best_time in best_times.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=25)
    arguments = parser.parse_args()
    rows = [
        row
        for record_format in VARIANTS_BY_FORMAT
        for row in compare_variants(record_format, arguments.events, arguments.runs)
    ]
    title = f"Decoding {arguments.events:,} records in batches of {BATCH_SIZE:,}"
    print_table(["format", "variant", "µs per record", "ratio"], rows, title)


if __name__ == "__main__":
    main()
