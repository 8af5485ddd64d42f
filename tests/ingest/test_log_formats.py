"""Every log format gives the same views for the same requests. The templates follow the vendors' manuals."""

import re
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextpage.config.traffic_options import TrafficOptions
from nextpage.errors import NextpageError
from nextpage.ingest.page_view_builder import hash_visitor
from nextpage.ingest.parsers.record_parser import RecordParser
from nextpage.urls.canonical import hash_page_key
from tests.ingest.helpers import (
    BASE_EPOCH_SECONDS,
    FIREFOX_USER_AGENT,
    build_log_line,
    decode_records,
    get_pages_or_outcomes,
)
from tests.ingest.log_templates import LOG_TEMPLATES, WRAPPERS, format_request

CLIENT = "198.51.100.7"
GOOGLEBOT = "Mozilla/5.0 (compatible; Googlebot/2.1)"


@pytest.mark.parametrize("name", LOG_TEMPLATES)
def test_format_yields_page_visitor_time_and_referrer(name):
    template = LOG_TEMPLATES[name]
    has_agent = "<agent" in template
    lines = [
        format_request(template, "/view.php?id=1"),
        format_request(template, "/missing", status=404),
        format_request(template, "/comment", method="POST"),
        format_request(template, "/feed/"),
        format_request(template, "/a", agent=GOOGLEBOT),
    ]
    origin = "https://shop.example" if "<host>" in template else ""
    views = decode_records(lines)
    assert get_pages_or_outcomes(views) == [
        f"{origin}/view.php?id=1",
        "error",
        "other_event",
        "feed",
        "bot" if has_agent else f"{origin}/a",
    ]
    assert views.time[0] == BASE_EPOCH_SECONDS * 10**6
    assert views.visitor[0] == hash_visitor(f"{CLIENT}\t{FIREFOX_USER_AGENT * has_agent}", 0)
    assert views.referrer[0] == (hash_page_key(f"{origin}/from", "") if "<referrer>" in template else 0)
    assert not views.address.any()
    assert RecordParser(TrafficOptions()).is_record(lines[0].encode())


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_wrapped_line_equals_bare_line(wrapper):
    lines = [format_request(template, "/a") for template in LOG_TEMPLATES.values()]
    expected, views = decode_records(lines), decode_records(map(WRAPPERS[wrapper], lines))
    assert get_pages_or_outcomes(views) == get_pages_or_outcomes(expected)
    assert (views.visitor == expected.visitor).all() and (views.time == expected.time).all()


@pytest.mark.parametrize(
    ("format_string", "template"),
    [
        (
            "$msec|$remote_addr|$status|$request_method|$host$uri$is_args$args|$http_user_agent",
            "<epoch>.000|<client>|<status>|<method>|<host><target>|<agent>",
        ),
        (
            "log_format main '$time_iso8601 $http_x_forwarded_for '\n '$request $status $http_user_agent $host';",
            "<iso> <client>, 10.0.0.2 <method> <target> HTTP/2.0 <status> <agent> <host>",
        ),
        (
            '{"t":"$time_local","who":"$remote_addr","r":"$request","s":$status,"b":"$http_user_agent","h":"$host"}',
            '{"t":"<clf>","who":"<client>","r":"<request>","s":<status>,"b":"<agent>","h":"<host>"}',
        ),
        (
            r'LogFormat "%{%Y-%m-%d %T}t.%{msec_frac}t %V %a %m %U%q %>s \"%{User-agent}i\" %D" timed',
            '<date> <clock>.000 <host> <client> <method> <target> <status> "<agent>" 5',
        ),
        (r"%t\t%h\t%v\t%r\t%s\t%{User-Agent}i", "[<clf>]\t<client>\t<host>\t<request>\t<status>\t<agent>"),
    ],
)
def test_format_string_labels_fields(format_string, template):
    lines = [format_request(template, "/a?id=1"), format_request(template, "/b", status=500), "unrelated"]
    views = decode_records(lines, access_log_format=format_string)
    assert get_pages_or_outcomes(views) == ["https://shop.example/a?id=1", "error", "bad_line"]
    assert views.time[0] == BASE_EPOCH_SECONDS * 10**6
    assert views.visitor[0] == hash_visitor(f"{CLIENT}\t{FIREFOX_USER_AGENT}", 0)


def test_format_string_variable_can_be_the_visitor():
    options = {
        "access_log_format": '$remote_addr "$request" $status $cookie_uid',
        "visitor_field": "cookie_uid",
    }
    views = decode_records(
        ['10.0.0.1 "GET /a HTTP/1.1" 200 u1', '10.0.0.1 "GET /a.js HTTP/1.1" 200 u1'], **options
    )
    assert (get_pages_or_outcomes(views), views.visitor[0]) == (["/a", "asset"], hash_visitor("u1", 0))


@pytest.mark.parametrize(("format_string", "missing"), [("%h %t", "request"), ("$request", "client address")])
def test_incomplete_format_string_is_refused(format_string, missing):
    with pytest.raises(NextpageError, match=f"has no {missing}"):
        decode_records([], access_log_format=format_string)


VALUE_BY_VARIABLE = {
    "remote_addr": CLIENT,
    "time_local": "02/Jan/2027:10:00:00 +0000",
    "request": "GET /a?b=1 HTTP/1.1",
    "status": "200",
    "http_user_agent": FIREFOX_USER_AGENT,
    "upstream_addr": "10.0.0.2:80, 10.0.0.3:80",
    "request_time": "0.012",
    "sent_http_content_type": "text/html; charset=utf-8",
}


@settings(max_examples=60)
@given(st.permutations(list(VALUE_BY_VARIABLE)), st.sampled_from(["|", "\t", " | ", '" "']))
def test_any_variable_order_is_parsed(variables, separator):
    line = separator.join(VALUE_BY_VARIABLE[variable] for variable in variables)
    views = decode_records([line], access_log_format=separator.join(f"${name}" for name in variables))
    assert (get_pages_or_outcomes(views), views.time[0]) == (["/a?b=1"], BASE_EPOCH_SECONDS * 10**6)
    assert views.visitor[0] == hash_visitor(f"{CLIENT}\t{FIREFOX_USER_AGENT}", 0)


@pytest.mark.parametrize(
    ("expected", "targets"),
    {
        "feed": "/feed/ /post/feed /comments/feed/atom/ /?feed=rss2 /rss.xml /index.xml /blog/?flav=atom /a.rss",
        "ajax": "/wp-admin/admin-ajax.php?action=x /a/?relatedposts=1 /?wc-ajax=get_fragments /ajax/cart /wp-cron.php",
        "api": "/api/user /wp-json/wp/v2/posts /shop/api/v2/items /graphql /?rest_route=/x /w/api.php?action=query",
        "beacon": "/matomo.php?idsite=1 /g/collect?v=2 /healthz /cdn-cgi/rum",
        "speculative": "/a?_rsc=1x /a?b=1&_rsc=1x /_next/data/id/a.json /page-data/a/page-data.json",
        "embed": "/post/embed/",
        "asset": "/w/load.php?modules=site /thumb.php?id=3 /WebResource.axd?d=1 /?custom-css=1 /get?file=a.css /a.jpe",
        "": "/health /api /api/ /api/docs /docs/api/users /api/a.html /tag/rss/ /blog/tags/ajax /feedback /feeding/"
        " /search?q=feed /how-to-embed /collect/stamps /view.php?id=1 /wiki/File:Cat.jpg /ajax-amsterdam /v2/guide",
    }.items(),
)
def test_request_target_determines_outcome(expected, targets):
    views = decode_records(map(build_log_line, targets.split()))
    assert get_pages_or_outcomes(views) == [expected or target for target in targets.split()]


@pytest.mark.parametrize(
    ("target", "headers", "expected"),
    [
        ("/feed", {"http_sec_fetch_dest": "document"}, "/feed"),
        ("/a.pdf", {"http_sec_fetch_dest": "document"}, "asset"),
        ("/a", {"http_sec_fetch_dest": "empty", "sent_http_content_type": "text/html"}, "ajax"),
        ("/a", {"http_sec_fetch_dest": "empty", "http_sec_fetch_mode": "navigate"}, "/a"),
        ("/a", {"http_sec_fetch_dest": "image"}, "asset"),
        ("/a", {"http_sec_fetch_dest": "iframe"}, "embed"),
        ("/a", {"http_x_requested_with": "XMLHttpRequest"}, "ajax"),
        ("/a", {"sent_http_content_type": "application/json; charset=utf-8"}, "api"),
        ("/a", {"sent_http_content_type": "application/rss+xml"}, "feed"),
        ("/a", {"sent_http_content_type": "image/png"}, "asset"),
        ("/api/pricing", {"sent_http_content_type": "text/html"}, "/api/pricing"),
        ("/topics/node.js", {"sent_http_content_type": "text/html"}, "/topics/node.js"),
        ("/wp-admin/admin-ajax.php", {"sent_http_content_type": "text/html"}, "ajax"),
    ],
)
def test_headers_take_precedence_over_target(target, headers, expected):
    record = {"remote_addr": CLIENT, "request_uri": target, "status": 200, **headers}
    assert get_pages_or_outcomes(decode_records([record])) == [expected]
    if len(headers) == 1 and "http_x_requested_with" not in headers:
        line = build_log_line(target, suffix=f' "-" "{next(iter(headers.values()))}"')
        assert get_pages_or_outcomes(decode_records([line])) == [expected]


@pytest.mark.parametrize(
    "agent", ["Java/1.8.0_73", "GuzzleHttp/7", "Dart/3.1 (dart:io)", "undici", "Dalvik/2.1.0"]
)
def test_http_library_is_skipped(agent):
    assert get_pages_or_outcomes(decode_records([build_log_line(agent=agent)])) == ["http_client"]


def test_mobile_app_event_is_a_page_view():
    event = {"visitor": "v", "page": "/a", "user_agent": "Dalvik/2.1.0", "status": "active"}
    assert get_pages_or_outcomes(decode_records([event])) == ["/a"]


def test_request_filters_apply_to_any_record_with_status_or_method():
    requests = [{}, {"status": 404}, {"method": "POST"}, {"url": "/app.js"}]
    for identity, options in [
        ({"session_id": "v", "ip": CLIENT}, {}),
        ({"who": "v", "ip": CLIENT}, {"visitor_field": "who"}),
        ({"who": "v"}, {"visitor_field": "who", "page_field": "url"}),
    ]:
        records = [{"url": "/a", "status": 200, "method": "GET"} | identity | request for request in requests]
        views = decode_records(records, **options)
        assert get_pages_or_outcomes(views) == ["/a", "error", "other_event", "asset"]
        assert views.visitor[0] == hash_visitor("v", 0)
    event = {
        "user_id": "v",
        "url": "/feed",
        "status": "active",
        "method": "google",
        "content_type": "video/mp4",
    }
    assert get_pages_or_outcomes(decode_records([event, event | {"status": 1}])) == ["/feed", "/feed"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"uri": "/index.php", "args": "q=/a", "request_uri": "/a"}, "/a"),
        ({"url": "/index.php", "args": "q=/a", "request": "GET /a?b=1 HTTP/1.1"}, "/a?b=1"),
        ({"host": "shop.example:443", "uri": "/a", "args": "b=1"}, "https://shop.example/a?b=1"),
        ({"host": "web1", "hostname": "web1.example.com", "uri": "/a", "args": "-"}, "/a"),
        ({"host": "web1.example.com", "source_type": "file", "uri": "/a", "agent": {"id": 1}}, "/a"),
        ({"host": "10.0.0.5", "uri": "/a", "query": "red shoes"}, "/a"),
    ],
)
def test_page_is_the_url_that_the_visitor_requested(fields, expected):
    assert get_pages_or_outcomes(decode_records([{"remote_addr": CLIENT, "status": 200} | fields])) == [
        expected
    ]


def test_cloudfront_escapes_are_decoded_once():
    line = format_request(LOG_TEMPLATES["CloudFront"], quote("/caf%C3%A9"))
    assert get_pages_or_outcomes(decode_records([line])) == ["https://shop.example/caf%C3%A9"]


def test_private_or_proxy_address_is_not_a_shared_witness():
    for address, options in [("172.17.0.1", {}), ("192.0.2.1", {"trusted_proxies": "192.0.2.0/24"})]:
        lines = [
            build_log_line(prefix=f"{address} - -", agent=f"Mozilla/5.0 ({index})") for index in range(5)
        ]
        assert len(set(decode_records(lines, **options).witness)) == 5


def test_failed_request_retains_page_and_status():
    columns = RecordParser(TrafficOptions()).parse_records([build_log_line("/gone", status=410).encode()])
    assert (columns["page"], columns["status"]) == (["/gone"], ["410"])


def test_recognized_formats_name_their_fields():
    parser = RecordParser(TrafficOptions())
    parser.parse_records([format_request(LOG_TEMPLATES[name], "/a").encode() for name in ("Caddy", "ALB")])
    caddy, load_balancer = parser.recognized_formats
    assert (caddy.name, caddy.fields["page"]) == ("Caddy log", "request.uri")
    assert re.match("AWS Application", load_balancer.name)


@pytest.mark.parametrize("prefix", ["<iso> heroku[router]: ", "83 <158>1 <iso> host heroku router - "])
def test_logfmt_line_takes_time_from_collector_prefix(prefix):
    fields = 'at=info method=GET path="<target>" host=<host> fwd="<client>" dyno=web.1 status=<status>'
    views = decode_records(
        [prefix.replace("<iso>", "2027-01-02T10:00:00Z") + format_request(fields, "/a?id=1")]
    )
    assert get_pages_or_outcomes(views) == ["https://shop.example/a?id=1"]
    assert views.time[0] == BASE_EPOCH_SECONDS * 10**6


def test_framework_requests_and_health_probes_are_skipped():
    outcome_by_target = {
        "/__manifest?p=/a": "speculative",
        "/_blazor/negotiate": "ajax",
        "/recommendations/products?section_id=1": "ajax",
        "/index.php?action=raw&ctype=text/css": "asset",
        "/download/file.php?avatar=1.png": "asset",
        "/apple-app-site-association": "asset",
    }
    agents = ["GoogleHC/1.0", "Edge Health Probe", "AlwaysOn", "aws-sdk-go/1.4", "Boto3/1.2"]
    template = LOG_TEMPLATES["combined"]
    lines = [format_request(template, target) for target in outcome_by_target]
    lines += [format_request(template, "/", agent=agent) for agent in agents]
    expected = [*outcome_by_target.values(), *["http_client"] * len(agents)]
    assert get_pages_or_outcomes(decode_records(lines)) == expected
