import asyncio
import copy

import numpy as np
import pandas as pd
import pytest

from nextpage import Model, NextpageError

SESSIONS = [["/", "/news", "/sport"], ["/", "/news"], ["/", "/shop"], ["/shop"]]


def get_pages(answer):
    return [prediction.page for prediction in answer.predictions]


@pytest.mark.parametrize("strategy", ["blend", "sar", "hybrid"])
def test_model_learns_incrementally_inside_a_running_event_loop(strategy, monkeypatch):
    monkeypatch.setenv("NEXTPAGE_IGNORE", "/news")

    async def run_notebook_cell():
        model = Model(strategy)
        assert get_pages(model.predict(["/"])) == [] and model.rules("boolean") == [] == model.itemsets()
        assert get_pages(model.learn(iter(SESSIONS * 5)).predict("/", k=1)) == ["/news"]
        assert get_pages(model.learn([("/", "/shop")] * 50).predict(["/"], k=1)) == ["/shop"]
        assert get_pages(model.predict(["/"], exclude="/s*")) == ["/news"]
        assert get_pages(model.predict(["/"], only=["/sport"])) == ["/sport"]

    asyncio.run(run_notebook_cell())


def test_integer_pages_and_numpy_arrays_are_accepted():
    model = Model("sar").learn(np.array([[1, 2], [1, 2], [1, 3]]))
    assert get_pages(model.predict(np.array([1]))) == get_pages(model.predict(["1"])) == ["2", "3"]
    assert pd.DataFrame(model.rules(page=1))["count"].tolist() == [2, 1]


def test_open_session_continues_across_learn_events_calls():
    times = pd.to_datetime(["2027-01-02 10:01", "2027-01-02 10:00", "2027-01-02 10:02", "2027-01-02 10:03"])
    table = pd.DataFrame({"user": [1, 1, 1, 2], "url": ["/b", "/a", "/c", "/a"], "timestamp": times})
    model = Model("sar")
    for batch in (table[:2], table[2:]):
        model.learn_events(batch, visitor="user", page="url", time="timestamp")
    expected_model = Model().learn([["/a", "/b", "/c"], ["/a"]])
    assert all(model.rules(kind) == expected_model.rules(kind) for kind in ("ordered", "boolean", "recent"))
    assert model.itemsets() == expected_model.itemsets()
    assert get_pages(model.predict(visitor=2, k=1)) == ["/b"]


def test_tables_without_times_accumulate_and_invalid_rows_warn():
    table = {"visitor": ["v", "v"], "page": ["/a", "/b"]}
    assert Model().learn_events(table, time=None).learn_events(table, time=None).rules()[0]["count"] == 2
    with pytest.warns(UserWarning, match="bad_time"):
        Model().learn_events(table | {"time": ["2027-01-02T10:00:00Z", "soon"]})


@pytest.mark.parametrize("options", [{}, {"chunk_size": 3, "model": "wrm", "kappa": 0.5, "record_length": 5}])
def test_saved_and_opened_model_predicts_and_learns_identically(tmp_path, options):
    model = Model(**options).learn(SESSIONS)
    model.save(tmp_path / "model")
    opened = Model.open(tmp_path / "model")
    for _ in range(2):
        assert opened.predict(["/"]) == model.predict(["/"]) and opened.rules() == model.rules()
        opened.learn(SESSIONS)
        model.learn(SESSIONS)


def test_rules_are_filtered_by_page_and_search():
    model = Model().learn(SESSIONS)
    assert [row["antecedent"] for row in model.rules(page="/news")] == [["/news"], ["/", "/news"]]
    assert [row["consequent"] for row in model.rules(search="SHO")] == [["/shop"]]
    assert model.rules(page="/nowhere") == []


@pytest.mark.parametrize(
    ("invalid_call", "expected_message"),
    [
        (lambda _: Model("markov"), "strategy: "),
        (lambda _: Model(kappa=2), "kappa: "),
        (lambda _: Model(support=0.1), "no option support"),
        (lambda _: Model(chunk_size=0), "chunk_size: "),
        (lambda _: Model(model="best"), "model: "),
        (lambda model: model.learn(["/a", "/b"]), "session 0 is a str"),
        (lambda model: model.learn([["/a", "/b"], ["/a", None]]), "session 1: None"),
        (lambda model: model.learn(5), "list of sessions"),
        (lambda model: model.learn_events(pd.DataFrame({"a": [1]})), "no column 'visitor'"),
        (lambda model: model.predict(["/"], k=0), "k: "),
        (lambda model: model.rules("odd"), "kind: "),
        (lambda model: model.itemsets(algorithm="guess"), "algorithm: "),
        (lambda _: Model().learn([range(25)]).itemsets(), "raise min_support or lower max_size"),
        (lambda _: Model.open("/nowhere/model"), "no file"),
    ],
)
def test_invalid_call_raises_one_line_error_and_leaves_model_unchanged(invalid_call, expected_message):
    model = Model().learn(SESSIONS)
    status_before = model.status()
    with pytest.raises(NextpageError, match=expected_message) as error_info:
        invalid_call(model)
    assert "\n" not in str(error_info.value) and model.learn([]).status() == status_before


def test_local_models_reject_a_page_budget_that_evicts_pages():
    sessions = [[f"/{index}", f"/{index + 1}"] for index in range(5000)]
    with pytest.raises(NextpageError, match=r"were evicted: raise max_pages above 100$"):
        Model(chunk_size=100, max_pages=100).learn(sessions).rules()


@pytest.mark.parametrize("kind", ["ordered", "recent"])
@pytest.mark.parametrize("limit", [5, 2000])
def test_limited_rules_are_a_prefix_of_the_full_listing(kind, limit):
    model = Model().learn((np.random.default_rng(0).zipf(1.4, (400, 6)) % 200).tolist())
    assert model.rules(kind, limit=limit) == model.rules(kind)[:limit]


def test_answer_has_exit_probability_and_unknown_pages():
    model = Model().learn([["/cart", *["/checkout"] * (index % 10 == 0)] for index in range(1000)])
    answer = model.predict(["/typo", "/logo.png", "/other", "/typo", "/cart"])
    assert answer.exit_probability == pytest.approx(0.9, abs=0.01)
    assert answer.unknown_pages == ["/typo", "/other"]
    assert model.predict("/cart").predictions[0].probability > 0.8


def test_search_limit_error_names_keyword_arguments():
    sessions = [[f"/{page}" for page in range(30)]] * 4
    with pytest.raises(NextpageError, match=r"raise min_support or lower max_size$"):
        Model().learn(sessions).itemsets(0.5)
    with pytest.raises(NextpageError, match=r"raise min_support or lower max_size$"):
        Model().learn(sessions).rules("boolean", min_support=0.5, max_size=20)


@pytest.mark.parametrize("options", [{}, {"strategy": "sar"}, {"k": 2, "unseen": True}, {"where": {"a": 1}}])
def test_predict_many_equals_predict(options):
    model = (
        Model()
        .learn(SESSIONS)
        .load_catalog([{"page": page, "attributes": {"a": 1}} for page in ("/x", "/shop")])
    )
    paths = [["/"], "/news", [], ["/x"], ["/", "/unknown"], np.array(["/", "/news"])] * 30
    assert model.predict_many(iter(paths), **options) == [model.predict(path, **options) for path in paths]


def test_predict_many_in_several_threads_is_a_sequence_of_the_same_answers():
    sessions = np.random.default_rng(0).integers(40, size=(300, 4)).tolist()
    model, paths = Model().learn(sessions), [[*session, 99][: 1 + session[0] % 5] for session in sessions]
    answers, expected = model.predict_many(paths, k=200), [model.predict(path, k=200) for path in paths]
    model.learn([[1, 2]])
    assert (answers[-1], answers[130], answers[::7]) == (expected[-1], expected[130], expected[::7])
    assert answers == expected == copy.deepcopy(answers)
    assert answers[130] is answers[130]
    with pytest.raises(IndexError, match="300 answers"):
        answers[300]
    assert model.predict_many([]) == []
    with pytest.raises(NextpageError, match="path"):
        model.predict_many([["/"], [None]])
