"""HTTP tests of the public port."""

import gzip
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from http.client import HTTPConnection
from threading import Event

import pytest

from nextpage.config.settings import Settings
from nextpage.web.common.site_origins import SiteOrigins
from nextpage.web.public.beacon_parser import Beacon, BeaconParser, RequestMetadata
from tests.support.polling import wait_until
from tests.support.web import BROWSER_USER_AGENT, NextpageProcess, send_request, write_events
from tests.support.workers import consume_records

SITE, SHOP = "https://example.com", "https://shop.example.com"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("public")
    sessions = [["/a", "/b"]] * 40 + [["/a", f"{SHOP}/offer"]] * 40 + [[f"{SHOP}/a", f"{SHOP}/offer"]] * 40
    sessions += [["/wiki/C++", "/x</script>"]] * 40 + [["/c", "/product/7"]] * 40
    events_file = write_events(directory / "traffic.jsonl", sessions)
    settings = {"site": f"{SITE},{SHOP}", "trusted_proxies": "127.0.0.1", "groups": "/product/*"}
    with NextpageProcess(directory, "serve", events_file, **settings) as server:
        yield server


def wait_until_caught_up(server):
    return wait_until(lambda: (events := server.get_event_counts())["pending"] == 0 and events)


@pytest.mark.parametrize(
    "path",
    [
        "/",
        "/v1/status",
        "/v1/predict",
        "/v1/rules",
        "/v1/flows",
        "/v1/near-matches",
        "/v1/prefetch",
        "/metrics",
        "/healthz",
        "/openapi.json",
        "/static/main.js",
    ],
)
def test_public_port_has_no_operator_route(server, path):
    assert send_request(server.public_port, path).status == 404


def test_operator_port_accepts_no_events(server):
    assert send_request(server.port, "/events", {"visitor": "v", "page": "/"}, {"Origin": SITE}).status == 404


def test_script_is_small_and_cacheable(server):
    response = send_request(server.public_port, "/nextpage.js", headers={"Accept-Encoding": "gzip"})
    assert len(response.body) < 3000
    assert gzip.decompress(response.body) == send_request(server.public_port, "/nextpage.js").body
    assert (
        send_request(
            server.public_port, "/nextpage.js", headers={"If-None-Match": response.headers["ETag"]}
        ).status
        == 304
    )


@pytest.mark.parametrize(
    "origin",
    ["", "null", "http://example.com", "https://example.com.evil.test", "https://example.com@evil.test"],
)
def test_other_origins_are_rejected(server, origin):
    response = server.post_beacon("v", "/", Origin=origin)
    assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (403, None)


def test_cors_allows_the_www_origin(server):
    origin = "https://www.example.com"
    preflight = send_request(server.public_port, "/events", headers={"Origin": origin}, method="OPTIONS")
    assert preflight.headers["Access-Control-Allow-Headers"] == "Content-Type"
    response = server.post_beacon("v", "/", Origin=origin)
    assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (204, origin)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"{", 400),
        (b"[" * 5000, 400),
        (b'{"visitor": "\xff", "page": "/"}', 400),
        ({"page": "/"}, 400),
        ({"visitor": "", "page": "/"}, 400),
        ({"visitor": "v", "page": ""}, 400),
        ({"visitor": "v", "page": "/", "sequence": -1}, 400),
        ({"visitor": "v", "page": "/", "measurement": {"lcp": -1}}, 400),
        ({"visitor": "v", "page": "/", "measurement": {"status": "<b>"}}, 400),
        ({"visitor": "v", "page": "/" + "a" * 3000}, 400),
        ({"visitor": "v", "page": "/", "more": "a" * 9000}, 413),
    ],
)
def test_invalid_beacon_is_rejected_with_its_cause(server, body, status):
    before = wait_until_caught_up(server)
    response = send_request(server.public_port, "/events", body, {"Origin": SITE})
    assert (response.status, list(response.json)) == (status, ["error"])
    assert server.get_event_counts() == before


@pytest.mark.parametrize(
    ("reason", "page", "headers"),
    [
        ("bot", "/", {"User-Agent": "Googlebot/2.1"}),
        ("speculative", "/", {"Sec-Purpose": "prefetch;prerender"}),
        ("other_site", "https://evil.test/", {}),
        ("other_site", "javascript:alert(1)", {}),
        ("ignored", "/verify/4f9a8b7c6d5e4f3a", {}),
        ("asset", "/logo.png", {}),
    ],
)
def test_skipped_beacon_is_counted_and_not_learned(server, reason, page, headers):
    before = wait_until_caught_up(server)
    assert server.post_beacon("v", page, **headers).json == {"skipped": reason}
    after = wait_until_caught_up(server)
    assert after["skipped"][reason] == before["skipped"].get(reason, 0) + 1
    assert after["learned"] == before["learned"]


def test_client_supplied_time_and_witness_are_ignored(server):
    for index in range(8):
        event = {
            "visitor": f"spoofer{index}",
            "page": "/spoofed",
            "time": "2099-01-01T00:00:00Z",
            "witness": index,
            "address_hash": f"{index:06x}",
        }
        assert send_request(server.public_port, "/events", event, {"Origin": SITE}).status == 204
    wait_until_caught_up(server)
    assert datetime.fromisoformat(server.get("/v1/status").json["as_of"]) <= datetime.now(UTC)
    assert "/spoofed" not in server.predict_pages(k=100)


def test_page_needs_five_addresses_and_an_ipv6_prefix_counts_as_one(server):
    def post_from_address(address):
        server.post_beacon(address.replace(":", "_"), "/order/123", **{"X-Forwarded-For": address})

    for address in [*(f"2001:db8::{index}" for index in range(1, 9)), "192.0.2.1", "192.0.2.2", "192.0.2.3"]:
        post_from_address(address)
    wait_until_caught_up(server)
    assert "/order/123" not in server.predict_pages(k=100)
    post_from_address("2001:db8:0:1::1")
    post_from_address("2001:db8:0:2::1")  # One extra, because two addresses may hash to the same witness.
    wait_until(lambda: "/order/123" in server.predict_pages(k=100))


@pytest.mark.parametrize(
    ("referrer", "request_referrer", "expected"),
    [
        (f"{SITE}/list?p=2&token=s3cret", f"{SITE}/item", "/list?p=2"),
        (f"{SITE}/", f"{SITE}/item", "/"),
        (f"{SITE}/", f"{SITE}/", None),  # The Referrer-Policy truncates both.
        (f"{SHOP}/list", "", f"{SHOP}/list"),
        ("https://search.test/?q=jane", "", None),
        (f"{SITE}/reset-password/c2VjcmV0", "", None),
    ],
)
def test_referrer_is_redacted_and_stored_only_if_it_is_a_page_of_the_site(
    referrer, request_referrer, expected
):
    settings = Settings(site=f"{SITE},{SHOP}")
    event = BeaconParser(settings, SiteOrigins(settings.site)).encode_event(
        Beacon(visitor="v", page="/item", referrer=referrer),
        RequestMetadata(SITE, "192.0.2.1", BROWSER_USER_AGENT, "", request_referrer),
        0,
        b"key",
    )
    assert json.loads(event.value).get("referrer") == expected


def test_rules_contain_only_same_origin_pages(server):
    assert server.get_prefetch_eagerness("/a")["/b"] == "immediate"
    assert "/offer" not in server.get_prefetch_eagerness("/a")
    assert list(server.get_prefetch_eagerness(f"{SHOP}/a")) == ["/offer"]
    assert server.get_prefetch_eagerness("https://evil.test/a") == {}


def test_page_group_is_never_prefetched(server):
    assert server.predict_pages("/c")[0] == "/product/*"
    assert not any("product" in pattern for pattern in server.get_prefetch_eagerness("/c"))


def test_rules_are_safe_to_reference_in_a_header_or_inline_in_html(server):
    response = send_request(server.public_port, "/speculation-rules?page=/wiki/C++", headers={"Origin": SITE})
    assert response.headers["Content-Type"] == "application/speculationrules+json"
    assert response.headers["Access-Control-Allow-Origin"] == SITE
    assert response.json["prefetch"][0]["where"]["and"][0]["href_matches"] == [
        {"pathname": "/x</script>", "search": "", "baseURL": SITE}
    ]
    assert b"<" not in response.body
    assert send_request(server.public_port, "/speculation-rules").status == 400


def test_malformed_http_logs_no_traceback(server):
    with socket.create_connection(("127.0.0.1", server.public_port)) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nNo colon\r\n\r\n")
        assert b" 400 " in connection.recv(100)
    assert "Traceback" not in server.log.read_text()


def test_flooding_client_is_rate_limited_while_learning_continues(server):
    stop = Event()

    def send_until_stopped(_):
        statuses = set()
        with closing(
            HTTPConnection("127.0.0.1", server.public_port, source_address=("127.0.0.66", 0))
        ) as client:
            while not stop.is_set():
                client.request("POST", "/events", '{"visitor": "flood", "page": "/"}', {"Origin": SITE})
                (response := client.getresponse()).read()
                statuses.add(response.status)
        return statuses

    with ThreadPoolExecutor(16) as pool:
        status_sets = pool.map(send_until_stopped, range(16))
        try:
            wait_until(lambda: b'code="429"' in server.get("/metrics").body)
            for index in range(8):
                for page in ("/first", "/second"):
                    assert server.post_beacon(f"regular{index}", page, f"127.0.0.{10 + index}").status == 204
            wait_until(lambda: server.predict_pages("/first")[0] == "/second")
        finally:
            stop.set()
    assert set().union(*status_sets) == {204, 429}


def test_untrusted_proxy_is_logged_and_its_forwarded_header_ignored(tmp_path):
    with NextpageProcess(tmp_path, "serve", site=SITE) as server:
        for index in range(8):
            server.post_beacon(f"v{index}", "/", **{"X-Forwarded-For": f"192.0.2.{index}"})
        assert wait_until_caught_up(server)["learned"] == 8
        assert server.predict_pages() == []
        assert server.log.read_text().count("NEXTPAGE_TRUSTED_PROXIES=127.0.0.1") == 1
        assert "NEXTPAGE_TRUSTED_PROXIES" in server.get("/v1/overview").json["diagnostics"][0]


def test_acknowledged_event_is_in_kafka_without_secret_or_ip_address(env, tmp_path):
    with NextpageProcess(tmp_path, "worker", env=env, site=SITE) as worker:
        assert worker.post_beacon("ann@example.com", "/a?p=1&token=s3cret", "127.0.0.77").status == 204
        worker.process.kill()
    [record] = consume_records(env, "events")
    assert json.loads(record.value())["page"] == "/a?p=1"
    for sensitive_text in ("s3cret", "ann@", "127.0.0", BROWSER_USER_AGENT):
        assert sensitive_text.encode() not in record.key() + record.value()
