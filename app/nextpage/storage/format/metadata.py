"""The values of the records on `NS.meta`. A key is a prefix, a colon and a name. A tombstone deletes the key."""

from typing import Annotated, Final

from msgspec import Meta, Struct, field

from nextpage.storage.format import names
from nextpage.storage.format.file_cursors import FileCursor


class SaltRecord(Struct, frozen=True):
    salt: Annotated[str, Meta(pattern=r"^([0-9a-f]{2}){1,64}\Z")] = field(name=names.SALT_KEY)


class HideRecord(Struct, frozen=True):
    pattern: str = field(name=names.HIDE_KEY)


class ForgetRecord(Struct, frozen=True):
    """Keeps the pages that match the key's pattern out of a second read of the records before the order."""

    ordered_at: int = field(name="ordered_at")
    """In microseconds since the epoch."""
    end_offsets: dict[str, int] = field(name="ends", default={})
    """By source, at that time."""


class ImportRecord(Struct, frozen=True):
    """Marks an imported model whose hidden patterns have been copied to the topic."""


class FollowRecord(Struct, frozen=True):
    """Format 1 only."""

    event_time: int = field(name=names.FOLLOWED_UNTIL_FIELD)


class CursorRecord(Struct, frozen=True):
    cursor: FileCursor = field(name="cursor")


KEY_PREFIXES: Final[dict[type[Struct], str]] = {
    SaltRecord: names.SALT_KEY,
    HideRecord: names.HIDE_KEY,
    ForgetRecord: "forget",
    ImportRecord: "import",
    FollowRecord: names.FOLLOWED_LOG_KEY,
    CursorRecord: "cursor",
}
