"""Trackers' events and exports: their fields, batches, ordering columns and clock corrections."""

import numpy as np
import orjson
import pytest

from nextpage.config.traffic_options import TrafficOptions
from nextpage.ingest.decoder import RecordDecoder
from nextpage.ingest.page_view_builder import hash_visitor
from nextpage.ingest.page_views import TIE_BREAK_FLAG
from nextpage.outcome import Outcome
from tests.ingest.helpers import (
    BASE_EPOCH_SECONDS,
    decode_records,
    get_comparable_rows,
    get_pages_or_outcomes,
)

URL = "https://shop.example/a?id=1"
TIME, LATER = "2027-01-02T10:00:00Z", "2027-01-02T10:00:30Z"
SLOW_TIME, SLOW_LATER = "2027-01-02T03:00:00Z", "2027-01-02T03:00:30Z"
"""The same instants by a clock that is 7 hours slow."""
SEGMENT = {
    "type": "page",
    "anonymousId": "v",
    "properties": {"url": URL, "referrer": "https://shop.example/b"},
}
POSTHOG = {"event": "$pageview", "properties": {"distinct_id": "v", "$current_url": URL}}
AMPLITUDE = {
    "event_type": "[Amplitude] Page Viewed",
    "device_id": "v",
    "user_id": "u",
    "event_properties": {"[Amplitude] Page Location": URL},
}
GA4_PARAMETERS = [
    {"key": "page_title", "value": {}},
    {"key": "page_location", "value": {"string_value": URL}},
]
GA4 = {"event_name": "page_view", "user_pseudo_id": "v", "event_timestamp": str(BASE_EPOCH_SECONDS * 10**6)}


def build_capture_record(event, /, **fields):
    return {"uuid": "1", "distinct_id": "v", "token": "t", "data": orjson.dumps(event).decode(), **fields}


EVENTS = {
    "Segment batch": {"batch": [SEGMENT | {"timestamp": TIME}], "sentAt": LATER},
    "Segment, slow clock": SEGMENT | {"timestamp": SLOW_TIME, "sentAt": SLOW_LATER, "receivedAt": LATER},
    "Segment batch, slow clock": {
        "batch": [SEGMENT | {"originalTimestamp": SLOW_TIME}],
        "sentAt": SLOW_LATER,
        "receivedAt": LATER,
    },
    "Segment, corrected": SEGMENT
    | {"timestamp": TIME, "originalTimestamp": SLOW_TIME, "sentAt": SLOW_LATER, "receivedAt": LATER},
    "PostHog capture": build_capture_record(POSTHOG, now=TIME, event="$pageview"),
    "PostHog capture, slow clock": build_capture_record(
        POSTHOG | {"timestamp": SLOW_TIME}, now=LATER, sent_at=SLOW_LATER
    ),
    "PostHog capture, offset": build_capture_record(POSTHOG | {"offset": 30_000}, now=LATER),
    "PostHog batch": {"api_key": "k", "batch": [POSTHOG | {"timestamp": TIME}]},
    "Snowplow, slow clock": {
        "event": "page_view",
        "domain_userid": "v",
        "page_url": URL,
        "dvce_created_tstamp": SLOW_TIME,
        "dvce_sent_tstamp": SLOW_LATER,
        "collector_tstamp": LATER,
    },
    "GA4 nested": GA4 | {"event_params": GA4_PARAMETERS},
    "GA4 nested in a cell": GA4 | {"event_params": orjson.dumps(GA4_PARAMETERS).decode()},
    "GA4 Measurement Protocol": {
        "client_id": "v",
        "timestamp_micros": BASE_EPOCH_SECONDS * 10**6,
        "events": [{"name": "page_view", "params": {"page_location": URL}}],
    },
    "Amplitude export": AMPLITUDE | {"event_time": "2027-01-02 10:00:00.000", "client_event_time": SLOW_TIME},
    "Amplitude, slow clock": AMPLITUDE
    | {"client_event_time": SLOW_TIME, "client_upload_time": SLOW_LATER, "server_received_time": LATER},
    "Amplitude batch": {"api_key": "k", "events": [AMPLITUDE | {"time": BASE_EPOCH_SECONDS * 1000}]},
    "Mixpanel": {
        "event": "$mp_web_page_view",
        "properties": {
            "time": BASE_EPOCH_SECONDS,
            "distinct_id": "u",
            "$device_id": "v",
            "$current_url": URL,
        },
    },
    "Mixpanel flat": {
        "Event Name": "$mp_web_page_view",
        "Time": TIME,
        "Distinct ID": "v",
        "Current URL": URL,
    },
    "Umami": {
        "website_id": "w",
        "session_id": "v",
        "hostname": "shop.example",
        "url_path": "/a",
        "url_query": "id=1",
        "event_type": 1,
        "event_name": "",
        "created_at": TIME,
    },
    "Matomo visit": {
        "idVisit": 1,
        "visitorId": "v",
        "actionDetails": [{"type": "action", "url": URL, "timestamp": BASE_EPOCH_SECONDS, "pageId": 4}],
    },
    "Matomo table": {
        "idvisit": 1,
        "idvisitor": "v",
        "server_time": TIME,
        "name": "shop.example/a?id=1",
        "type": 1,
    },
    "Matomo tracking request": {"idsite": 1, "rec": 1, "_id": "v", "url": URL, "cdt": BASE_EPOCH_SECONDS},
    "own schema": {"event": "page_view", "user_id": "v", "url": URL, "properties": {}, "timestamp": TIME},
    "split URL": {"user_id": "v", "time": TIME, "hostname": "shop.example", "path": "/a", "query": "?id=1"},
}


@pytest.mark.parametrize("name", EVENTS)
def test_event_yields_page_visitor_and_corrected_time(name):
    views = decode_records([EVENTS[name]])
    assert get_pages_or_outcomes(views) == [URL]
    assert (views.visitor[0], views.time[0]) == (hash_visitor("v", 0), BASE_EPOCH_SECONDS * 10**6)
    assert not views.referrer.any()
    decoder = RecordDecoder(TrafficOptions(), 0)
    views_from_dict = decoder.decode_records([EVENTS[name]], np.array([-1]), 2**62, 0)
    assert get_comparable_rows(views_from_dict) == get_comparable_rows(views)


def test_other_event_types_are_skipped():
    events = [
        GA4 | {"event_params": GA4_PARAMETERS, "event_name": "first_visit"},
        AMPLITUDE | {"event_type": "[Amplitude] Element Clicked"},
        EVENTS["Mixpanel"] | {"event": "Signed up"},
        EVENTS["Umami"] | {"event_type": 2},
        EVENTS["Matomo visit"] | {"actionDetails": [{"type": "outlink", "url": URL}]},
        EVENTS["Matomo tracking request"] | {"e_c": "video"},
        {"user_id": "v", "event": "purchase", "data": {"total": 3}},
        {"batch": []},
    ]
    assert get_pages_or_outcomes(decode_records(events)) == ["other_event"] * len(events)


def test_batch_has_a_row_for_each_event_and_the_record_timestamp():
    batch = {"batch": [SEGMENT, SEGMENT | {"type": "track"}, 7], "context": {"userAgent": "Mozilla/5.0"}}
    bot_batch = {
        "batch": [SEGMENT | {"context": {"locale": "en"}}],
        "context": {"userAgent": "Googlebot/2.1"},
    }
    records = [
        orjson.dumps(SEGMENT),
        orjson.dumps(batch),
        Outcome.BAD_ENCODING,
        orjson.dumps([POSTHOG] * 2),
        bot_batch,
    ]
    decoded = RecordDecoder(TrafficOptions(), 0).decode_batch(records * 100, np.arange(500), 2**62, 0)
    expected = [URL, URL, "other_event", "bad_json", "bad_encoding", URL, URL, "bot"]
    assert get_pages_or_outcomes(decoded.views) == expected * 100
    assert decoded.record_indices.tolist() == [
        5 * n + index for n in range(100) for index in (0, 1, 1, 1, 2, 3, 3, 4)
    ]
    view_mask = decoded.views.outcome == 0
    assert (decoded.views.time == decoded.record_indices)[view_mask].all()


def test_envelope_nesting_is_limited():
    record, outcomes = SEGMENT, []
    for _ in range(5):
        record = {"batch": [record]}
        outcomes += get_pages_or_outcomes(decode_records([record]))
    assert outcomes == [URL] * 4 + ["bad_json"]


def test_ordering_columns_become_tie_breaking_sequences():
    flat_event = GA4 | {"page_location": URL}
    orders = [(1, 9), (2, 1), (2, 2)]
    views = decode_records(
        [flat_event | {"batch_ordering_id": batch, "batch_event_index": index} for batch, index in orders]
    )
    assert TIE_BREAK_FLAG < views.sequence[0] < views.sequence[1] < views.sequence[2]


def test_own_event_has_sequence_new_tab_and_address():
    fields = [{}, {"sequence": 0, "new_tab": True, "witness": "a"}, {"sequence": "7", "address_hash": "a"}]
    views = decode_records([{"visitor": "v", "page": "/a"} | optional for optional in fields])
    assert (views.sequence.tolist(), views.is_new_tab.tolist()) == ([0, 1, 8], [False, True, False])
    assert (views.address > 0).tolist() == [False, False, True]
    assert views.witness[0] != views.witness[1] == views.witness[2]


@pytest.mark.parametrize("field", ["visitor", "page", "session"])
def test_id_that_a_spreadsheet_rounded_is_rejected(field):
    values = ["1.23E+15", "1,23457E+17", "1e+05", "1.234567890123E+12"]
    records = [orjson.dumps({"visitor": "v", "page": "p", field: value}) for value in values]
    assert (decode_records(records).outcome == Outcome.ROUNDED_ID).tolist() == [True, True, False, False]
    assert "spreadsheet" in RecordDecoder(TrafficOptions(), 0).explain_rejection(records[0])


def test_segment_path_keeps_its_separate_query():
    records = [
        {"type": "page", "anonymousId": "a", "properties": {"search": "?id=7", **location}}
        for location in ({"path": "/item"}, {"url": "https://example.com/item?id=7"})
    ]
    assert get_pages_or_outcomes(decode_records(records)) == ["/item?id=7", "https://example.com/item?id=7"]
