from itertools import accumulate, pairwise
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextpage.config.options import Options
from nextpage.errors import NextpageError
from nextpage.learning.learner import Learner
from nextpage.sessions import extension
from nextpage.sessions.session_log import read_sessions
from nextpage.snapshot.status import build_status
from nextpage.urls.patterns import PagePatterns
from tests.support import reference

SESSION_GAP_S = 10
event_steps = st.tuples(
    st.sampled_from([0, 0, 0, 1, 1, 4, SESSION_GAP_S, SESSION_GAP_S + 1]),
    st.integers(0, 2),
    st.sampled_from("abcde"),
    st.sampled_from([0, 0, 0, 0, 1, 2]),
)


@st.composite
def batched_events(draw):
    steps = draw(st.lists(event_steps, max_size=60))
    times = accumulate(delay for delay, *_ in steps)
    events = [(time, *rest) for time, (_, *rest) in zip(times, steps, strict=True)]
    boundaries = sorted(draw(st.lists(st.integers(0, len(events)), max_size=8)))
    return events, [events[start:end] for start, end in pairwise([0, *boundaries, len(events)])]


def learn_batches(batches, options):
    learner = Learner(options)
    for batch in batches:
        learner.learn_views(reference.build_page_views(batch))
        learner = Learner.from_state(learner.dump_state(), options)
    return learner


def get_status_counts(learner):
    status = build_status(learner.take_snapshot())
    return {name: status[name] for name in ("events", "sessions", "chunks", "pages", "dropped")}


@given(batched_events(), st.sampled_from([4, 1000]))
def test_counts_match_reference_for_any_batching(example, max_clicks):
    events, batches = example
    options = Options(session_gap=SESSION_GAP_S, record_length=3)
    sessions, skipped = reference.sessionize(events, SESSION_GAP_S, max_clicks)
    with mock.patch.object(extension, "MAX_SESSION_CLICKS", max_clicks):
        learner = learn_batches(batches, options)
        assert get_status_counts(learner) == get_status_counts(learn_batches([events], options))
        log = read_sessions(map(reference.build_page_views, batches), options)
    learner.close_sessions()
    assert reference.extract_counts(learner.take_snapshot()) == reference.compute_expected_counts(sessions, 3)
    assert get_status_counts(learner)["events"]["skipped"] == skipped
    assert get_status_counts(learner)["sessions"] == {"open": 0, "closed": len(sessions)}
    assert log.paths.tolist(log.vocabulary.names) == sessions
    assert log.event_counts == get_status_counts(learner)["events"]


def generate_events(seed, size, pages):
    rng = np.random.default_rng(seed)
    times = np.sort(rng.integers(0, size // 2, size))
    visitors = times // 20 * 5 + rng.integers(0, 5, size)
    names = [f"/{page}" for page in rng.zipf(1.2, size) % pages]
    return list(zip(times.tolist(), visitors.tolist(), names, strict=True))


@settings(max_examples=3)
@given(st.integers(0, 99), st.integers(50, 900))
def test_eviction_and_decay_do_not_depend_on_batches_or_ids(seed, size):
    events = generate_events(seed, 2000, 400)
    options = Options(session_gap=SESSION_GAP_S, max_rules=5000, max_pages=150, half_life=30)
    single_learner = learn_batches([events], options)
    mirrored = sorted(((time, 10_000 - visitor, page) for time, visitor, page in events), key=lambda e: e[:2])
    batched_learner = learn_batches(
        [mirrored[start : start + size] for start in range(0, len(events), size)], options
    )
    assert reference.extract_counts(single_learner.take_snapshot()) == reference.extract_counts(
        batched_learner.take_snapshot()
    )
    assert get_status_counts(single_learner) == get_status_counts(batched_learner)
    assert min(get_status_counts(single_learner)["dropped"].values()) > 0
    exact_counts = reference.count_recent_rules(reference.sessionize(events, SESSION_GAP_S)[0])
    assert all(
        count <= exact_counts[rule]
        for rule, count in reference.extract_counts(single_learner.take_snapshot())["recent"].items()
    )


def test_forget_deletes_a_page_and_keeps_the_rest():
    events = [(0, 1, "/a"), (1, 1, "/b"), (2, 1, "/secret"), (3, 1, "/c"), (3, 2, "/a"), (4, 2, "/b")]
    learner = learn_batches([events], Options())
    learner.forget_pages(PagePatterns(["/sec*"]))
    learner.learn_views(reference.build_page_views([(5, 2, "/new")]))
    learner.close_sessions()
    counts = reference.extract_counts(learner.take_snapshot())
    assert counts["recent"] == {("/a", "/b"): 2, ("/b", "/new"): 1, ("/a", "/b", "/new"): 1}
    assert counts["sets"] == {frozenset(["/a", "/b", "/c"]): 1, frozenset(["/a", "/b", "/new"]): 1}
    assert "/secret" not in learner.vocabulary_builder.url_variants.name


def test_fixed_option_cannot_change():
    with pytest.raises(
        NextpageError, match="NEXTPAGE_SESSION_GAP is 60, but the stored model was learned with 1800"
    ):
        Learner.from_state(Learner(Options()).dump_state(), Options(session_gap=60))
