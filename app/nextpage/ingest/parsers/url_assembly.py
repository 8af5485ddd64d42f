"""Builds one URL from a record's request line, or from its separate host, path and query."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress
from typing import Any
from urllib.parse import unquote

from nextpage.ingest.page_view_builder import coerce_to_strings
from nextpage.ingest.parsers.access_log import ColumnsByField
from nextpage.ingest.parsers.unlabelled_fields import match_host

_match_request_line = re.compile(r"([A-Za-z]{3,10}) ([^ ]++)(?: HTTP/|$)").match
_DOUBLE_ESCAPE_PATTERN = re.compile(r"%25(?=[0-9A-Fa-f]{2})")
_INTERNAL_HOST_SUFFIXES = (".internal", ".local", ".localdomain")


def split_request_lines(columns: ColumnsByField) -> None:
    """Set `method` and `page` from `request_line`, which has the target before any rewriting."""
    lines = coerce_to_strings(columns["request_line"])
    methods = list(columns.get("method") or [""] * len(lines))
    pages = list(columns.get("page") or [""] * len(lines))
    queries = list(columns.get("query", ()))
    for row, match in enumerate(map(_match_request_line, lines)):
        if match and ("/" in match[2] or " HTTP/" in match[0]):
            methods[row], target = match.groups()
            # A separate field with an absolute URL supplies the origin.
            is_absolute = target[0] == "/" and type(pages[row]) is str and pages[row].startswith("http")
            pages[row] = "/".join(pages[row].split("/", 3)[:3]) + target if is_absolute else target
            if queries:
                queries[row] = ""
    columns |= {"method": methods, "page": pages} | ({"query": queries} if queries else {})


def decode_w3c_values(columns: ColumnsByField) -> None:
    """Undo the encoding of a W3C extended log: IIS writes a space as `+`, and CloudFront percent-encodes."""
    if "agent" in columns:
        columns["agent"] = list(map(_decode_user_agent, coerce_to_strings(columns["agent"])))
    for field in columns.keys() & {"page", "query", "referrer"}:
        values = coerce_to_strings(columns[field])
        if "%25" in "".join(values):
            columns[field] = [_DOUBLE_ESCAPE_PATTERN.sub("%", value) for value in values]


@lru_cache(1024)
def _decode_user_agent(user_agent: str) -> str:
    return unquote(unquote(user_agent)) if "%" in user_agent else user_agent.replace("+", " ")


def assemble_urls(columns: ColumnsByField) -> Sequence[Any]:
    """Return the `page` column, completed by the `query`, `host` and `host_and_path` columns."""
    pages = columns["page"]
    if "query" in columns:
        queries = coerce_to_strings(columns["query"])
        if "original_target" in columns:  # It includes the client's query, whereas `query` may be rewritten.
            targets = coerce_to_strings(columns["original_target"])
            queries = ["" if target else query for target, query in zip(targets, queries, strict=True)]
        pages = list(pages)
        for row in compress(range(len(pages)), queries):
            pages[row] = _append_query(pages[row], queries[row])
    if "host" in columns:
        origins = map(_format_origin, coerce_to_strings(columns["host"]))
        pages = [
            origin + page if type(page) is str and page[:1] == "/" else page
            for origin, page in zip(origins, pages, strict=True)
        ]
    if "host_and_path" in columns:  # Matomo stores a URL without its scheme.
        pages = [
            f"https://{page}" if type(page) is str and _format_origin(page.partition("/")[0]) else page
            for page in pages
        ]
    return pages


def _append_query(page: Any, query: str) -> Any:
    """Append `query` unless it is empty, or has no parameter and so may be a search term."""
    if "=" not in query and query[:1] != "?":
        return page
    query = query.strip().removeprefix("?")
    is_url_without_query = type(page) is str and page.startswith(("/", "http")) and "?" not in page
    if not is_url_without_query or query in ("", "-"):
        return page
    path, separator, fragment = page.partition("#")
    return f"{path}?{query}{separator}{fragment}"


@lru_cache(1024)
def _format_origin(host: str) -> str:
    """Return the origin for `host`, or "" if it is an IP address, a machine's name or a placeholder."""
    if len(host) > 300 or not match_host(host):
        return ""
    hostname, _, port = host.partition(":")
    if hostname.endswith(_INTERNAL_HOST_SUFFIXES):
        return ""
    return f"http://{hostname}" if port == "80" else f"https://{hostname if port == '443' else host}"
