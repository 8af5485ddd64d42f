"""Compares the JSON array splitter with ijson: `python -m benchmarks.json_arrays [--events N]`.

The input is simulated traffic, held in memory. Times are CPU time, the best of five interleaved runs.
Two outputs are timed: a dict per record (the splitter plus orjson), and the page views that ingestion needs.
For the latter, the splitter's raw records go through `RecordParser`, and ijson's dicts through the same column
extraction. ijson has the easier task: it assumes one schema for all records, and tracks no line numbers.
"""

import argparse
import io
import time
from collections.abc import Callable, Iterator
from itertools import batched
from operator import itemgetter
from typing import Any

import ijson
import orjson

from nextpage.cli.output import print_table
from nextpage.config.traffic_options import TrafficOptions
from nextpage.ingest.files.chunks import CHUNK_BYTES
from nextpage.ingest.files.json_arrays import split_json_values
from nextpage.ingest.page_view_builder import PageViewBuilder, RawColumns
from nextpage.ingest.page_views import PageViews
from nextpage.ingest.parsers.access_log import AccessLogParser
from nextpage.ingest.parsers.extraction import extract_columns
from nextpage.ingest.parsers.field_mapping import resolve_field_mapping
from nextpage.ingest.parsers.record_parser import RecordParser
from nextpage.simulation.event_formatter import EventFormatter
from nextpage.simulation.generator import SimulatedSite, simulate_traffic

SEED = 41
PAGE_COUNT = 2000
RUN_COUNT = 5
IJSON_BATCH_SIZE = 400
"""The batch size of `RecordParser`."""
VIEW_BATCH_SIZE = 6000
"""About one chunk of native events."""
OPTIONS = TrafficOptions()

type Reader = Callable[[bytes], Iterator[Any]]


def build_json_array(shape: str, event_count: int) -> bytes:
    formatter = EventFormatter(SimulatedSite(PAGE_COUNT), shape)
    batches = map(formatter.format_lines, simulate_traffic(event_count, SEED, PAGE_COUNT))
    return b"[" + b",".join(line for lines in batches for line in lines) + b"]"


def split_records(content: bytes) -> Iterator[list[bytes]]:
    file = io.BytesIO(content)
    for records, _ in split_json_values(iter(lambda: file.read(CHUNK_BYTES), b""), in_array=True):
        yield records


def read_dicts_with_splitter(content: bytes) -> Iterator[Any]:
    for records in split_records(content):
        yield from map(orjson.loads, records)


def read_dicts_with_ijson(content: bytes) -> Iterator[Any]:
    """Use ijson's C backend, with floats instead of decimals."""
    return ijson.get_backend("yajl2_c").items(io.BytesIO(content), "item", use_float=True)


def read_views_with_splitter(content: bytes) -> Iterator[PageViews]:
    parser, builder = RecordParser(OPTIONS), PageViewBuilder(OPTIONS, 0)
    for records in split_records(content):
        yield builder.build_views(parser.parse_records(records))


def read_views_with_ijson(content: bytes) -> Iterator[PageViews]:
    access_log_parser, builder = AccessLogParser(OPTIONS), PageViewBuilder(OPTIONS, 0)
    mapping = resolve_field_mapping(list(next(read_dicts_with_ijson(content))), OPTIONS)

    def extract_batch(records: tuple[Any, ...]) -> dict[str, Any]:
        return extract_columns(mapping, lambda key: list(map(itemgetter(key), records)), access_log_parser)

    columns = RawColumns()
    for records in batched(read_dicts_with_ijson(content), IJSON_BATCH_SIZE, strict=False):
        columns.append_rows(len(records), **extract_batch(records))
        if columns.row_count >= VIEW_BATCH_SIZE:
            yield builder.build_views(columns)
            columns = RawColumns()
    yield builder.build_views(columns)


def measure_cpu_seconds(reader: Reader, content: bytes) -> float:
    start = time.process_time()
    for _ in reader(content):
        pass
    return time.process_time() - start


def compare_readers(shape: str, event_count: int) -> Iterator[tuple[str, int, str, float, float, float]]:
    content = build_json_array(shape, event_count)
    dict_readers = read_dicts_with_splitter, read_dicts_with_ijson
    view_readers = read_views_with_splitter, read_views_with_ijson
    splitter_views, ijson_views = (PageViews.concat(list(reader(content))) for reader in view_readers)
    assert len(splitter_views) == event_count
    for name, column in splitter_views.get_columns().items():
        assert (column == ijson_views.get_columns()[name]).all(), name
    for output, readers in ("dicts", dict_readers), ("page views", view_readers):
        runs = [[measure_cpu_seconds(reader, content) for reader in readers] for _ in range(RUN_COUNT)]
        splitter_us, ijson_us = (min(seconds) / event_count * 1e6 for seconds in zip(*runs, strict=True))
        yield shape, len(content) // event_count, output, splitter_us, ijson_us, ijson_us / splitter_us


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=30_000)
    event_count = parser.parse_args().events
    print_table(
        ["shape", "bytes per record", "output", "splitter µs", "ijson µs", "speedup"],
        [row for shape in ("events", "segment") for row in compare_readers(shape, event_count)],
        f"Reading a JSON array of {event_count:,} records, per record",
    )


if __name__ == "__main__":
    main()
