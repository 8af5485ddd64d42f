import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from nextpage import Model, NextpageError, evaluate
from nextpage.config.options import Options
from nextpage.evaluation.api import EvaluationConfig
from nextpage.evaluation.click_results import MISS_RANK, ClickResults
from nextpage.evaluation.exit_results import ExitResults
from nextpage.ingest.session_lists import build_views_from_lists

TRAIN = [["/a", "/b", "/c"]] * 3 + [["/a", "/c", "/a"]]
TEST = [["/a", "/b", "/new", "/c"], ["/a", "/c"]]


def index_by_strategy(rows):
    return {row["strategy"]: row for row in rows}


def run_evaluate_command(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "nextpage", "evaluate", *arguments], capture_output=True, text=True
    )


def test_holdout_counts_unknown_pages_and_empty_answers_as_misses():
    table = pd.DataFrame(evaluate(TRAIN, TEST)).set_index("strategy")
    assert list(table.index) == ["blend", "sar", "hybrid", "popularity", "markov", "sr"]
    markov = table.loc["markov", ["hit@1", "hit@3", "mrr@20", "coverage", "predictions"]]
    assert markov.tolist() == [1 / 4, 2 / 4, 1.5 / 4, 3 / 4, 4]


@pytest.mark.parametrize("strategy", ["blend", "sar"])
def test_metrics_match_the_predictions_of_the_model(strategy):
    rng = np.random.default_rng(0)
    sessions = (rng.integers(1, 5, (300, 4)).cumsum(1) + rng.integers(0, 25, (300, 1))).tolist()
    model, reciprocal_ranks = Model(strategy).learn(sessions[:250]), []
    for pages in sessions[250:]:
        for position in range(1, 4):
            predicted_pages = [
                prediction.page for prediction in model.predict(pages[:position], 20).predictions
            ]
            target = str(pages[position])
            reciprocal_ranks.append(
                1 / (predicted_pages.index(target) + 1) if target in predicted_pages else 0
            )
    scores = evaluate(sessions[:250], sessions[250:], strategy=strategy)[0]
    assert scores["mrr@20"] == pytest.approx(np.mean(reciprocal_ranks), abs=1e-6)


def test_hybrid_metrics_do_not_depend_on_whether_sar_is_evaluated():
    sessions = np.random.default_rng(0).integers(0, 12, (150, 6)).tolist()
    rows = index_by_strategy(evaluate(sessions[:100], sessions[100:]))
    assert rows["hybrid"] == evaluate(sessions[:100], sessions[100:], strategy="hybrid")[0]
    assert rows["hybrid"]["coverage"] > rows["sar"]["coverage"] > 0


def test_each_chunk_is_predicted_before_it_is_learned():
    clicks = [
        (visitor, page, 1.7e9 + 60 * visitor + position)
        for visitor in range(4)
        for position, page in enumerate(["/a", "/b"])
    ]
    table = pd.DataFrame(clicks, columns=["visitor", "page", "time"])
    for row in evaluate(table):
        assert (row["predictions"], row["hit@1"]) == (4, 3 / 4)


def test_kim_protocol_skips_revisits_and_the_first_chunk():
    sessions = [["/a", "/b", "/a", "/c"]] * 4 + [["/a", "/c"]] * 8
    rows = index_by_strategy(evaluate(sessions, first_visits=True, chunk_size=4, model="simple"))
    assert (rows["sar"]["predictions"], rows["sar"]["hit@1"]) == (8, 0.5)
    assert evaluate(sessions, sessions[:1], first_visits=True, chunk_size=4)[0]["predictions"] == 2


def test_calibration_error_and_prefetching_match_expected_values():
    probability = np.array([[0.85, 0.1, 0], [0.85, 0.1, 0], [0.25, 0.2, 0.2], [0, 0, 0]], np.float32)
    results = ClickResults(np.array([1, 2, 4, MISS_RANK], np.uint8), probability, np.ones(4, bool))
    assert results.compute_metrics()["ece"] == pytest.approx((0.7 + 0.25) / 4)
    exits = ExitResults(np.array([0, 0.8, 0, 0, 0.5, 0.5]), np.arange(6) >= 4)
    assert exits.compute_calibration_error() == pytest.approx((0.8 + 1) / 6)
    # Loads: 1 hit, none at 0.85 × 0.2, 3 wasted, none, and 1 wasted on each last page.
    assert exits.simulate_prefetching(results, results.take(slice(2)), 0.2) == (1 / 4, 5 / 4)


def test_reported_wasted_loads_equal_those_of_a_prefetching_browser():
    sessions = np.random.default_rng(0).permutation(np.arange(1000) % 10 == 0).tolist()
    sessions = [["/", "/cart", *["/checkout"] * buys] for buys in sessions]
    train, test, options = sessions[:800], sessions[800:], Options()
    evaluator = EvaluationConfig(strategy=("blend",)).create_evaluator(options, has_report=True)
    results = evaluator.run(build_views_from_lists(train, options), build_views_from_lists(test, options))
    assert results.compute_scores()["blend"]["exit_ece"] < 0.03
    model = Model().learn(train)
    for threshold in 0.02, 0.5:
        hit_count = wasted_count = 0
        for pages in test:
            for length in range(1, len(pages) + 1):
                answer = model.predict(pages[:length], k=3)
                loads = [
                    prediction.page
                    for prediction in answer.predictions
                    if prediction.probability * (1 - answer.exit_probability) >= threshold
                ]
                is_hit = length < len(pages) and pages[length] in loads
                hit_count, wasted_count = hit_count + is_hit, wasted_count + len(loads) - is_hit
        expected = np.array([hit_count, wasted_count]) / len(results.time)
        assert results.simulate_prefetching("blend", threshold) == pytest.approx(expected)
        assert (wasted_count > 150) == (threshold == 0.02)


@pytest.mark.parametrize("is_holdout", [False, True])
def test_rare_url_is_a_miss_only_with_a_site_or_min_visitors(is_holdout):
    clicks = [("ann", page, 1.7e9 + 3600 * day + (page == "/b")) for day in range(9) for page in ("/a", "/b")]
    table = pd.DataFrame(clicks, columns=["visitor", "page", "time"])

    def compute_hit_rate(**options):
        return evaluate(table, table if is_holdout else None, strategy="blend", **options)[0]["hit@1"]

    assert compute_hit_rate() > 0.8
    assert compute_hit_rate(site="https://shop.example") == compute_hit_rate(min_visitors=2) == 0


@pytest.mark.parametrize(
    ("train", "arguments", "expected_message"),
    [
        ([["/a"]], {}, "nothing to predict"),
        ([], {"test": TEST}, "nothing to learn"),
        (TRAIN, {"chunk_size": 100}, "lower chunk_size$"),
        (TRAIN, {"strategy": "magic"}, "strategy"),
        (TRAIN, {"kapa": 1}, "no option kapa"),
        ("missing--file.seq", {}, "no file missing--file.seq"),
    ],
)
def test_invalid_input_raises_error_that_names_the_cause(train, arguments, expected_message):
    with pytest.raises(NextpageError, match=expected_message):
        evaluate(train, **arguments)


def test_command_prints_json_and_writes_report(tmp_path):
    train, test, report = (tmp_path / name for name in ("train.seq", "test.seq", "report.html"))
    for file, sessions in ((train, TRAIN), (test, TEST)):
        file.write_text("\n".join(map(" ".join, sessions)))
    scores = json.loads(
        run_evaluate_command(
            train, "--test", test, "--strategy", "blend", "--json", "--report", report
        ).stdout
    )
    assert [{"strategy": name, **row} for name, row in scores.items()] == evaluate(
        TRAIN, TEST, strategy="blend"
    )
    assert report.read_text().count('class="chart"') == 7
    assert "would overwrite" in run_evaluate_command(train, "--report", train).stderr


@pytest.mark.parametrize("frozen", [False, True])
def test_command_warns_when_most_clicks_are_skipped_as_flood(tmp_path, frozen):
    (file := tmp_path / "one.seq").write_text("a b c " * 1000)
    process = run_evaluate_command(file, "--strategy", "blend", *["--test", file] * frozen)
    assert "2,000 as flood" in process.stderr


def test_blend_beats_markov_on_a_real_shop_and_is_calibrated(data):
    files = (data / "splits" / f"eshop.{part}.seq.gz" for part in ("train", "test"))
    rows = index_by_strategy(evaluate(*files, strategy="blend"))
    assert rows["markov"]["mrr@20"] == pytest.approx(0.258, abs=0.003)
    assert rows["blend"]["mrr@20"] > 0.275 and rows["blend"]["ece"] < 0.03
    assert rows["blend"]["exit_ece"] < 0.03
