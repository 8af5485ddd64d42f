"""Analyses by period, against plain counts."""

from collections import Counter
from dataclasses import replace
from datetime import date
from unittest import mock
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from msgspec import structs

from nextpage import Model, NextpageError
from nextpage.config.options import Options
from nextpage.learning.learner import Learner
from nextpage.mining.days import day_store, period_clicks
from nextpage.mining.days.day_clicks import DayClicks
from nextpage.predict.predictor import Predictor
from nextpage.predict.query_mixin import QueryMixin
from nextpage.sessions.vocabulary_builder import UrlVariants
from nextpage.storage.format.packed_frames import unpack_frame
from nextpage.urls.canonical import hash_page_key
from nextpage.urls.patterns import PagePatterns
from tests.learning.test_late_views import learn_arrivals
from tests.support.days import (
    DAY_S,
    START_S,
    count_day,
    generate_events,
    get_date,
    group_sessions,
    read_day,
    to_columns,
)
from tests.support.reference import build_page_views

EVENTS = generate_events(1, 300)
SESSIONS = group_sessions(EVENTS)
DAYS = [{"since": get_date(index), "until": get_date(index + 1)} for index in range(3)]


class LearnerReader(QueryMixin):
    def __init__(self, learner):
        self.learner = learner

    def _get_predictor(self):
        return Predictor(self.learner.take_snapshot())


def learn_events(events, **options):
    learner = Learner(Options(**options), fits_weights=False)
    learner.learn_views(build_page_views(events))
    return LearnerReader(learner)


@pytest.fixture(scope="module")
def reader():
    return learn_events(EVENTS)


def sum_counts(row_lists, *key_names):
    totals = Counter()
    for rows in row_lists:
        for row in rows:
            totals[repr([row.get(name) for name in key_names])] += row["count"]
    return totals


@pytest.mark.parametrize("timezone", ["UTC", "America/New_York", "Asia/Kathmandu"])
def test_each_day_equals_a_plain_count(timezone, monkeypatch):
    monkeypatch.setattr(day_store, "SEGMENT_CLICKS", 100)
    monkeypatch.setattr(period_clicks, "_CHUNK_CLICKS", 150)
    reader, sessions = learn_events(EVENTS, timezone=timezone), group_sessions(EVENTS, ZoneInfo(timezone))
    days = sorted({day for session in sessions for day, _ in session})
    assert len(days) == (3 if timezone == "UTC" else 4) and len(reader.learner.days.state.segments) > 4
    assert reader.days() == {
        "timezone": timezone,
        "keep_days": 35,
        "first": str(days[0]),
        "last": str(days[-1]),
    }
    for day in days:
        assert read_day(reader, day) == count_day(sessions, day)


def test_days_sum_to_the_totals_with_referrers_and_tabs(monkeypatch):
    monkeypatch.setattr(period_clicks, "_CHUNK_CLICKS", 150)
    rng, views = np.random.default_rng(2), build_page_views(EVENTS)
    referrers = np.array([0, *(hash_page_key(f"/{page}", "") for page in range(8))], np.uint64)
    learner = Learner(Options(record_length=3), fits_weights=False)
    learner.learn_views(
        replace(views, referrer=rng.choice(referrers, len(views)), is_new_tab=rng.random(len(views)) < 0.5)
    )
    learner.close_sessions()
    reader, thresholds = LearnerReader(learner), {"min_support": 0, "min_confidence": 0}
    assert sum(row["entries"] for row in reader.pages()) < 250
    for list_rows, key_names in [
        (
            lambda **period: reader.rules("ordered", **thresholds, **period),
            ("antecedent", "consequent", "start"),
        ),
        (lambda **period: reader.rules("recent", **period), ("antecedent", "consequent")),
        (lambda **period: reader.itemsets(0, **period), ("pages",)),
        (lambda **period: reader.paths("/3", 4, **period), ("path",)),
        (lambda **period: reader.flows("/3", 3, **period), ("step", "source", "target")),
        (reader.pages, ("page",)),
    ]:
        total_rows = list_rows()
        assert total_rows and list_rows(since=get_date(0)) == total_rows
        assert sum_counts([list_rows(**day) for day in DAYS], *key_names) == sum_counts(
            [total_rows], *key_names
        )
    assert reader.rules("boolean", since=get_date(0)) == reader.rules("boolean")


def test_paths_and_flows_equal_a_plain_count(reader):
    routes, links = Counter(), Counter()
    for session in SESSIONS:
        pages = [page for _, page in session]
        for index, (day, page) in enumerate(session):
            if page == "/3" and day == get_date(1):
                routes[tuple(pages[max(0, index - 2) : index + 1])] += 1
            for step in (-2, -1, 1, 2) * (page == "/3"):
                if 0 < (end := index + step + (step < 0)) < len(pages):
                    links[step, pages[end - 1], pages[end]] += 1
    rows = reader.paths("/3", 2, **DAYS[1])
    assert {tuple(row["path"]): row["count"] for row in rows} == routes
    assert rows[0]["count"] == max(routes.values()) and rows[0]["share"] == rows[0]["count"] / routes.total()
    assert {
        (row["step"], row["source"], row["target"]): row["count"] for row in reader.flows("/3", 2)
    } == links
    limited_rows = reader.flows("/3", 2, limit=2)
    assert sum_counts([limited_rows], "step") == sum_counts([reader.flows("/3", 2)], "step")
    assert len({row["target"] for row in limited_rows if row["step"] == 2} - {None}) == 2


def test_a_click_between_goal_pages_is_no_arrival():
    model = Model().learn([["/", "/order/1", "/order/2"], ["/order/2"], ["/", "/order/1"]])
    assert [(row["path"], row["count"]) for row in model.paths("/order/*")] == [
        (["/", "/order/1"], 2),
        (["/order/2"], 1),
    ]
    with pytest.warns(UserWarning, match="no page matches '/odrer'"):
        assert model.paths("/odrer") == []


def test_days_follow_late_views_and_reopened_sessions():
    midnight = START_S + DAY_S
    # Visitor 1's clock is slower than visitor 3's, whose views close its session. Visitor 2 has a late view.
    arrivals = [
        (midnight + 7200 + offset + 60 * index, (midnight + start + 60 * index, visitor, f"/{index}"))
        for visitor, offset, start in [(0, 0, 7200), (1, 20, -90), (3, 40, 3600)]
        for index in range(5)
    ]
    arrivals += [
        (midnight + arrival, (midnight + time, 2, page))
        for arrival, time, page in [(-20, -20, "/a"), (20, 20, "/c"), (50, -5, "/b")]
    ]
    with mock.patch.object(DayClicks, "from_sessions", wraps=DayClicks.from_sessions) as from_sessions:
        reader = LearnerReader(learn_arrivals(arrivals, Options()))
    assert any(is_retraction for (_, is_retraction), _ in from_sessions.call_args_list)
    sessions = group_sessions(sorted(event for _, event in arrivals))
    for day in get_date(0), get_date(1):
        assert read_day(reader, day) == count_day(sessions, day)


def test_a_fast_clock_counts_on_the_corrected_day():
    views = build_page_views([(START_S + DAY_S - 60, 0, "/a")])
    learner = Learner(Options(), fits_weights=False)
    learner.learn_views(replace(views, clock_skew_ms=np.array([600_000], np.int32)))
    assert read_day(LearnerReader(learner), get_date(0))[0] == {"/a": [1, 1, 1]}


def test_days_survive_eviction_and_forget_reaches_evicted_pages():
    events = [
        (START_S + 600 * visitor + index, visitor, page)
        for visitor in range(400)
        for index, page in enumerate(["/", f"/secret/{visitor}" if visitor % 2 else f"/{visitor}", "/end"])
    ]
    reader, sessions = learn_events(events, max_pages=100), group_sessions(events)
    learner = reader.learner
    assert learner.progress.dropped_page_count > 200
    assert [read_day(reader, get_date(day)) for day in range(3)] == [
        count_day(sessions, get_date(day)) for day in range(3)
    ]
    learner.forget_pages(PagePatterns(["/secret/*"], ""))
    learner.learn_views(
        build_page_views([(events[-1][0] + 1, 1000 + page, f"/new/{page}") for page in range(40)])
    )
    learner.hidden_patterns = ("/new/*",)
    for day in map(get_date, range(3)):
        pages, transitions = count_day(sessions, day)
        assert read_day(reader, day) == (
            {page: counts for page, counts in pages.items() if "secret" not in page},
            Counter({pair: count for pair, count in transitions.items() if "secret" not in str(pair)}),
        )
    pages = UrlVariants.concat(
        [unpack_frame(item.pages, UrlVariants) for item in learner.days.state.segments]
    )
    assert "secret" not in str(pages.name.tolist()) and not pages.path[pages.name == ""].any()


def test_a_period_beyond_the_kept_days_says_so():
    reader = learn_events(generate_events(3, 400, day_count=6), keep_days=2)
    assert min(segment.last_day for segment in reader.learner.days.state.segments) >= get_date(4).toordinal()
    with pytest.raises(
        NextpageError, match=r"not kept: .* 2024-03-13 to 2024-03-14 \(UTC\), because keep_days is 2"
    ):
        reader.rules(**DAYS[2])
    with pytest.warns(UserWarning, match="the start of the period is not kept"):
        rows = reader.pages(since=get_date(3))
    assert rows == reader.pages(since=get_date(4))
    with pytest.warns(UserWarning, match="the period has no clicks"):
        assert [reader.rules(kind, since="2030-01-01") for kind in ("ordered", "boolean", "recent")] == [
            []
        ] * 3
    with pytest.warns(UserWarning, match="the period has no clicks: the model keeps no day"):
        assert Model().pages(since="2030-01-01") == Model().itemsets(since="2030-01-01") == []


def test_the_byte_budget_drops_the_oldest_days_whole():
    events = generate_events(4, 1500, day_count=30)
    reader = learn_events(events, max_day_bytes=1 << 20)
    assert len(reader.learner.days.state.segments) <= 16
    with pytest.raises(NextpageError, match="exceeded max_day_bytes"):
        reader.pages(**DAYS[0])
    first_day = date.fromisoformat(reader.days()["first"])
    assert read_day(reader, first_day) == count_day(group_sessions(events), first_day)


def test_a_migrated_model_starts_its_days_at_the_upgrade():
    upgrade_s = START_S + DAY_S + DAY_S // 2
    old = learn_events([event for event in EVENTS if event[0] < upgrade_s]).learner
    old.close_sessions()
    learner = Learner.from_state(structs.replace(old.dump_state(), days=None), Options())
    learner.learn_views(build_page_views([event for event in EVENTS if event[0] >= upgrade_s]))
    reader = LearnerReader(learner)
    with pytest.raises(NextpageError, match="up to the upgrade, the last on 2024-03-10"):
        reader.pages(**DAYS[0])
    with pytest.warns(UserWarning, match="up to the upgrade"):
        reader.pages(**DAYS[1])
    assert read_day(reader, get_date(2)) == count_day(SESSIONS, get_date(2))


def test_a_saved_model_keeps_its_days(tmp_path):
    Model(timezone="Asia/Tokyo").learn_events(to_columns(EVENTS[:600])).save(tmp_path / "model")
    model = Model.open(tmp_path / "model").learn_events(to_columns(EVENTS[600:]))
    assert read_day(model, get_date(1)) == count_day(
        group_sessions(EVENTS, ZoneInfo("Asia/Tokyo")), get_date(1)
    )


def test_a_change_of_time_zone_is_reported_for_the_earlier_days():
    state = learn_events(EVENTS[:600]).learner.dump_state()
    reader = LearnerReader(Learner.from_state(state, Options(timezone="Asia/Tokyo")))
    with pytest.warns(UserWarning, match="up to 2024-03-10 have the dates of an earlier time zone"):
        assert reader.pages(**DAYS[0])


def test_trends_are_rows():
    events = [
        (START_S + 60 * index + step, index, page)
        for index in range(900)
        for step, page in enumerate(["/", "/new" if index > 800 else "/old"])
    ]
    rows = learn_events(events, half_life=3600).trends("days")
    assert [(row["direction"], row["path"]) for row in rows] == [
        ("rising", ["/", "/new"]),
        ("fading", ["/", "/old"]),
    ]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda reader: reader.pages(since="last week"), "since: expected a date such as"),
        (lambda reader: reader.pages(until="2024-03-10T12:00"), "until: expected a date .* no time of day"),
        (lambda reader: reader.rules(since="2024-03-10", until="2024-03-10"), "is empty"),
        (lambda reader: reader.compare("2024-03-10", "2024-03-09/2024-03-11"), "overlap"),
        (lambda reader: reader.compare("2024-03-10", "2024/03/11"), "after: expected a date"),
        (
            lambda reader: reader.compare("2024-03-10", "2030-01-01"),
            "second period: the period has no clicks",
        ),
        (lambda reader: reader.flows("/absent"), "the model has no page '/absent'"),
        (lambda _: Model(timezone="Mars/Olympus"), "timezone: expected an IANA time zone"),
    ],
)
def test_invalid_arguments_name_their_cause(reader, call, message):
    with pytest.raises(NextpageError, match=message):
        call(reader)


def simulate_two_days(seed, session_counts=(500, 500), changed_sessions=()):
    """A fifth of the sessions alternate between two pages up to 30 times, so their clicks are strongly dependent."""
    rng, events = np.random.default_rng(seed), []
    for day, session_count in enumerate(session_counts):
        sessions = [
            rng.choice(12, 2, replace=False).tolist() * rng.integers(1, 30)
            if rng.random() < 0.2
            else (rng.integers(1, 4, rng.integers(2, 7)).cumsum() % 12).tolist()
            for _ in range(session_count)
        ]
        for index, pages in enumerate([*sessions, *changed_sessions * day]):
            start, visitor = START_S + day * DAY_S, day * 10_000 + index
            events += [(start + position, visitor, f"/{page}") for position, page in enumerate(pages)]
    return learn_events(sorted(events))


def test_compare_reports_nothing_for_the_same_traffic():
    session_counts = [(300, 300), (540, 60)]
    results = [
        simulate_two_days(seed, session_counts[seed % 2]).compare(get_date(0), get_date(1))
        for seed in range(20)
    ]
    assert results.count([]) >= 19


def test_compare_ranks_a_planted_change_first():
    reader = simulate_two_days(0, changed_sessions=([3, 4],) * 500 + (["promo", "signup"],) * 30)
    rows = reader.compare("2024-03-09", ("2024-03-10", None))
    changes = [(row["source"], row["target"], row["change"]) for row in rows]
    assert changes[0] == ("/3", "/4", "rose") and ("/promo", "/signup", "appeared") in changes
    row = rows[0]
    assert row["after_count"] >= 500 and row["q_value"] < 1e-6
    assert row["effect"] == pytest.approx(
        2 * np.diff(np.arcsin(np.sqrt([row["before_rate"], row["after_rate"]])))[0]
    )
    reversed_changes = [(row["source"], row["change"]) for row in reader.compare("2024-03-10", "2024-03-09")]
    assert reversed_changes[0] == ("/3", "fell") and ("/promo", "vanished") in reversed_changes
    reader.learner.hidden_patterns = ("/signup",)
    assert "/promo" not in {row["source"] for row in reader.compare("2024-03-09", "2024-03-10")}
