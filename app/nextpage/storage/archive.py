"""A model as one file: a zip archive of its manifest and blobs."""

import os
import zlib
from pathlib import Path
from tempfile import NamedTemporaryFile
from zipfile import BadZipFile, ZipFile, is_zipfile

import msgspec
import orjson

from nextpage.errors import NextpageError
from nextpage.storage.format.frames import FrameWriter
from nextpage.storage.format.manifest import deserialize_manifest, list_blob_names, serialize_manifest
from nextpage.storage.format.names import MANIFEST_ENTRY
from nextpage.storage.format.packed_frames import copy_blobs
from nextpage.storage.format.state import Manifest, ModelState

_CORRUPTION_ERRORS = (
    BadZipFile,
    KeyError,
    AttributeError,
    EOFError,
    zlib.error,
    orjson.JSONDecodeError,
    msgspec.ValidationError,
)


def check_writable(path: Path) -> None:
    if path.is_dir() or not path.parent.is_dir():
        raise NextpageError(f"cannot write {path}: give a file name in a directory that exists")


def save_archive(path: str | Path, manifest: Manifest) -> None:
    """Replace the file atomically. Only its owner may read it."""
    path = Path(path)
    check_writable(path)
    with NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", delete=False) as file:
        try:
            with ZipFile(file, "w") as archive:
                document = serialize_manifest(manifest, FrameWriter((), archive.writestr))
                archive.writestr(MANIFEST_ENTRY, orjson.dumps(document))
            file.flush()
            os.fsync(file.fileno())
            Path(file.name).replace(path)
        finally:
            Path(file.name).unlink(missing_ok=True)


def load_archive(path: str | Path) -> tuple[Manifest, ModelState]:
    """Return the manifest and the model of a file that `save_archive` wrote."""
    try:
        with ZipFile(path) as archive:
            document = orjson.loads(archive.read(MANIFEST_ENTRY))
            blobs: dict[str, bytes] = {}
            manifest = deserialize_manifest(document, lambda names: map(blobs.__getitem__, names), str(path))
            blobs.update((name, archive.read(name)) for name in list_blob_names(document))
            for segment in manifest.model.days.segments if manifest.model and manifest.model.days else ():
                copy_blobs(segment.clicks)
                copy_blobs(segment.pages)
    except _CORRUPTION_ERRORS:
        manifest = Manifest()
    if manifest.model is None:
        raise NextpageError(f"{path} is damaged, or is not a model that nextpage saved")
    return manifest, manifest.model


def is_archive(path: str | Path) -> bool:
    if not Path(path).is_file() or not is_zipfile(path):
        return False
    with ZipFile(path) as archive:
        return MANIFEST_ENTRY in archive.namelist()
