"""The transitions learned from simulated traffic, compared with the clicks that generated it."""

import random
from collections import Counter
from datetime import UTC, datetime

import orjson
import pytest

from nextpage.config.options import Options
from nextpage.ingest.files.file_source import FileSource
from nextpage.learning.learner import Learner
from nextpage.urls.canonical import canonicalize_url, hash_page_key
from tests.ingest.helpers import BASE_EPOCH_SECONDS, FIREFOX_USER_AGENT, decode_records
from tests.support.reference import extract_counts

ORIGIN = "https://blog.example"
PAGES = [
    "/",
    "/about/",
    *(f"/category/topic-{n}/" for n in range(4)),
    *(f"/2027/01/post-{n}/" for n in range(40)),
]
BACKGROUND_TARGETS = [
    "{page}?relatedposts=1",
    "{page}feed/",
    "/wp-admin/admin-ajax.php?action=count_view",
    "/?wc-ajax=get_refreshed_fragments",
    "/wp-json/wp/v2/posts?per_page=3",
    "/wp-content/uploads/hill-360x360.jpe",
    "/wp-includes/js/jquery.js?ver=3",
    "/?custom-css=3a1",
]


def simulate_visits(back_probability):
    """Return the (time, visitor, page, referrer) of each view, and the counts of the true transitions.

    With `back_probability`, a click is on an earlier page of the visit, after the back button or in another tab.
    """
    rng, views, transitions = random.Random(17), [], Counter()
    for visitor in range(300):
        time = BASE_EPOCH_SECONDS + rng.randrange(3600)
        history = [rng.choice(["/", rng.choice(PAGES)])]
        views.append((time, visitor, history[0], rng.choice(["-", "https://www.google.com/"])))
        for _ in range(rng.randrange(7)):
            source = rng.choice(history) if rng.random() < back_probability else history[-1]
            history.append(rng.choice([page for page in PAGES if page not in (source, history[-1])]))
            time += rng.randrange(5, 90)
            views.append((time, visitor, history[-1], ORIGIN + source))
            transitions[canonicalize_url(source)[1], canonicalize_url(history[-1])[1]] += 1
    return sorted(views), transitions


def format_wordpress_log(views):
    rng = random.Random(1)
    for time, visitor, page, referrer in views:
        requests = [(page, referrer, FIREFOX_USER_AGENT)]
        requests += [(rng.choice(PAGES), "-", rng.choice(["Googlebot/2.1", "Java/17.0.2", "WordPress/6.9"]))]
        requests += [
            (target.format(page=page), ORIGIN + page, FIREFOX_USER_AGENT)
            for target in rng.sample(BACKGROUND_TARGETS, 3)
        ]
        for target, request_referrer, agent in requests:
            yield (
                f"198.18.{visitor >> 8}.{visitor & 255} - - [{datetime.fromtimestamp(time, UTC):%d/%b/%Y:%T %z}] "
                f'"GET {target} HTTP/2.0" 200 512 "{request_referrer}" "{agent}"'
            ).encode()


def format_single_page_app_events(views):
    """Every event has the referrer of the document, which is the landing page once the visitor has left it."""
    landing_pages = {}
    for time, visitor, page, _ in views:
        properties = {"url": ORIGIN + page, "referrer": ORIGIN + landing_pages.setdefault(visitor, page)}
        for event_type in ("page", "track"):
            yield orjson.dumps(
                {
                    "type": event_type,
                    "anonymousId": f"v{visitor}",
                    "properties": properties,
                    "timestamp": time,
                }
            )


def learn_transitions(batches):
    learner = Learner(Options(), fits_weights=False)
    for views in batches:
        learner.learn_views(views)
    learner.close_sessions()
    return {
        tuple(canonicalize_url(page)[1] for page in rule): count
        for rule, count in extract_counts(learner.take_snapshot())["recent"].items()
        if len(rule) == 2
    }


@pytest.mark.parametrize(
    ("format_lines", "back_probability", "truncates_referrers"),
    [
        (format_wordpress_log, 0.6, False),
        (format_wordpress_log, 0, True),
        (format_single_page_app_events, 0, False),
    ],
)
def test_learned_transitions_are_the_true_ones(tmp_path, format_lines, back_probability, truncates_referrers):
    views, expected = simulate_visits(back_probability)
    if truncates_referrers:
        views = [(*view[:3], f"{ORIGIN}/") for view in views]
    lines = list(format_lines(views))
    (path := tmp_path / "traffic.log").write_bytes(b"\n".join(lines))
    source = FileSource([path], Options())
    replayed = [value for events in source.read_events(b"salt") for value in events.values]
    for batches in (source.read_views(), [decode_records(lines)], [decode_records(replayed)]):
        assert learn_transitions(batches) == expected


@pytest.mark.parametrize(
    ("page", "referrer", "site", "expected"),
    [
        ("/a", "https://shop.example/b/?utm_source=x", "", "/b"),
        ("/a", "https://www.google.com/search", "", None),
        ("/a", "https://other.example/b", "https://shop.example", None),
        ("/a", "https://shop.example/", "", None),
        ("/a", "/", "", "/"),
        ("/a", "/reset-password/abc", "", None),
        ("https://shop.example/a", "/b", "", "https://shop.example/b"),
        ("https://shop.example/a", "https://shop.example/b", "https://shop.example", "/b"),
        ("https://shop.example/a", "https://other.example/b", "", None),
        ("a", "b", "", "b"),
    ],
)
def test_referrer_is_the_key_of_a_same_site_page(page, referrer, site, expected):
    views = decode_records([{"visitor": "v", "page": page, "referrer": referrer}], site=site)
    assert views.referrer[0] == (hash_page_key(expected, "") if expected else 0)
