"""Detects the format of a catalog source from its content, and reads it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import orjson

from nextpage.arrays import Ints
from nextpage.ingest.catalog_sources.rows import Row, RowBatch
from nextpage.ingest.catalog_sources.tables import find_layout, read_table
from nextpage.ingest.files.chunks import split_lines
from nextpage.ingest.files.errors import UnreadableFileError
from nextpage.ingest.files.format_reader import (
    INDENTED_OBJECT_PATTERN,
    JSON_ARRAY_PATTERN,
    JSON_PREAMBLE_PATTERN,
    is_wide_text,
    reject_archives,
)
from nextpage.ingest.files.json_arrays import split_json_values
from nextpage.ingest.files.text_encoding import transcode_to_utf8
from nextpage.ingest.parsers.record_parser import UTF8_BOM
from nextpage.limits import MAX_RECORD_BYTES, MAX_SITEMAP_BYTES

_DETECTION_LINE_COUNT = 50
_XML_PATTERN = re.compile(rb"\s*+<")
_JSON_LINE_PATTERN = re.compile(rb"\s*+\{")
_URL_LINE_PATTERN = re.compile(rb"\s*+(?:https?:/)?/[^\s]*+\s*+", re.IGNORECASE)


def read_row_batches(chunks: Iterator[bytes], url: str = "", is_utf8: bool = False) -> Iterator[RowBatch]:
    """Yield the rows in `chunks`, which are decompressed. `url` is where they were fetched, if anywhere.

    Raises `UnreadableFileError` if the format is unknown or a size limit is exceeded.
    """
    prefix = next(chunks, b"")
    reject_archives(prefix)
    is_utf8, prefix = is_utf8 or prefix.startswith(UTF8_BOM), prefix.removeprefix(UTF8_BOM)
    if preamble := JSON_PREAMBLE_PATTERN.match(prefix):
        prefix = b"\n" * preamble[0].count(b"\n") + prefix[preamble.end() :]
    chunks, lines = chain([prefix], chunks), prefix.splitlines()[:_DETECTION_LINE_COUNT]
    if not is_utf8 and is_wide_text(prefix):
        yield from read_row_batches(transcode_to_utf8(chunks), url, is_utf8=True)
    elif _XML_PATTERN.match(prefix):
        yield from _read_xml(chunks, url, is_utf8)
    elif (in_array := bool(JSON_ARRAY_PATTERN.match(prefix))) or INDENTED_OBJECT_PATTERN.match(prefix):
        for records, line_numbers in split_json_values(chunks, in_array):
            yield _parse_json_records(records, line_numbers)
    elif any(map(_JSON_LINE_PATTERN.match, lines)):
        for records, numbers in _split_nonblank_lines(chunks):
            yield _parse_json_records(records, numbers)
    elif not is_utf8:
        yield from read_row_batches(transcode_to_utf8(chunks), url, is_utf8=True)
    elif layout := find_layout(lines):
        yield from read_table(split_lines(chunks), layout)
    elif _is_url_list(lines):
        for records, numbers in _split_nonblank_lines(chunks):
            yield RowBatch(list(map(_parse_url_line, records)), numbers, "partial")
    else:
        raise UnreadableFileError(
            "expected JSON lines, CSV with a header row that has a `page` or `url` column, a sitemap, RSS or Atom"
        )


def _read_xml(chunks: Iterable[bytes], url: str, is_utf8: bool) -> Iterator[RowBatch]:
    from nextpage.ingest.catalog_sources.xml_parsing import read_root_name

    buffer = bytearray()
    for chunk in chunks:
        buffer += chunk
        if len(buffer) > MAX_SITEMAP_BYTES:
            raise UnreadableFileError(
                f"the XML exceeds the limit of {MAX_SITEMAP_BYTES >> 20} MB; split it under a sitemap index"
            )
    # Templates emit blank lines before the XML declaration, where the specification allows none.
    content = re.sub(rb"\A(\s++)(<\?xml[^>]*+>)", rb"\2\1", bytes(buffer), count=1)
    del buffer
    if is_utf8:  # The declaration may name the encoding that the text was converted from.
        content = re.sub(rb"\A<\?xml[^>]*+>", b"", content, count=1)
    root_name = read_root_name(content)
    if root_name in ("urlset", "sitemapindex"):
        from nextpage.ingest.catalog_sources.sitemaps import read_sitemap

        yield from read_sitemap(content, is_index=root_name == "sitemapindex")
    elif root_name in ("rss", "feed", "RDF"):
        from nextpage.ingest.catalog_sources.feeds import read_feed

        yield read_feed(content, url)
    else:
        raise UnreadableFileError(
            f"expected a sitemap, RSS or Atom, but the root element is <{root_name[:40]}>"
        )


def _split_nonblank_lines(chunks: Iterable[bytes]) -> Iterator[tuple[list[bytes], list[int]]]:
    for block in split_lines(chunks):
        line_numbers = [
            number for number, line in enumerate(block.lines, block.first_line_number) if line.strip()
        ]
        yield [line.removeprefix(UTF8_BOM) for line in block.lines if line.strip()], line_numbers


def _parse_json_records(records: list[bytes], line_numbers: Sequence[int] | Ints) -> RowBatch:
    return RowBatch(list(map(_parse_json_record, records)), list(map(int, line_numbers)))


def _parse_json_record(record: bytes) -> Row:
    if len(record) > MAX_RECORD_BYTES:
        return f"the record exceeds {MAX_RECORD_BYTES >> 20} MB"
    try:
        fields = orjson.loads(record.rstrip(b", \t"))  # A line that was copied from an array keeps its comma.
    except orjson.JSONDecodeError as error:
        return f"invalid JSON: {error.msg}"
    return fields if isinstance(fields, dict) else "expected a JSON object"


def _is_url_list(lines: list[bytes]) -> bool:
    """Return whether `lines` start a text sitemap, and not a CSV file that lacks its header row."""
    nonblank_lines = [line for line in lines if line.strip()]
    url_count = sum(b"," not in line and bool(_URL_LINE_PATTERN.fullmatch(line)) for line in nonblank_lines)
    return 2 * url_count >= len(nonblank_lines)


def _parse_url_line(line: bytes) -> Row:
    if not _URL_LINE_PATTERN.fullmatch(line):
        return "expected one URL on the line"
    return {"page": line.decode(errors="surrogateescape").strip()}
