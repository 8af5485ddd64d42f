"""Accuracy of `blend`: `python -m benchmarks.accuracy [--held-out] [--priors DIRECTORY] [--sites SITE ...]`.

The public splits are scored by a frozen model. The sites with URLs are scored prequentially, and also on the clicks
from rare pages alone.
"""

import argparse
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import orjson
import pandas as pd
from xxhash import xxh3_64_hexdigest

from benchmarks.inputs import DATA_DIRECTORY, SEED, SPLIT_NAMES, read_sequence_file
from benchmarks.synthetic_sites import simulate_news_site
from nextpage.arrays import Bools
from nextpage.cli.output import print_table
from nextpage.config.options import Options
from nextpage.evaluation.evaluator import EvaluationResults, Evaluator
from nextpage.ingest.dataframes import build_views_from_columns
from nextpage.ingest.files.file_source import FileSource
from nextpage.ingest.page_views import PageViews
from nextpage.ingest.session_lists import build_views_from_lists
from nextpage.ranking.blend import trainer
from nextpage.sessions.session_log import read_sessions

URL_SITE_NAMES = ("nasa", "eshop-urls", "simulated")
VALIDATION_CLICK_COUNT = 25_000
RARE_PAGE_VIEWS = 5
"""A page is rare while it has fewer earlier views."""
METRIC_NAMES = ("hit@1", "mrr@20", "ece", "exit_ece")


def evaluate_split(path_prefix: Path, is_held_out: bool, hashes_names: bool) -> EvaluationResults:
    def build_views(sessions: list[list[str]]) -> Iterable[PageViews]:
        return build_views_from_lists(
            [list(map(hash_name, session)) for session in sessions] if hashes_names else sessions, Options()
        )

    train_sessions = read_sequence_file(Path(f"{path_prefix}.train.seq.gz"))
    if is_held_out:
        cumulative_clicks = np.cumsum(list(map(len, train_sessions)))
        split_index = cumulative_clicks.searchsorted(cumulative_clicks[-1] - VALIDATION_CLICK_COUNT)
        train_sessions, test_sessions = train_sessions[:split_index], train_sessions[split_index:]
    else:
        test_sessions = read_sequence_file(Path(f"{path_prefix}.test.seq.gz"))
    return create_evaluator().run(build_views(train_sessions), build_views(test_sessions))


def create_evaluator() -> Evaluator:
    return Evaluator(Options(), ["blend"], first_visits=False, chunk_models=None)


def hash_name(page: str) -> str:
    """Return a name for `page` that has no section and no number."""
    return "/" + xxh3_64_hexdigest(page.encode()).translate(str.maketrans("0123456789", "ghijklmnop"))


def read_url_site(site: str, data_directory: Path) -> PageViews:
    if site == "simulated":
        return simulate_news_site(50_000, SEED, page_count=5000, rate=1)
    if site == "nasa":
        source = FileSource([str(data_directory / "logs" / "nasa-1995-08-01.log.gz")], Options())
        return PageViews.concat(list(source.read_views())).select_accepted()
    # The shop's first 5,000 clicks, after which it has no rare page, with its listing as the URL hierarchy.
    clicks = pd.read_csv(data_directory / "eshop2008.csv.gz", nrows=5000)
    pages = clicks.apply("/category-{0.main_category}/page-{0.page}/model-{0.clothing_model}".format, axis=1)
    times = pd.to_datetime(1_207_008_000 + 300 * clicks["session_id"] + 30 * clicks["order"], unit="s")
    return build_views_from_columns(clicks["session_id"], pages, times, Options())


def mark_rare_departures(views: PageViews, results: EvaluationResults) -> Bools:
    """Return, for each click of the prequential `results`, whether its current page was rare when it was viewed."""
    log = read_sessions([views], Options())
    order = np.argsort(log.times, kind="stable")
    earlier_view_counts = np.empty(len(order), np.int64)
    earlier_view_counts[order] = pd.Series(order).groupby(log.paths.pages[order]).cumcount()
    click_indices = order[log.paths.position[order] > 0]
    assert np.array_equal(log.times[click_indices], results.time)
    return earlier_view_counts[click_indices - 1] < RARE_PAGE_VIEWS


def score_site(site: str, is_held_out: bool, hashes_names: bool) -> list[str]:
    """Return the `METRIC_NAMES`, and the MRR@20 from rare pages."""
    assert DATA_DIRECTORY, "NEXTPAGE_DATA is not set"
    if site in SPLIT_NAMES:
        results, rare_mrr = evaluate_split(DATA_DIRECTORY / "splits" / site, is_held_out, hashes_names), ""
    else:
        views = read_url_site(site, DATA_DIRECTORY)
        if hashes_names:
            vocabulary = read_sessions([views], Options()).vocabulary
            names = [hash_name(str(vocabulary.find_page_id(page))) for page in views.page.tolist()]
            views = replace(views, page=np.array(names, object))
        results = create_evaluator().run([views])
        rare_mask = mark_rare_departures(views, results)
        rare_mrr = (
            f"{results.click_results['blend'].reciprocal_rank[rare_mask].mean():.4f} of {rare_mask.sum()}"
        )
    scores = results.compute_scores()["blend"]
    return [*(f"{scores[name]:.4f}" for name in METRIC_NAMES), rare_mrr]


def main() -> None:
    parser, site_names = argparse.ArgumentParser(description=__doc__), (*SPLIT_NAMES, *URL_SITE_NAMES)
    parser.add_argument("--sites", nargs="+", default=site_names, choices=site_names)
    parser.add_argument(
        "--held-out", action="store_true", help="evaluate on the end of `train`, for model selection"
    )
    parser.add_argument(
        "--priors",
        type=Path,
        help="the directory of `benchmarks.prior --leave-one-out`: weights that never saw a split",
    )
    parser.add_argument(
        "--hash-names", action="store_true", help="hide the sections and numbers of page names"
    )
    arguments, rows = parser.parse_args(), []
    for site in arguments.sites:
        prior, split_name = trainer.load_prior(), site.removesuffix("-urls")
        if arguments.priors and split_name in SPLIT_NAMES:
            prior = np.array(orjson.loads((arguments.priors / f"{split_name}.json").read_bytes()), np.float32)
        started_at = time.process_time()
        with mock.patch.object(trainer, "load_prior", return_value=prior):
            scores = score_site(site, arguments.held_out, arguments.hash_names)
        rows.append([site, *scores, time.process_time() - started_at])
    print_table(["site", *METRIC_NAMES, "mrr@20 from rare pages", "CPU s"], rows)


if __name__ == "__main__":
    main()
