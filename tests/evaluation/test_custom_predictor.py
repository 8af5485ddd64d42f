import math

import numpy as np
import pytest

from nextpage import Model, NextpageError, evaluate

TRAIN = [["/a", "/b", "/c"]] * 3 + [["/a", "/c", "/a"]]
TEST = [["/a", "/b", "/new", "/c"], ["/a", "/c"]]
METRICS = ["hit@1", "hit@3", "hit@20", "mrr@20", "ece", "predictions"]


def score_predictor(predictor, train=TRAIN, test=TEST, **options):
    return evaluate(train, test, strategy="sar", predictors={"own": predictor}, **options)[-1]


def test_model_as_custom_predictor_scores_like_the_built_in_strategy():
    rng = np.random.default_rng(0)
    sessions = (rng.integers(1, 5, (200, 4)).cumsum(1) + rng.integers(0, 9, (200, 1))).tolist()
    rows = evaluate(sessions[:160], sessions[160:], strategy="sar", predictors={"own": Model("sar")})
    assert rows[-1]["strategy"] == "own"
    assert rows[0]["hit@3"] > 0
    assert [rows[-1][name] for name in METRICS] == pytest.approx(
        [rows[0][name] for name in METRICS], abs=1e-5
    )


@pytest.mark.parametrize(
    ("result", "expected_error"),
    [
        (["/c?utm_source=x", "/new"], math.nan),
        (np.array(["/c", "/new"]), math.nan),
        ([("/c", 0.75), ("/new", 0.25)], 0.25),
        ({"/new": 0.25, "/c": 0.75}, 0.25),
    ],
)
def test_every_result_form_is_scored_and_reported(result, expected_error, tmp_path):
    row = score_predictor(lambda _: result, report=tmp_path / "report.html")
    assert (row["hit@1"], row["mrr@20"], row["coverage"]) == (2 / 4, 2.5 / 4, 1)
    assert row["ece"] == pytest.approx(expected_error, nan_ok=True)
    assert ">own<" in (tmp_path / "report.html").read_text()


def test_prequential_run_passes_each_session_once_after_scoring_it():
    class Recorder:
        def learn(self, sessions):
            learned_sessions.extend(sessions)

        def predict(self, path, k):
            assert path[0] not in [session[0] for session in learned_sessions]
            return [path[0] + "/next"]

    learned_sessions, sessions = [], [[f"/{index}", f"/{index}/next", "/end"] for index in range(6)]
    assert score_predictor(Recorder(), sessions, None, window=1)["hit@1"] == 0.5
    assert learned_sessions == sessions


def test_visited_and_withheld_pages_are_removed_from_the_ranking():
    train, test = [["/a", "/b"]] * 2 + [["/a", "/rare"]], [["/a", "/b"], ["/a", "/rare"]]
    assert score_predictor(lambda _: ["/a", "/b"], train, test, first_visits=True)["hit@1"] == 0.5
    assert score_predictor(lambda _: ["/rare", "/b"], train, test, min_visitors=2)["hit@20"] == 0.5


@pytest.mark.parametrize(
    ("predictors", "message"),
    [
        ({"markov": list}, "built-in name"),
        ({"own": Model}, "an instance with predict"),
        ({"own": lambda _: "/a"}, "returned '/a'"),
        ({"own": lambda _: None}, "returned None"),
        ({"own": lambda _: {"/a": 7}}, "from 0 to 1"),
        ([print], "predictors"),
    ],
)
def test_invalid_predictor_raises_a_clear_error(predictors, message):
    with pytest.raises(NextpageError, match=message):
        evaluate(TRAIN, TEST, strategy="sar", predictors=predictors)
