"""The cost of the stored days: `python -m benchmarks periods [FILE]`.

The page views of FILE, by default diginetica's training split, are spread over one week. The run fails if the
week's rules take 2 s, or if storing the days adds more than 10% to the CPU time of learning and encoding checkpoints.
That leaves out decoding, so the share of a worker's whole ingest is lower.
"""

import argparse
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, date, datetime
from pathlib import Path

import numpy as np

from benchmarks.inputs import DATA_DIRECTORY
from benchmarks.measurement import describe_hardware
from nextpage.arrays import SECOND
from nextpage.config.options import Options
from nextpage.ingest.files.file_source import FileSource
from nextpage.ingest.page_views import PageViews
from nextpage.learning.learner import Learner
from nextpage.predict.listing import (
    CompareQuery,
    ItemsetQuery,
    PageQuery,
    PathQuery,
    RuleQuery,
    select_changes,
    select_itemsets,
    select_pages,
    select_paths,
    select_rules,
)
from nextpage.predict.predictor import Predictor
from nextpage.storage.format.frames import FrameWriter
from nextpage.storage.format.manifest import serialize_manifest
from nextpage.storage.format.state import Manifest

MAX_QUERY_S = 2
MAX_OVERHEAD = 0.1
_WEEK = {"since": date(2027, 1, 4), "until": date(2027, 1, 11)}
_BATCH_SIZE = 20_000
_BATCHES_PER_COMMIT = 10


def load_week(path: Path) -> PageViews:
    """Move each visitor's views to a random time of the week, keeping the intervals between them."""
    views = PageViews.concat(
        [batch.select_accepted() for batch in FileSource([str(path)], Options()).read_views()]
    )
    _, first_rows, visitors = np.unique(views.visitor, return_index=True, return_inverse=True)
    start = int(datetime(2027, 1, 4, tzinfo=UTC).timestamp()) * SECOND
    starts = start + np.random.default_rng(0).integers(165 * 3600 * SECOND, size=len(first_rows))
    times = views.time + (starts - views.time[first_rows])[visitors]
    return replace(views, time=times).take(np.argsort(times, kind="stable"))


def learn_week(views: PageViews, keep_days: int) -> tuple[Learner, float]:
    """Return the learner, and the CPU seconds that it took."""
    learner, blob_names = Learner(Options(keep_days=keep_days)), set[str]()
    started_at = time.process_time()
    for index, start in enumerate(range(0, len(views), _BATCH_SIZE), 1):
        learner.learn_views(views.take(slice(start, start + _BATCH_SIZE)))
        if index % _BATCHES_PER_COMMIT == 0:
            writer = FrameWriter(blob_names, lambda name, _: blob_names.add(name))
            serialize_manifest(Manifest(learner.dump_state()), writer)
    return learner, time.process_time() - started_at


def measure_query(name: str, run_query: Callable[[], list[object]]) -> float:
    started_at, cpu_before = time.perf_counter(), time.process_time()
    row_count = len(run_query())
    duration, cpu_seconds = time.perf_counter() - started_at, time.process_time() - cpu_before
    print(f"{name}: {duration:.2f} s ({cpu_seconds:.2f} s of CPU), {row_count} rows", flush=True)
    return duration


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if not (arguments.file or DATA_DIRECTORY):
        print("skipped: set NEXTPAGE_DATA, or pass FILE")
        return
    print(describe_hardware())
    views = load_week(arguments.file or DATA_DIRECTORY / "splits/diginetica.train.seq.gz")
    learn_week(views.take(slice(_BATCH_SIZE)), 35)  # Loads the kernels.
    durations = {0: [], 35: []}
    for _ in range(arguments.rounds):
        for keep_days, values in durations.items():
            learner, cpu_seconds = learn_week(views, keep_days)
            values.append(cpu_seconds)
    baseline_s, with_days_s = map(min, durations.values())
    overhead, segments = with_days_s / baseline_s - 1, learner.days.state.segments
    byte_count, click_count = (
        sum(item.byte_count for item in segments),
        sum(len(item.clicks) for item in segments),
    )
    print(
        f"{len(views):,} views: {baseline_s:.2f} s of CPU without days, {with_days_s:.2f} s with them "
        f"({overhead:+.1%}); {byte_count / click_count:.1f} bytes per stored click"
    )
    predictor = Predictor(learner.take_snapshot())
    goal = select_pages(predictor, PageQuery()).to_list()[0]["page"]
    query_durations = [
        measure_query(name, lambda select=select, query=query: select(predictor, query).to_list())
        for name, select, query in [
            ("ordered rules", select_rules, RuleQuery(**_WEEK)),
            ("recent rules", select_rules, RuleQuery(kind="recent", **_WEEK)),
            ("boolean rules", select_rules, RuleQuery(kind="boolean", **_WEEK)),
            ("itemsets", select_itemsets, ItemsetQuery(min_support=0.0002, **_WEEK)),
            ("pages", select_pages, PageQuery(**_WEEK)),
            ("paths", select_paths, PathQuery(to=goal, **_WEEK)),
            ("compare", select_changes, CompareQuery(before="2027-01-04/2027-01-07", after="2027-01-07/")),
        ]
    ]
    if max(query_durations[:3]) >= MAX_QUERY_S or overhead > MAX_OVERHEAD:
        sys.exit(f"expected rules in under {MAX_QUERY_S} s, and at most {MAX_OVERHEAD:.0%} more CPU time")


if __name__ == "__main__":
    main()
