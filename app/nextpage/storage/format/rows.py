"""Columns as bytes: the numeric arrays one after another, and then the lines of a text column."""

from collections.abc import Mapping
from math import prod

import numpy as np
from cramjam import lz4

from nextpage.arrays import Array

type Layout = list[tuple[str, str, list[int]]]
"""The name, the dtype and the shape of one row, for each column."""

_TEXT_DTYPE = "text"
_LZ4_ACCELERATION = 48
"""Takes half the time of LZ4's default, for an eighth more bytes."""


def describe_layout(columns: Mapping[str, Array]) -> Layout:
    layout = [
        (name, _TEXT_DTYPE if column.dtype == object else column.dtype.str, list(column.shape[1:]))
        for name, column in columns.items()
    ]
    return sorted(layout, key=lambda entry: entry[1] == _TEXT_DTYPE)


def allocate_columns(layout: Layout, row_count: int) -> dict[str, Array]:
    return {
        name: np.empty((row_count, *shape), object if dtype == _TEXT_DTYPE else dtype)
        for name, dtype, shape in layout
    }


def encode_rows(columns: Mapping[str, Array], layout: Layout) -> bytes:
    """At most one column may be text, and its values must contain no line feed."""
    return b"".join(
        "\n".join(columns[name].tolist()).encode() if dtype == _TEXT_DTYPE else columns[name].tobytes()
        for name, dtype, _ in layout
    )


def decode_rows(data: bytes | memoryview, layout: Layout, row_count: int) -> dict[str, Array]:
    columns, offset = {}, 0
    for name, dtype, shape in layout:
        if dtype == _TEXT_DTYPE:
            columns[name] = np.fromiter(str(data[offset:], "utf-8").split("\n"), object, row_count)
        else:
            values = np.frombuffer(data, dtype, row_count * prod(shape), offset)
            columns[name] = values.reshape(row_count, *shape)
            offset += values.nbytes
    return columns


def compress_rows(columns: Mapping[str, Array], layout: Layout) -> bytes:
    """Split numeric columns into byte planes, since most high bytes are equal, and compress them with LZ4."""
    planes = {
        name: column if column.dtype == object else _view_as_bytes(column).T
        for name, column in columns.items()
    }
    return bytes(lz4.compress_block(encode_rows(planes, layout), mode="fast", acceleration=_LZ4_ACCELERATION))


def decompress_rows(data: bytes, layout: Layout, targets: Mapping[str, Array]) -> None:
    """Decompress into `targets`, whose arrays must have the block's row count."""
    row_count = len(targets[layout[0][0]])
    for name, values in decode_rows(memoryview(lz4.decompress_block(data)), layout, row_count).items():
        if values.dtype == object:
            targets[name][:] = values
        else:
            planes = values.view(np.uint8).reshape(-1, row_count)
            for target, plane in zip(_view_as_bytes(targets[name]).T, planes, strict=True):
                target[:] = plane


def _view_as_bytes(column: Array) -> Array:
    """Return a [rows, bytes per row] view."""
    return np.ascontiguousarray(column).view(np.uint8).reshape(len(column), -1)
