"""Loads every kernel, and compiles those that are not cached: `python -m nextpage.predict.warm_up`."""

from itertools import product
from typing import get_args

import numpy as np

from nextpage.choices import StrategyName
from nextpage.config.options import Options
from nextpage.ingest.session_lists import build_views_from_lists
from nextpage.learning.learner import Learner
from nextpage.mining.count_table import SortedRun, merge_runs
from nextpage.predict.predictor import Predictor
from nextpage.predict.query import Query
from nextpage.ranking.baselines import Markov
from nextpage.sessions.paths import Paths


def warm_up_kernels() -> None:
    """Train and query a minimal model, so that no real click or query waits for JIT compilation."""
    learner = Learner(Options())
    for views in build_views_from_lists([["/a", "/b", "/c"]] * 20, learner.options):
        learner.learn_views(views)
    for strategy in get_args(StrategyName):
        predictor = Predictor(learner.take_snapshot())
        predictor.encode_answers([predictor.resolve_path(["/a"])], Query(strategy=strategy))
    Markov(predictor.snapshot).rank_pages(Paths.from_lists([[0]]), 1)
    # `merge_runs` is compiled for each dtype: the count and score columns widen separately for large values.
    for count, score in product((1, 1 << 32), repeat=2):
        columns = (np.array([value]) for value in (0, score, count))
        run = SortedRun.aggregate_observations(np.zeros(1, np.uint64), *columns)
        merge_runs([run, run])


if __name__ == "__main__":
    warm_up_kernels()
