"""The backoff of `blend` to the sections and series of URLs."""

import re
from math import log1p

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextpage import evaluate
from nextpage.jit import interpret_kernels
from nextpage.learning.learner import Learner
from nextpage.predict.page_filter import PageFilter
from nextpage.predict.predictor import Predictor
from nextpage.predict.query import Query
from nextpage.ranking.blend.candidate_entries import allocate_entries
from nextpage.ranking.blend.url_index import (
    MAX_URL_ENTRIES,
    PAGES_PER_SECTION,
    add_section_entries,
    add_series_entries,
    build_url_index,
    write_url_features,
)
from nextpage.sessions.paths import UNKNOWN_PAGE
from nextpage.sessions.url_locations import compute_locations
from nextpage.storage.format.features import URL_FEATURES
from nextpage.urls.patterns import PagePatterns
from tests.ranking.helpers import build_events, learn_events
from tests.support import reference

URLS = st.lists(st.sampled_from(["a", "b", "p1", "p2", "p5", "p300"]), min_size=1, max_size=5).map(
    lambda segments: "/" + "/".join(segments)
)
SHOP_SESSIONS = [["/", "/help"]] * 30 + [["/shoes/red"], ["/shoes/blue"], ["/hats/wool"]] * 2


def get_sections(url):
    segments = url.split("/")[1:5]
    return [segments[: depth + 1] for depth in range(len(segments))]


def get_series(url):
    numbers = re.findall(r"\d+", url)
    return (re.sub(r"\d+", "0", url), int(numbers[-1])) if numbers else (None, 0)


def build_index(urls):
    """Page i has `len(urls) - i` views."""
    views = np.arange(len(urls), -1, -1.0)
    return build_url_index(compute_locations([*urls, ""], ""), views, np.zeros(len(views), np.uint64)), views


def predict_next(learner, path, **query_fields):
    predictor = Predictor(learner.take_snapshot(), PageFilter(learner.options, is_offline=True))
    return predictor.answer_query(Query(path=path, **query_fields)).predictions


@settings(max_examples=60)
@given(st.lists(URLS, max_size=40, unique=True), URLS)
def test_features_match_reference(urls, origin):
    (index, views), features = build_index(urls), np.zeros((len(urls), len(URL_FEATURES)))
    with interpret_kernels():
        write_url_features(index, compute_locations([origin], "")[0], np.arange(len(urls)), features, 0)
    for url, actual in zip(urls, features, strict=True):
        expected = dict.fromkeys(URL_FEATURES, 0.0)
        if shared := [section for section in get_sections(url) if section in get_sections(origin)]:
            section_views = sum(
                views[page] for page, other in enumerate(urls) if shared[-1] in get_sections(other)
            )
            expected["section_lift"] = log1p(views.sum() / (section_views + 1))
            expected["url_ascent"] = 4 / (1 + len(get_sections(origin)) - len(shared))
            expected["url_descent"] = 4 / (1 + len(get_sections(url)) - len(shared))
        distance = get_series(url)[1] - get_series(origin)[1]
        if get_series(url)[0] == get_series(origin)[0] and 0 < abs(distance) <= 100:
            expected["series_next" if distance > 0 else "series_previous"] = log1p(100 / abs(distance))
        assert actual == pytest.approx(list(expected.values()))


@settings(max_examples=60)
@given(st.lists(URLS, min_size=1, max_size=90, unique=True), URLS)
def test_retrieved_pages_are_the_top_of_a_section_or_in_the_series(urls, origin):
    (index, views), location = build_index(urls), compute_locations([origin], "")[0]
    ranges = np.zeros((3, 2), np.int64)
    with interpret_kernels():
        entries = allocate_entries(MAX_URL_ENTRIES)
        add_series_entries(
            index, location, entries, add_section_entries(index, location, entries, 0, ranges), ranges[2]
        )
    sections = [
        [page for page, url in enumerate(urls) if section in get_sections(url)]
        for section in get_sections(origin)
    ]
    for start, end in ranges[:2]:
        if end > start:
            actual = entries.pages[start:end].tolist(), entries.decayed_counts[start:end].sum()
            assert actual in [
                ([*pages[:PAGES_PER_SECTION], UNKNOWN_PAGE], views[pages].sum()) for pages in sections
            ]
    assert ranges[0, 1] > 0 or len(sections[0]) <= 1
    series_pages = entries.pages[slice(*ranges[2])]
    assert {get_series(urls[page])[0] for page in series_pages} <= {get_series(origin)[0]} - {None}


@pytest.mark.parametrize("current_page", ["/shoes/new", "https://shop.example/shoes/new", "/shoes"])
def test_unknown_page_backs_off_to_its_section(current_page):
    learner = learn_events(build_events(SHOP_SESSIONS))
    predictions = predict_next(learner, [current_page])
    assert {(item.page, item.source, item.rule) for item in predictions[:2]} == {
        ("/shoes/red", "url", None),
        ("/shoes/blue", "url", None),
    }
    assert {item.source for item in predictions[2:]} == {"popularity"}
    with interpret_kernels():
        assert predict_next(learner, [current_page]) == predictions


def test_sections_do_not_cross_hosts():
    sessions = [["https://a.example/docs/x"]] * 3 + [["https://b.example/docs/y"]]
    learner = learn_events(build_events(sessions))
    for current_page, expected in (
        ("/docs/new", "https://a.example/docs/x"),
        ("https://b.example/docs/new", "https://b.example/docs/y"),
    ):
        assert [item.page for item in predict_next(learner, [current_page]) if item.source == "url"] == [
            expected
        ]


def test_rare_page_backs_off_to_its_series():
    learner = learn_events(build_events([[f"/part-{number}"] for number in range(20)]))
    pages = {item.page for item in predict_next(learner, ["/part-9"]) if item.source == "url"}
    assert pages == {"/part-7", "/part-8", "/part-10", "/part-11"}


def test_page_with_enough_transitions_has_no_backoff():
    learner = learn_events(build_events([*SHOP_SESSIONS, *[["/shoes/red", "/help"]] * 12]))
    assert "url" not in {item.source for item in predict_next(learner, ["/shoes/red"])}


def test_forget_erases_the_location_and_a_new_page_reuses_its_row():
    learner = learn_events(build_events(SHOP_SESSIONS))
    page = learner.get_vocabulary().find_page_id("/shoes/red")
    learner.forget_pages(PagePatterns(["/shoes/red"]))
    assert not learner.get_vocabulary().locations[page].any()
    learner = Learner.from_state(learner.dump_state(), learner.options)
    learner.learn_views(reference.build_page_views(build_events([["/hats/felt"]], start_s=100)))
    assert learner.get_vocabulary().find_page_id("/hats/felt") == page
    assert [item.page for item in predict_next(learner, ["/shoes/new"]) if item.source == "url"] == [
        "/shoes/blue"
    ]


def test_evaluate_distinguishes_unknown_pages_by_section():
    test = [["/hats/new", "/hats/wool"], ["/socks/new", "/socks/long"]]
    assert evaluate([*SHOP_SESSIONS, ["/socks/long"]], test, strategy="blend")[0]["hit@1"] == 1
