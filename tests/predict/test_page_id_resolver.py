"""`PageIdResolver` gives the vocabulary's ids, before and after it builds its index."""

import pytest

from nextpage import Model
from nextpage.predict.page_id_resolver import PageIdResolver


@pytest.mark.parametrize("origins", [[""], ["https://shop.example"], ["https://shop.example"] * 2 + [""]])
def test_ids_equal_those_of_the_vocabulary(origins):
    sessions = [[f"{origin}/{page}/", f"{origin}/{page + 1}/"] for origin in origins for page in range(150)]
    predictor = Model().learn(sessions)._get_predictor()
    vocabulary = predictor.snapshot.vocabulary
    resolver = PageIdResolver(predictor.page_filter.normalizer, vocabulary)
    pages = [f"{origin}/{page}{end}" for page in range(160) for origin in {*origins, ""} for end in ("", "/")]
    assert list(map(resolver.resolve_page_id, pages)) == list(map(vocabulary.find_page_id, pages))
