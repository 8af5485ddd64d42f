"""Reads a file as chunks of bytes, and splits chunks into lines."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from io import Reader
from pathlib import Path

from nextpage.ingest.files.decompression import MAGIC_BYTES, decompress_chunks, detect_codec
from nextpage.ingest.files.errors import UnreadableFileError
from nextpage.limits import MAX_LINE_BYTES, MAX_RECORD_BYTES

CHUNK_BYTES = 1 << 19


def is_regular_file(path: str) -> bool:
    """Return whether `path` can be read more than once, unlike standard input or a pipe."""
    return path != "-" and Path(path).is_file()


def read_chunks(path: str, on_bytes_read: Callable[[int], None]) -> Iterator[bytes]:
    """Yield the content of `path` (standard input for `-`), decompressed if it is compressed.

    `on_bytes_read` receives the size of each read, before decompression.
    """
    with nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as file:
        yield from read_stream_chunks(file, on_bytes_read)


def read_stream_chunks(file: Reader[bytes], on_bytes_read: Callable[[int], None]) -> Iterator[bytes]:
    """Like `read_chunks`, for an open `file`."""
    unread_prefix = file.read(MAGIC_BYTES)

    def read_bytes(size: int) -> bytes:
        nonlocal unread_prefix
        data, unread_prefix = unread_prefix[:size], unread_prefix[size:]
        data += file.read(size - len(data))
        on_bytes_read(len(data))
        return data

    if codec := detect_codec(unread_prefix):
        yield from decompress_chunks(codec, read_bytes, CHUNK_BYTES)
    else:
        yield from iter(lambda: read_bytes(CHUNK_BYTES), b"")


@dataclass(frozen=True)
class LineBlock:
    """Consecutive complete lines, without terminators. Empty when a followed file has no new data."""

    first_line_number: int
    """1-based."""
    lines: list[bytes]


def split_lines(chunks: Iterable[bytes]) -> Iterator[LineBlock]:
    """Split `chunks` at LF, CRLF or CR.

    A line longer than `MAX_RECORD_BYTES` may be truncated, but stays above that limit, so parsers reject it.
    """
    line_number, partial_line, discarded_bytes, follows_cr = 1, b"", 0, False
    for chunk in chunks:
        if not chunk:
            yield LineBlock(line_number, [])
            continue
        buffer = partial_line + (chunk.removeprefix(b"\n") if follows_cr else chunk)
        follows_cr = chunk.endswith(b"\r")
        if b"\r" in buffer:
            buffer = buffer.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, partial_line = buffer.split(b"\n")
        if lines:
            yield LineBlock(line_number, lines)
            line_number, discarded_bytes = line_number + len(lines), 0
        if len(partial_line) > MAX_RECORD_BYTES:
            discarded_bytes += len(partial_line) - MAX_RECORD_BYTES - 1
            partial_line = partial_line[: MAX_RECORD_BYTES + 1]
            if discarded_bytes + MAX_RECORD_BYTES > MAX_LINE_BYTES:
                raise UnreadableFileError(
                    f"line {line_number} exceeds {MAX_LINE_BYTES >> 20} MB; "
                    f"the record size limit is {MAX_RECORD_BYTES >> 20} MB"
                )
    if partial_line:
        yield LineBlock(line_number, [partial_line])
