"""Cost of each file reader at two sizes: `python -m benchmarks.file_formats [--events N N]`.

Every file holds the same simulated page views. Each is read in a separate process, to measure peak memory.
"""

import argparse
import bz2
import gzip
import lzma
import os
from collections.abc import Callable
from compression import zstd
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.measurement import describe_hardware, get_peak_memory_mb, measure_cpu_seconds
from nextpage.cli.output import print_table
from nextpage.config.traffic_options import TrafficOptions
from nextpage.ingest.files.file_cursor import ResumableFileSource
from nextpage.ingest.files.file_source import FileSource
from nextpage.simulation.generator import simulate_traffic

SEED = 41
USER_AGENT = "Mozilla/5.0+(X11;+Linux+x86_64;+rv:128.0)+Gecko/20100101+Firefox/128.0"
W3C_HEADER = "#Fields: date time cs-method cs-uri-stem cs-uri-query c-ip cs(User-Agent) sc-status\n"

type Row = tuple[int, str, str]
"""A visitor, a page and an ISO 8601 time."""


def simulate_rows(event_count: int) -> list[Row]:
    return [
        (visitor, f"/café/{page}", time)
        for views in simulate_traffic(event_count, SEED, 2000, rate=200)
        for visitor, page, time in zip(
            views.visitor.tolist(),
            views.page.tolist(),
            np.datetime_as_string(views.time.astype("M8[us]"), "s").tolist(),
            strict=True,
        )
    ]


def format_csv(rows: list[Row]) -> str:
    return "visitor,page,time\n" + "".join(f"{visitor},{page},{time}\n" for visitor, page, time in rows)


def encode_w3c(rows: list[Row]) -> bytes:
    lines = (
        f"{time.replace('T', ' ')} GET {page} - 10.{visitor >> 16 & 255}.{visitor >> 8 & 255}.{visitor & 255} "
        f"{USER_AGENT} 200\n"
        for visitor, page, time in rows
    )
    return (W3C_HEADER + "".join(lines)).encode()


def encode_parquet(rows: list[Row]) -> bytes:
    import pyarrow as pa
    from pyarrow import parquet

    visitors, pages, times = zip(*rows, strict=True)
    table = pa.table({"visitor": list(map(str, visitors)), "page": pages, "time": np.array(times, "M8[us]")})
    parquet.write_table(table, sink := pa.BufferOutputStream())
    return bytes(sink.getvalue())


ENCODERS: dict[str, Callable[[list[Row]], bytes]] = {
    "CSV": lambda rows: format_csv(rows).encode(),
    "CSV, building a cursor": lambda rows: format_csv(rows).encode(),
    "CSV, skipped by a cursor": lambda rows: format_csv(rows).encode(),
    "CSV, newest first": lambda rows: format_csv(rows[::-1]).encode(),
    "CSV, UTF-16": lambda rows: format_csv(rows).encode("utf-16"),
    "CSV, Windows-1252": lambda rows: format_csv(rows).encode("cp1252"),
    "CSV, gzip": lambda rows: gzip.compress(format_csv(rows).encode(), 6),
    "CSV, zstd": lambda rows: zstd.compress(format_csv(rows).encode()),
    "CSV, bzip2": lambda rows: bz2.compress(format_csv(rows).encode()),
    "CSV, xz": lambda rows: lzma.compress(format_csv(rows).encode(), preset=1),
    "Parquet": encode_parquet,
    "W3C extended log": encode_w3c,
}


def measure_file(path: Path, name: str, event_count: int, run_count: int) -> tuple[float, int]:
    """Return the CPU µs per record of reading `path`, and this process's peak memory in MB."""
    cursors = []

    def read_file() -> FileSource:
        paths, options = [str(path)], TrafficOptions()
        source = (
            ResumableFileSource(paths, options, cursors) if "cursor" in name else FileSource(paths, options)
        )
        assert sum(map(len, source.read_views())) == (0 if cursors else event_count)
        assert (source.record_count, source.drop_counts) == (event_count, {})
        return source

    source = read_file()
    if "skipped" in name and isinstance(source, ResumableFileSource):
        cursors += source.dump_cursors()
    return measure_cpu_seconds(read_file, run_count) / event_count * 1e6, get_peak_memory_mb(os.getpid())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    table: dict[str, list[float]] = {name: [] for name in ENCODERS}
    with (
        TemporaryDirectory() as directory,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        for event_count in arguments.events:
            rows, path = simulate_rows(event_count), Path(directory, "traffic")
            for name, encode_rows in ENCODERS.items():
                path.write_bytes(encode_rows(rows))
                table[name] += pool.submit(measure_file, path, name, event_count, arguments.runs).result()
    headers = [f"{count:,}: {unit}" for count in arguments.events for unit in ("µs per record", "peak MB")]
    print_table(["file", *headers], [[name, *values] for name, values in table.items()], describe_hardware())


if __name__ == "__main__":
    main()
