"""Cost of parsing files and records: `python -m benchmarks.reading [--events N] [--log FILE…]`.

Times are CPU time, over several runs. Each file is read in a separate process, to measure its peak memory.
"""

import argparse
import gzip
import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import orjson

from benchmarks.measurement import get_peak_memory_mb, measure_cpu_seconds
from nextpage.cli.output import print_table
from nextpage.config.traffic_options import TrafficOptions
from nextpage.ingest import bots
from nextpage.ingest.decoder import RecordDecoder
from nextpage.ingest.files.file_source import FileSource
from nextpage.simulation.event_formatter import FILE_HEADERS, EventFormatter
from nextpage.simulation.generator import SimulatedSite, simulate_traffic
from tests.ingest.helpers import encode_record
from tests.ingest.log_templates import LOG_TEMPLATES, WRAPPERS, format_request
from tests.ingest.test_tracker_formats import EVENTS

SEED = 41
RUN_COUNT = 3
FILE_NAMES = (
    "events.jsonl",
    "events.jsonl.gz",
    "events.json",
    "segment.jsonl",
    "csv.csv",
    "log.log",
    "sessions.seq",
)
"""The stem selects the event schema, and the suffixes select the file format."""


def simulate_line_batches(shape: str, event_count: int, page_count: int = 2000) -> Iterator[list[bytes]]:
    formatter = EventFormatter(SimulatedSite(page_count), shape)
    return map(formatter.format_lines, simulate_traffic(event_count, SEED, page_count, rate=200))


def write_traffic_file(path: Path, event_count: int) -> None:
    shape = path.name.partition(".")[0]
    with gzip.open(path, "wb", 1) if path.suffix == ".gz" else path.open("wb") as file:
        if shape == "sessions":
            for views in simulate_traffic(event_count, SEED, 2000):
                order = np.argsort(views.visitor, kind="stable")
                sessions = np.split(views.page[order], np.flatnonzero(np.diff(views.visitor[order])) + 1)
                file.write("".join(" ".join(map(str, pages.tolist())) + "\n" for pages in sessions).encode())
        elif path.suffix == ".json":
            for batch_index, lines in enumerate(simulate_line_batches(shape, event_count)):
                file.write((b"," if batch_index else b"[") + b",".join(lines))
            file.write(b"]")
        else:
            file.write(FILE_HEADERS.get(shape, b""))
            for lines in simulate_line_batches(shape, event_count):
                file.write(b"\n".join(lines) + b"\n")


def read_traffic_file(path: Path) -> int:
    """Parse `path`, and return its record count."""
    bots._find_candidate_patterns.cache_clear()  # Start each run with a cold user agent cache.
    return sum(map(len, FileSource([str(path)], TrafficOptions()).read_views()))


def measure_file(path: Path, event_count: int) -> tuple[float, int]:
    """Return the CPU µs per record of reading `path`, and this process's peak memory in MB."""
    assert read_traffic_file(path) == event_count
    cpu_seconds = measure_cpu_seconds(lambda: read_traffic_file(path), RUN_COUNT)
    return cpu_seconds / event_count * 1e6, get_peak_memory_mb(os.getpid())


def benchmark_scaling(directory: Path, event_count: int) -> None:
    rows = []
    for file_name in FILE_NAMES:
        path, results = directory / file_name, []
        for scaled_count in (event_count, 10 * event_count):
            write_traffic_file(path, scaled_count)
            with ProcessPoolExecutor(1, get_context("spawn")) as executor:
                results.append(executor.submit(measure_file, path, scaled_count).result())
        path.unlink()
        (small_us, small_mb), (large_us, large_mb) = results
        rows.append((file_name, small_us, large_us, 10 * large_us / small_us, small_mb, large_mb))
    headers = ["file", "µs at 1×", "µs at 10×", "time ratio", "MB at 1×", "MB at 10×"]
    print_table(headers, rows, f"Reading files, where 1× is {event_count:,} records")


def benchmark_access_logs(log_paths: list[Path]) -> None:
    import apachelogs

    log_formats_by_quote_count = {
        2: apachelogs.COMMON,
        6: apachelogs.COMBINED,
        8: apachelogs.COMBINED + ' "%{Sec-Purpose}i"',
    }

    def compare_parsers(log_path: Path) -> tuple[str, int, float, float, float]:
        with gzip.open(log_path, "rt") if log_path.suffix == ".gz" else log_path.open() as file:
            lines = file.readlines()
        parser = apachelogs.LogParser(log_formats_by_quote_count[lines[0].count('"')])
        workloads = (
            lambda: sum(1 for _ in parser.parse_lines(lines, ignore_invalid=True)),
            lambda: read_traffic_file(log_path),
        )
        cpu_seconds = np.median([list(map(measure_cpu_seconds, workloads)) for _ in range(9)], axis=0)
        apachelogs_us, nextpage_us = (cpu_seconds / len(lines) * 1e6).tolist()
        return log_path.name, len(lines), nextpage_us, apachelogs_us, apachelogs_us / nextpage_us

    title = "Access logs: nextpage reads, filters, normalizes, hashes and sorts; apachelogs only parses"
    print_table(
        ["log", "lines", "nextpage µs", "apachelogs µs", "speedup"], map(compare_parsers, log_paths), title
    )


def benchmark_decoding(event_count: int) -> None:
    def compare_decoders(label: str, records: list[bytes], batch_size: int) -> tuple[str, int, float, float]:
        decoder, timestamps = RecordDecoder(TrafficOptions(), 1), np.full(batch_size, -1)
        batches = [
            records[start : start + batch_size]
            for start in range(0, len(records) - batch_size + 1, batch_size)
        ]
        workloads = (
            lambda: sum(len(decoder.decode_records(batch, timestamps, 2**62, 0)) for batch in batches),
            lambda: sum(1 for batch in batches for _ in map(orjson.loads, batch)),
        )
        decoder_us, orjson_us = (
            measure_cpu_seconds(workload, RUN_COUNT) / len(batches) / batch_size * 1e6
            for workload in workloads
        )
        return label, batch_size, decoder_us, orjson_us

    def simulate_lines(shape: str, page_count: int) -> list[bytes]:
        return [line for lines in simulate_line_batches(shape, event_count, page_count) for line in lines]

    iso_records = simulate_lines("events", 17)
    epoch_records = [
        re.sub(rb'"20.*"', b"%d" % (1735689600000 + index), line) for index, line in enumerate(iso_records)
    ]
    rows = [
        compare_decoders("17 pages, ISO timestamps", iso_records, 10_000),
        compare_decoders("17 pages, epoch timestamps", epoch_records, 10_000),
        compare_decoders("40,000 pages", simulate_lines("events", 40_000), 10_000),
        compare_decoders("1.4 KB tracker events", simulate_lines("segment", 40_000), 10_000),
        compare_decoders("17 pages", iso_records[:20_000], 10),
        compare_decoders("17 pages", iso_records[:2000], 1),
    ]
    print_table(
        ["records", "batch size", "µs per record", "orjson alone"], rows, "Decoding a topic's records"
    )


def benchmark_formats(event_count: int) -> None:
    """Decode each format at two sizes, with a distinct visitor for every 5 records and 2,000 pages."""

    def measure_format(format_record: Callable[[int], str], record_count: int) -> float:
        records = [format_record(index).encode() for index in range(record_count)]
        batches = [records[start : start + 5000] for start in range(0, record_count, 5000)]

        def decode_batches() -> None:
            decoder = RecordDecoder(TrafficOptions(), 1)
            for batch in batches:
                assert not decoder.decode_records(batch, np.full(len(batch), -1), 2**62, 0).outcome.any()

        return measure_cpu_seconds(decode_batches, RUN_COUNT) / record_count * 1e6

    def vary_record(record: str, index: int) -> str:
        visitor = index // 5
        address = f"198.{18 + (visitor >> 16)}.{visitor >> 8 & 255}.{visitor & 255}"
        return (
            record.replace("198.51.100.7", address)
            .replace('"v"', f'"v{visitor}"')
            .replace("/a?", f"/a{index % 2000}?")
        )

    samples = {name: format_request(template, "/a?id=1") for name, template in LOG_TEMPLATES.items()}
    samples |= {
        f"combined in {name}": encode_record(wrap_line(samples["combined"])).decode()
        for name, wrap_line in WRAPPERS.items()
    }
    samples |= {name: encode_record(event).decode() for name, event in EVENTS.items()}
    rows = []
    for name, sample in samples.items():
        small_us, large_us = (
            measure_format(partial(vary_record, sample), scale * event_count) for scale in (1, 10)
        )
        rows.append((name, small_us, large_us, 10 * large_us / small_us))
    headers = ["format", "µs at 1×", "µs at 10×", "time ratio"]
    print_table(headers, rows, f"Decoding each format, where 1× is {event_count:,} records")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=150_000)
    parser.add_argument("--log", type=Path, nargs="*", default=[], help="additional access logs to measure")
    parser.add_argument("--only", choices=["decoding", "formats", "logs", "scaling"])
    arguments = parser.parse_args()
    with TemporaryDirectory() as directory:
        if arguments.only in (None, "decoding"):
            benchmark_decoding(arguments.events)
        if arguments.only in (None, "formats"):
            benchmark_formats(arguments.events // 50)
        if arguments.only in (None, "logs"):
            write_traffic_file(log_path := Path(directory) / "log.log", arguments.events // 3)
            benchmark_access_logs([log_path, *arguments.log])
        if arguments.only in (None, "scaling"):
            benchmark_scaling(Path(directory), arguments.events)


if __name__ == "__main__":
    main()
