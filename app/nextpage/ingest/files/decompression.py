"""Streaming decompression of gzip, bzip2, xz and zstd, with limits on the compression ratio and on memory.

It uses the standard library's incremental decompressors. Its file classes read ahead, which hides the ratio,
have no memory limit for xz, and ignore a corrupt stream after the first.
"""

import bz2
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from dataclasses import dataclass
from functools import partial
from typing import Any

from nextpage.ingest.files.errors import UnreadableFileError
from nextpage.limits import MAX_COMPRESSION_RATIO, MAX_GZIP_RATIO

MAGIC_BYTES = 10
"""The length of the longest magic number."""
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zstd")
_MAX_BUFFERED_BYTES = 16 << 20
"""Output above the maximum ratio is buffered up to this size, then treated as a decompression bomb."""
_MAX_WINDOW_LOG = 27
_MAX_WINDOW_BYTES = 1 << _MAX_WINDOW_LOG


class _GzipDecompressor:
    """Gives zlib's decompressor the interface of the others."""

    def __init__(self) -> None:
        self._decompressor = zlib.decompressobj(wbits=zlib.MAX_WBITS | 16)
        self.needs_input, self.eof, self.unused_data = True, False, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        output = self._decompressor.decompress(self._decompressor.unconsumed_tail + data, max_length)
        self.needs_input = len(output) < max_length
        self.eof, self.unused_data = self._decompressor.eof, self._decompressor.unused_data
        return output


@dataclass(frozen=True)
class Codec:
    name: str
    magic_regex: bytes
    create_decompressor: Callable[[], Any]
    max_ratio: int = MAX_COMPRESSION_RATIO


_CODECS = (
    Codec("gzip", rb"\x1f\x8b", _GzipDecompressor, MAX_GZIP_RATIO),
    Codec("bzip2", rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)", bz2.BZ2Decompressor),
    Codec("xz", rb"\xfd7zXZ\x00", partial(lzma.LZMADecompressor, memlimit=_MAX_WINDOW_BYTES + (1 << 20))),
    Codec(
        "zstd",
        rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # pzstd starts with a skippable frame.
        partial(zstd.ZstdDecompressor, options={zstd.DecompressionParameter.window_log_max: _MAX_WINDOW_LOG}),
    ),
)


def detect_codec(prefix: bytes) -> Codec | None:
    return next((codec for codec in _CODECS if re.match(codec.magic_regex, prefix)), None)


def decompress_chunks(codec: Codec, read: Callable[[int], bytes], chunk_bytes: int) -> Iterator[bytes]:
    """Yield the decompressed content of what `read` returns, in chunks of about `chunk_bytes`.

    Output is buffered while its compression ratio exceeds `codec.max_ratio`, so a decompression bomb is
    rejected after `_MAX_BUFFERED_BYTES` without being parsed.
    """
    read_size = _MAX_BUFFERED_BYTES // codec.max_ratio // 4  # At a permitted ratio, several reads fit.
    buffer, input_bytes = bytearray(), 0

    def read_input() -> bytes:
        nonlocal input_bytes
        input_bytes += read_size
        return read(read_size)

    try:
        for output in _decompress_streams(codec, read_input, chunk_bytes):
            buffer += output
            # The last read does not count, because most of its output may be still to come.
            if chunk_bytes <= len(buffer) < (input_bytes - read_size) * codec.max_ratio:
                yield from _split_buffer(buffer, chunk_bytes)
                buffer, input_bytes = bytearray(), 0
            elif len(buffer) > _MAX_BUFFERED_BYTES:
                raise UnreadableFileError(
                    f"{codec.name} compression ratio exceeds the limit of {codec.max_ratio}:1; "
                    "the file may be a decompression bomb"
                )
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        if isinstance(error, OSError) and error.errno:  # bz2 reports corrupt data without an errno.
            raise
        if "memory" in str(error).lower():
            raise UnreadableFileError(
                f"the {codec.name} window exceeds the limit of {_MAX_WINDOW_BYTES >> 20} MB; "
                "decompress the file and pipe it to standard input (-)"
            ) from None
        raise UnreadableFileError(f"{codec.name} data is corrupt or truncated; copy the file again") from None
    yield from _split_buffer(buffer, chunk_bytes)


def _decompress_streams(codec: Codec, read_input: Callable[[], bytes], max_length: int) -> Iterator[bytes]:
    """Yield the output of each concatenated stream. NUL bytes may pad the streams."""
    data = b""
    while data := data or read_input():
        if not (data := data.lstrip(b"\0")):
            continue
        decompressor = codec.create_decompressor()
        yield decompressor.decompress(data, max_length)
        while not decompressor.eof:
            if not (data := read_input() if decompressor.needs_input else b"") and decompressor.needs_input:
                raise EOFError
            yield decompressor.decompress(data, max_length)
        data = decompressor.unused_data


def _split_buffer(buffer: bytearray, chunk_bytes: int) -> Iterator[bytes]:
    """Split `buffer` into equal chunks of less than twice `chunk_bytes`."""
    size = len(buffer) // max(len(buffer) // chunk_bytes, 1) + 1
    return (bytes(memoryview(buffer)[start : start + size]) for start in range(0, len(buffer), size))
