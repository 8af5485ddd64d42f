import asyncio

from hypothesis import given
from hypothesis import strategies as st

from nextpage.config.options import Options
from nextpage.errors import NextpageError
from nextpage.predict.query import Query
from nextpage.serving.prediction_service import PredictionService
from tests.predict.test_flows import learn_snapshot

SNAPSHOTS = [
    learn_snapshot([list("abcd"), list("acb"), list("da")] * 9),
    learn_snapshot([list("dcba"), list("ad")] * 9),
]
QUERIES = st.fixed_dictionaries(
    {"path": st.lists(st.sampled_from(["a", "b", "c", "d", "unknown", ""]), max_size=3)},
    optional={
        "id": st.text(max_size=3) | st.integers(0, 9),
        "visitor": st.sampled_from(["v25", "v26"]),
        "k": st.integers(0, 3),
        "strategy": st.sampled_from(["blend", "sar"]),
        "unseen": st.booleans(),
        "exclude": st.sampled_from("ab"),
    },
)


async def answer_concurrently(answer_query, queries):
    results = await asyncio.gather(*map(answer_query, queries), return_exceptions=True)
    assert all(isinstance(result, bytes | NextpageError) for result in results)
    return list(map(str, results))


@given(st.lists(QUERIES, max_size=12))
def test_batching_and_caching_do_not_change_responses(queries):
    async def run_scenario():
        service = PredictionService(Options())

        async def answer_unbatched(query):
            return service.predictor.answer_query(Query.parse(query)).to_json()

        for snapshot in SNAPSHOTS:
            service.install_snapshot(snapshot)
            expected = await answer_concurrently(answer_unbatched, queries)
            assert await answer_concurrently(service.answer_query, queries * 2) == expected * 2
            assert await answer_concurrently(service.answer_query, queries) == expected

    asyncio.run(run_scenario())
