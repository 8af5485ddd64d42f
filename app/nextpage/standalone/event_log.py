"""The write-ahead log of `serve --state`: the posted events that the state file does not have yet."""

import logging
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import BinaryIO

from nextpage.standalone.state_store import sync_directory
from nextpage.storage.format.event_log import LogRecord, decode_record, encode_record

log = logging.getLogger(__name__)


class EventLog:
    """Numbered, append-only segment files. One thread appends, and another rotates and deletes them.

    A segment is never reopened, so a torn record can only be the last of its segment. Events are numbered, so
    replaying a segment that the state file already covers changes no count.
    """

    def __init__(self, directory: Path, salt: int) -> None:
        self._directory, self._salt = directory, salt
        self.next_offset = 0
        self._closed_paths = sorted(directory.glob("*.wal"))
        self._segment_number = int(self._closed_paths[-1].stem) if self._closed_paths else 0
        self._segment: BinaryIO | None = None
        self._lock = Lock()

    def read_records(self) -> list[LogRecord]:
        """Return this model's intact records in the closed segments, in offset order."""
        records: dict[int, LogRecord] = {}
        for path in self._closed_paths:
            with path.open("rb") as segment:
                for line_number, line in enumerate(segment, 1):
                    record = decode_record(line, str(path))
                    if record is None:
                        if line.endswith(b"\n"):  # Otherwise it is a torn write, never acknowledged.
                            log.warning("Skipped line %d of %s: its checksum is wrong", line_number, path)
                    elif record.salt == self._salt:
                        # After a failed commit, the next one reuses its offsets and supersedes it.
                        records[record.start_offset] = record
        return [records[offset] for offset in sorted(records)]

    def commit_events(self, events: Sequence[bytes], on_commit: Callable[[Sequence[bytes]], object]) -> None:
        """Write and fsync `events`, then pass them to `on_commit` before any rotation. Raises `OSError`."""
        with self._lock:
            record = LogRecord(
                salt=self._salt,
                start_offset=self.next_offset,
                received_at=time.time_ns() // 1000,
                events=[event.decode() for event in events],
            )
            try:
                segment = self._segment or self._open_segment()
                segment.write(encode_record(record))
                segment.flush()
                os.fsync(segment.fileno())
            except OSError:
                self._close_segment()
                raise
            self.next_offset += len(events)
            on_commit(events)

    def rotate_segment(self) -> list[Path]:
        """Close the current segment, and return the segments whose events have all been passed on."""
        with self._lock:
            self._close_segment()
            return list(self._closed_paths)

    def delete_segments(self, paths: list[Path]) -> None:
        """Delete `paths`, a result of `rotate_segment`, once the state file has their events."""
        for path in paths:
            path.unlink(missing_ok=True)
        with self._lock:
            del self._closed_paths[: len(paths)]
        sync_directory(self._directory)

    def _open_segment(self) -> BinaryIO:
        self._segment_number += 1
        path = self._directory / f"{self._segment_number:012}.wal"
        path.touch(0o600, exist_ok=False)
        self._segment = path.open("ab")
        sync_directory(self._directory)
        return self._segment

    def _close_segment(self) -> None:
        segment, self._segment = self._segment, None
        if segment:
            self._closed_paths.append(Path(segment.name))
            with suppress(OSError):  # Only the bytes of a failed commit can be unflushed.
                segment.close()
