"""Classifies the requests of an access log, and derives their pages and visitor IDs."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import repeat
from typing import Any

from nextpage.bounded_cache import BoundedCache
from nextpage.config.traffic_options import TrafficOptions
from nextpage.ingest.failed_requests import MISSING_PAGE_STATUSES
from nextpage.ingest.page_view_builder import NULL_PLACEHOLDERS, coerce_to_strings
from nextpage.ingest.parsers.navigations import classify_headers, classify_target, combine_evidence
from nextpage.ingest.proxies import LoggedAddressResolver
from nextpage.outcome import Outcome

type ColumnsByField = dict[str, Sequence[Any]]

HEADER_FIELDS = ("purpose", "destination", "fetch_mode", "content_type", "requested_with")
"""The fields that are the arguments of `classify_headers`."""
_VISITOR_ID_SEPARATOR = "\t"
"""Joins the IP address and the user agent into a visitor ID."""
_SUCCESS_STATUSES = frozenset({"200", "304"})
_HTTP_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE"})
_TARGET_CACHE_BYTES = 16 << 20
_match_http_status = re.compile(r"([1-5]\d\d)(?:$|\.0| )").match
_HEX_ESCAPE_PATTERN = re.compile(r"\\x([0-9A-Fa-f]{2})")
_DEFAULT_PORT_PATTERN = re.compile(r"^(https://[^/?]*):443(?=/)|^(http://[^/?]*):80(?=/)")
_combine_evidence = cache(combine_evidence)


class AccessLogParser:
    """Applies the status, method and navigation filters to requests, from whichever format they were read."""

    def __init__(self, options: TrafficOptions) -> None:
        self.address_resolver = resolver = LoggedAddressResolver(options.trusted_proxies)
        self.client_cache = BoundedCache[tuple[str, str], str](lambda key: resolver.resolve_client(*key))
        """Maps (peer address, X-Forwarded-For) to the client's address."""
        self._witness_cache = BoundedCache(resolver.get_witness)
        self._target_cache = BoundedCache(classify_target, _TARGET_CACHE_BYTES)
        self._header_cache = BoundedCache[tuple[str, ...], int](lambda headers: classify_headers(*headers))
        self._status_cache = BoundedCache(_normalize_status)
        self.lacks_sec_purpose = False
        """Whether the most recently parsed request had no Sec-Purpose field."""

    def parse_columns(
        self, columns: Mapping[str, Sequence[Any]], is_request_log: bool, has_event_referrers: bool
    ) -> ColumnsByField:
        """Return columns for `RawColumns`, given the fields of records that may be requests.

        Unless `is_request_log`, only a row with an HTTP status or method is a request. The others are events,
        whose `status` or `method` means something else, and they are returned unchanged, with their referrers
        only if `has_event_referrers`.
        """
        row_count = len(next(iter(columns.values())))

        def get_strings(field: str, default: str = "") -> Sequence[str]:
            return coerce_to_strings(columns[field]) if field in columns else [default] * row_count

        methods = list(map(str.upper, get_strings("method")))
        statuses = self._status_cache.get_many(get_strings("status", "200" * is_request_log))
        requests: ColumnsByField = {
            "client": self.client_cache.get_many(
                zip(get_strings("address"), get_strings("forwarded"), strict=True)
            ),
            "method": [
                method if method in _HTTP_METHODS or (is_request_log and method) else "GET"
                for method in methods
            ],
            "page": get_strings("page"),
            "status": statuses
            if is_request_log
            else [status if len(status) == 3 else "200" for status in statuses],
            # Filebeat's `agent` is an object that describes Filebeat.
            "agent": [
                agent if type(agent) is str else "" for agent in columns.get("agent") or get_strings("agent")
            ],
            "header_code": columns.get("header_code", ()),
        }
        if not columns.keys().isdisjoint(HEADER_FIELDS):
            requests["header_code"] = self._header_cache.get_many(
                zip(*map(get_strings, HEADER_FIELDS), strict=True)
            )
        result = self.classify_requests(requests)
        result["referrer"] = get_strings("referrer")
        if "visitor" in columns:
            result["visitor"] = [
                fallback if visitor in NULL_PLACEHOLDERS else visitor
                for visitor, fallback in zip(get_strings("visitor"), result["visitor"], strict=True)
            ]
        if "outcome" in columns:
            result["outcome"] = list(map(max, columns["outcome"], result["outcome"], strict=True))
        if is_request_log:
            self.lacks_sec_purpose = "status" in columns and "purpose" not in columns
            return {**columns, **result}
        request_mask = [
            len(status) == 3 or method in _HTTP_METHODS
            for status, method in zip(statuses, methods, strict=True)
        ]
        if any(request_mask):
            self.lacks_sec_purpose = "purpose" not in columns
        if "witness" in columns:
            del result["witness"]
        event_columns: ColumnsByField = {**columns, "status": []}
        if not has_event_referrers:
            event_columns["referrer"] = []
        return {**columns, **_select_rows(request_mask, result, event_columns)}

    def classify_requests(self, requests: Mapping[str, Sequence[Any]]) -> ColumnsByField:
        """Return columns for `RawColumns`, given the string columns `client`, `method`, `page`, `status` and `agent`.

        The columns `header_code`, with results of `classify_headers`, and `witness` are optional.
        """
        clients, methods, targets, statuses, user_agents = (
            requests[field] for field in ("client", "method", "page", "status", "agent")
        )
        outcomes = self._target_cache.get_many(targets)
        if any(header_codes := requests.get("header_code", ())):
            outcomes = list(map(_combine_evidence, header_codes, outcomes, strict=True))
        outcomes = [
            outcome
            if status in _SUCCESS_STATUSES and method == "GET"
            else _classify_request(method, status, outcome)
            for method, status, outcome in zip(methods, statuses, outcomes, strict=True)
        ]
        if not MISSING_PAGE_STATUSES.isdisjoint(statuses):  # Only a GET shows that a page is missing.
            statuses = [
                status if method == "GET" else "400" for method, status in zip(methods, statuses, strict=True)
            ]
        all_targets = "".join(targets)
        if "\\" in all_targets or (":" in all_targets and (":443/" in all_targets or ":80/" in all_targets)):
            targets = list(map(_normalize_target, targets))
        return {
            "outcome": outcomes,
            "visitor": [
                "" if outcome or not client else f"{client}{_VISITOR_ID_SEPARATOR}{user_agent}"
                for outcome, client, user_agent in zip(outcomes, clients, user_agents, strict=True)
            ],
            "page": targets,
            "status": statuses,
            "agent": user_agents,
            "witness": requests.get("witness") or self._witness_cache.get_many(clients),
        }


def _select_rows(
    request_mask: list[bool], request_columns: ColumnsByField, event_columns: Mapping[str, Sequence[Any]]
) -> ColumnsByField:
    """Take the rows in `request_mask` from `request_columns`, and the others from `event_columns`."""
    if all(request_mask):
        return request_columns
    return {
        field: [
            request_value if is_request else event_value
            for is_request, request_value, event_value in zip(
                request_mask,
                column,
                event_columns.get(field) or repeat(0 if field == "outcome" else ""),
                strict=False,
            )
        ]
        for field, column in request_columns.items()
    }


def _normalize_status(status: str) -> str:
    """Return the three digits of an HTTP status, or "0" for any other value."""
    match = _match_http_status(status.strip())
    return match[1] if match else "0"


def _classify_request(method: str, status: str, target_outcome: int) -> int:
    """Return the outcome of a request that has another method than "GET", or an unsuccessful status."""
    if target_outcome == Outcome.SPECULATIVE:
        return target_outcome
    is_get = method.upper() == "GET"
    if status not in _SUCCESS_STATUSES and (is_get or status >= "400"):
        return Outcome.ERROR
    return target_outcome if is_get else Outcome.OTHER_EVENT


def _normalize_target(target: str) -> str:
    """Percent-encode the hexadecimal escapes of `target`, and remove its default port."""
    if "\\" in target:
        target = _HEX_ESCAPE_PATTERN.sub(r"%\1", target)
    return target if target[:1] == "/" else _DEFAULT_PORT_PATTERN.sub(r"\1\2", target)
