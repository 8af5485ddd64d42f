"""Detects a file's format from its content, and extracts the fields of its records."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import PurePath

import numpy as np

from nextpage.arrays import Ints
from nextpage.config.traffic_options import TrafficOptions
from nextpage.ingest.files.chunks import split_lines
from nextpage.ingest.files.decompression import COMPRESSED_SUFFIXES, detect_codec
from nextpage.ingest.files.delimited import Header, find_header, read_table
from nextpage.ingest.files.errors import UnreadableFileError
from nextpage.ingest.files.json_arrays import split_json_values
from nextpage.ingest.files.parquet import PARQUET_MAGIC, read_parquet
from nextpage.ingest.files.record_batch import EMPTY_RAW_BATCH, RawBatch, RecordBatch, hash_records
from nextpage.ingest.files.sequences import SequenceReader
from nextpage.ingest.files.text_encoding import transcode_to_utf8
from nextpage.ingest.files.w3c import W3cReader, has_w3c_directives
from nextpage.ingest.parsers.field_mapping import RecognizedFormat
from nextpage.ingest.parsers.record_parser import UTF8_BOM, RecordParser
from nextpage.limits import MAX_RECORD_BYTES

_DETECTION_LINE_COUNT = 50
JSON_ARRAY_PATTERN = re.compile(rb"\s*+\[\s*+(?:\{|\]?\s*+$|(?!(?s:.*)\n\{)(?:[\[\"]|null|\d+\s*+,))")
INDENTED_OBJECT_PATTERN = re.compile(rb"\s*\{[ \t]*[\r\n]\s*\"")
JSON_PREAMBLE_PATTERN = re.compile(rb"(?:\s*+(?://|```)[^\r\n]*+[\r\n])++(?=\s*+[\[{])")
"""Comments, or the start of a Markdown code block, above a JSON value."""
_COMPLETE_LINE_PATTERN = re.compile(rb"\S[ \t]*+[\r\n]")
_ARCHIVE_MAGIC_NUMBERS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_TAR_MAGIC_OFFSET = 257
_LINE_RECORD_SUFFIXES = (".json", ".jsonl", ".ndjson", ".log")

type Batches = Iterator[RawBatch | RecordBatch]
"""Only a `.seq` file gives a `RecordBatch`, because it has no fields to validate."""


class FormatReader:
    """Reads one file in the format that its first lines, and failing that its extension, indicate."""

    def __init__(self, path: str, options: TrafficOptions, sequence_reader: SequenceReader) -> None:
        name = PurePath(path.lower())
        self._suffix = PurePath(name.stem).suffix if name.suffix in COMPRESSED_SUFFIXES else name.suffix
        self._path, self._options, self._sequence_reader = path, options, sequence_reader
        self.parser = RecordParser(options)
        self.format_name = "empty"
        self._headers: list[Header] = []
        self._w3c_reader = W3cReader(options, self.parser.access_log_parser, self._parse_records)

    @property
    def schemas(self) -> list[RecognizedFormat]:
        """The schemas of the records so far, with their fields."""
        headers = self._headers + self._w3c_reader.headers
        return [header.mapping.describe_format() for header in headers] + self.parser.recognized_formats

    def read_batches(self, chunks: Iterator[bytes], is_utf8: bool = False) -> Batches:
        """Buffer `chunks` until there is a complete line to detect the format from, then parse them all."""
        prefix = b""
        for chunk in chunks:
            prefix += chunk
            if len(prefix) > MAX_RECORD_BYTES or _COMPLETE_LINE_PATTERN.search(prefix):
                break
            if not chunk:
                yield EMPTY_RAW_BATCH
        is_utf8, prefix = is_utf8 or prefix.startswith(UTF8_BOM), prefix.removeprefix(UTF8_BOM)
        if preamble := JSON_PREAMBLE_PATTERN.match(prefix):
            prefix = b"\n" * preamble[0].count(b"\n") + prefix[preamble.end() :]
        if prefix:
            yield from self._dispatch_by_format(prefix, chain([prefix], chunks), is_utf8)

    def _dispatch_by_format(self, prefix: bytes, chunks: Iterator[bytes], is_utf8: bool) -> Batches:
        """Detect the format from `prefix` and the file extension. `chunks` includes `prefix`."""
        reject_archives(prefix)
        if prefix.startswith(PARQUET_MAGIC):
            self.format_name = "Parquet"
            return read_parquet(
                self._path, chunks, self._options, self.parser.access_log_parser, self._headers.append
            )
        lines = prefix.splitlines()[:_DETECTION_LINE_COUNT]
        has_nul = b"\0" in prefix[:1000]
        # JSON and logs are UTF-8 unless they are UTF-16, so one invalid byte costs only its record.
        first_record_index = None
        if self._suffix != ".seq" and (is_utf8 or not is_wide_text(prefix)):
            in_array = JSON_ARRAY_PATTERN.match(prefix) is not None
            if in_array or INDENTED_OBJECT_PATTERN.match(prefix):
                return self._read_json_values(chunks, in_array)
            if self._options.access_log_format and self.parser.is_record(lines[0]):
                return self._read_line_records(chunks)
            if has_w3c_directives(lines):
                self.format_name = "W3C extended log"
                return self._w3c_reader.read_batches(split_lines(chunks))
            first_record_index = next(
                (index for index, line in enumerate(lines) if self.parser.is_record(line)), None
            )
        if not is_utf8 and first_record_index is None:
            return self.read_batches(transcode_to_utf8(chunks), is_utf8=True)
        if self._suffix == ".seq":
            return self._read_sequences(chunks)
        header = find_header(lines[:first_record_index], self._options)
        if header and header.has_required_columns:
            return self._read_table(header, chunks if is_utf8 else transcode_to_utf8(chunks))
        if first_record_index is None and has_nul:
            raise UnreadableFileError(
                "the file is not text; expected JSON, CSV, TSV, Parquet, an access log or a .seq file"
            )
        if (
            first_record_index is not None
            or self._suffix in _LINE_RECORD_SUFFIXES
            or self._options.access_log_format
        ):
            return self._read_line_records(chunks)
        starts_with_seq_comment = prefix.lstrip().startswith(b"%")
        if header and not starts_with_seq_comment:
            return self._read_table(header, chunks)
        if self._suffix in (".csv", ".tsv") and prefix.strip():
            raise UnreadableFileError(
                "found no header row with a visitor column and a page column; "
                "add one, or set --visitor-field and --page-field"
            )
        if not starts_with_seq_comment and (
            re.search(rb'[{"\[]', prefix) or ".log" in PurePath(self._path).suffixes
        ):
            return self._read_line_records(chunks)
        return self._read_sequences(chunks)

    def _read_sequences(self, chunks: Iterator[bytes]) -> Batches:
        self.format_name = "one session per line"
        return self._sequence_reader.read_batches(chunks)

    def _read_json_values(self, chunks: Iterator[bytes], in_array: bool) -> Batches:
        self.format_name = "JSON array" if in_array else "indented JSON"
        for records, line_numbers in split_json_values(chunks, in_array):
            yield self._parse_records(records, line_numbers)

    def _read_line_records(self, chunks: Iterator[bytes]) -> Batches:
        """Parse each non-blank line as one record."""
        self.format_name = "one record per line"
        for block in split_lines(chunks):
            records, start = block.lines, block.first_line_number
            line_numbers: Sequence[int] = range(start, start + len(records))
            if records and records[-1].strip() == b"```":  # Ends a Markdown code block.
                records = [*records[:-1], b""]
            if not all(map(bytes.strip, records)):
                line_numbers = [number for number, record in enumerate(records, start) if record.strip()]
                records = [record for record in records if record.strip()]
            yield self._parse_records(records, line_numbers)

    def _parse_records(self, records: list[bytes], line_numbers: Sequence[int] | Ints) -> RawBatch:
        columns = self.parser.parse_records(records)
        if columns.record_indices is not None:
            line_numbers = np.asarray(line_numbers)[columns.record_indices]
            records = [records[index] for index in columns.record_indices.tolist()]
        return RawBatch(columns, line_numbers, lambda: hash_records(map(bytes.strip, records)), records)

    def _read_table(self, header: Header, chunks: Iterator[bytes]) -> Batches:
        header.validate_columns(self._options)
        self.format_name = "TSV" if header.delimiter == "\t" else "CSV"
        self._headers.append(header)
        for batch in read_table(split_lines(chunks), header, self.parser.access_log_parser):
            _reject_serial_dates(batch.columns["time"][:100])
            yield batch


def is_wide_text(prefix: bytes) -> bool:
    """Return whether `prefix` starts with a NUL byte between two others, as text in 16-bit units does."""
    return re.search(rb"[^\0]\0[^\0]", prefix[:100]) is not None


def reject_archives(prefix: bytes) -> None:
    if prefix.startswith(_ARCHIVE_MAGIC_NUMBERS) or prefix.startswith(
        (b"ustar\0", b"ustar  \0"), _TAR_MAGIC_OFFSET
    ):
        raise UnreadableFileError(
            "workbooks, zip and tar archives are not supported; save the file as CSV, or extract it"
        )
    if codec := detect_codec(prefix):
        raise UnreadableFileError(
            f"the file is compressed twice, with {codec.name} inside; decompress it once"
        )


def _reject_serial_dates(raw_times: Sequence[object]) -> None:
    """Raise for spreadsheet serial dates (days since 1900): as epoch seconds, a month would span 30 s."""
    values = [str(value) for value in raw_times if value]
    are_serial_dates = all(re.fullmatch(r"[345]\d{4}(?:[.,]\d+)?", value) for value in values)
    if are_serial_dates and any(len(value) > 9 for value in values):
        raise UnreadableFileError(
            f"timestamps such as {values[0]} are spreadsheet serial dates; format the column as dates"
        )
