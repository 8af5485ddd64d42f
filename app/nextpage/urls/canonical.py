"""URL canonicalization: maps all URL variants of a page to one host and target."""

import re
from contextlib import suppress
from functools import lru_cache
from urllib.parse import quote, unquote_to_bytes

from xxhash import xxh3_64_intdigest

HTTP_URL_PATTERN = re.compile(r"(https?)://([^/?#]*)(.*)", re.IGNORECASE | re.DOTALL)
"""Groups: scheme, authority, and target (path, query and fragment)."""
HASH_ROUTE_PREFIXES = ("/", "!")
"""A fragment with one of these prefixes is a route of a single-page application."""

_is_unescaped_path = re.compile(r"[\w/.~!$&'()*+,;=:@-]*", re.ASCII).fullmatch
_is_unescaped_query = re.compile(r"[\w/.~!$'()*,;:@&=-]*", re.ASCII).fullmatch


def canonicalize_url(url: str, default_host: str = "") -> tuple[str, str]:
    """Return the normalized host and target that identify a page, given its redacted `url`.

    The host is "" if `url` is only a path, is a page name that is not a URL, or is on `default_host`.

    >>> canonicalize_url("http://www.Shop.example:80/menu/?b=2&a=1")
    ('shop.example', '/menu?a=1&b=2')
    """
    if url[:1] == "/":
        return "", normalize_target(url)
    if "://" not in url or not (match := HTTP_URL_PATTERN.match(url)):
        return "", url
    scheme, authority, target = match.groups()
    host = normalize_host(authority, scheme)
    return "" if host == default_host else host, normalize_target(target)


def hash_page(url_variant: str, default_host: str) -> tuple[int, int]:
    """Return the hashes of the canonical host and of the canonical path. Both are stored."""
    host, path = canonicalize_url(url_variant, default_host)
    return hash_host(host), xxh3_64_intdigest(path.encode())


def hash_page_key(url_variant: str, default_host: str) -> int:
    """Return the key that identifies a page in every model, as in `PageVocabulary.keys`."""
    host_hash, path_hash = hash_page(url_variant, default_host)
    return host_hash ^ path_hash


def hash_host(host: str) -> int:
    return xxh3_64_intdigest(host.encode(), 1) if host else 0


@lru_cache(1024)
def normalize_host(authority: str, scheme: str = "https") -> str:
    """Return the host of `authority` in lower-case ASCII, without `www.` or the default port of `scheme`."""
    host = authority.rpartition("@")[2].lower().removesuffix(":443" if len(scheme) == 5 else ":80")
    host = host.rstrip(":.").removeprefix("www.")
    if not host.isascii() and len(host) < 256:
        name, colon, port = host.partition(":")
        with suppress(UnicodeError):
            return name.encode("idna").decode() + colon + port
    return host


def parse_origin_host(origin: str) -> str:
    """Return the normalized host of `origin`, whose scheme is optional."""
    return canonicalize_url(origin if "://" in origin else f"https://{origin}")[0]


def normalize_target(target: str) -> str:
    """Normalize the part of a URL after the host: the path, the query and any hash route."""
    if _is_unescaped_path(target):
        return target.rstrip("/") or "/"
    target, _, fragment = target.partition("#")
    route = (
        _normalize_path_and_query(fragment.removeprefix("!"))
        if fragment.startswith(HASH_ROUTE_PREFIXES)
        else "/"
    )
    return _normalize_path_and_query(target) + ("" if route == "/" else f"#/{route.removeprefix('/')}")


def _normalize_path_and_query(target: str) -> str:
    path, _, query = target.partition("?")
    if not _is_unescaped_path(path):
        path = "/".join([_requote_component(segment, "!$&'()*+,;=:@") for segment in path.split("/")])
    path = path.rstrip("/") or "/"
    parameters = [parameter.partition("=")[::2] for parameter in query.split("&") if parameter]
    if not _is_unescaped_query(query):
        parameters = [
            (_requote_query_component(name, ""), _requote_query_component(value, "="))
            for name, value in parameters
        ]
    if not parameters:
        return path
    query = "&".join([f"{name}={value}" if value else name or "=" for name, value in sorted(parameters)])
    return f"{path}?{query}"


def _requote_query_component(text: str, safe: str) -> str:
    return _requote_component(text.replace("+", " "), "/!$'()*,;:@" + safe)


def _requote_component(text: str, safe: str) -> str:
    """Percent-decode `text`, then percent-encode all but the unreserved characters and those in `safe`."""
    if text.isascii() and text.isalnum():
        return text
    return quote(unquote_to_bytes(text.encode(errors="surrogatepass")), safe)
