"""Parses the lines of a text access log, in a given format or in any that is detected."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from nextpage.config.traffic_options import TrafficOptions
from nextpage.errors import NextpageError
from nextpage.ingest.parsers.access_log import AccessLogParser, ColumnsByField
from nextpage.ingest.parsers.combined_log import CombinedLogParser
from nextpage.ingest.parsers.extraction import extract_columns
from nextpage.ingest.parsers.field_mapping import FieldMapping, RecognizedFormat, resolve_field_mapping
from nextpage.ingest.parsers.labelled_lines import resolve_label_mapping, split_labelled_line
from nextpage.ingest.parsers.log_formats import (
    WRAPPER_PATTERN,
    LogFormat,
    compile_log_format,
    get_built_in_formats,
)
from nextpage.ingest.parsers.unlabelled_fields import LINE_VARIABLES, split_unknown_line
from nextpage.outcome import Outcome

type RowGroup = tuple[Sequence[int], ColumnsByField, RecognizedFormat | None]
"""Indices into the input, the columns for those rows, and their format."""
type LineFormat = LogFormat | tuple[str, ...] | None
"""A compiled format, the labels of a logfmt or LTSV line, or None for unlabelled fields in any order."""

COMBINED_FORMAT = RecognizedFormat(
    "common or combined access log",
    {"visitor": "address and user agent", "page": "request", "time": "time_local", "status": "status"},
)
_DETECTED_NICKNAMES = ("", "common", "combined", "vhost_combined")
_MAX_FORMATTED_LINE_CHARS = 65_536


class LogLineParser:
    def __init__(self, options: TrafficOptions, access_log_parser: AccessLogParser) -> None:
        self._access_log_parser = access_log_parser
        self._combined_parser = CombinedLogParser(options, access_log_parser)
        self._mappings: dict[LogFormat | None, FieldMapping] = {}
        self.custom_format: LogFormat | None = None
        """The compiled `access_log_format`. If it is set, no other format is detected."""
        format_string = (options.access_log_format or "").strip()
        if format_string.lower() not in _DETECTED_NICKNAMES:
            self.custom_format = compile_log_format(format_string)
            self._mappings[self.custom_format] = _map_custom_format(self.custom_format, options)

    def matches_line(self, line: bytes) -> bool:
        return not isinstance(self._match_line(_decode_lines([line]))[0], Outcome)

    def parse_lines(self, lines: Sequence[bytes]) -> Iterator[RowGroup]:
        """Yield the rows of each format among `lines`. The others have only an outcome."""
        text = _decode_lines(lines)
        if not self.custom_format and (columns := self._combined_parser.parse_text(text, len(lines))):
            yield range(len(lines)), columns, COMBINED_FORMAT
            return
        matches = list(map(self._match_line, text.split("\n")))
        rows_by_kind = defaultdict(list)
        for row, (kind, _) in enumerate(matches):
            rows_by_kind[kind].append(row)
        for kind, rows in rows_by_kind.items():
            values = [matches[row][1] for row in rows]
            if isinstance(kind, Outcome):
                yield rows, {"outcome": [kind] * len(rows)}, None
            elif isinstance(kind, CombinedLogParser):
                yield rows, kind.parse_text("\n".join(values), len(values)) or {}, COMBINED_FORMAT
            else:
                yield rows, *self._extract_columns(kind, values)

    def _match_line(self, line: str) -> tuple[CombinedLogParser | LineFormat | Outcome, Any]:
        """Return a line's format and the values of its variables."""
        if len(line) > _MAX_FORMATTED_LINE_CHARS:
            is_combined = not self.custom_format and self._combined_parser.matches_line(line)
            return (self._combined_parser, line) if is_combined else (Outcome.BAD_LINE, None)
        if self.custom_format:
            match = self.custom_format.pattern.match(_unwrap_line(line)) or self.custom_format.pattern.match(
                line
            )
            return (self.custom_format, match.groups()) if match else (Outcome.BAD_LINE, None)
        wrapped_line, line = line, _unwrap_line(line)
        if self._combined_parser.matches_line(line):
            return self._combined_parser, line
        for log_format in get_built_in_formats():
            if match := log_format.pattern.match(line):
                return log_format, match.groups()
        if fields := split_labelled_line(line, wrapped_line.removesuffix(line)):
            return tuple(fields), tuple(fields.values())
        values = split_unknown_line(line)
        return (None, values) if values else (_classify_unmatched_line(line), None)

    def _extract_columns(
        self, log_format: LineFormat, rows: list[tuple[str, ...]]
    ) -> tuple[ColumnsByField, RecognizedFormat]:
        if isinstance(log_format, tuple):
            name, variables, mapping = "logfmt or LTSV log", log_format, resolve_label_mapping(log_format)
        else:
            name = log_format.name if log_format else "access log with unlabelled fields"
            variables = log_format.variables if log_format else LINE_VARIABLES
            if log_format not in self._mappings:
                self._mappings[log_format] = resolve_field_mapping(variables, TrafficOptions())
            mapping = self._mappings[log_format]
        columns = dict(zip(variables, zip(*rows, strict=True), strict=True))
        return (
            extract_columns(mapping, lambda key: list(columns[key]), self._access_log_parser),
            replace(mapping.describe_format(), name=name),
        )


def _map_custom_format(log_format: LogFormat, options: TrafficOptions) -> FieldMapping:
    mapping = resolve_field_mapping(log_format.variables, options)
    if "page" not in mapping.paths or not mapping.has_visitor:
        missing = (
            "client address ($remote_addr or %h)" if "page" in mapping.paths else "request ($request or %r)"
        )
        raise NextpageError(
            f"--access-log-format (NEXTPAGE_ACCESS_LOG_FORMAT) has no {missing}; give an nginx or Apache "
            "format string, in single quotes so that the shell does not expand it"
        )
    return mapping


def _classify_unmatched_line(line: str) -> Outcome:
    if line.startswith(("#Fields:", "#Version:", "#Software:", "#Date:")):  # A W3C directive on a topic.
        return Outcome.OTHER_EVENT
    return Outcome.BAD_LINE if "\t" in line or " [" in line or line.count(" ") > 2 else Outcome.BAD_JSON


def _decode_lines(lines: Sequence[bytes]) -> str:
    """Return `lines` as one text, with a line feed only between them."""
    content = b"".join(lines)
    if b"\n" in content or b"\r" in content:  # A Kafka record may include its terminator.
        lines = [line.rstrip(b"\r\n").replace(b"\n", b" ") for line in lines]
    content = b"\n".join(lines)
    if b"\\" in content:  # Convert Apache's backslash escapes to nginx's hexadecimal escapes.
        content = content.replace(b"\\\\", b"\\x5C").replace(b'\\"', b"\\x22")
    # Servers escape a no-break space, so a literal one is a separator that was copied from a web page.
    return content.decode(errors="backslashreplace").replace("\xa0", " ")


def _unwrap_line(line: str) -> str:
    """Remove a log collector's prefix, and the quotes that OpenLiteSpeed writes around a whole line."""
    line = line.lstrip("\ufeff ")
    if match := WRAPPER_PATTERN.match(line):
        line = line[match.end() :]
    if line[:1] == '"' and " [" in line[: line.find('"', 1)] and line.rstrip().endswith('"'):
        return line.rstrip()[1:-1]
    return line
