"""Converts the encodings in which spreadsheets and Windows save text to UTF-8."""

import codecs
from collections.abc import Iterator
from itertools import chain

from nextpage.ingest.files.errors import UnreadableFileError

_ENCODINGS = ("utf-8", "utf-16", "utf-16-le", "utf-16-be", "cp1252")


def transcode_to_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Yield `chunks` in UTF-8. chardet names the encoding, at the first chunk that is not ASCII text."""
    for chunk in chunks:
        if chunk.isascii() and b"\0" not in chunk:
            yield chunk
            continue
        import chardet

        encoding = chardet.detect(chunk, include_encodings=_ENCODINGS, max_bytes=len(chunk))["encoding"]
        remaining_chunks = chain([chunk], chunks)
        yield from (
            remaining_chunks if encoding in (None, "ascii", "utf-8") else _decode(remaining_chunks, encoding)
        )


def _decode(chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        for chunk in chunks:
            yield decoder.decode(chunk).encode()
        decoder.decode(b"", final=True)
    except UnicodeError:
        raise UnreadableFileError(
            f"the file starts as {encoding} text, but is truncated or has invalid bytes; save it as UTF-8"
        ) from None
