"""The files of `serve --state FILE`: the archive, and a private directory beside it."""

import os
from pathlib import Path

from filelock import FileLock

from nextpage.storage.archive import check_writable, save_archive
from nextpage.storage.format.state import Manifest

_TEMPORARY_NAME = "archive.partial"


class StateStore:
    """`directory` has the lock, the write-ahead log and edit requests. Only the holder of `lock` may save."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        check_writable(self.path)
        self.directory = self.path.with_name(f".{self.path.name}.edits")
        self.directory.mkdir(exist_ok=True)
        self.lock = FileLock(self.directory / "lock")

    def save_manifest(self, manifest: Manifest) -> None:
        """Replace the archive atomically and durably."""
        self.directory.mkdir(exist_ok=True)
        # A save that was killed leaves a partial copy of the model, which `forget` would not reach.
        for partial_path in self.directory.glob(f"*{_TEMPORARY_NAME}*"):
            partial_path.unlink()
        save_archive(self.directory / _TEMPORARY_NAME, manifest)
        (self.directory / _TEMPORARY_NAME).replace(self.path)
        sync_directory(self.path.parent)


def sync_directory(directory: Path) -> None:
    """Make the creation, renaming and deletion of the files in `directory` durable."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
