"""Writes the JSON of predictions straight from a strategy's arrays, which skips creating and freeing their objects.

The bytes equal msgspec's for the same `Prediction` objects.
"""

from itertools import pairwise

import msgspec
import numpy as np

from nextpage.arrays import Array, Ints, Texts
from nextpage.jit import kernel, noalloc_kernel
from nextpage.ranking.ranked_pages import ROUNDING_SCALE, RULE_KINDS, RankedPages

_PAGE, _PROBABILITY, _NO_RULE, _BY_URL, _ANTECEDENT, _COUNT, _CONFIDENCE, _EXPONENT, _FIRST_KIND = range(9)
_FRAGMENTS = [
    b'{"page":',
    b',"probability":',
    b',"source":"popularity","rule":null}',
    b',"source":"url","rule":null}',
    b',"source":"rule","rule":{"antecedent":[',
    b'],"count":',
    b',"confidence":',
    b"e-6",
    *(b',"kind":"%b"}}' % kind.encode() for kind in RULE_KINDS),
]
_FRAGMENT_BYTES = np.frombuffer(b"".join(_FRAGMENTS), np.uint8)
_FRAGMENT_OFFSETS = np.cumsum([0, *map(len, _FRAGMENTS)])
_MAX_PREDICTION_BYTES = 200
"""Excluding the names of pages."""
_OPEN_BRACKET, _CLOSE_BRACKET, _COMMA, _PERIOD, _ZERO, _QUOTE, _NEWLINE = b'[],.0"\n'
_encode_lines = msgspec.json.Encoder().encode_lines


def encode_predictions(ranked: RankedPages, visible_names: Texts) -> list[msgspec.Raw]:
    """Return each path's JSON array. Probabilities and confidences must be rounded to 6 decimals.

    `visible_names` is indexed by page id, and is None for the pages to remove from antecedents.
    """
    predictions, lengths, antecedents = ranked
    page_ids = np.concatenate((antecedents, predictions["page"].ravel()))
    lines = np.frombuffer(_encode_lines(visible_names.take(page_ids).tolist()), np.uint8)
    output, offsets = _write_arrays(predictions, lengths, lines, len(antecedents))
    buffer = output.data
    return [msgspec.Raw(buffer[start:end]) for start, end in pairwise(offsets.tolist())]


@kernel
def _write_arrays(
    predictions: Array, lengths: Ints, lines: Array, antecedent_count: int
) -> tuple[Array, Ints]:
    """Return the arrays, and their offsets. `lines` has the JSON of each antecedent page, then of each prediction's."""
    line_offsets, line_count, k = (
        np.zeros(antecedent_count + predictions.size + 2, np.int64),
        1,
        predictions.shape[1],
    )
    for index in range(len(lines)):
        line_offsets[np.uint32(line_count)] = index + 1
        line_count += int(lines[index] == _NEWLINE)
    capacity = len(lines) + 2 * len(lengths)
    for row, length in enumerate(lengths):
        for prediction in predictions[row][:length]:
            capacity += (
                _MAX_PREDICTION_BYTES + line_offsets[prediction["end"]] - line_offsets[prediction["start"]]
            )
    output, offsets = np.empty(capacity, np.uint8), np.zeros(len(lengths) + 1, np.int64)
    for row, length in enumerate(lengths):
        page_offsets = line_offsets[antecedent_count + row * k :]
        offsets[row + 1] = _write_array(
            output, offsets[row], predictions[row][:length], lines, line_offsets, page_offsets
        )
    return output, offsets


@noalloc_kernel
def _write_array(
    output: Array, end: int, predictions: Array, lines: Array, antecedent_offsets: Ints, page_offsets: Ints
) -> int:
    """Like every `_write` function here, append to `output[:end]` and return the new `end`."""
    output[end] = _OPEN_BRACKET
    for rank, prediction in enumerate(predictions):
        output[end] = _COMMA if rank else _OPEN_BRACKET
        end = _write_fragment(output, end + 1, _PAGE)
        end = _write_bytes(output, end, lines, page_offsets[rank], page_offsets[rank + 1] - 1)
        end = _write_fraction(output, _write_fragment(output, end, _PROBABILITY), prediction["probability"])
        if prediction["kind"] <= 0:
            end = _write_fragment(output, end, _BY_URL if prediction["kind"] else _NO_RULE)
            continue
        list_start = end = _write_fragment(output, end, _ANTECEDENT)
        for line in range(prediction["start"], prediction["end"]):
            if lines[antecedent_offsets[line]] == _QUOTE:
                output[end] = _COMMA
                end += int(end > list_start)
                end = _write_bytes(
                    output, end, lines, antecedent_offsets[line], antecedent_offsets[line + 1] - 1
                )
        end = _write_integer(output, _write_fragment(output, end, _COUNT), prediction["count"], 1)
        end = _write_fraction(output, _write_fragment(output, end, _CONFIDENCE), prediction["confidence"])
        end = _write_fragment(output, end, _FIRST_KIND + prediction["kind"])
    end += int(not len(predictions))
    output[end] = _CLOSE_BRACKET
    return end + 1


@noalloc_kernel
def _write_fragment(output: Array, end: int, fragment: int) -> int:
    return _write_bytes(
        output, end, _FRAGMENT_BYTES, _FRAGMENT_OFFSETS[fragment], _FRAGMENT_OFFSETS[fragment + 1]
    )


@noalloc_kernel
def _write_bytes(output: Array, end: int, source: Array, source_start: int, source_end: int) -> int:
    for offset in range(source_end - source_start):
        output[np.uint64(end + offset)] = source[np.uint64(source_start + offset)]
    return end + source_end - source_start


@noalloc_kernel
def _write_fraction(output: Array, end: int, value: float) -> int:
    millionths = int(np.rint(value * ROUNDING_SCALE))
    if 0 < millionths < 10:
        return _write_fragment(output, _write_integer(output, end, millionths, 1), _EXPONENT)
    end = _write_integer(output, end, millionths // 1_000_000, 1)
    output[end] = _PERIOD
    end = _write_integer(output, end + 1, millionths % 1_000_000, 6)
    while output[end - 1] == _ZERO and output[end - 2] != _PERIOD:
        end -= 1
    return end


@noalloc_kernel
def _write_integer(output: Array, end: int, value: int, min_digit_count: int) -> int:
    """`value` is not negative."""
    digit_count, remainder, base = 0, np.uint64(value), np.uint64(10)
    while remainder or digit_count < min_digit_count:
        digit_count, remainder = digit_count + 1, remainder // base
    remainder = np.uint64(value)
    for index in range(end + digit_count - 1, end - 1, -1):
        output[np.uint64(index)], remainder = np.uint64(_ZERO) + remainder % base, remainder // base
    return end + digit_count
