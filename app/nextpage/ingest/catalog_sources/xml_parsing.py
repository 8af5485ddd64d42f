"""Parses XML with no entity expansion, no DTD and no network access."""

import re
from collections.abc import Iterator, Sequence
from io import BytesIO
from typing import Literal

from lxml import etree

from nextpage.ingest.files.errors import UnreadableFileError

_ENTITY_IN_PROLOG = re.compile(rb"(?:[^<]++|<(?!\w|!ENTITY))*+<!ENTITY")

type Element = etree._Element


def iterate_elements(
    content: bytes,
    names: Sequence[str] | None,
    event: Literal["start", "end"] = "end",
    *,
    recover: bool = False,
) -> Iterator[Element]:
    """Yield the elements with one of the local `names`, or all if that is None. Raises `XMLSyntaxError`."""
    events = etree.iterparse(
        BytesIO(content),
        events=[event],
        tag=names and [f"{{*}}{name}" for name in names],
        recover=recover,
        resolve_entities=False,
        load_dtd=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )
    return (element for _, element in events)


def read_root_name(content: bytes) -> str:
    """Return the local name of the root element. Raises `UnreadableFileError` if the DTD declares an entity."""
    try:
        root = next(iterate_elements(content, None, "start", recover=True))
        root_name = get_local_name(root)
    except StopIteration, UnicodeError, etree.XMLSyntaxError:
        raise UnreadableFileError(
            "expected a sitemap, RSS or Atom, but the document is HTML or has no root element"
        ) from None
    dtd = root.getroottree().docinfo.internalDTD
    # feedparser also expands declarations that are not in a well-formed DTD.
    if (dtd is not None and dtd.entities()) or _ENTITY_IN_PROLOG.match(content):
        raise UnreadableFileError("the XML declares entities, which are not supported; remove its DOCTYPE")
    return root_name


def get_local_name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]
