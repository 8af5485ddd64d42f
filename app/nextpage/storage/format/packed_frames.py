"""Frames that stay compressed, and whose rows are in memory only while a reader holds them."""

from nextpage.arrays import Columns, Stored
from nextpage.storage.format.frames import FetchBlobs, FrameWriter, StoredFrame


def pack_frame(rows: Columns) -> tuple[Stored, int]:
    """Return a frame whose blobs are in memory, and their size in bytes."""
    blobs: dict[str, bytes] = {}
    # The writer gets a temporary view, since a `StoredFrame` would retain the rows if they were still alive.
    descriptor = FrameWriter((), blobs.__setitem__).write_frame(rows.take(slice(None)))
    return StoredFrame(descriptor, lambda names: map(blobs.__getitem__, names)), sum(map(len, blobs.values()))


def unpack_frame[C: Columns](frame: Stored, kind: type[C]) -> C:
    """Return the rows of `frame`, which does not retain them."""
    assert isinstance(frame, StoredFrame)
    return StoredFrame(frame.descriptor, frame.fetch_blobs).load_rows(kind)


def rebind_frame(frame: Stored, fetch_blobs: FetchBlobs) -> Stored:
    """Return `frame` with `fetch_blobs` as the source of its blobs."""
    assert isinstance(frame, StoredFrame)
    return frame if frame.fetch_blobs == fetch_blobs else StoredFrame(frame.descriptor, fetch_blobs)


def copy_blobs(frame: Stored) -> None:
    """Give `frame` its own reference to its blobs, so that it does not retain the other blobs of its source."""
    assert isinstance(frame, StoredFrame)
    names = [name for block in frame.descriptor["blocks"] for name in block]
    blobs = dict(zip(names, frame.fetch_blobs(names), strict=True))
    frame.fetch_blobs = lambda names: map(blobs.__getitem__, names)
