"""Converts a `Manifest` to and from its JSON document, in which each frame is a descriptor of its blobs."""

from collections.abc import Iterator
from typing import Any

import msgspec

from nextpage.arrays import Columns
from nextpage.storage.format.frames import FetchBlobs, FrameWriter, StoredFrame
from nextpage.storage.format.migrations import MANIFEST_VERSION, VERSION_FIELD, Document, migrate_manifest
from nextpage.storage.format.state import Manifest


def serialize_manifest(manifest: Manifest, writer: FrameWriter) -> Document:
    """Write the frames of `manifest` and return its document."""
    return {VERSION_FIELD: MANIFEST_VERSION, **_serialize_value(manifest, writer)}


def _serialize_value(value: Any, writer: FrameWriter) -> Any:
    """`msgspec.to_builtins` would expand a `Columns`, which is a dataclass, into its arrays."""
    if isinstance(value, Columns | StoredFrame):
        return writer.write_frame(value)
    if isinstance(value, msgspec.Struct) and value.__struct_config__.array_like:
        value = msgspec.structs.astuple(value)
    elif isinstance(value, msgspec.Struct):
        value = dict(zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True))
    if isinstance(value, dict):
        return {name: _serialize_value(item, writer) for name, item in value.items()}
    return [_serialize_value(item, writer) for item in value] if isinstance(value, list | tuple) else value


def deserialize_manifest(document: Document, fetch_blobs: FetchBlobs, location: str) -> Manifest:
    """Return the manifest of a document of any released version. `location` names it in errors."""
    return msgspec.convert(
        migrate_manifest(document, location),
        Manifest,
        dec_hook=lambda _, descriptor: StoredFrame(descriptor, fetch_blobs),
    )


def list_blob_names(document: Any) -> Iterator[str]:
    """Yield the name of every blob that a document refers to."""
    if isinstance(document, dict) and "frame" in document:
        yield from (name for block in document["blocks"] for name in block)
    elif isinstance(document, dict | list):
        for value in document.values() if isinstance(document, dict) else document:
            yield from list_blob_names(value)
