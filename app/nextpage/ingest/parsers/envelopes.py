"""Records that contain other records: a log collector's envelope, or a tracker's batch of events."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from nextpage.ingest.parsers.field_mapping import FieldMapping

_BATCH_KEYS = ("batch", "events", "actionDetails", "records", "logEvents", "data")
"""Segment and PostHog; Amplitude and GA4; Matomo; Azure Event Hubs; CloudWatch; PostHog's capture topic."""
_MESSAGE_KEYS = (
    "message", "log", "MESSAGE", "textPayload", "short_message", "line", "body", "_raw", "jsonPayload", "json",
    "payload", "_source",
)  # fmt: skip
"""Filebeat, Logstash and Vector; Docker and Fluent Bit; journald; Google Cloud; GELF; Loki; OpenTelemetry;
Splunk; then the parsed forms of Google Cloud, Filebeat, Kafka Connect and Elasticsearch."""
_INHERITED_KEYS = (
    "sentAt", "receivedAt", "context", "sent_at", "now", "distinct_id", "client_upload_time", "client_id",
    "timestamp_micros", "visitorId", "idVisit",
)  # fmt: skip
"""The fields of a batch that apply to each of its events."""


@dataclass(frozen=True)
class Envelope:
    """The keys under which records with one set of top-level keys may hold their content."""

    content_keys: tuple[str, ...]
    inherited_keys: tuple[str, ...]
    mapping: FieldMapping
    """Applies to a record that has no content under any of `content_keys`."""

    def extract_records(self, record: dict[str, Any]) -> list[Any]:
        """Return the records within `record`, each bytes or a decoded value, or [] if there are none."""
        for key in self.content_keys:
            content = record[key]
            if isinstance(content, str) and key in _BATCH_KEYS:
                try:
                    content = orjson.loads(content)
                except orjson.JSONDecodeError:
                    continue
            if isinstance(content, str) and content.strip():
                return [content.encode(errors="surrogatepass")]
            if isinstance(content, dict) and key not in ("log", "message"):  # Filebeat's `log` is metadata.
                content = [content]
            if isinstance(content, list) and key in _BATCH_KEYS + _MESSAGE_KEYS[3:]:
                defaults = {name: record[name] for name in self.inherited_keys}
                return [_add_defaults(event, defaults) for event in content] or [None]
        return []


def detect_envelope(keys: Sequence[str], mapping: FieldMapping) -> Envelope | None:
    """Return an `Envelope` if records with `keys` may contain others, and are not events by themselves."""
    fields = mapping.paths.keys()
    # Logstash's `path` and `host` describe the log file, so a page alone does not make a request.
    is_event = (
        "page" in fields and mapping.has_visitor and not fields.isdisjoint(("visitor", "status", "method"))
    )
    # PostHog's capture topic repeats the type and the visitor of the event in `data`.
    is_event |= fields >= {"event_type", "visitor"} and "now" not in keys
    content_keys = tuple(key for key in _BATCH_KEYS + _MESSAGE_KEYS if key in keys)
    if "actionDetails" not in content_keys and (is_event or not content_keys):
        return None
    return Envelope(content_keys, tuple(key for key in _INHERITED_KEYS if key in keys), mapping)


def _add_defaults(event: Any, defaults: dict[str, Any]) -> Any:
    if not defaults or not isinstance(event, dict):
        return event
    merged = defaults | event
    if isinstance(defaults.get("context"), dict) and isinstance(merged["context"], dict):
        merged["context"] = defaults["context"] | merged["context"]
    return merged
