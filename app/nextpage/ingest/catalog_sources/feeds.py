"""Reads RSS and Atom feeds."""

import html
import re
import sys
import time
from contextlib import suppress
from io import BytesIO
from typing import Any
from urllib.parse import urljoin

import feedparser
import lxml.html
from lxml import etree

from nextpage.ingest.catalog_sources.rows import MODIFIED_FIELD, Row, RowBatch
from nextpage.ingest.catalog_sources.xml_parsing import iterate_elements
from nextpage.ingest.files.errors import UnreadableFileError
from nextpage.limits import MAX_FEED_BYTES

_CHARACTER_REFERENCE = re.compile(r"&#?\w+;")
_LONG_NUMERIC_REFERENCE = re.compile(rb"&#(?:(\d{5,20})|[xX]([\da-fA-F]{4,20}));")
_ROOT_END_TAG = re.compile(rb"</(?:\w+:)?(?:rss|feed|RDF)\s*>")


def read_feed(content: bytes, url: str = "") -> RowBatch:
    """Relative links are resolved against `xml:base`, and then against the feed's `url`."""
    if len(content) > MAX_FEED_BYTES:
        raise UnreadableFileError(f"the feed exceeds the limit of {MAX_FEED_BYTES >> 20} MB; use a sitemap")
    content = _LONG_NUMERIC_REFERENCE.sub(_replace_invalid_reference, content)
    try:
        # feedparser would open a `bytes` argument as a file name, so it gets a stream.
        feed = feedparser.parse(BytesIO(content), sanitize_html=False, resolve_relative_uris=False)
    except (ValueError, OverflowError) as error:
        raise UnreadableFileError(f"the feed is invalid: {error}") from None
    if feed.bozo and not _ROOT_END_TAG.search(content.replace(b"\0", b"")):
        raise UnreadableFileError("the feed is truncated: its root element is not closed")
    is_atom = feed.get("version", "").startswith("atom")
    rows = [_parse_entry(entry, url, is_atom) for entry in feed.entries]
    elements = iterate_elements(content, ["item", "entry"], "start", recover=True)
    line_numbers = [element.sourceline or 0 for element in elements] + [0] * len(rows)
    return RowBatch(rows, line_numbers[: len(rows)], "partial")


def _replace_invalid_reference(match: re.Match[bytes]) -> bytes:
    """Replace a reference to a surrogate or a number beyond Unicode, on which feedparser raises, by U+FFFD."""
    code_point = int(match[1]) if match[1] else int(match[2], 16)
    return b"&#xFFFD;" if 0xD800 <= code_point < 0xE000 or code_point > sys.maxunicode else match[0]


def _parse_entry(entry: Any, url: str, is_atom: bool) -> Row:
    link = entry.get("link", "").strip()
    # feedparser substitutes the identifier for a missing link, even if it is not a URL.
    if not link or (entry.get("guidislink") and not link.startswith(("http://", "https://", "/"))):
        return "the entry has no link"
    try:
        row: dict[str, Any] = {"page": urljoin(url, link)}
    except ValueError:
        return "the link is not a valid URL"
    if title := _extract_title(entry, is_atom):
        row["title"] = title
    for field, name in ("published", "published"), (MODIFIED_FIELD, "updated"):
        if name in entry.keys() and entry[name]:  # noqa: SIM118  # `in entry` aliases the two names.
            parsed_time = entry[f"{name}_parsed"]
            row[field] = time.strftime("%Y-%m-%dT%H:%M:%SZ", parsed_time) if parsed_time else entry[name]
    if tags := [_decode_references(tag["term"]) for tag in entry.get("tags", ()) if tag["term"]]:
        row["attributes"] = {"tags": tags}
    return row


def _extract_title(entry: Any, is_atom: bool) -> str:
    """An Atom title declares whether it is markup. An RSS title does not, so its tags are kept as text."""
    title: str = entry.get("title", "")
    if not is_atom:
        title = _decode_references(title)
    elif title and entry["title_detail"]["type"] != "text/plain":
        with suppress(etree.LxmlError, ValueError):
            title = lxml.html.fragment_fromstring(title, create_parent=True).text_content()
    return " ".join(title.split())


def _decode_references(text: str) -> str:
    """Decode HTML character references, which publishing systems leave in CDATA sections."""
    return _CHARACTER_REFERENCE.sub(lambda match: html.unescape(match[0]), text)
