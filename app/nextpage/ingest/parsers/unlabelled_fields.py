"""Identifies the fields of an access log line by their values, where no format string labels them."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from nextpage.ingest.parsers.navigations import FETCH_DESTINATIONS, MEDIA_TYPE_PATTERN, classify_headers
from nextpage.ingest.proxies import parse_ip_address

_MAX_TEXT_CHARS = 32_768
_find_tokens = re.compile(r'"([^"]*+)"|([^\s"|,][^\s"|]*+(?:(?<=,) [^\s"|]++)*+)').findall
"""Returns (quoted, unquoted) pairs. An unquoted comma-separated list is one token."""
_match_label = re.compile(r"[\w-]++=").match
_match_url = re.compile(r"[a-z-]++://", re.IGNORECASE).match
_match_product = re.compile(r"[A-Za-z][\w .+-]*+/v?\d|[A-Za-z].* \(.*\)").match
_match_purpose = re.compile(r"pre(?:fetch|render)(?:$|;)", re.IGNORECASE).match
_match_address_list = re.compile(r"[\da-fA-F\[]*+[.:][\da-fA-F.:\[\], ]++$").match
match_host = re.compile(r"(?:[\w-]++\.)++(?:[a-z]{2,}|xn--[\w-]++)(?::\d++)?$", re.IGNORECASE).match
"""Matches a domain name with an optional port, but neither an IP address nor a machine's short name."""
_match_protocol = re.compile(r"HTTP/\d|TLS|Root=").match

_search_request = re.compile(r'"([A-Z]{3,10} [^ "]++)[^"]*+"|\b([A-Z]{3,10} /\S*+) HTTP/[\d.]++').search
_search_time = re.compile(
    r"\b(?:\d\d?/[A-Za-z]{3}/\d{4}[: ]|\d{4}[-/]\d\d[-/]\d\d[T ])\d\d:\d\d:\d\d(?:[.,]\d++)?(?:Z| ?[+-]\d\d:?\d\d)?"
).search
_search_status = re.compile(r'(?:^|[\s|;"]|status=)([1-5]\d\d)(?=$|[\s|;"])').search
_find_unquoted_agent = re.compile(r"(?<![\w\"])Mozilla/\d[^\"|\t]*+").search


class UnlabelledFields(NamedTuple):
    """The recognized fields. A missing one is ""."""

    user_agent: str
    referrer: str
    addresses: tuple[str, ...]
    """Each is an IP address or a comma-separated list of them."""
    host: str
    header_code: int
    """The result of `classify_headers`."""


def identify_fields(text: str) -> UnlabelledFields:
    """Identify the quoted or space-separated fields of `text`, each of which may have a `label=` prefix."""
    text = text[:_MAX_TEXT_CHARS]
    values = dict.fromkeys(("agent", "referrer", "host", "purpose", "destination", "content_type"), "")
    if '"Mozilla/' not in text and (match := _find_unquoted_agent(text)):
        values["agent"], text = match[0].strip(), f"{text[: match.start()]} {text[match.end() :]}"
    addresses: list[str] = []
    previous_value, positional_agent = "", ""
    for quoted, unquoted in _find_tokens(text):
        label = _match_label(unquoted)
        value = quoted or unquoted[label.end() if label else 0 :]
        field = _identify_value(value, bool(quoted))
        if field == "address":
            addresses.append(value)
        elif field and (
            not values[field] or (value.startswith("Mozilla/") and "Mozilla/" not in values[field])
        ):
            values[field] = value
        elif quoted and not field and (previous_value == "-" or _match_url(previous_value)):
            positional_agent = positional_agent or quoted  # The combined format has it after the referrer.
        previous_value = quoted
    header_code = classify_headers(values["purpose"], values["destination"], "", values["content_type"])
    return UnlabelledFields(
        values["agent"] or positional_agent, values["referrer"], tuple(addresses), values["host"], header_code
    )


def _identify_value(value: str, is_quoted: bool) -> str:
    if len(value) < 3 or _match_protocol(value):
        return ""
    if _match_address_list(value):
        return "address" if parse_ip_address(value.rpartition(",")[2]) else ""
    if _match_url(value):
        return "referrer"
    if _match_purpose(value):
        return "purpose"
    if value in FETCH_DESTINATIONS:
        return "destination" if is_quoted else ""  # Unquoted, it may be the name of a backend.
    if MEDIA_TYPE_PATTERN.match(value):
        # A list of types is the Accept header, whose first type is not that of the response.
        return "" if "," in value or "/*" in value else "content_type"
    if match_host(value) and value.islower():
        return "host"
    return "agent" if is_quoted and _match_product(value[:1000]) else ""


def add_identified_columns(columns: dict[str, Sequence[Any]]) -> None:
    """Add the columns for the fields that `identify_fields` finds in the `unlabelled` column."""
    rows = [_identify_cached(text if type(text) is str else "") for text in columns["unlabelled"]]
    columns["agent"] = [row.user_agent for row in rows]
    columns["referrer"] = [row.referrer for row in rows]
    columns["host"] = [row.host for row in rows]
    columns["header_code"] = [row.header_code for row in rows]
    columns["forwarded"] = [
        next((other for other in row.addresses if other != address), "")
        for address, row in zip(columns["address"], rows, strict=True)
    ]


@lru_cache(1024)
def _identify_cached(text: str) -> UnlabelledFields:
    if text.startswith("{"):  # HAProxy's captured headers: {request|request} {response}
        text = '"' + text.strip("{} ").replace("} {", "|").replace("|", '" "') + '"'
    return identify_fields(text)


LINE_VARIABLES = ("time_local", "request", "status", "remote_addr", "unlabelled_fields")


def split_unknown_line(line: str) -> tuple[str, ...] | None:
    """Return the `LINE_VARIABLES` of a log line with any field order, or None if one is missing."""
    if len(line) > _MAX_TEXT_CHARS or line.count('"') % 2 or not (request := _search_request(line)):
        return None
    before, after = line[: request.start()], line[request.end() :]
    if not (time := _search_time(before) or _search_time(after)):
        return None
    before, after = before.replace(time[0], "").replace("[]", " "), after.replace(time[0], "")
    status = _search_status(after)
    earlier_status = _search_status(before)
    if earlier_status and before[earlier_status.end() :].strip(' |;"\t') == "":
        status = earlier_status  # The number after the request is then the response size.
    other_fields = f"{before} {after}"
    addresses = identify_fields(other_fields).addresses
    if not (status := status or earlier_status) or not addresses:
        return None
    return time[0], f"{request[1] or request[2]} HTTP/1.1", status[1], addresses[0], other_fields
