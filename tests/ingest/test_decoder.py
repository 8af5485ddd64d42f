import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextpage.config.traffic_options import TrafficOptions
from nextpage.ingest.decoder import RecordDecoder
from nextpage.ingest.page_view_builder import hash_visitor
from tests.ingest.helpers import (
    BASE_EPOCH_SECONDS,
    FIREFOX_USER_AGENT,
    build_log_line,
    decode_records,
    encode_record,
    get_comparable_rows,
    get_pages_or_outcomes,
)
from tests.ingest.log_templates import LOG_TEMPLATES, WRAPPERS, format_request
from tests.ingest.test_tracker_formats import EVENTS

ISO_TIME = "2027-01-02T10:00:00Z"
URL = "https://shop.example/a"


def build_snowplow_tsv(**overrides):
    cells = {5: "page_view", 15: "v", 29: URL, 77: FIREFOX_USER_AGENT, 124: "2027-01-02 10:00:00.000"}
    cells |= {int(name[1:]): value for name, value in overrides.items()}
    return "\t".join(cells.get(column, "") for column in range(131))


SEGMENT_EVENT = {
    "type": "page",
    "anonymousId": "v",
    "userId": "u",
    "properties": {"url": URL},
    "timestamp": ISO_TIME,
}
POSTHOG_EVENT = {
    "event": "$pageview",
    "distinct_id": "v",
    "properties": {"$current_url": URL},
    "timestamp": ISO_TIME,
}
SNOWPLOW_EVENT = {
    "event": "page_view",
    "domain_userid": "v",
    "user_id": "u",
    "page_url": URL,
    "derived_tstamp": ISO_TIME,
}
PAGE_VIEW_RECORDS = [
    {"visitor": "v", "page": URL, "time": ISO_TIME},
    {"visitor": "v", "page": URL, "timestamp": BASE_EPOCH_SECONDS, "url": "/decoy", "type": "article"},
    {"User ID": "v", "URL": URL, "Timestamp": BASE_EPOCH_SECONDS * 1000, "page": "Decoy", "Time": 12},
    {"user_id": None, "session_id": "v", "page_url": URL, "date": "2027-01-02", "time": "10:00"},
    {
        "user_pseudo_id": "v",
        "event_name": "page_view",
        "page_location": URL,
        "event_timestamp": BASE_EPOCH_SECONDS * 10**6,
    },
    SEGMENT_EVENT,
    SEGMENT_EVENT | {"anonymousId": None, "userId": "v"},
    SEGMENT_EVENT | {"anonymousId": "undefined", "userId": "v"},
    SEGMENT_EVENT
    | {"properties": None, "context": {"page": {"url": URL}}, "timestamp": "", "originalTimestamp": ISO_TIME},
    POSTHOG_EVENT,
    POSTHOG_EVENT | {"properties": orjson.dumps(POSTHOG_EVENT["properties"]).decode()},
    {
        "event": "$pageview",
        "properties": {"distinct_id": "v", "$current_url": URL, "$time": BASE_EPOCH_SECONDS + 0.0},
    },
    SNOWPLOW_EVENT,
    build_snowplow_tsv(),
    b'\xef\xbb\xbf {"visitor": "v", "page": "https://shop.example/a", "time": 1798884000}\n',
]
DROPPED_RECORDS = [
    (None, "other_event"),
    (SEGMENT_EVENT | {"type": "track", "event": "Bought"}, "other_event"),
    ({"type": "identify", "userId": "u", "messageId": "m"}, "other_event"),
    (POSTHOG_EVENT | {"event": "$pageleave"}, "other_event"),
    (build_snowplow_tsv(c5="page_ping"), "other_event"),
    ({"user_id": "v", "url": URL, "event": "add_to_cart"}, "other_event"),
    (POSTHOG_EVENT | {"distinct_id": "$posthog_cookieless"}, "no_visitor"),
    (SNOWPLOW_EVENT | {"domain_userid": None}, "no_visitor"),
    ({"visitor": "NULL", "page": "/a", "session": "s"}, "no_visitor"),
    ({"page": "/a"}, "no_visitor"),
    (SEGMENT_EVENT | {"context": {"userAgent": "Googlebot/2.1"}}, "bot"),
    ({"visitor": "v", "page": "/a", "user_agent": "curl/8.1"}, "bot"),
    (b"", "bad_json"),
    (b"[1]", "bad_json"),
    (b'{"visitor": "v", "page"', "bad_json"),
    (b'{"visitor": "v", "page": "/\xff"}', "bad_json"),
    (b'{"visitor": "v", "page": "/a", "time": NaN}', "bad_json"),
    (b'{"a":' * 5000 + b"1" + b"}" * 5000, "bad_json"),
    (build_log_line()[:-20], "bad_line"),
    ({"visitor": "v", "page": ["/a"]}, "bad_page"),
    ({"visitor": "v", "page": True}, "bad_page"),
    ({"visitor": "v"}, "bad_page"),
    ({"visitor": "v", "page": "/a", "time": "soon"}, "bad_time"),
    ({"visitor": "v", "page": "/a", "time": "01/02/2027"}, "bad_time"),
    ({"visitor": {"id": 1}, "page": "/a"}, "bad_visitor"),
    (b'{"visitor": 123456789012345678901234567890, "page": "/a"}', "bad_visitor"),
    ({"visitor": "v", "page": "/" + "a" * 3000}, "too_large"),
]
ENCODED_RECORDS = [
    encode_record(record) for record in [*PAGE_VIEW_RECORDS, *(record for record, _ in DROPPED_RECORDS)]
]
ENCODED_RECORDS += [
    build_log_line().encode(),
    build_log_line("/b", 1).encode() + b"\n",
    build_log_line("/a.css").encode(),
]
ENCODED_RECORDS += [format_request(template, "/a?id=1").encode() for template in LOG_TEMPLATES.values()]
ENCODED_RECORDS += [encode_record(wrap_line(build_log_line())) for wrap_line in WRAPPERS.values()]
ENCODED_RECORDS += map(encode_record, EVENTS.values())
ENCODED_RECORDS += [
    encode_record({"visitor": 7, "page": 8, "session": 9, "witness": "w"}),
    b'{"visitor":"v","page":"/a"}',
]


@pytest.mark.parametrize("record", PAGE_VIEW_RECORDS, ids=range(len(PAGE_VIEW_RECORDS)))
def test_every_schema_decodes_to_the_same_view(record):
    views = decode_records([record])
    assert (get_pages_or_outcomes(views), views.visitor[0], views.time[0]) == (
        [URL],
        hash_visitor("v", 0),
        BASE_EPOCH_SECONDS * 10**6,
    )


def test_dropped_records_have_expected_outcomes():
    assert get_pages_or_outcomes(decode_records([record for record, _ in DROPPED_RECORDS])) == [
        outcome for _, outcome in DROPPED_RECORDS
    ]
    assert get_pages_or_outcomes(decode_records([{"visitor": "v", "page": "/a", "pad": "x" * 2**20}])) == [
        "too_large"
    ]
    assert len(decode_records([])) == 0


@pytest.mark.parametrize("prefix", ["<190>1 2027-01-02T10:00:00Z web1 192.0.2.1 - -", "web-1  | client"])
def test_truncated_collector_prefix_is_parsed_alike_in_any_batch(prefix):
    line = build_log_line(prefix=prefix)
    assert decode_records([line]).outcome[0] == decode_records([line, "other"]).outcome[0]


def test_native_schema_is_decoded_despite_custom_field_options():
    field_options = {"visitor_field": "who.id", "page_field": "hits.0.where", "time_field": "When?"}
    custom_event = {"who": {"id": "v"}, "hits": [{"where": URL}], "When?": ISO_TIME, "url": "/decoy"}
    views = decode_records(
        [custom_event, PAGE_VIEW_RECORDS[0], {"user_id": "v", "url": URL}], **field_options
    )
    assert get_comparable_rows(views)[0] == get_comparable_rows(views)[1]
    assert get_pages_or_outcomes(views) == [URL, URL, "bad_page"]
    assert decode_records([SEGMENT_EVENT], visitor_field="userId").visitor[0] == hash_visitor("u", 0)


def test_visitor_session_and_witness_are_hashed():
    optional_fields = [
        {},
        {"session": 1, "witness": "a"},
        {"session": "1", "witness": "b"},
        {"session": "null"},
    ]
    views = decode_records(
        [{"visitor": visitor, "page": "/a"} | fields for visitor in (7, "7") for fields in optional_fields]
    )
    assert set(views.visitor.tolist()) == {hash_visitor(7, 0)} != {hash_visitor(7, 1)}
    assert views.session[1] == views.session[2] != views.session[0] == views.session[3] == 0
    assert len(set(views.witness[:3])) == 3 and views.witness[0] == views.witness[3] != 0


@pytest.mark.parametrize(
    ("event_time", "transport_time", "expected"),
    [(50, 100, 50), (105, 100, 105), (106, 100, 100), (300, 400, 200), (None, 100, 100), (None, -1, 200),
     (None, 900, 200), (206, -1, 200), (203, -1, 203)],
)  # fmt: skip
def test_missing_or_future_event_time_is_replaced(event_time, transport_time, expected):
    record = orjson.dumps({"visitor": "v", "page": "/a", "time": event_time})
    views = RecordDecoder(TrafficOptions(), 0).decode_records(
        [record], np.array([transport_time * 10**6]), 200 * 10**6, 5 * 10**6
    )
    assert views.time.tolist() == [expected * 10**6]


def test_rejection_reason_names_cause_without_record_content():
    explain_rejection = RecordDecoder(TrafficOptions(), 0).explain_rejection
    assert "character" in explain_rejection(b'{"token": hunter2}') and "hunter2" not in explain_rejection(
        b'{"token": hunter2}'
    )
    assert "--date-order" in explain_rejection(b'{"visitor": "v", "page": "/a", "time": "01/02/2027"}')
    assert "nest" in explain_rejection(b'{"a":' * 5000 + b"1" + b"}" * 5000)


@st.composite
def draw_corrupted_record(draw):
    record = draw(st.sampled_from(ENCODED_RECORDS))
    if record is None or draw(st.booleans()):
        return record
    offset = draw(st.integers(0, len(record)))
    replacement = draw(
        st.binary(max_size=3) | st.sampled_from([b'"', b"\t", b"\n", b"\\", b"{", b"null", b"1"])
    )
    return record[:offset] + replacement + record[offset + draw(st.integers(0, 3)) :]


@settings(max_examples=300)
@given(st.lists(draw_corrupted_record(), min_size=1, max_size=6), st.sampled_from([1, 30, 90]))
def test_no_record_affects_another(records, repeat_count):
    expected_rows = [row for record in records for row in get_comparable_rows(decode_records([record]))]
    assert get_comparable_rows(decode_records(records * repeat_count)) == expected_rows * repeat_count
