"""Frequent itemset mining compared with pyfim and rusket: `python -m benchmarks.itemsets [--data DIRECTORY]`.

Each miner starts from transactions in memory, in its native format: flat arrays for nextpage, lists for pyfim,
and a CSR matrix for rusket, whose Rust functions are called directly, without a DataFrame. nextpage's time
includes grouping identical transactions. Times are the minimum CPU time of interleaved runs, and each peer is
credited with the faster of its two main algorithms. All miners must return the same itemsets and counts.
"""

import argparse
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

os.environ.setdefault("RAYON_NUM_THREADS", "1")

import fim
import numpy as np
from rusket import _rusket

from nextpage.arrays import Hashes
from nextpage.cli.output import print_table
from nextpage.config.session_options import SessionOptions
from nextpage.ingest.files.file_source import FileSource
from nextpage.mining.itemsets.search import ALGORITHMS, mine_frequent_itemsets
from nextpage.mining.rules import compute_min_count
from nextpage.sessions.paths import Paths
from nextpage.sessions.session_log import read_sessions

type ItemsetCounts = dict[frozenset[int], int]
_MAX_REPEATED_RUN_S = 0.5
"""A miner that takes longer runs only once."""


@dataclass(frozen=True)
class BenchmarkCase:
    relative_path: str
    min_support: float
    max_size: int | None = None
    rusket_algorithms: tuple[str, ...] = ("eclat", "fpgrowth")


CASES = (
    BenchmarkCase("msnbc990928.seq.gz", 0.001),
    BenchmarkCase("splits/fifa.train.seq.gz", 0.1, 4),
    BenchmarkCase("splits/diginetica.train.seq.gz", 0.001),
    # rusket's Eclat takes a minute on this case.
    BenchmarkCase("splits/diginetica.train.seq.gz", 0.0001, rusket_algorithms=("fpgrowth",)),
)


@dataclass(frozen=True)
class Miner:
    mine_itemsets: Callable[[], Any]
    convert_result: Callable[[Any], ItemsetCounts]


def build_itemset_counts(itemsets: Paths, counts: Any) -> ItemsetCounts:
    return dict(zip(map(frozenset, itemsets.tolist()), counts.tolist(), strict=True))


def build_miners(case: BenchmarkCase, sessions: Paths, page_keys: Hashes) -> dict[tuple[str, str], Miner]:
    """Return the miners, keyed by library and algorithm."""
    transaction_lists = [sorted(set(pages)) for pages in sessions.tolist()]
    transactions = Paths.from_lists(transaction_lists)
    min_count = compute_min_count(case.min_support, len(transaction_lists))
    offsets = np.append(0, transactions.lengths.cumsum()).astype(np.int32)
    page_count = len(page_keys)

    def mine_with_nextpage(algorithm: Any) -> Any:
        uncached_transactions = Paths(transactions.pages, transactions.lengths)  # No cached properties.
        return mine_frequent_itemsets(
            uncached_transactions, page_keys, case.min_support, case.max_size, algorithm
        )

    miners = {
        ("nextpage", algorithm): Miner(
            partial(mine_with_nextpage, algorithm),
            lambda result: build_itemset_counts(result.sets, result.count),
        )
        for algorithm in ALGORITHMS
    }
    for algorithm in ("eclat", "fpgrowth"):
        miners["pyfim", algorithm] = Miner(
            partial(
                getattr(fim, algorithm), transaction_lists, supp=-min_count, zmax=case.max_size or page_count
            ),
            lambda result: {frozenset(pages): count for pages, count in result},
        )
    for algorithm in case.rusket_algorithms:
        mine_from_csr = getattr(_rusket, f"{algorithm}_from_csr")
        miners["rusket", algorithm] = Miner(
            partial(mine_from_csr, offsets, transactions.pages, page_count, min_count, case.max_size),
            lambda result: build_itemset_counts(
                Paths(result[2], np.diff(result[1]).astype(np.int64)), result[0]
            ),
        )
    return miners


def measure_case(case: BenchmarkCase, data_directory: Path, run_count: int) -> list[Any]:
    """Return the table row of `case`."""
    options, input_path = SessionOptions(), data_directory / case.relative_path
    session_log = read_sessions(FileSource([str(input_path)], options).read_views(), options)
    miners, expected = build_miners(case, session_log.paths, session_log.vocabulary.keys), None
    min_seconds = dict.fromkeys(miners, float("inf"))
    for run_index in range(run_count):
        for key, miner in miners.items():
            if run_index and min_seconds[key] > _MAX_REPEATED_RUN_S:
                continue
            started_at = time.process_time()
            result = miner.mine_itemsets()
            min_seconds[key] = min(min_seconds[key], time.process_time() - started_at)
            if not run_index:
                expected = expected or miner.convert_result(result)
                assert miner.convert_result(result) == expected, (
                    f"{key} returned different itemsets on {input_path}"
                )
            del result
    nextpage_seconds = [min_seconds["nextpage", algorithm] for algorithm in ALGORITHMS]
    peer_seconds = [
        min(seconds for (library, _), seconds in min_seconds.items() if library == peer)
        for peer in ("pyfim", "rusket")
    ]
    return [
        input_path.name.split(".")[0],
        case.min_support,
        case.max_size,
        len(expected or ()),
        *(round(1000 * seconds, 1) for seconds in nextpage_seconds + peer_seconds),
        f"{min(peer_seconds) / nextpage_seconds[0]:.2f}×",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, default=os.environ.get("NEXTPAGE_DATA"), help="directory of the public data sets"
    )
    parser.add_argument("--runs", type=int, default=7)
    arguments = parser.parse_args()
    if arguments.data is None:
        parser.error("pass --data, or set NEXTPAGE_DATA")
    headers = [
        "data",
        "support",
        "max size",
        "itemsets",
        *ALGORITHMS,
        "pyfim",
        "rusket",
        "faster peer ÷ eclat",
    ]
    print_table(headers, [measure_case(case, arguments.data, arguments.runs) for case in CASES], "CPU ms")


if __name__ == "__main__":
    main()
