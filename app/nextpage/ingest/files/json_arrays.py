"""Splits a JSON array, or a sequence of indented JSON objects, into records in bounded memory.

Only the record boundaries are found here, so a malformed record is rejected without losing the rest of the
file. `python -m benchmarks.json_arrays` compares the speed with that of ijson, a streaming JSON parser.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from nextpage.arrays import Ints
from nextpage.ingest.files.errors import UnreadableFileError
from nextpage.limits import MAX_JSON_DEPTH, MAX_RECORD_BYTES

_DEPTH_DELTA_BY_BYTE = np.zeros(256, np.int8)
_DEPTH_DELTA_BY_BYTE[list(b"[{")], _DEPTH_DELTA_BY_BYTE[list(b"]}")] = 1, -1
_IS_STRUCTURAL_BYTE = bytes(byte in b'[]{},"' for byte in range(256))
"""A table for `bytes.translate`."""
_MAX_VALUE_BYTES = 4 * MAX_RECORD_BYTES


def split_json_values(chunks: Iterable[bytes], in_array: bool) -> Iterator[tuple[list[bytes], Ints]]:
    """Yield batches of unparsed records, with the line number at which each record starts.

    Records are the elements of a top-level array if `in_array`, and top-level objects otherwise.
    """
    remainder, line_number, depth = b"", 1, 0
    for chunk in chunks:
        buffer = remainder + chunk
        boundaries, depths = _find_boundaries(buffer, depth, in_array, line_number)
        if len(boundaries):
            starts = np.concatenate([[0], boundaries[:-1] + 1])
            ends = boundaries if in_array else boundaries + 1
            records = [
                buffer[start:end].lstrip(b", \t\r\n")
                for start, end in zip(starts.tolist(), ends.tolist(), strict=True)
            ]
            lengths = np.fromiter(map(len, records), np.int64, len(records))
            newline_offsets = np.flatnonzero(np.frombuffer(buffer, np.uint8) == ord("\n"))
            yield (
                [record for record in records if record],
                line_number + newline_offsets.searchsorted(ends - lengths)[lengths > 0],
            )
            line_number += int(newline_offsets.searchsorted(boundaries[-1]))
            buffer, depth = buffer[boundaries[-1] + 1 :], int(depths[-1])
        elif not chunk:
            yield [], boundaries
        remainder = buffer
        if len(remainder) > _MAX_VALUE_BYTES:
            raise UnreadableFileError(
                f"the JSON value after line {line_number} is unterminated or exceeds "
                f"{_MAX_VALUE_BYTES >> 20} MB; the record size limit is {MAX_RECORD_BYTES >> 20} MB"
            )
    if remainder.count(b"}") > 1:
        # An unbalanced quote hides all later boundaries, which reappear when quotes are ignored.
        boundaries, _ = _find_boundaries(remainder.replace(b'"', b" "), depth, in_array, line_number)
        if len(boundaries) > 1:
            raise UnreadableFileError(f"unbalanced quote in the JSON value after line {line_number}")
    if remainder.strip():
        start = len(remainder) - len(remainder.lstrip())
        yield [remainder.strip()], np.array([line_number + remainder.count(b"\n", 0, start)])


def _find_boundaries(buffer: bytes, depth: int, in_array: bool, line_number: int) -> tuple[Ints, Ints]:
    """Return the offsets of the brackets and commas that delimit records, and the nesting depth after each.

    `depth` and `line_number` are those at the start of `buffer`.
    """
    if b"\\" in buffer:
        buffer = buffer.replace(b"\\\\", b"  ").replace(b'\\"', b"  ")
    offsets = np.flatnonzero(np.frombuffer(buffer.translate(_IS_STRUCTURAL_BYTE), bool))
    tokens = np.frombuffer(buffer, np.uint8)[offsets]
    quote_mask = tokens == ord('"')
    unquoted_mask = ~(np.logical_xor.accumulate(quote_mask) | quote_mask)
    offsets, tokens = offsets[unquoted_mask], tokens[unquoted_mask]
    depth_deltas = _DEPTH_DELTA_BY_BYTE[tokens]
    depths = depth + depth_deltas.cumsum(dtype=np.int32)
    if depths.max(initial=0) > 4 * MAX_JSON_DEPTH or depths.min(initial=0) < 0:
        raise UnreadableFileError(
            f"brackets after line {line_number} are unbalanced or nested over {MAX_JSON_DEPTH:,} levels deep"
        )
    boundary_mask = (depths == 0) & (depth_deltas < 0)
    if in_array:
        boundary_mask |= (depths == 1) & (depth_deltas >= 0)
    return offsets[boundary_mask], depths[boundary_mask]
