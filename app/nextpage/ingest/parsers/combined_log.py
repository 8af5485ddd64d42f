"""Parses the common and combined log formats, with extra fields before the time or after the status."""

import re

from nextpage.bounded_cache import BoundedCache
from nextpage.config.traffic_options import TrafficOptions
from nextpage.ingest.parsers.access_log import AccessLogParser, ColumnsByField
from nextpage.ingest.parsers.log_formats import WRAPPER_PATTERN
from nextpage.ingest.parsers.unlabelled_fields import identify_fields, match_host
from nextpage.ingest.proxies import parse_ip_address
from nextpage.urls.canonical import parse_origin_host

_LINE_PATTERN = re.compile(
    r'^([^\[]++)\[([^\]]++)\] ++"(?:([A-Za-z]++) ([^ "]++))?[^"]*+" ++(\d\d\d) ++[-\d]++'
    r'(?: "(?=["/ah-])([^"]*+)" "(Mozilla/[^"]*+|(?!.*"Mozilla/)[^"]*+)"'
    r'|(?=(?:[^"\n]*+"[^"\n]*+")*+[^"\n]*+$))(.*)',
    re.MULTILINE,
)
"""Groups: prefix (virtual host, IP address, identity, user), time, method, request target, status, referrer,
user agent, and suffix. A referrer and a user agent in other positions are part of the suffix."""
_GROUP_FIELDS = ("prefix", "time", "method", "page", "status", "referrer", "agent", "suffix")
_MAX_PREFIX_CHARS = 500
_SEC_PURPOSE_FIELD_PATTERN = re.compile(r'"(?:-?|pre(?:fetch|render)[^"]*)"', re.IGNORECASE)
_may_have_relevant_fields = re.compile(r'"[^"\s-]|[=\s]pre|\d\.\d++\.\d|[:/]', re.IGNORECASE).search
"""A prefilter for `identify_fields`. It excludes the many distinct suffixes that have only durations."""
_find_prefix_tokens = re.compile(r'[^\s,"]++(?:, *+[^\s,"]++)*+').findall
_is_single_address = re.compile(r"[\w.-]{1,255}").fullmatch


class CombinedLogParser:
    def __init__(self, options: TrafficOptions, access_log_parser: AccessLogParser) -> None:
        self._access_log_parser = access_log_parser
        self._site_hosts = {parse_origin_host(origin) for origin in options.site}
        self._prefix_cache = BoundedCache(self._resolve_prefix)
        self._suffix_cache = BoundedCache(identify_fields)

    def matches_line(self, line: str) -> bool:
        match = _LINE_PATTERN.match(line)
        return match is not None and bool(self._prefix_cache[match[1]][1])

    def parse_text(self, text: str, line_count: int) -> ColumnsByField | None:
        """Return columns for `RawColumns`, or None unless `matches_line` is true of all lines of `text`."""
        # A match that spans several lines leaves fewer matches than lines.
        if not _LINE_PATTERN.match(text) or len(rows := _LINE_PATTERN.findall(text)) != line_count:
            return None
        columns: ColumnsByField = dict(zip(_GROUP_FIELDS, zip(*rows, strict=True), strict=True))
        origins, columns["client"], columns["witness"] = zip(
            *self._prefix_cache.get_many(columns["prefix"]), strict=True
        )
        if not all(columns["client"]):
            return None
        suffixes = columns["suffix"]
        last_suffix = suffixes[-1] if columns["agent"][-1] else "".join(suffixes[-1].split('"', 4)[4:])
        self._access_log_parser.lacks_sec_purpose = not _SEC_PURPOSE_FIELD_PATTERN.search(last_suffix)
        if relevant_suffixes := set(filter(_may_have_relevant_fields, set(suffixes))):
            self._apply_suffixes(columns, relevant_suffixes)
        times, referrers = columns["time"], columns["referrer"]
        columns = self._access_log_parser.classify_requests(columns)
        if any(origins):
            columns["page"] = [
                origin + page if page and page[0] == "/" else page
                for origin, page in zip(origins, columns["page"], strict=True)
            ]
        return columns | {"time": times} | ({"referrer": referrers} if any(referrers) else {})

    def _apply_suffixes(self, columns: ColumnsByField, relevant_suffixes: set[str]) -> None:
        """Update `columns` from the fields that are identified in the `suffix` column."""
        clients, referrers, user_agents = (list(columns[field]) for field in ("client", "referrer", "agent"))
        header_codes = [0] * len(clients)
        for row, suffix in enumerate(columns["suffix"]):
            if suffix in relevant_suffixes:
                user_agent, referrer, addresses, _, header_codes[row] = self._suffix_cache[suffix]
                if not user_agents[row]:
                    user_agents[row], referrers[row] = user_agent, referrer
                if addresses:
                    clients[row] = self._access_log_parser.client_cache[clients[row], addresses[0]]
        del columns["witness"]
        columns |= {
            "client": clients,
            "referrer": referrers,
            "agent": user_agents,
            "header_code": header_codes,
        }

    def _resolve_prefix(self, prefix: str) -> tuple[str, str, str]:
        """Return the results of `_parse_prefix`, and the client's witness."""
        origin, client = self._parse_prefix(prefix)
        return origin, client, self._access_log_parser.address_resolver.get_witness(client)

    def _parse_prefix(self, prefix: str) -> tuple[str, str]:
        """Return the virtual host's origin ("" if absent) and the client's address ("" if it is malformed)."""
        if prefix.endswith(" - - ") and _is_single_address(prefix, 0, len(prefix) - 5):
            return "", prefix[:-5]
        prefix = prefix.lstrip("\ufeff ")
        if len(prefix) > _MAX_PREFIX_CHARS or prefix.count('"') % 2 or WRAPPER_PATTERN.match(f"{prefix}["):
            return "", ""
        tokens = _find_prefix_tokens(prefix)
        # "<" starts a syslog header, whose structured data may have been taken for the time.
        if not tokens or "<" in prefix or not "".join(tokens).isprintable():
            return "", ""
        resolver = self._access_log_parser.address_resolver
        addresses = [token for token in tokens if parse_ip_address(token.rpartition(",")[2].strip(" ()"))]
        if not addresses:  # The log has the clients' host names.
            host, client = ["", *tokens][-4:-2] if len(tokens) in (3, 4) else ("", "")
            return self._format_origin(host), client
        first_index = tokens.index(addresses[0])
        hosts = [token for token in tokens[:first_index] if len(tokens) == 4 or match_host(token)]
        if not hosts and len(tokens) > 3:
            hosts = list(filter(match_host, tokens[first_index + 1 : -2]))
        # In "A B - -", B has the position of the client, and A that of the virtual host.
        if len(tokens) == 4 and tokens[:2] == addresses and "," not in addresses[0]:
            addresses.reverse()
        clients = [resolver.resolve_client(address.strip("()")) for address in addresses]
        client = next((client for client in clients if not resolver.is_proxy(client)), clients[0])
        return self._format_origin(hosts[0] if hosts else ""), client

    def _format_origin(self, host: str) -> str:
        hostname, _, port = host.partition(":")
        if not hostname.strip("_-"):
            return ""
        # The logged port is the server's listening port, which may differ from the public one.
        is_public_port = port not in ("80", "443") and parse_origin_host(host) in self._site_hosts
        return f"{'http' if port == '80' else 'https'}://{host if is_public_port else hostname}"
