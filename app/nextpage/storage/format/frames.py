"""Frames: `Columns` stored as blocks of compressed rows, in blobs that are named by their content.

Columns never change and a blob's name is its hash, so a writer stores only new blobs, and a reader fetches only
those that it lacks.
"""

from collections.abc import Callable, Container, Iterable, Sequence
from itertools import islice
from typing import TypedDict
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
from xxhash import xxh3_128_hexdigest

from nextpage.arrays import Columns, Hashes, Stored, concat_ranges
from nextpage.storage.format.columns import build_columns, get_stored_columns, omit_default_columns
from nextpage.storage.format.rows import (
    Layout,
    allocate_columns,
    compress_rows,
    decompress_rows,
    describe_layout,
)

_MAX_BLOB_BYTES = 1 << 20
_BLOCK_BYTES = 1 << 19
_TEXT_BLOCK_ROWS = 4096

type FetchBlobs = Callable[[Sequence[str]], Iterable[bytes]]
"""Returns the content of each named blob, in order."""


class FrameDescriptor(TypedDict):
    """A frame's entry in a manifest."""

    frame: str
    """A hash of the other fields."""
    rows: int
    layout: Layout
    block_rows: int
    blocks: list[list[str]]
    """The names of the blobs of each block."""
    first_keys: list[int]
    """The first value of the `key` column in each block, if the frame has that column."""


# Shared by the whole process, so that a worker's predictor uses the same arrays that its learner stored.
_descriptors = WeakKeyDictionary[Columns, FrameDescriptor]()
_loaded_columns = WeakValueDictionary[str, Columns]()


def compute_blob_name(content: bytes) -> str:
    return xxh3_128_hexdigest(content)


class FrameWriter:
    """Calls `write_blob` with the name and content of each blob that is not in `stored_blobs`."""

    def __init__(self, stored_blobs: Container[str], write_blob: Callable[[str, bytes], None]) -> None:
        self._stored_blobs = stored_blobs
        self._write_blob = write_blob
        self._written_blobs: set[str] = set()

    def write_frame(self, rows: Columns | StoredFrame) -> FrameDescriptor:
        if isinstance(rows, StoredFrame):
            names = [name for block in rows.descriptor["blocks"] for name in block]
            for content in rows.fetch_blobs([name for name in names if name not in self._stored_blobs]):
                self._store_blob(content)
            return rows.descriptor
        descriptor = _descriptors.get(rows)
        if descriptor is None or not all(
            name in self._stored_blobs for block in descriptor["blocks"] for name in block
        ):
            descriptor = _descriptors[rows] = self._encode_frame(rows)
            _loaded_columns[descriptor["frame"]] = rows
        return descriptor

    def _encode_frame(self, rows: Columns) -> FrameDescriptor:
        columns = omit_default_columns(get_stored_columns(rows))
        layout = describe_layout(columns)
        if any(column.dtype == object for column in columns.values()):
            block_rows = _TEXT_BLOCK_ROWS
        else:
            block_rows = max(1, _BLOCK_BYTES // max(1, sum(column[:1].nbytes for column in columns.values())))
        blocks = []
        for start in range(0, len(rows), block_rows):
            block = compress_rows(
                {name: column[start : start + block_rows] for name, column in columns.items()}, layout
            )
            offsets = range(0, len(block), _MAX_BLOB_BYTES)
            blocks.append([self._store_blob(block[offset : offset + _MAX_BLOB_BYTES]) for offset in offsets])
        return FrameDescriptor(
            frame=xxh3_128_hexdigest(repr((len(rows), layout, blocks)).encode()),
            rows=len(rows),
            layout=layout,
            block_rows=block_rows,
            blocks=blocks,
            first_keys=columns["key"][::block_rows].tolist() if "key" in columns else [],
        )

    def _store_blob(self, content: bytes) -> str:
        name = compute_blob_name(content)
        if name not in self._stored_blobs and name not in self._written_blobs:
            self._write_blob(name, content)
            self._written_blobs.add(name)
        return name


class StoredFrame(Stored):
    """A frame whose blobs are fetched when its rows are first loaded."""

    def __init__(self, descriptor: FrameDescriptor, fetch_blobs: FetchBlobs) -> None:
        self.descriptor = descriptor
        self.fetch_blobs = fetch_blobs
        self._all_rows = _loaded_columns.get(descriptor["frame"])

    def __len__(self) -> int:
        return self.descriptor["rows"]

    def load_rows[C: Columns](self, kind: type[C], key_ranges: tuple[Hashes, Hashes] | None = None) -> C:
        if isinstance(self._all_rows, kind):
            return self._all_rows
        block_count = len(self.descriptor["blocks"])
        if key_ranges is not None and block_count > 1:
            boundaries = np.array(self.descriptor["first_keys"][1:], np.uint64)
            first, last = (boundaries.searchsorted(keys, "right") for keys in key_ranges)
            block_indices = sorted(set(concat_ranges(first, last - first + 1).tolist()))
            if 2 * len(block_indices) < block_count:
                return self._read_blocks(kind, block_indices)
        rows = self._read_blocks(kind, range(block_count))
        _descriptors[rows] = self.descriptor
        self._all_rows = _loaded_columns[self.descriptor["frame"]] = rows
        return rows

    def _read_blocks[C: Columns](self, kind: type[C], block_indices: Sequence[int]) -> C:
        layout, block_rows = self.descriptor["layout"], self.descriptor["block_rows"]
        blocks = [self.descriptor["blocks"][index] for index in block_indices]
        row_counts = [min(block_rows, len(self) - index * block_rows) for index in block_indices]
        columns, start = allocate_columns(layout, sum(row_counts)), 0
        blobs = iter(self.fetch_blobs([name for block in blocks for name in block]))
        for block, row_count in zip(blocks, row_counts, strict=True):
            targets = {name: column[start : start + row_count] for name, column in columns.items()}
            decompress_rows(b"".join(islice(blobs, len(block))), layout, targets)
            start += row_count
        return build_columns(kind, columns)
