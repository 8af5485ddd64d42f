"""The `blend` strategy, from learned events to predictions."""

from collections import Counter
from dataclasses import replace
from itertools import accumulate
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextpage.config.options import Options
from nextpage.jit import interpret_kernels
from nextpage.learning.learner import Learner
from nextpage.mining.count_table import CountTable
from nextpage.mining.transitions import RECENT_ROOT, VISITED_SET_FLAG
from nextpage.predict.page_filter import PageFilter
from nextpage.predict.predictor import Predictor
from nextpage.predict.query import Query, RuleExplanation
from nextpage.ranking.blend.network import load_prior
from nextpage.simulation.generator import SimulatedViews, simulate_traffic
from nextpage.snapshot.status import build_status
from nextpage.storage.format.names import LATEST_VIEWS_TABLE, TRANSITION_TABLE
from nextpage.urls.patterns import PagePatterns
from tests.ranking.helpers import build_events, learn_events
from tests.support import reference

WEEK_S = 7 * 86400


def predict_next(learner, path, **query_fields):
    predictor = Predictor(learner.take_snapshot(), PageFilter(learner.options, is_offline=True))
    return predictor.answer_query(Query(path=path, **query_fields)).predictions


def get_accuracy(learner):
    return build_status(learner.take_snapshot())["accuracy"]


def simulate_events(view_count, page_count):
    """Return (time, visitor, page) events, with times rounded down to 10 s so that many are equal."""
    views = SimulatedViews.concat(list(simulate_traffic(view_count, seed=3, page_count=page_count, rate=2)))
    rows = zip(views.time.tolist(), views.visitor.tolist(), views.page.tolist(), strict=True)
    return [(time // 10**7 * 10, visitor, f"/{page}") for time, visitor, page in rows]


def test_single_session_yields_rule_prediction():
    top = predict_next(learn_events(build_events([["/a", "/b", "/c"]])), ["/a"])[0]
    assert (top.page, top.source, top.rule.antecedent, top.rule.count) == ("/b", "rule", ["/a"], 1)


def test_second_hop_page_is_explained_by_its_neighbour():
    sessions = [["/a", "/b"], ["/b", "/far"], ["/b", "/far"], *[["/popular"]] * 20]
    first_hop, second_hop, popular = predict_next(learn_events(build_events(sessions)), ["/a"])
    assert (first_hop.page, popular.page) == ("/b", "/popular")
    assert (second_hop.page, second_hop.rule) == ("/far", RuleExplanation(["/b"], 2, 1.0, "neighbour"))


@pytest.mark.parametrize(
    "query_fields", [{}, {"k": 300}, {"only": "/list/1?"}, {"unseen": True, "exclude": "/list/*"}]
)
def test_hub_predictions_are_independent_of_runs_dtype_and_compilation(query_fields):
    sessions = [["/", f"/list/{index % 400}", f"/item/{index % 7}"] for index in range(900)]
    learner, path = learn_events(build_events(sessions), half_life=0), ["/item/1", "/"]
    run = learner.counts.tables[TRANSITION_TABLE].to_single_run()
    expected = predict_next(learner, path, **query_fields)
    odd_mask = np.arange(len(run)) % 2 == 1
    int64_run = replace(run, count=run.count.astype(np.int64), score=run.score.astype(np.int64))
    split_table = CountTable([int64_run.take(odd_mask), run.take(~odd_mask)])
    learner.counts = learner.counts.with_tables({TRANSITION_TABLE: split_table})
    assert predict_next(learner, path, **query_fields) == expected
    with interpret_kernels():
        assert predict_next(learner, path, **query_fields) == expected


def test_counts_above_32_bits_are_not_truncated():
    learner = learn_events(build_events([["/a", "/b"]] * 3))
    run = learner.counts.tables[TRANSITION_TABLE].to_single_run()
    table = CountTable([replace(run, count=run.count.astype(np.int64) << 32)])
    learner.counts = learner.counts.with_tables({TRANSITION_TABLE: table})
    assert predict_next(learner, ["/a"])[0].rule.count == 3 << 32


def test_probabilities_and_rule_counts_match_transition_frequencies():
    sessions = [["/a", "/b" if value < 0.7 else "/c"] for value in np.random.default_rng(0).random(1000)]
    first, second = predict_next(learn_events(build_events(sessions)), ["/a"])
    assert (first.probability, second.probability) == pytest.approx((0.7, 0.3), abs=0.07)
    count = sessions.count(["/a", "/b"])
    assert (first.rule.kind, first.rule.count, first.rule.confidence) == ("recent", count, count / 1000)


def test_weights_and_predictions_are_independent_of_batching_restarts_and_ids():
    events = list({event[:2]: event for event in simulate_events(5000, 600)}.values())
    single_batch, incremental = learn_events(events), Learner(Options())
    renumbered = sorted((time, 10**6 - visitor, page) for time, visitor, page in events)
    for start in range(0, len(events), 173):
        incremental.learn_views(reference.build_page_views(renumbered[start : start + 173]))
        incremental = Learner.from_state(incremental.dump_state(), Options())
    weights = single_batch.trainer.optimizer.averaged_weights
    assert not np.array_equal(weights, load_prior()[0])
    assert np.array_equal(weights, incremental.trainer.optimizer.averaged_weights)
    assert get_accuracy(single_batch) == get_accuracy(incremental)
    for path in (["/0"], ["/1", "/0"], ["/9", "/2", "/30"]):
        assert predict_next(single_batch, path, k=200) == predict_next(incremental, path, k=200)


def test_status_reports_online_accuracy_of_blend_and_markov():
    assert get_accuracy(Learner(Options()))["blend"]["hit@1"] is None
    accuracy = get_accuracy(learn_events(simulate_events(8000, 50)))
    blend, markov = accuracy["blend"], accuracy["markov"]
    assert blend["predictions"] == markov["predictions"] > 1000
    assert 0.1 < markov["mrr@20"] < blend["mrr@20"] < 1
    assert 0 < blend["hit@1"] < blend["hit@3"] < 1


@pytest.mark.parametrize(
    ("interval_s", "old_distribution", "new_distribution"),
    [(60, (0.9, 0, 0.1), (0, 0.9, 0.1)), (10, (0.6, 0.1, 0.3), (0.15, 0.6, 0.25))],
)
def test_top_prediction_follows_distribution_shift_within_15_minutes(
    interval_s, old_distribution, new_distribution
):
    rng = np.random.default_rng(0)

    def generate_events(start_s, duration_s, distribution):
        pages = rng.choice(["/old", "/new", "/other"], duration_s // interval_s, p=distribution).tolist()
        return build_events([["/", page] for page in pages], start_s, interval_s)

    learner = learn_events(generate_events(0, WEEK_S, old_distribution))
    assert predict_next(learner, ["/"])[0].page == "/old"
    learner.learn_views(reference.build_page_views(generate_events(WEEK_S, 900, new_distribution)))
    assert predict_next(learner, ["/"])[0].page == "/new"


@pytest.mark.parametrize("interval_s", [3, 60])
def test_probabilities_are_stable_while_traffic_shifts_to_other_pages(interval_s):
    rng = np.random.default_rng(0)
    sessions = [["/", "/usual" if value < 0.9 else "/seldom"] for value in rng.random(300)]
    sessions += [[f"/story/{index // 40}", f"/more/{index // 40}/{rng.integers(2)}"] for index in range(800)]
    frequent, rare = predict_next(learn_events(build_events(sessions, interval_s=interval_s)), ["/"], k=2)
    assert (frequent.probability, rare.probability) == pytest.approx((0.9, 0.1), abs=0.1)


@settings(max_examples=30)
@given(
    st.lists(st.tuples(st.integers(0, 3), st.sampled_from("abc")), min_size=1, max_size=15), st.integers(1, 6)
)
def test_latest_views_table_decays_by_view_count(clicks, batch_size):
    times = list(accumulate(delay_s for delay_s, _ in clicks))
    events = [
        (time, visitor, page) for visitor, (time, (_, page)) in enumerate(zip(times, clicks, strict=True))
    ]
    with mock.patch("nextpage.mining.count_tables.LATEST_HALF_LIFE_VIEWS", 5):
        learner = Learner(Options())
    for start in range(0, len(events), batch_size):
        learner.learn_views(reference.build_page_views(events[start : start + batch_size]))
    expected = Counter()
    for time, _, page in events:
        expected[page] += 0.5 ** (sum(other_time >= time for other_time in times) / 5)
    rows = learner.counts.tables[LATEST_VIEWS_TABLE].get_rows(np.array([RECENT_ROOT], np.uint64))
    decayed_counts = rows.scores / learner.counts.get_click_weight(LATEST_VIEWS_TABLE)
    actual = dict(zip(learner.take_snapshot().vocabulary.names[rows.page], decayed_counts, strict=True))
    assert actual == pytest.approx(expected, rel=0.01)


def test_long_idle_period_does_not_decay_counts_to_zero():
    learner = learn_events(build_events([["/", "/old"]] * 50))
    learner.learn_views(reference.build_page_views(build_events([["/", "/new"]], 52 * WEEK_S)))
    assert predict_next(learner, ["/"])[0].page == "/old"


def test_allowed_pages_truncated_from_hub_row_rank_above_popular_pages():
    sessions = [["/", f"/list/{index}"] for index in range(400)] * 2
    sessions += [["/", "/story/rare"]] + [["/story/famous"]] * 99
    learner = learn_events(build_events(sessions))
    rare, popular = predict_next(learner, ["/"], only="/story/*")
    assert (rare.page, rare.rule.count, rare.rule.confidence) == ("/story/rare", 1, round(1 / 801, 6))
    assert (popular.page, popular.source) == ("/story/famous", "popularity")
    predictions = predict_next(learner, ["/"], k=1000)
    assert [prediction.source for prediction in predictions] == ["rule"] * 401 + ["popularity"]
    assert sum(prediction.probability for prediction in predictions) <= 1


def test_forget_deletes_samples_and_only_the_visited_set_rules_that_name_the_page():
    def count_visited_set_rules(learner):
        run = learner.counts.tables[TRANSITION_TABLE].to_single_run()
        run = run.take(run.key >= VISITED_SET_FLAG)
        rules = zip((run.key - run.page).tolist(), learner.get_vocabulary().names[run.page], strict=True)
        return dict(zip(rules, run.count.tolist(), strict=True))

    rng = np.random.default_rng(0)
    sessions = [
        rng.choice(["/a", "/b", "/c", "/d", "/secret"], 30, p=[0.24] * 4 + [0.04]).tolist() for _ in range(31)
    ]
    learner = learn_events(build_events(sessions))
    assert len(learner.trainer.reservoir)
    learner.forget_pages(PagePatterns(["/secret"]))
    assert not len(learner.trainer.reservoir)
    prefixes = [session[: [*session, "/secret"].index("/secret")] for session in sessions]
    assert (
        count_visited_set_rules(learner)
        == count_visited_set_rules(learn_events(build_events(prefixes)))
        != {}
    )


@pytest.mark.parametrize("interval_s", [1, 0])
def test_model_is_within_budget_after_every_batch(interval_s):
    pages = np.random.default_rng(0).integers(0, 10**6, 6000)
    events = [(index * interval_s, index // 10, f"/{page}") for index, page in enumerate(pages)]
    learner = Learner(Options(max_rules=40_000, max_pages=2000))
    for start in range(0, len(events), 97):
        learner.learn_views(reference.build_page_views(events[start : start + 97]))
        status = build_status(learner.take_snapshot(), count_rules=False)
        assert status["budget"]["stored_rules"] <= 40_000 and status["pages"] <= status["budget"]["pages"]
    assert min(status["dropped"].values()) > 0
