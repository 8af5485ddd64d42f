"""The index terms of a page: hashes of its attribute values, its host and its URL's section."""

from collections.abc import Mapping
from typing import Any

from xxhash import xxh3_64_intdigest

type Scalar = str | bool | int | float
_SCALAR_TYPES = (str, int, float)


def format_value(value: Scalar) -> str:
    """Return the text by which values are compared, so that `where=year:2027` matches a number too.

    >>> [format_value(value) for value in ("a", True, 2027, 2027.0, 0.5)]
    ['a', 'true', '2027', '2027', '0.5']
    """
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def hash_attribute(name: str, value: Scalar) -> int:
    text = value if type(value) is str else format_value(value)
    return xxh3_64_intdigest(f"{name}\0{text}".encode(errors="surrogatepass"))


def hash_attributes(attributes: Mapping[str, Any]) -> set[int]:
    """Return a term for each scalar, and for each scalar in a list. Nested values are not indexed."""
    return {
        hash_attribute(name, item)
        for name, value in attributes.items()
        for item in (value if type(value) is list else (value,))
        if isinstance(item, _SCALAR_TYPES)
    }


def hash_location(host: str, target: str) -> list[int]:
    """Return the terms of a canonical URL: its host, and its first path segment on that host."""
    section = target[1:].partition("/")[0].partition("?")[0] if target[:1] == "/" else ""
    terms = [xxh3_64_intdigest(host.encode(), 1)]
    return [*terms, xxh3_64_intdigest(f"{host}/{section}".encode(), 2)] if section else terms
