"""Detects URLs that may be personal: those with a query, or with a segment that looks generated."""

import re
from urllib.parse import unquote

from nextpage.urls.canonical import canonicalize_url
from nextpage.urls.page_normalizer import is_url

_TOKEN = re.compile(
    r"[?=]"  # A query or a path parameter.
    r"|\w@\w"  # An email address.
    r"|\d{3}[-. ]\d{4}"  # Grouped digits, as in a phone or order number.
    r"|\d{5}"  # A number that is longer than a year.
    r"|[a-zA-Z]\d++[a-zA-Z]|\d[a-zA-Z]++\d"  # Interleaved letters and digits, as in hexadecimal or base 62.
    r"|(?i:/(?:[a-z]{2,3}\d{3,4}|\d{3,4}[a-z]{2,3})(?:/|$))"  # A segment such as a booking code.
    r"|[A-Z][a-z]{1,2}[A-Z]|[a-z][A-Z]{2}"  # Case that changes faster than in camel case.
    r"|(?i:[a-z]{21}|[b-df-hj-np-tv-xz]{7})"  # Letters that are no word.
    r"|(?i:[\da-f]{8}-[\da-f]{4}-)"  # A UUID.
)


def has_query_or_token(page: str) -> bool:
    """Return whether `page` has a query, or a path segment that is neither words nor a short number.

    >>> [has_query_or_token(page) for page in ("/news/2027/story-12", "/s/Zk3pQ9", "/search?q=ann")]
    [False, True, True]
    """
    return _TOKEN.search(unquote(canonicalize_url(page)[1])) is not None


def is_opaque_id(page: str) -> bool:
    """Return whether `page` is no URL, such as `frontpage` or `SKU-4711`. `orders/Zk3pQ9` is a relative URL."""
    return not is_url(page) and not (("/" in page or "?" in page) and has_query_or_token(page))
