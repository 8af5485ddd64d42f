"""The contract of `Strategy`, checked for every implementation."""

from functools import cache
from itertools import pairwise
from types import SimpleNamespace
from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextpage.choices import StrategyName
from nextpage.config.options import Options
from nextpage.jit import interpret_kernels
from nextpage.learning.learner import Learner
from nextpage.predict.predictor import Predictor
from nextpage.predict.query import Query
from nextpage.sessions.paths import UNKNOWN_PAGE, Paths
from tests.ranking.helpers import build_events, learn_events

pytestmark = pytest.mark.parametrize("strategy", get_args(StrategyName))
PAGE_COUNT = 30
PATHS = st.lists(st.integers(UNKNOWN_PAGE, PAGE_COUNT - 1), max_size=6) | st.just(
    [*range(PAGE_COUNT - 3)] * 3
)
MASKS = st.none() | st.lists(st.booleans(), min_size=PAGE_COUNT, max_size=PAGE_COUNT).map(np.array)


@cache
def get_predictor():
    """Return a predictor for traffic in which page n leads to page n + 1 with probability 0.7."""
    rng = np.random.default_rng(1)
    steps = np.where(rng.random((500, 5)) < 0.7, 1, rng.integers(2, PAGE_COUNT, (500, 5)))
    sessions = (steps.cumsum(1) + rng.integers(0, PAGE_COUNT, (500, 1))) % PAGE_COUNT
    learner = learn_events(build_events([[f"/{page}" for page in pages] for pages in sessions], interval_s=5))
    learner.close_sessions()
    return Predictor(learner.take_snapshot())


def predict_next(strategy, path):
    return get_predictor().answer_query(Query(path=path, strategy=strategy))


def rank_pages(strategy, paths, k, allowed, unseen):
    """Return each path's predictions as a list of objects."""
    ranker = get_predictor().get_strategy(strategy)
    predictions, lengths, antecedents = ranker.rank_pages(Paths.from_lists(paths), k, allowed, unseen)
    return [
        [
            SimpleNamespace(
                page=page,
                probability=probability,
                kind=kind,
                antecedent=antecedents[start:end].tolist(),
                count=count,
                confidence=confidence,
            )
            for page, probability, kind, start, end, count, confidence in row[:length]
        ]
        for row, length in zip(predictions.tolist(), lengths, strict=True)
    ]


@settings(max_examples=40)
@given(st.lists(PATHS, max_size=4), st.sampled_from([1, 3, 10, 50]), MASKS, st.booleans())
def test_results_are_complete_sorted_filtered_and_independent_of_batch_and_compilation(
    strategy, paths, k, allowed, unseen
):
    allowed_pages = {page for page in range(PAGE_COUNT) if allowed is None or allowed[page]}
    for path, predictions in zip(paths, rank_pages(strategy, paths, k, allowed, unseen), strict=True):
        eligible_pages = allowed_pages - set(path if unseen else path[-1:])
        predicted_pages = {prediction.page for prediction in predictions}
        assert predicted_pages <= eligible_pages
        if strategy != "blend":  # Kim's model never predicts a revisit.
            eligible_pages -= set(path)
        assert min(k, len(eligible_pages)) <= len(predicted_pages) == len(predictions) <= k
        assert all(higher.probability >= lower.probability >= 0 for higher, lower in pairwise(predictions))
        assert sum(prediction.probability for prediction in predictions) <= 1 + 1e-9
        for prediction in predictions:
            if prediction.kind > 0:
                assert prediction.count >= 1 and 0 < prediction.confidence <= 1
                assert prediction.antecedent and UNKNOWN_PAGE not in prediction.antecedent
        with interpret_kernels():
            assert predictions == rank_pages(strategy, [path], k, allowed, unseen)[0]


def test_dominant_transition_is_predicted_by_rule(strategy):
    for page in range(PAGE_COUNT):
        top = predict_next(strategy, [f"/{page}"]).predictions[0]
        assert (top.page, top.source) == (f"/{(page + 1) % PAGE_COUNT}", "rule")


@pytest.mark.parametrize("path", [[], ["/never-seen"]])
def test_empty_or_unknown_path_falls_back_to_popularity(strategy, path):
    assert [prediction.source for prediction in predict_next(strategy, path).predictions] == [
        "popularity"
    ] * 10


def test_reload_of_unknown_page_does_not_change_answer(strategy):
    path, path_with_reload = (["/1", "/2", *["/new"] * view_count, "/3"] for view_count in (1, 2))
    assert predict_next(strategy, path) == predict_next(strategy, path_with_reload)


def test_empty_model_returns_no_predictions(strategy):
    predictor = Predictor(Learner(Options()).take_snapshot())
    for filters in {}, {"only": "/*", "unseen": True}:
        assert predictor.answer_query(Query(path=["/a"], strategy=strategy, **filters)).predictions == []
