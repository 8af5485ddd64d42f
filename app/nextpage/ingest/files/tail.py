"""Follows a file across appends, rotation and truncation, like `tail -F`."""

import os
import re
import select
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

from nextpage.ingest.files.chunks import CHUNK_BYTES, read_chunks
from nextpage.ingest.files.decompression import MAGIC_BYTES, detect_codec
from nextpage.ingest.files.parquet import PARQUET_MAGIC

_TRUNCATION_CHECK_BYTES = 256


def follow_path(path: str, on_bytes_read: Callable[[int], None]) -> Iterator[Iterator[bytes]]:
    """Yield an iterator of chunks for the file at `path`, and another after each rotation or truncation.

    An empty chunk means that no new data is available yet. Compressed, Parquet and `.seq` files are read only once.
    """
    if path == "-":
        yield _follow_pipe(sys.stdin.fileno(), on_bytes_read)
    elif not Path(path).is_file():
        with Path(path).open("rb", buffering=0) as pipe:
            yield _follow_pipe(pipe.fileno(), on_bytes_read)
    elif _is_binary_file(path) or path.lower().endswith(".seq"):
        yield read_chunks(path, on_bytes_read)
    else:
        while True:
            yield _follow_file(path, on_bytes_read)


def is_rotated_name(path: str) -> bool:
    """Return whether `path` names a rotated log, such as `access.log.1`.

    Following it would repeat records: the next file with that name was already read as `access.log`.
    """
    return re.search(r"log[.-]\d[\d-]*$", path) is not None


class IdleTracker:
    """Wraps an iterator of chunks, and records when it runs out of new data."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self.is_idle = False
        """Whether the most recent chunk was empty."""
        self.has_caught_up = False
        """Whether any chunk so far was empty."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> bytes:
        chunk = next(self._chunks)
        self.is_idle = not chunk
        self.has_caught_up |= self.is_idle
        return chunk


def _is_binary_file(path: str) -> bool:
    with Path(path).open("rb") as file:
        prefix = file.read(MAGIC_BYTES)
    return detect_codec(prefix) is not None or prefix.startswith(PARQUET_MAGIC)


def _follow_pipe(descriptor: int, on_bytes_read: Callable[[int], None]) -> Iterator[bytes]:
    while True:
        if not select.select([descriptor], [], [], 0)[0]:
            yield b""
        elif chunk := os.read(descriptor, CHUNK_BYTES):
            on_bytes_read(len(chunk))
            yield chunk
        else:
            return


def _follow_file(path: str, on_bytes_read: Callable[[int], None]) -> Iterator[bytes]:
    """Yield chunks until the file is truncated, or has been both replaced and read to its end."""
    with Path(path).open("rb", buffering=0) as file:
        last_bytes = b""
        # Re-reading the last bytes detects truncation even if the file has since regrown past this offset.
        while os.pread(file.fileno(), len(last_bytes), file.tell() - len(last_bytes)) == last_bytes:
            is_replaced = _is_replaced(path, file.fileno())
            chunk = file.read(CHUNK_BYTES)
            if is_replaced and not chunk:
                return
            last_bytes = (last_bytes + chunk[-_TRUNCATION_CHECK_BYTES:])[-_TRUNCATION_CHECK_BYTES:]
            on_bytes_read(len(chunk))
            yield chunk


def _is_replaced(path: str, descriptor: int) -> bool:
    """Return whether `path` now refers to a non-empty file other than the open `descriptor`.

    An empty file does not count, because a server writes to the old file until it reopens its log.
    """
    try:
        path_stat = Path(path).stat()
    except FileNotFoundError:
        return False
    return path_stat.st_size > 0 and not os.path.samestat(path_stat, os.fstat(descriptor))
