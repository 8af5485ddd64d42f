"""Answers on a site with several hosts."""

import numpy as np
import pytest

from nextpage import Model
from nextpage.config.options import Options
from nextpage.ingest.session_lists import build_views_from_lists
from nextpage.learning.learner import Learner
from nextpage.predict.predictor import Predictor
from nextpage.predict.query import Query

SHOP, BLOG = "https://shop.example", "https://blog.example"


@pytest.mark.parametrize("strategy", ["blend", "sar", "hybrid"])
def test_popular_pages_are_those_of_the_current_host_and_rules_cross_hosts(strategy):
    sessions = [[f"{SHOP}/{index % 6}"] for index in range(90)] + [[f"{BLOG}/{index}"] for index in range(6)]
    model = Model(strategy).learn(sessions + [[f"{BLOG}/post", f"{SHOP}/cart"]] * 5)

    def predict_hosts(*path):
        return [prediction.page.rpartition("/")[0] for prediction in model.predict(path, k=4).predictions]

    assert predict_hosts(f"{BLOG}/post") == [SHOP, BLOG, BLOG, BLOG]
    assert predict_hosts(f"{BLOG}/1") == predict_hosts(f"{BLOG}/new", f"{SHOP}/logo.png") == [BLOG] * 4
    assert predict_hosts() == predict_hosts("/new") == predict_hosts("https://other.example/") == [SHOP] * 4


@pytest.mark.parametrize("strategy", ["blend", "sar"])
def test_answers_are_valid_and_independent_of_their_batch(strategy):
    rng, hosts = np.random.default_rng(0), [SHOP, BLOG, "https://help.example"]
    sessions = [[f"{hosts[page % 3]}/{page}" for page in rng.integers(0, 90, 2)] for _ in range(60)]
    learner = Learner(Options(min_visitors=1))
    for views in build_views_from_lists(sessions, learner.options):
        learner.learn_views(views)
    predictor, pages = Predictor(learner.take_snapshot()), sorted(set(np.ravel(sessions).tolist()))
    answers = [predictor.answer_query(Query(path=[page], strategy=strategy)) for page in pages]
    assert predictor.answer_many([[page] for page in pages], Query(strategy=strategy)) == answers
    for page, answer in zip(pages, answers, strict=True):
        probabilities = [prediction.probability for prediction in answer.predictions]
        assert probabilities == sorted(probabilities, reverse=True)
        assert min(probabilities) > 0 and sum(probabilities) <= 1
        assert len({prediction.page for prediction in answer.predictions} - {page}) == 10
        for prediction in answer.predictions:
            assert prediction.rule or prediction.page.startswith(page.rpartition("/")[0])
