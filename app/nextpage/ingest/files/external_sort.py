"""A stable external merge sort of page views by time, for inputs larger than memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import IO

import numpy as np
import orjson

from nextpage.arrays import Array
from nextpage.ingest.page_views import PageViews

BATCH_ROWS = 50_000
_BLOCK_ROWS = 2500


@dataclass(frozen=True, order=True)
class _Block:
    """Locates consecutive rows of a sorted run in the spill file. Blocks compare by time, then input order."""

    min_time: int
    index: int
    """Position in write order, which breaks ties between equal times."""
    row_count: int
    file_offset: int
    column_sizes: tuple[int, ...]
    """In bytes."""


def sort_batches_by_time[V: PageViews](batches: Iterable[V]) -> Iterator[V]:
    """Yield the rows of all `batches` sorted by time. Rows with equal times keep their input order.

    Sorted runs are spilled to a temporary file in small blocks, which are loaded in order of minimum time.
    Only blocks whose time ranges overlap are in memory together: one batch, for sorted input.
    """
    runs = _generate_sorted_runs(batches)
    run = next(runs, None)
    if run is None:
        return
    if len(run) < BATCH_ROWS:
        yield run
        return
    with TemporaryFile() as spill_file:
        blocks: list[_Block] = []
        empty_views = run.take(np.zeros(0, np.intp))
        while run is not None:
            for start in range(0, len(run), _BLOCK_ROWS):
                block_views = run.take(slice(start, start + _BLOCK_ROWS))
                blocks.append(_write_block(spill_file, block_views, len(blocks)))
            run = next(runs, None)
        for merged in _merge_blocks(spill_file, sorted(blocks), empty_views):
            batch_count = max(round(len(merged) / BATCH_ROWS), 1)
            batch_size = -(-len(merged) // batch_count)
            for start in range(0, len(merged), batch_size):
                yield merged.take(slice(start, start + batch_size))


def sort_by_time[V: PageViews](views: V) -> V:
    """Stably sort one batch in memory. Return `views` itself if it is already sorted.

    Equal times are ordered by their sequence numbers.
    """
    if views.sequence.any():
        return views.take(np.lexsort((views.sequence, views.time)))
    if (views.time[1:] >= views.time[:-1]).all():
        return views
    return views.take(np.argsort(views.time, kind="stable"))


def _generate_sorted_runs[V: PageViews](batches: Iterable[V]) -> Iterator[V]:
    """Yield sorted runs. All but the last have at least `BATCH_ROWS` rows."""
    buffered_batches: list[V] = []
    row_count = 0
    for batch in batches:
        buffered_batches.append(batch)
        row_count += len(batch)
        if row_count >= BATCH_ROWS:
            yield sort_by_time(type(batch).concat(buffered_batches))
            buffered_batches, row_count = [], 0
    if row_count:
        yield sort_by_time(type(buffered_batches[0]).concat(buffered_batches))


def _merge_blocks[V: PageViews](spill_file: IO[bytes], blocks: list[_Block], empty_views: V) -> Iterator[V]:
    """Load the sorted `blocks` into a buffer, and yield the rows that precede every unloaded block."""
    buffer = empty_views
    block_indices = np.zeros(0, np.int64)  # `_Block.index` for each row of `buffer`.
    loaded_count = 0
    while loaded_count < len(blocks):
        # Loading at least as many rows as are buffered amortizes the cost of re-sorting the buffer.
        new_blocks = blocks[loaded_count : loaded_count + max(BATCH_ROWS, len(buffer)) // _BLOCK_ROWS]
        loaded_count += len(new_blocks)
        buffer = type(buffer).concat(
            [buffer, *(_read_block(spill_file, block, buffer) for block in new_blocks)]
        )
        new_indices = np.repeat(
            [block.index for block in new_blocks], [block.row_count for block in new_blocks]
        )
        block_indices = np.concatenate([block_indices, new_indices])
        if (buffer.time[1:] < buffer.time[:-1]).any() or (block_indices[1:] < block_indices[:-1]).any():
            order = np.lexsort((block_indices, buffer.time))
            buffer, block_indices = buffer.take(order), block_indices[order]
        ready_count = len(buffer)
        if loaded_count < len(blocks):
            next_block = blocks[loaded_count]
            ties = slice(*(buffer.time.searchsorted(next_block.min_time, side) for side in ("left", "right")))
            ready_count = ties.start + block_indices[ties].searchsorted(next_block.index)
        if ready_count:
            yield buffer.take(slice(ready_count))
        buffer, block_indices = buffer.take(slice(ready_count, None)), block_indices[ready_count:]


def _write_block(spill_file: IO[bytes], views: PageViews, index: int) -> _Block:
    file_offset = spill_file.tell()
    column_sizes = [
        spill_file.write(orjson.dumps(column.tolist()) if column.dtype == object else column.tobytes())
        for column in views.get_columns().values()
    ]
    return _Block(int(views.time[0]), index, len(views), file_offset, tuple(column_sizes))


def _read_block[V: PageViews](spill_file: IO[bytes], block: _Block, template: V) -> V:
    """Read `block` into the class and column dtypes of `template`."""

    def decode_column(template_column: Array, data: bytes) -> Array:
        if template_column.dtype == object:
            return np.fromiter(orjson.loads(data), object, block.row_count)
        return np.frombuffer(data, template_column.dtype)

    spill_file.seek(block.file_offset)
    encoded_columns = map(spill_file.read, block.column_sizes)
    return type(template)(*map(decode_column, template.get_columns().values(), encoded_columns, strict=False))
