"""Merges the batch streams of several files into one stream of page views."""

from collections.abc import Callable, Iterable, Iterator

from nextpage.ingest.files.external_sort import sort_batches_by_time, sort_by_time
from nextpage.ingest.files.record_batch import EMPTY_BATCH, RecordBatch
from nextpage.ingest.files.time_order import MAX_EQUAL_TIME_ROWS, reverse_newest_first
from nextpage.ingest.page_views import PageViews

END_OF_TIME = 1 << 62
"""Later than any event time."""

type BatchStream = Iterator[RecordBatch | None]
"""One file's batches, with None whenever a followed file has no new data."""


def merge_streams[V: PageViews](
    streams: Iterable[BatchStream],
    get_views: Callable[[RecordBatch], V],
    on_caught_up: Callable[[bool], None],
    on_watermark: Callable[[int], None],
) -> Iterator[V]:
    """Yield the accepted page views of `streams`, converting each batch with `get_views`.

    First comes the backlog, sorted by time across all streams: everything up to each stream's end or first
    None. `on_caught_up` is called once it has been read, with True if reading failed. Before each of its
    batches, `on_watermark` receives the earliest time that follows the batch, and finally `END_OF_TIME`.

    Streams that have not ended are then polled round-robin, and each of their batches is sorted separately.
    A round without new data yields an empty batch.
    """
    followed_streams: list[BatchStream] = []

    def read_until_idle(stream: BatchStream) -> Iterator[tuple[V, bool | None]]:
        for batch in stream:
            if batch is None:
                followed_streams.append(stream)
                return
            yield get_views(batch).select_accepted(), batch.is_newest_first

    def read_backlog() -> Iterator[V]:
        failed = True
        try:
            for stream in streams:
                yield from reverse_newest_first(read_until_idle(stream))
            failed = False
        finally:
            on_caught_up(failed)

    for views, watermark in _align_to_times(sort_batches_by_time(read_backlog())):
        on_watermark(watermark)
        yield sort_by_time(views)
    on_watermark(END_OF_TIME)
    while followed_streams:
        is_idle = True
        for stream in list(followed_streams):
            try:
                batch = next(stream)
            except StopIteration:
                followed_streams.remove(stream)
                continue
            if batch is not None:
                is_idle = False
                if len(views := get_views(batch).select_accepted()):
                    yield sort_by_time(views)
        if is_idle:
            yield get_views(EMPTY_BATCH)


def _align_to_times[V: PageViews](batches: Iterator[V]) -> Iterator[tuple[V, int]]:
    """Move the boundaries of sorted `batches` out of runs of equal times. Yield each with the next row's time."""
    pending = next(batches, None)
    if pending is None:
        return
    for views in batches:
        next_time = int(views.time[0])
        split_index = int(pending.time.searchsorted(next_time))
        if not 0 < len(pending) - split_index < MAX_EQUAL_TIME_ROWS:
            yield pending, next_time
            pending = views
            continue
        if split_index:
            yield pending.take(slice(split_index)), next_time
        pending = type(views).concat([pending.take(slice(split_index, None)), views])
    yield pending, END_OF_TIME
