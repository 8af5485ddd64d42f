"""The benchmarks' input data: session lists, and Kafka records keyed by visitor."""

import gzip
import os
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import orjson

from nextpage.config.traffic_options import TrafficOptions
from nextpage.ingest.files.file_source import FileSource
from nextpage.simulation.event_formatter import EventFormatter
from nextpage.simulation.generator import SimulatedSite, simulate_traffic

type Record = tuple[bytes, bytes]
SEED = 2718
SPLIT_NAMES = ("msnbc", "fifa", "eshop", "diginetica")
DATA_DIRECTORY = Path(os.environ["NEXTPAGE_DATA"]) if os.environ.get("NEXTPAGE_DATA") else None


def read_sequence_file(path: Path) -> list[list[str]]:
    """Return the sessions of a `.seq.gz` file."""
    with gzip.open(path, "rt") as lines:
        return [line.split() for line in lines]


def read_records(path: Path, copy_count: int = 1) -> Iterator[Record]:
    """Yield the page views of `path` `copy_count` times. Each copy has new visitors, and is two days later."""
    for copy_index in range(copy_count):
        for batch in FileSource([str(path)], TrafficOptions(), salt=copy_index).read_views():
            views = batch.select_accepted()
            timestamps = np.datetime_as_string(
                (views.time // 1000).astype("M8[ms]") + np.timedelta64(2 * copy_index, "D"), timezone="UTC"
            )
            for visitor_hash, page, timestamp in zip(
                views.visitor.tolist(), views.page.tolist(), timestamps.tolist(), strict=True
            ):
                visitor = f"{visitor_hash:016x}"
                value = orjson.dumps({"visitor": visitor, "page": page, "time": timestamp})
                # Copy the value, because orjson over-allocates its result by kilobytes.
                yield visitor.encode(), bytes(memoryview(value))


def simulate_records(
    event_count: int, page_count: int, shape: str = "events", rate: float = 200, seed: int = SEED
) -> Iterator[Record]:
    formatter = EventFormatter(SimulatedSite(page_count), shape)
    for views in simulate_traffic(event_count, seed, page_count, rate=rate):
        keys = [b"v%d" % visitor for visitor in views.visitor.tolist()]
        yield from zip(keys, formatter.format_lines(views), strict=True)


def get_record_generators() -> dict[str, Callable[[int], Iterator[Record]]]:
    """Return a generator for each available site. It takes the scale, 1 or 10; msnbc at 10 is the whole file."""
    generators: dict[str, Callable[[int], Iterator[Record]]] = {}
    if DATA_DIRECTORY:
        msnbc_path = DATA_DIRECTORY / "msnbc990928.seq.gz"
        diginetica_path = DATA_DIRECTORY / "splits" / "diginetica.train.seq.gz"
        generators["msnbc"] = lambda scale: islice(read_records(msnbc_path), 469_880 * scale)
        generators["diginetica"] = lambda scale: read_records(diginetica_path, scale)
    generators["tracker"] = lambda scale: simulate_records(100_000 * scale, 2000, "segment")
    generators["simulated"] = lambda scale: simulate_records(300_000 * scale, 2000)
    return generators


def load_large_site_records() -> list[Record]:
    """Return diginetica's records, or simulated ones if `NEXTPAGE_DATA` is unset."""
    return list(get_record_generators()["diginetica" if DATA_DIRECTORY else "simulated"](1))
