"""Where nextpage's own events, known trackers and common exports store each field."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class EventSchema:
    """Where one record format may store each field (visitor, page, time and so on)."""

    name: str
    candidate_paths: Mapping[str, str]
    """For each field, space-separated dotted paths in order of precedence. `~` is a space within a key, and
    `*name` is any top-level key that ends in `name`."""
    signatures: tuple[str, ...] = ()
    """A record has this schema if it has all top-level keys of one signature. `a|b` is either key."""
    page_view_regex: str = ""
    """Matches the `event_type` of a page view."""
    coalesced_fields: tuple[str, ...] = ("visitor", "page", "time", "agent", "client_time")
    """Fields that fall back to the next path when a value is empty, as do all fields with a nested path."""
    is_request_log: bool = False
    """Whether every record is an HTTP request."""
    has_encoded_values: bool = False
    """Whether values are percent-encoded once more, as in a W3C extended log."""


TIME_KEYS = (
    "timestamp datetime time ts event_timestamp event_time event_datetime timestamp_utc time_utc "
    "datetime_utc viewed_at visited_at occurred_at created_at visit_time view_time click_time hit_time "
    "request_timestamp server_time time_iso8601 time_local unix_time epoch timestamp_ms time_ms ts_ms "
    "msec start_time time_generated time_generated_utc sent_at received_at date event_date created when"
)
REQUEST_TARGET_KEYS = "original_request_uri_with_args original_uri request_uri"
"""Keys whose value is what the client asked for, with its query, whereas `uri` and `args` may be rewritten."""
PAGE_KEYS = (
    f"{REQUEST_TARGET_KEYS} url page_url page_location current_url full_url mp_current_url href path page_path "
    "url_path pathname uri request_url request_path page page_id page_name item_id product_id item request"
)
USER_AGENT_KEYS = "user_agent http_user_agent request_user_agent context.user_agent ua agent"
_SESSION_KEYS = "session session_id visit_id session_key visit"
_ORDER_KEYS = (
    "sequence seq sequence_number seq_no event_sequence event_index event_order click_order hit_number "
    "hit_index page_order view_order order"
)
REQUEST_PATHS = {
    "address": "cf_connecting_ip http_cf_connecting_ip true_client_ip http_true_client_ip http_x_real_ip real_ip "
    "remote_addr client_ip ip ip_address remote_ip remote_address client_addr client_address remote_host",
    "forwarded": "http_x_forwarded_for x_forwarded_for forwarded_for xff",
    "method": "request_method http_method method verb",
    "status": "status status_code http_status http_status_code response_code response_status",
    "request_line": "request request_line",
    "purpose": "http_sec_purpose sec_purpose http_purpose http_x_moz",
    "destination": "http_sec_fetch_dest sec_fetch_dest",
    "fetch_mode": "http_sec_fetch_mode sec_fetch_mode",
    "content_type": "sent_http_content_type upstream_http_content_type response_content_type content_type mime_type",
    "requested_with": "http_x_requested_with x_requested_with",
    "referrer": "http_referer referer referrer http_referrer",
}
"""The fields of an HTTP request. The access log filters apply to any record that has a status or a method."""
URL_PART_PATHS = {
    "host": "http_host host_header request_host original_host authority vhost page_hostname page_host host server_name",
    "query": "query_string args request_query request_args uri_query url_query page_query query",
}
_EXPORT_PATHS = {
    **REQUEST_PATHS,
    **URL_PART_PATHS,
    "host": f"{URL_PART_PATHS['host']} hostname",  # In a server's log, this is the name of the machine.
    "date": "date",
    "session": _SESSION_KEYS,
    "agent": USER_AGENT_KEYS,
    "order": _ORDER_KEYS,
}

NATIVE = EventSchema(
    "nextpage events",
    {
        "visitor": "visitor",
        "page": "page",
        "time": f"time {TIME_KEYS}",
        **_EXPORT_PATHS,
        "witness": "witness",
        "address_hash": "address_hash",
        "sequence": "sequence",
        "new_tab": "new_tab",
    },
    ("visitor page",),
    coalesced_fields=(),
)
GENERIC = EventSchema(
    "events with common field names",
    {
        "event_type": "event_name event_type event",
        "visitor": "visitor visitor_id full_visitor_id anonymous_id user_pseudo_id client_id "
        f"distinct_id cookie_id device_id user_id user uid customer_id {_SESSION_KEYS}",
        "page": PAGE_KEYS,
        "time": TIME_KEYS,
        **_EXPORT_PATHS,
    },
    page_view_regex=r"|click|hit|"
    r"(?!.*(?:leave|ping|hide|exit|unload|scroll|review)).*(?:page|view|visit|navigat|load).*",
    coalesced_fields=("visitor",),
)

# A tracker's referrer is `document.referrer`, which is stale in a single-page app, so none is mapped.
# `client_time`, `sent_time` and `received_time` are the inputs of `correct_clock_skew`.
SEGMENT = EventSchema(
    "Segment or RudderStack events",
    {
        "event_type": "type",
        "visitor": "anonymousId userId",
        "page": "properties.url context.page.url properties.path context.page.path url path",
        "query": "properties.search",
        "time": "timestamp originalTimestamp sentAt receivedAt",
        "agent": "context.userAgent",
        "client_time": "originalTimestamp timestamp",
        "sent_time": "sentAt",
        "received_time": "receivedAt",
    },
    ("type anonymousId|messageId", "type userId context|properties"),
    page_view_regex="page",
)
SNOWPLOW = EventSchema(
    "Snowplow events",
    {
        "event_type": "event",
        "visitor": "domain_userid",
        "page": "page_url",
        "time": "derived_tstamp dvce_created_tstamp collector_tstamp",
        "agent": "useragent",
        "client_time": "dvce_created_tstamp",
        "sent_time": "dvce_sent_tstamp",
        "received_time": "collector_tstamp",
    },
    ("event domain_userid|collector_tstamp",),
    page_view_regex="page_view",
)
_PAGE_VIEWED_REGEX = (
    r"(?:\[amplitude\] |\$mp_web_|\$)?page[ _]?view(?:ed)?|loaded a page|view(?:ed)?[ _].*page"
)
POSTHOG = EventSchema(
    "PostHog events",
    {
        "event_type": "event",
        "visitor": "distinct_id properties.distinct_id",
        "page": "properties.$current_url properties.$pathname $current_url url",
        "time": "timestamp properties.$time now properties.time",
        "agent": "properties.$raw_user_agent",
        "client_time": "timestamp properties.$time",
        "sent_time": "sent_at",
        "received_time": "now",
        "age_ms": "offset",
    },
    ("event distinct_id properties|properties.$current_url",),
    page_view_regex=r"\$pageview|\$mp_web_page_view",
)
MIXPANEL = EventSchema(
    "Mixpanel events",
    {
        "event_type": "event event_name",
        "visitor": "properties.$device_id device_id properties.distinct_id distinct_id",
        "page": "properties.$current_url properties.url properties.current_url_path "
        f"properties.$pathname {PAGE_KEYS}",
        "time": f"properties.time properties.$time {TIME_KEYS}",
        "agent": "properties.$raw_user_agent",
    },
    ("event_name distinct_id properties",),  # Also any record with only `event` and `properties`.
    page_view_regex=_PAGE_VIEWED_REGEX,
)
_AMPLITUDE = EventSchema(
    "Amplitude events",
    {
        "event_type": "event_type",
        "visitor": "device_id amplitude_id user_id",
        "page": "event_properties.[Amplitude]~Page~Location event_properties.[Amplitude]~Page~URL "
        "event_properties.page_location event_properties.page_url event_properties.url "
        "event_properties.[Amplitude]~Page~Path event_properties.page_path event_properties.path page_url url",
        "time": "event_time time client_event_time timestamp",
        "session": "session_id",
        "agent": "user_agent",
        "order": "event_id",
        "client_time": "client_event_time time",
        "sent_time": "client_upload_time",
        "received_time": "server_received_time",
    },
    ("event_type device_id|amplitude_id event_properties|event_properties.[Amplitude]~Page~Location",),
    page_view_regex=_PAGE_VIEWED_REGEX,
)
GA4 = EventSchema(
    "Google Analytics 4 events",
    {
        "event_type": "event_name name",
        "visitor": "user_pseudo_id client_id user_id",
        "page": "page_location event_params.page_location.string_value params.page_location",
        "time": f"event_timestamp timestamp_micros {TIME_KEYS}",
        "date": "date",
        "session": "ga_session_id session_id event_params.ga_session_id.int_value",
        "agent": "user_agent",
        "major_order": "batch_ordering_id",
        "order": f"batch_event_index {_ORDER_KEYS}",
    },
    ("user_pseudo_id event_params|page_location", "client_id name params"),
    page_view_regex="page_?view",
)
_UMAMI = EventSchema(
    "Umami events",
    {
        "event_type": "event_type",
        "visitor": "session_id",
        "page": "url_path",
        "host": "hostname",
        "query": "url_query",
        "time": "created_at",
        "session": "visit_id",
    },
    ("website_id session_id url_path",),
    page_view_regex=r"1(?:\.0)?",
)
_MATOMO = EventSchema(
    "Matomo actions",
    {
        "event_type": "type action_type e_c link download",
        "visitor": "visitorId idvisitor _id cid uid idVisit",
        "page": f"{PAGE_KEYS} action_url name idaction_url",
        "host_and_path": "url page_url action_url name",
        "time": f"timestamp server_time cdt {TIME_KEYS}",
        "session": "idVisit",
        "agent": "ua user_agent",
        "order": "idlink_va pageId pageviewPosition",
    },
    ("idVisit|idvisitor", "idsite rec"),
    page_view_regex="action|1|",
    coalesced_fields=("visitor", "time", "event_type"),
)
MATOMO_VISITS = EventSchema(
    "Matomo visits",
    {
        "visitor": "visitorId idVisit",
        "session": "idVisit",
        **{
            field: f"actionDetails_0_{key} {key}~(actionDetails~0)"
            for field, key in {
                "event_type": "type",
                "page": "url",
                "time": "timestamp",
                "order": "pageId",
            }.items()
        },
    },
    ("idVisit actionDetails_0_url|url_actionDetails_0",),
    page_view_regex="action",
)
"""The columns of a visit's first action. `unpivot_actions` presents the other actions under the same names."""
TRACKER_SCHEMAS = (SEGMENT, SNOWPLOW, POSTHOG, MIXPANEL, _AMPLITUDE, GA4, _UMAMI, MATOMO_VISITS, _MATOMO)

SNOWPLOW_COLUMN_COUNT = 131
SNOWPLOW_COLUMN_INDICES = {
    "collector_tstamp": 3,
    "dvce_created_tstamp": 4,
    "event": 5,
    "domain_userid": 15,
    "page_url": 29,
    "useragent": 77,
    "dvce_sent_tstamp": 119,
    "derived_tstamp": 124,
}
"""Positions in Snowplow's enriched event TSV, which has no header."""
