import crawleruseragents
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextpage.ingest.bots import is_bot
from nextpage.ingest.page_view_builder import hash_visitor
from tests.ingest.helpers import (
    BASE_EPOCH_SECONDS,
    FIREFOX_USER_AGENT,
    build_log_line,
    decode_records,
    get_pages_or_outcomes,
)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('host.example - - [02/Jan/2027:10:00:00 +0000] "GET /a HTTP/1.0" 200 -', "/a"),
        ('192.0.2.1 - - [2027-01-02T10:00:00+00:00] "GET /a" 304 0 0.012', "/a"),
        (build_log_line(prefix="shop.example:443 192.0.2.1 - -"), "https://shop.example/a"),
        (build_log_line(prefix="shop.example 2001:db8::1 - ann"), "https://shop.example/a"),
        (build_log_line(prefix="192.0.2.1 - Ann Lee"), "/a"),
        (build_log_line(prefix="198.51.100.7, 192.0.2.1 - -"), "/a"),
        (build_log_line(r"/caf\xC3\xA9"), "/caf%C3%A9"),
        (build_log_line(r"/a\"b", agent=r"Mozilla \"5\" \\"), "/a%22b"),
        (build_log_line("/a?x[]={1}", suffix=' "-" rt=0.1'), "/a?x[]={1}"),
        (build_log_line("/prefetch", agent="Mozilla/5.0 prefetch"), "/prefetch"),
        (build_log_line(suffix=' "prefetch"'), "speculative"),
        (build_log_line(suffix=' "192.0.2.4" "prefetch;prerender"'), "speculative"),
        (build_log_line().replace(" ", "\xa0"), "/a"),
        (build_log_line(status=301), "error"),
        ('192.0.2.1 - - [02/Jan/2027:10:00:00 +0000] "\\x16\\x03" 400 0 "-" "-"', "error"),
        (build_log_line(method="HEAD"), "other_event"),
        (build_log_line("/api/items.json?x=1"), "api"),
        (build_log_line("/items.json?x=1"), "asset"),
        (build_log_line("/_next/image?url=a"), "asset"),
        (build_log_line(agent="Mozilla/5.0 (compatible; NewfangledBot/1.0)"), "bot"),
        (build_log_line().replace("Jan", "Foo"), "bad_time"),
    ],
)
def test_log_line_yields_expected_page_or_outcome(line, expected):
    assert get_pages_or_outcomes(decode_records([line])) == [expected]


def test_visitor_depends_on_ip_and_user_agent_and_witness_on_ip_only():
    views = decode_records(
        [build_log_line(), build_log_line(agent="Mozilla/5.0 Other"), build_log_line(prefix="192.0.2.2 - -")]
    )
    assert len(set(views.visitor)) == 3
    assert views.witness[0] == views.witness[1] != views.witness[2]


def test_forwarded_for_is_used_only_from_trusted_proxies():
    lines = [
        build_log_line(prefix="198.51.100.7 - -"),
        build_log_line(prefix="10.0.0.1 - -", suffix=' "203.0.113.9, 198.51.100.7, 10.0.0.2" "-"'),
        build_log_line(prefix="198.51.100.7, 10.0.0.1 - -"),
        build_log_line(prefix="198.51.100.7 - -", suffix=' "203.0.113.9"'),
    ]
    assert len(set(decode_records(lines, trusted_proxies="10.0.0.0/8").visitor)) == 1
    assert len(set(decode_records(lines).visitor)) == 1  # By default, private addresses are trusted.
    assert len(set(decode_records(lines, trusted_proxies="192.0.2.0/24").visitor)) == 2


def test_json_access_log_is_parsed_like_text_log():
    line = {
        "remote_addr": "192.0.2.1",
        "time_local": "02/Jan/2027:10:00:00 +0000",
        "http_user_agent": FIREFOX_USER_AGENT,
    }
    requests = [("GET /a HTTP/1.1", 200), ("POST /a HTTP/1.1", 200), ("GET /a HTTP/1.1", "404")]
    views = decode_records([line | {"request": request, "status": status} for request, status in requests])
    assert get_pages_or_outcomes(views) == ["/a", "other_event", "error"]
    assert views.visitor[0] == decode_records([build_log_line()]).visitor[0]


@given(
    st.ip_addresses(),
    st.text("abc/-~", max_size=9),
    st.text('Mz/5.0 ()[];"\\', max_size=20),
    st.integers(0, 3599),
)
def test_nginx_log_fields_round_trip(address, path, agent, second):
    agent = agent.replace("\\", "\\x5C").replace('"', "\\x22")
    views = decode_records([build_log_line(f"/{path}", second, f"{address} - -", agent=agent)])
    assert (views.page[0], views.time[0]) == (f"/{path}", (BASE_EPOCH_SECONDS + second) * 10**6)
    assert views.visitor[0] == hash_visitor(f"{address}\t{agent}", 0)


def test_every_known_crawler_user_agent_is_detected():
    agents = [
        agent for crawler in crawleruseragents.CRAWLER_USER_AGENTS_DATA for agent in crawler["instances"]
    ]
    undetected_agents = [agent for agent in agents if not is_bot(agent) and "MetaIAB" not in agent]
    assert len(agents) > 1000 and not undetected_agents


@pytest.mark.parametrize(
    "product", ["CUBOT_X30", "Cubot KingKong", "MetaIAB Facebook", "Instagram 334.0", "DuckDuckGo/7"]
)
def test_browser_user_agents_are_not_classified_as_bots(product):
    assert not is_bot(
        f"Mozilla/5.0 (Linux; Android 10; {product}) AppleWebKit/537.36 Chrome/120.0 Mobile Safari/537.36"
    )
