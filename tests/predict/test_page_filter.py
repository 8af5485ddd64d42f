"""Which URLs an answer withholds, by their number of distinct visitors."""

import pytest

from nextpage import Model
from nextpage.config.options import Options
from nextpage.ingest.session_lists import build_views_from_lists
from nextpage.learning.learner import Learner
from nextpage.predict.listing import RuleQuery, list_rules
from nextpage.predict.predictor import Predictor
from nextpage.predict.query import Query
from nextpage.urls.tokens import has_query_or_token

PRIVATE_URLS = [
    "/orders/550e8400-e29b-41d4-a716-446655440000",
    "/orders/4815162342",
    "/view?t=Zk3pQ9",
    "/search?q=jane+doe",
    "/s/Zk3pQ9",
    "/s/aKxQwp",
    "/d/9f86d081",
    "/d/xkcdqwrtz",
    "/app#/doc/a1b2c3",
    "/view;user=ann",
    "orders/Zk3pQ9",
]
SITE = "https://shop.example"


def build_predictor(sessions, **options):
    learner = Learner(Options(**options))
    for views in build_views_from_lists(sessions, learner.options):
        learner.learn_views(views)
    return Predictor(learner.take_snapshot())


def get_pages(answer):
    return {prediction.page for prediction in answer.predictions}


@pytest.mark.parametrize(
    "page",
    [
        "/",
        "/news/story-123",
        "/2027/01/02/covid19-update",
        "/docs/gettingStarted.html",
        "/caf%C3%A9",
        "/v2/API",
    ],
)
def test_words_and_short_numbers_are_no_token(page):
    assert not has_query_or_token(page) and not has_query_or_token(f"https://a1b2c3.example:50505{page}")


@pytest.mark.parametrize("strategy", ["blend", "sar", "hybrid"])
def test_one_visitors_urls_are_in_no_prediction_or_antecedent_but_in_the_rules(strategy):
    predictor = build_predictor([["/", url, "/thanks"] for url in PRIVATE_URLS])
    for path in [], ["/"], *(["/", url] for url in PRIVATE_URLS):
        answer = predictor.answer_query(Query(path=path, k=100, strategy=strategy))
        antecedents = [prediction.rule.antecedent for prediction in answer.predictions if prediction.rule]
        assert "/thanks" in get_pages(answer)
        assert get_pages(answer).union(*antecedents) <= {"/", "/thanks"}
    rules = list_rules(predictor, RuleQuery.parse({"kind": "recent", "limit": 0}))
    assert {rule["consequent"][0] for rule in rules} >= set(PRIVATE_URLS)


@pytest.mark.parametrize(
    ("session_count", "options", "expected_pages"),
    [
        (99, {}, {"/popular", "/rare", "SKU-4711x9"}),
        (100, {}, {"/popular", "SKU-4711x9"}),
        (20, {"site": SITE}, {"/popular", "SKU-4711x9"}),
        (100, {"min_visitors": 1}, {"/popular", "/rare", "/rare?q=1", "SKU-4711x9"}),
    ],
)
def test_trial_ends_at_100_sessions_or_with_a_site_and_ids_are_exempt(session_count, options, expected_pages):
    sessions = [["/", "/rare", "/rare?q=1", "SKU-4711x9"]] + [["/", "/popular"]] * (session_count - 1)
    assert get_pages(build_predictor(sessions, **options).answer_query(Query(path=["/"]))) == expected_pages


@pytest.mark.parametrize("min_visitors", [2, 5, 12])
def test_url_appears_with_exactly_min_visitors(min_visitors, tmp_path):
    model = Model(min_visitors=min_visitors).learn([["/a", "/b", "/a"]] * (min_visitors - 1))
    assert get_pages(model.predict()) == set()
    model.save(tmp_path / "model")
    assert get_pages(Model.open(tmp_path / "model").learn([["/a"]]).predict()) == {"/a"}


def test_model_withholds_only_with_a_site_and_a_saved_one_is_withheld_by_the_service(tmp_path):
    sessions = [["/", "/view?t=Zk3pQ9"]]
    assert get_pages(Model(site=SITE).learn(sessions).predict("/")) == set()
    model = Model().learn(sessions)
    assert get_pages(model.predict("/")) == {"/view?t=Zk3pQ9"}
    model.save(tmp_path / "model")
    assert get_pages(Model.open(tmp_path / "model").predict("/")) == {"/view?t=Zk3pQ9"}
    assert "min_visitors" not in Model.open(tmp_path / "model").options.model_fields_set


def test_raising_min_visitors_counts_no_visitor_twice(tmp_path):
    def build_events(visitor_count, time):
        visitors = list(range(visitor_count))
        return {"visitor": visitors, "page": ["/a"] * visitor_count, "time": [time] * visitor_count}

    Model().learn_events(build_events(6, 1.7e9)).save(tmp_path / "model")
    with pytest.warns(UserWarning, match="counted up to 5 visitors"):
        model = Model.open(tmp_path / "model", min_visitors=8)
    assert get_pages(model.learn_events(build_events(7, 1.71e9)).predict()) == set()
    assert get_pages(model.learn_events(build_events(8, 1.72e9)).predict()) == {"/a"}
