"""Reads a sitemap, with Google's news and video extensions, or a sitemap index."""

import re
from collections.abc import Iterator
from itertools import batched, islice, pairwise
from typing import Any

from lxml import etree

from nextpage.ingest.catalog_sources.rows import MODIFIED_FIELD, Row, RowBatch, split_keywords
from nextpage.ingest.catalog_sources.xml_parsing import Element, get_local_name, iterate_elements

_BATCH_SIZE = 5000
_MAX_HEADER_BYTES = 1 << 14
_PREFIX = rb"(?:[\w.-]{1,40}:)?"


def read_sitemap(content: bytes, is_index: bool) -> Iterator[RowBatch]:
    entries = _read_entries(content, "sitemap" if is_index else "url")
    for batch in batched(entries, _BATCH_SIZE, strict=False):
        line_numbers, rows = zip(*batch, strict=True)
        yield RowBatch(list(rows), line_numbers, "index" if is_index else "partial")


def _read_entries(content: bytes, entry_name: str) -> Iterator[tuple[int, Row]]:
    """Yield the line number and row of each entry. After a syntax error, each entry is parsed separately."""
    entry_count = 0
    try:
        for entry in iterate_elements(content, [entry_name]):
            parent = entry.getparent()
            if parent is not None and parent.getparent() is None:
                yield entry.sourceline or 0, _parse_entry(entry)
                entry_count += 1
                entry.clear()
                del parent[: parent.index(entry)]
    except etree.XMLSyntaxError as error:
        is_reported = False
        for line_number, row in islice(_parse_separately(content, entry_name), entry_count, None):
            is_reported |= isinstance(row, str)
            yield line_number, row
        if not is_reported:
            yield error.lineno or 0, _describe_syntax_error(error)


def _parse_separately(content: bytes, entry_name: str) -> Iterator[tuple[int, Row]]:
    """Parse each entry as a document of its own, under the XML declaration and root tag of `content`."""
    pattern = re.compile(rb"<!--.*?(?:-->|\Z)|(<%b%b[\s>])" % (_PREFIX, entry_name.encode()), re.DOTALL)
    offsets = [match.start() for match in pattern.finditer(content) if match[1]]
    if not offsets or offsets[0] > _MAX_HEADER_BYTES:
        return
    header = content[: offsets[0]]
    line_number = 1 + header.count(b"\n")
    for start, end in pairwise([*offsets, len(content)]):
        try:
            row = _parse_entry(_parse_first_entry(header + content[start:end], entry_name))
        except etree.XMLSyntaxError as error:
            row = _describe_syntax_error(error)
        yield line_number, row
        line_number += content.count(b"\n", start, end)


def _parse_first_entry(document: bytes, entry_name: str) -> Element:
    """The parser stops at the end of the entry, so the root element need not be closed."""
    for entry in iterate_elements(document, [entry_name]):
        return entry
    raise etree.XMLSyntaxError(f"the {entry_name} element is not closed", 0, 0, 0)


def _describe_syntax_error(error: etree.XMLSyntaxError) -> str:
    return f"invalid XML: {re.sub(r',? line \d+(?:, column \d+)?', '', str(error.msg)).strip()}"


def _parse_entry(entry: Element) -> Row:
    row: dict[str, Any] = {}
    for child in entry:
        match get_local_name(child):
            case "loc" if page := (child.text or "").strip():
                row.setdefault("page", page)
            case "lastmod" if time := (child.text or "").strip():
                row[MODIFIED_FIELD] = _complete_date(time)
            case "news":
                row |= _parse_extension(child)
            case "video":
                row = _parse_extension(child) | row
    return row if "page" in row else "the entry has no <loc>"


def _parse_extension(extension: Element) -> dict[str, Any]:
    """Return the fields in a `news:news` or `video:video` element."""
    fields: dict[str, Any] = {}
    attributes: dict[str, Any] = {}
    for element in extension.iter():
        if not (text := " ".join((element.text or "").split())):
            continue
        match get_local_name(element):
            case "title":
                fields["title"] = text
            case "publication_date":
                fields["published"] = _complete_date(text)
            case "keywords" | "tag":
                attributes.setdefault("tags", []).extend(split_keywords(text))
            case "genres":
                attributes["genres"] = split_keywords(text)
            case "language":
                attributes["language"] = text
    return fields | {"attributes": attributes} if attributes else fields


def _complete_date(time: str) -> str:
    """Add the first month and day to `YYYY` and `YYYY-MM`, which the W3C format allows."""
    return f"{time}-01-01"[:10] if len(time) in (4, 7) else time
