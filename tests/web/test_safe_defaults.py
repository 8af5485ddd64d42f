"""The HTTP defaults of `worker` and `serve`: the allowlist, an address's quota, and the bind address."""

from collections import Counter

import pytest

from nextpage.config.settings import Settings
from nextpage.errors import NextpageError
from nextpage.web.operator.auth import check_bind_address
from tests.support.polling import wait_until
from tests.support.web import NextpageProcess, write_events
from tests.support.workers import produce_records, run_nextpage

SITE = "https://example.com"
UNRECOGNIZED_ACTIONS = ["/wyloguj", "/uitloggen", "/sepete-ekle/3", "/valuta/sek", "/x/7/9"]
UNAUTHENTICATED_ERROR = "NEXTPAGE_TOKEN, or NEXTPAGE_ALLOW_UNAUTHENTICATED"


@pytest.fixture(params=["worker", "serve"])
def command(request):
    return request.param


def test_nothing_is_prefetched_and_one_address_barely_moves_a_probability(command, env, tmp_path):
    sessions = [["/", action] for action in UNRECOGNIZED_ACTIONS] * 20
    for index in range(5):
        sessions += [
            ["/", f"/news/story-{index}"],
            [f"/product/{index}", f"/sepete-ekle/{index}"],
            [f"/forum/threads/{index}", "/account/orders"],
        ] * 6
    sessions += [["/forum/threads/1", "/forum/posts/7/delete"], ["/orders/private-order-page"]]
    events_file = write_events(tmp_path / "traffic.jsonl", sessions)
    lines = events_file.read_text().splitlines()
    arguments = ["serve", events_file] if command == "serve" else ["worker"]
    settings = {"site": SITE, "prefetch": "", "trusted_proxies": "127.0.0.1"}
    with NextpageProcess(tmp_path, *arguments, env=env, **settings) as server:
        if command == "worker":
            produce_records(env, [(b"key", line) for line in lines])
        wait_until_learned(server, len(lines))
        check_empty_allowlist(server)
        check_address_quota(server)


def wait_until_learned(server, event_count):
    wait_until(lambda: server.get_event_counts()["learned"] == event_count, 60)


def check_empty_allowlist(server):
    wait_until(lambda: set(server.predict_pages("/", k=20)) > set(UNRECOGNIZED_ACTIONS))
    assert server.get_prefetch_eagerness("/") == {}
    [diagnostic] = wait_until(
        lambda: [text for text in server.get("/v1/overview").json["diagnostics"] if "='" in text]
    )
    assert set(diagnostic.split("'")[1].split(",")) == {"/", "/news/*", "/product/*", "/forum/threads/*"}
    wait_until(lambda: diagnostic in server.log.read_text())


def check_address_quota(server):
    def learn_sessions(sessions):
        """Post (visitor, address, page after /hub) triples, and return the probabilities after /hub."""
        event_count = server.get_event_counts()["learned"] + 2 * len(sessions)
        for visitor, address, next_page in sessions:
            for page in "/hub", next_page:
                assert server.post_beacon(visitor, page, **{"X-Forwarded-For": address}).status == 204
        wait_until_learned(server, event_count)
        predictions = server.get("/v1/predict", page="/hub", k=100).json["predictions"]
        return Counter({prediction["page"]: prediction["probability"] for prediction in predictions})

    before = learn_sessions(
        [(f"reader{index}", f"198.51.100.{index}", f"/topic-{index % 10 // 3}") for index in range(200)]
    )
    after = learn_sessions([(f"spammer{index}", "203.0.113.7", "/topic-3") for index in range(40)])
    assert before["/topic-3"] > 0
    assert max(abs(after[page] - before[page]) for page in before | after) <= 0.02
    assert server.get_transition_counts()["/hub", "/topic-3"] == 60


def test_public_host_without_token_is_refused_at_start(command, env):
    result = run_nextpage(env | {"NEXTPAGE_HOST": "0.0.0.0", "NEXTPAGE_PORT": "0"}, command, check=False)
    assert result.returncode != 0 and UNAUTHENTICATED_ERROR in result.stderr


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "0"])
def test_non_loopback_host_without_token_is_refused(host):
    with pytest.raises(NextpageError, match=UNAUTHENTICATED_ERROR):
        check_bind_address(Settings(host=host))


@pytest.mark.parametrize(
    "settings",
    [
        {"host": "localhost"},
        {"host": "127.0.0.2"},
        {"host": "::1"},
        {"host": "0.0.0.0", "token": "s3cret"},
        {"host": "0.0.0.0", "allow_unauthenticated": True},
    ],
)
def test_loopback_token_or_opt_out_is_accepted(settings):
    assert check_bind_address(Settings(**settings)) is None
