"""A hub's rows are cached for each filter and each `k`, and no query gets another's."""

from itertools import product

from nextpage import Model
from nextpage.predict.predictor import Predictor
from nextpage.predict.query import Query


def test_filtered_answers_are_independent_of_earlier_queries():
    sessions = [["/", f"/list/{index}"] for index in range(600)] * 2
    sessions += [["/", f"/{section}/{index}"] for section in ("news", "sport") for index in range(6)]
    snapshot = Model(min_visitors=1).learn(sessions)._get_predictor().snapshot
    predictor = Predictor(snapshot)
    for _, only, k in product(range(2), ("/news/*", "/sport/*", ()), (2, 5, 120, 300)):
        query = Query(path=("/",), only=only, k=k)
        answer = predictor.answer_query(query)
        assert answer == Predictor(snapshot).answer_query(query)
        assert {prediction.source for prediction in answer.predictions} == {"rule"}
