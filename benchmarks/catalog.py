"""Measures the load of a large catalog, and the cost of a selective filter beside that of no filter.

Run `python -m benchmarks.catalog`. Times are CPU time. It exits with status 1 if a target is missed.
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from nextpage import Model

_MAX_LOAD_S, _MAX_COST_RATIO = 60, 2
_TOPIC_COUNT = 1000
"""Each topic has 0.1% of the pages."""
_ROUND_COUNT, _QUERIES_PER_ROUND = 5, 1000


def format_page(index: int) -> str:
    return f"https://example.com/section-{index % 23}/story-{index}"


def generate_rows(page_count: int) -> Iterator[dict[str, Any]]:
    now = int(time.time())
    for index in range(page_count):
        yield {
            "page": format_page(index),
            "title": f"Story number {index}, with a title of a usual length",
            "published": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now - 60 * index)),
            "attributes": {
                "type": "article",
                "topic": f"t{index % _TOPIC_COUNT}",
                "tags": [f"g{index % 4999}"],
            },
        }


def generate_sessions(page_count: int, session_count: int) -> list[list[str]]:
    """Views follow a power law over the newest tenth of the pages."""
    indices = (max(2, page_count // 10) ** np.random.default_rng(0).random((session_count, 5))).astype(int)
    return [list(map(format_page, session)) for session in indices.tolist()]


def measure_queries(model: Model, paths: list[list[str]], **filters: Any) -> float:
    """Return the microseconds per query."""
    started_at = time.process_time()
    for path in paths:
        model.predict(path, **filters)
    return (time.process_time() - started_at) / len(paths) * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=1_000_000)
    parser.add_argument("--sessions", type=int, default=50_000)
    arguments = parser.parse_args()
    sessions = generate_sessions(arguments.pages, arguments.sessions)
    model, rows = Model().learn(sessions), list(generate_rows(arguments.pages))
    paths = [session[:2] for session in sessions]
    no_catalog_us = min(measure_queries(model, paths[:_QUERIES_PER_ROUND]) for _ in range(3))

    started_at = time.process_time()
    model.load_catalog(rows).predict(paths[0])
    load_s = time.process_time() - started_at
    with tempfile.TemporaryDirectory() as directory:
        model.save(path := Path(directory) / "model")
        print(f"load {arguments.pages:,} pages: {load_s:.1f} s, saved in {path.stat().st_size >> 20} MB")
    started_at = time.process_time()
    model.load_catalog([{"page": format_page(1), "title": "Changed"}]).predict(paths[0])
    print(f"change one entry, and answer: {time.process_time() - started_at:.2f} s")

    filters_by_name: dict[str, dict[str, Any]] = {
        "no filter": {},
        "where, 0.1%, some viewed": {"where": {"topic": "t7"}},
        "where and max_age, mostly unviewed": {"where": {"topic": "t999"}, "max_age": 3 * arguments.pages},
        "max_age, 0.1%": {"max_age": 60 * arguments.pages / 1000},
    }
    costs_us = dict.fromkeys(filters_by_name, np.inf)
    for start in range(0, _ROUND_COUNT * _QUERIES_PER_ROUND, _QUERIES_PER_ROUND):  # Each round has new paths.
        measure_queries(model, paths[start : start + _QUERIES_PER_ROUND], k=1)  # Normalizes their pages.
        for name, filters in filters_by_name.items():
            cost_us = measure_queries(model, paths[start : start + _QUERIES_PER_ROUND], **filters)
            costs_us[name] = min(costs_us[name], cost_us)
    print(f"no catalog: {no_catalog_us:.0f} µs")
    for name, cost_us in costs_us.items():
        print(f"{name}: {cost_us:.0f} µs, {cost_us / costs_us['no filter']:.2f}x")
    print(f"peak memory, with the input: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MB")
    raise SystemExit(load_s > _MAX_LOAD_S or max(costs_us.values()) > _MAX_COST_RATIO * costs_us["no filter"])


if __name__ == "__main__":
    main()
