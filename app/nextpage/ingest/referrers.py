"""Converts referrers to the page keys from which `sessions` completes a path."""

from collections.abc import Sequence
from operator import add

import numpy as np

from nextpage.arrays import Bools, Hashes
from nextpage.bounded_cache import BoundedCache
from nextpage.urls.canonical import HTTP_URL_PATTERN, hash_page_key, normalize_host, parse_origin_host
from nextpage.urls.page_normalizer import PageNormalizer

_UNUSABLE, _BARE_ORIGIN, _FULL_URL, _PATH = range(4)
_MIN_FULL_URL_SHARE = 0.1
"""Below this share of referrers with a path, the site's Referrer-Policy is taken to truncate them."""
_EVIDENCE_WINDOW = 10_000
"""The approximate number of recent referrers from which that share is computed."""
_CACHE_BYTES = 16 << 20
_RESULT_DTYPE = np.dtype([("key", "<u8"), ("kind", "u1")])
_SEPARATOR = "\n"
"""Joins the origin of a page and its referrer into a cache key. No normalized page contains it."""


class ReferrerResolver:
    """Resolves the referrers of one input.

    A bare origin such as `https://example.com/` is either the home page or a truncated URL. It counts as the
    home page only while the input also has same-site referrers with a path.
    """

    def __init__(self, normalizer: PageNormalizer) -> None:
        self._normalizer = normalizer
        self._origin_cache = BoundedCache[str, str](lambda page: get_origin(page) + _SEPARATOR, _CACHE_BYTES)
        self._absolute_page_cache = BoundedCache[str, bytes](
            lambda key: self._encode_key(*key.split(_SEPARATOR, 1)), _CACHE_BYTES
        )
        self._relative_page_cache = BoundedCache[str, bytes](
            lambda referrer: self._encode_key("", referrer), _CACHE_BYTES
        )
        self._full_url_count = self._bare_origin_count = 0.0

    def resolve_keys(self, referrers: Sequence[str], pages: Sequence[str], view_mask: Bools) -> Hashes:
        """Return the `PageViews.referrer` column. `pages` are normalized, and `view_mask` marks page views."""
        if "://" in "".join(pages):
            origins = self._origin_cache.get_many(pages)
            encoded = self._absolute_page_cache.get_many(map(add, origins, referrers, strict=True))
        else:
            encoded = self._relative_page_cache.get_many(referrers)
        results = np.frombuffer(b"".join(encoded), _RESULT_DTYPE)
        kinds = results["kind"] * view_mask
        bare_origin_mask = kinds == _BARE_ORIGIN
        self._add_evidence(int((kinds == _FULL_URL).sum()), int(bare_origin_mask.sum()))
        is_truncated = self._full_url_count <= _MIN_FULL_URL_SHARE * self._bare_origin_count
        keys: Hashes = results["key"] * ~(bare_origin_mask & is_truncated)
        return keys

    def _add_evidence(self, full_url_count: int, bare_origin_count: int) -> None:
        decay = _EVIDENCE_WINDOW / (_EVIDENCE_WINDOW + full_url_count + bare_origin_count)
        self._full_url_count = self._full_url_count * decay + full_url_count
        self._bare_origin_count = self._bare_origin_count * decay + bare_origin_count

    def _encode_key(self, page_origin: str, referrer: str) -> bytes:
        key, kind = self._resolve_key(referrer.strip(), page_origin)
        return (key | kind << 64).to_bytes(9, "little")

    def _resolve_key(self, referrer: str, page_origin: str) -> tuple[int, int]:
        """Return the page key and the kind of `referrer`, for a page on `page_origin` ("" if it has none)."""
        kind, site_hosts = _PATH, self._normalizer.site_hosts
        if match := HTTP_URL_PATTERN.match(referrer):
            host, target = normalize_host(match[2], match[1]), match[3]
            kind = _BARE_ORIGIN if target in ("", "/") else _FULL_URL
            if site_hosts and host not in site_hosts:
                return 0, _UNUSABLE
            if not site_hosts and not page_origin and _is_external_service(host):
                return 0, _UNUSABLE
            if not site_hosts and page_origin and not _share_domain(host, parse_origin_host(page_origin)):
                return 0, _UNUSABLE
            if not page_origin:  # The input has no hosts, so its pages are paths.
                referrer = "/" + target.removeprefix("/")
        elif referrer.startswith("/"):
            referrer = page_origin + referrer
        elif referrer in ("", "-") or "://" in referrer:
            return 0, _UNUSABLE
        page = self._normalizer.normalize_page(referrer)
        if not isinstance(page, str):
            return 0, _UNUSABLE
        return hash_page_key(page, self._normalizer.default_host), kind


def get_origin(page: str) -> str:
    """Return the scheme and authority of `page`, or "" if it has none."""
    match = HTTP_URL_PATTERN.match(page)
    return page[: match.end(2)] if match else ""


def _share_domain(first_host: str, second_host: str) -> bool:
    return first_host.split(".")[-2:] == second_host.split(".")[-2:]


def _is_external_service(host: str) -> bool:
    """Return whether `host` is a search engine or a social network, which refer most external visits."""
    return host == "t.co" or not _EXTERNAL_DOMAIN_LABELS.isdisjoint(host.split(".")[:-1])


_EXTERNAL_DOMAIN_LABELS = frozenset({
    "google", "bing", "duckduckgo", "yahoo", "yandex", "baidu", "ecosia", "qwant", "brave", "naver", "facebook",
    "instagram", "linkedin", "reddit", "pinterest", "youtube", "ycombinator", "chatgpt", "perplexity",
})  # fmt: skip
