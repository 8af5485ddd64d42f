"""In-process cost of learning and predicting: `python -m benchmarks.prediction [--site NAME] [--budget]`.

Times are CPU time. Each click of the site's `test` split is queried once, on a new predictor.
"""

import argparse
import os
import resource
import time
from pathlib import Path

import numpy as np

from benchmarks.inputs import read_sequence_file
from nextpage.cli.output import print_table
from nextpage.config.options import Options
from nextpage.ingest.dataframes import build_views_from_columns
from nextpage.ingest.files.file_source import FileSource
from nextpage.learning.learner import Learner
from nextpage.predict.predictor import Predictor
from nextpage.predict.query import Query
from nextpage.predict.warm_up import warm_up_kernels
from nextpage.ranking.blend.candidate_set import SOURCE_TABLES
from nextpage.simulation.generator import simulate_traffic
from nextpage.snapshot.status import build_status

LIVE_BATCH_SIZE = 600
"""Views in each of the last batches. Small batches leave several sorted runs per table, as in a live service."""
MAX_QUERY_COUNT = 10_000
_LEARNING_LABEL = "learning, µs per view"


def learn_file(input_path: Path) -> tuple[Learner, float]:
    """Return a learner trained on `input_path`, and its CPU µs per view, excluding file parsing."""
    batches, learner = list(FileSource([str(input_path)], Options()).read_views()), Learner(Options())
    last_batch = batches.pop()
    batches += [
        last_batch.take(slice(start, start + LIVE_BATCH_SIZE))
        for start in range(0, len(last_batch), LIVE_BATCH_SIZE)
    ]
    started_at = time.process_time()
    for views in batches:
        learner.learn_views(views)
    return learner, (time.process_time() - started_at) / learner.progress.read_count * 1e6


def measure_site(data_directory: Path, site: str) -> list[tuple[str, float]]:
    learner, us_per_view = learn_file(data_directory / "splits" / f"{site}.train.seq.gz")
    sessions = read_sequence_file(data_directory / "splits" / f"{site}.test.seq.gz")
    queries = [Query(path=tuple(pages[:end])) for pages in sessions for end in range(1, len(pages))][
        :MAX_QUERY_COUNT
    ]
    started_at = time.process_time()
    predictor = Predictor(learner.take_snapshot())
    predictor.answer_query(queries[0])
    finish_times = [time.process_time()]
    for query in queries:
        predictor.answer_query(query)
        finish_times.append(time.process_time())
    page_ids = np.flatnonzero(predictor.snapshot.vocabulary.live_mask).astype(np.int32)
    for batch in np.array_split(page_ids, len(page_ids) // 500 + 1):
        predictor.encode_answers([((page_id,), ()) for page_id in batch.tolist()], Query())
    us_per_page = (time.process_time() - finish_times[-1]) / len(page_ids) * 1e6
    latencies_us = np.diff(finish_times) * 1e6
    sorted_run_count = sum(len(learner.counts.tables[name].stored_runs) for name in SOURCE_TABLES)
    return [
        (_LEARNING_LABEL, us_per_view),
        ("first query on a new snapshot, ms", (finish_times[0] - started_at) * 1e3),
        (f"query over {sorted_run_count} sorted runs, mean µs", latencies_us.mean()),
        ("median µs", np.median(latencies_us)),
        ("99th percentile µs", np.percentile(latencies_us, 99)),
        ("top 10 of every page, µs per page", us_per_page),
    ]


def measure_over_budget(
    event_count: int = 20_000_000, page_count: int = 1_000_000
) -> list[tuple[str, float]]:
    """Learn traffic that exceeds the default budget, and return the cost and the peak model size."""
    options = Options()
    learner = Learner(options)
    peak_rule_count, peak_page_count, cpu_seconds = 0, 0, 0.0
    for traffic in simulate_traffic(event_count, seed=7, page_count=page_count, rate=2000):
        views = build_views_from_columns(
            traffic.visitor, traffic.page, traffic.time.astype("M8[us]"), options
        )
        started_at = time.process_time()
        learner.learn_views(views)
        cpu_seconds += time.process_time() - started_at
        status = build_status(learner.take_snapshot(), count_rules=False)
        peak_rule_count = max(peak_rule_count, status["budget"]["stored_rules"])
        peak_page_count = max(peak_page_count, status["pages"])
    return [
        (_LEARNING_LABEL, cpu_seconds / event_count * 1e6),
        (f"peak rule count, limit {options.max_rules:,}", peak_rule_count),
        (f"peak page count, limit {options.max_pages:,}", peak_page_count),
        ("peak memory, MB", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--site", default="diginetica", help="name of a split")
    parser.add_argument(
        "--budget", action="store_true", help="instead, learn 20 million events over a million pages"
    )
    arguments = parser.parse_args()
    warm_up_kernels()
    if arguments.budget:
        print_table(["20 million events", ""], measure_over_budget())
        return
    data_directory = Path(os.environ["NEXTPAGE_DATA"])
    print_table([arguments.site, ""], measure_site(data_directory, arguments.site))
    print_table(
        ["all of msnbc", ""], [(_LEARNING_LABEL, learn_file(data_directory / "msnbc990928.seq.gz")[1])]
    )


if __name__ == "__main__":
    main()
