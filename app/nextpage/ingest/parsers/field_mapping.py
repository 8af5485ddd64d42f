"""Detects the schema of a record from its keys, and resolves the schema's fields against them."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from nextpage.config.traffic_options import TrafficOptions
from nextpage.ingest.parsers.event_schemas import (
    GA4,
    GENERIC,
    MIXPANEL,
    NATIVE,
    POSTHOG,
    REQUEST_PATHS,
    REQUEST_TARGET_KEYS,
    TRACKER_SCHEMAS,
    EventSchema,
)
from nextpage.ingest.parsers.log_schemas import ACCESS_LOG, LOG_SCHEMAS

type KeyPath = tuple[str, ...]
"""The keys that lead from the top level of a record to a nested value."""

_DISPLAYED_FIELDS = (
    "event_type", "visitor", "address", "forwarded", "host", "page", "query", "date", "time", "session",
    "sequence", "order", "referrer", "agent", "method", "status", "purpose", "destination", "content_type",
)  # fmt: skip
_is_about_other_hop = re.compile("cache|upstream|origin|backend|target|ssl|tls|waf|refer|file|log").search
"""Matches a key, such as `cache_status`, that must not match a `*name` candidate."""


@dataclass(frozen=True)
class RecognizedFormat:
    """What was detected in an input, for display."""

    name: str
    fields: dict[str, str]
    """For each field, the name under which the records have it."""


@dataclass(frozen=True, eq=False)
class FieldMapping:
    """An `EventSchema` resolved for records with a specific set of top-level keys."""

    paths: dict[str, list[KeyPath]] = dataclasses.field(default_factory=dict)
    """For each field, the paths to coalesce. Each starts with a key exactly as the records write it."""
    schema: EventSchema = GENERIC

    @property
    def has_visitor(self) -> bool:
        return not self.paths.keys().isdisjoint(("visitor", "address", "forwarded"))

    @property
    def may_have_requests(self) -> bool:
        return bool(self.paths) and (self.schema.is_request_log or _has_request_fields(self.paths))

    def describe_format(self) -> RecognizedFormat:
        fields = {field: ".".join(self.paths[field][0]) for field in _DISPLAYED_FIELDS if field in self.paths}
        return RecognizedFormat(self.schema.name, fields)


def resolve_field_mapping(keys: Sequence[str], options: TrafficOptions) -> FieldMapping:
    """Detect the schema from `keys` (a record's keys or a table's header), ignoring case and punctuation.

    The `*_field` settings in `options` override the schema's paths.
    """
    key_index = _index_by_normalized_key(keys)
    has_collector_keys = "@version" in keys or "source_type" in keys
    if has_collector_keys and "request" in keys:  # Logstash adds the name of the log file as `path`.
        key_index.pop("path", None)
    schema = _detect_schema(key_index, options)
    paths = {}
    for field, candidates in schema.candidate_paths.items():
        if matches := _find_paths(split_candidates(candidates), key_index):
            is_coalesced = field in schema.coalesced_fields or len(matches[0]) > 1
            paths[field] = list(dict.fromkeys(matches)) if is_coalesced else matches[:1]
    # Apache's `%h` is often named `host`. It is the client's address only if no other field has that.
    if ("host",) in paths.get("address", []) and (len(paths["address"]) > 1 or "forwarded" in paths):
        paths["address"].remove(("host",))
    if has_collector_keys and paths.get("host") == [("host",)]:  # The name of the collector's machine.
        del paths["host"]
    paths = {field: field_paths for field, field_paths in paths.items() if field_paths}
    configured_fields = get_configured_fields(options)
    for field, name in configured_fields.items():
        # `replay` and the browser script send native events regardless of the `*_field` settings.
        native_paths = paths.pop(field, []) * (schema is NATIVE)
        if matches := ([(name,)] if name in keys else _find_paths([name], key_index)) + native_paths:
            paths[field] = list(dict.fromkeys(matches))
    for field in _find_unused_fields(paths, schema, configured_fields):
        paths.pop(field, None)
    return FieldMapping(paths, schema)


def _find_unused_fields(
    paths: dict[str, list[KeyPath]], schema: EventSchema, configured_fields: Mapping[str, str]
) -> list[str]:
    """Return the fields in `paths` that repeat another one, or do not apply to the record."""
    duplicates = (("date", "time"), ("session", "visitor"), ("host", "address"), ("order", "sequence"))
    fields = [field for field, other_field in duplicates if paths.get(field) == paths.get(other_field)]
    page_key = _normalize_key(paths["page"][0][0]) if "page" in paths else ""
    if page_key in map(_normalize_key, REQUEST_TARGET_KEYS.split()):
        fields.append("query")
    if "page" in configured_fields:
        fields += ["host", "query", "host_and_path"] + ["request_line"] * (page_key != "request")
    if "visitor" in configured_fields and "visitor" not in paths:
        fields += ["address", "forwarded"]
    if "unlabelled" in paths and "address" not in paths:
        fields.append("unlabelled")
    if not schema.is_request_log and not _has_request_fields(paths):
        fields += [field for field in REQUEST_PATHS if field != "referrer" or schema is not NATIVE]
    return fields


def _has_request_fields(paths: dict[str, list[KeyPath]]) -> bool:
    return not paths.keys().isdisjoint(("status", "method", "request_line", "destination"))


def split_candidates(candidates: str) -> list[str]:
    """Split a value of `EventSchema.candidate_paths` into its dotted paths."""
    return [candidate.replace("~", " ") for candidate in candidates.split()]


def has_field(keys: Sequence[str], name: str) -> bool:
    """Return whether the key or dotted path `name` matches one of `keys`."""
    return name in keys or bool(_find_paths([name], _index_by_normalized_key(keys)))


def get_configured_fields(options: TrafficOptions) -> dict[str, str]:
    """Return the `*_field` settings that are set, such as `{"page": "product_id"}`."""
    names = {field: getattr(options, f"{field}_field") for field in ("visitor", "page", "time", "session")}
    return {field: name for field, name in names.items() if name}


def _detect_schema(key_index: Mapping[str, str], options: TrafficOptions) -> EventSchema:
    def matches_field(schema: EventSchema, field: str) -> bool:
        return bool(_find_paths(split_candidates(schema.candidate_paths[field]), key_index))

    for schema, signature in _SIGNATURES:
        if all(not alternatives.isdisjoint(key_index) for alternatives in signature):
            if schema is GA4 and options.page_field:  # Such as `item_id`, whose event is `view_item`.
                return dataclasses.replace(GA4, page_view_regex=GENERIC.page_view_regex)
            return schema
    if key_index.keys() == {"event", "properties"}:
        return MIXPANEL
    has_generic_visitor = matches_field(GENERIC, "visitor")
    if "event" in key_index and not has_generic_visitor and matches_field(POSTHOG, "visitor"):
        return POSTHOG
    if has_generic_visitor or options.visitor_field:
        is_log = matches_field(ACCESS_LOG, "status") and matches_field(ACCESS_LOG, "method")
        # Fluent Bit and Vector give the HTTP user name as `user`, which most requests lack.
        visitor_paths = _find_paths(split_candidates(GENERIC.candidate_paths["visitor"]), key_index)
        has_only_user = [_normalize_key(path[0]) for path in visitor_paths] == ["user"]
        is_log = is_log and matches_field(ACCESS_LOG, "address") and not matches_field(GENERIC, "event_type")
        return ACCESS_LOG if is_log and (has_only_user or bool(options.visitor_field)) else GENERIC
    # Without a status, `host` or `client` is unlikely to be a client's address.
    has_address = matches_field(ACCESS_LOG if matches_field(ACCESS_LOG, "status") else GENERIC, "address")
    return ACCESS_LOG if has_address or matches_field(ACCESS_LOG, "forwarded") else GENERIC


def _find_paths(dotted_paths: Sequence[str], key_index: Mapping[str, str]) -> list[KeyPath]:
    """Return the `dotted_paths` that match a top-level key, either flattened or by their first segment."""
    matches: list[KeyPath] = []
    for dotted_path in dotted_paths:
        top_key, *nested_keys = dotted_path.split(".")
        normalized_path = _normalize_key(dotted_path)
        if normalized_path in key_index:
            matches.append((key_index[normalized_path],))
        elif nested_keys and _normalize_key(top_key) in key_index:
            matches.append((key_index[_normalize_key(top_key)], *nested_keys))
        elif dotted_path.startswith("*"):
            matches += [
                (key,)
                for name, key in reversed(list(key_index.items()))
                if name.endswith(normalized_path)
                and not _is_about_other_hop(name.removesuffix(normalized_path))
            ]
    return matches


def _index_by_normalized_key(keys: Sequence[str]) -> dict[str, str]:
    """Map each normalized key to the first of `keys` that normalizes to it."""
    return {_normalize_key(key[:100]): key for key in reversed(keys)}


_PUNCTUATION_PATTERN = re.compile(r"[\W_]+")


@lru_cache(4096)
def _normalize_key(key: str) -> str:
    return _PUNCTUATION_PATTERN.sub("", key).lower()


_SIGNATURES = [
    (schema, [frozenset(map(_normalize_key, keys.split("|"))) for keys in signature.split()])
    for schema in (NATIVE, *TRACKER_SCHEMAS, *LOG_SCHEMAS)
    for signature in schema.signatures
]
