"""Format versions, and the migration of older data to the current ones.

A field or a column that a version adds needs no code here: it has a default in `state` or `columns`.
"""

from collections.abc import Callable
from typing import Any

from nextpage.errors import NextpageError

type Document = dict[str, Any]

VERSION_FIELD = "format"
MANIFEST_VERSION = 2
"""Of manifests and their blobs, in Redis and in archives."""
MESSAGE_VERSION = 2
"""Of the messages on `NS.clicks`."""
METADATA_VERSION = 1
"""Of the records on `NS.meta`."""


def check_version(found: object, current: int, location: str) -> int:
    """Return the version `found` at `location`. Raises `NextpageError` unless it is from 1 to `current`."""
    if type(found) is not int or not 1 <= found <= current:
        raise NextpageError(
            f"{location} has format {found}, but this nextpage reads up to format {current}: upgrade nextpage"
        )
    return found


def migrate_manifest(document: Document, location: str) -> Document:
    """Return a manifest's JSON in the current version."""
    for version in range(
        check_version(document.get(VERSION_FIELD), MANIFEST_VERSION, location), MANIFEST_VERSION
    ):
        document = _MANIFEST_MIGRATIONS[version](document)
    return document


def _migrate_manifest_from_1(document: Document) -> Document:
    """Format 1 keeps the file cursors of `serve` inside the model, and all open sessions in one pair of frames."""
    if not (model := document.get("model")):
        return document
    frames = model["sessions"]["open"]
    segment = {"headers": frames["heads"], "views": frames["trail"], "count": frames["heads"]["rows"]}
    segments = [{**segment, "format_1": True}] if segment["count"] else []
    model = {**model, "sessions": {**model["sessions"], "open": {"segments": segments}}}
    return {**document, "model": model, "bookmarks": model.get("bookmarks", [])}


_MANIFEST_MIGRATIONS: dict[int, Callable[[Document], Document]] = {1: _migrate_manifest_from_1}
"""Each converts a manifest of its version to the next."""
