"""Validates, redacts, filters and groups the page of an event, giving the URL variant that is stored."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Protocol
from urllib.parse import quote

from nextpage.bounded_cache import BoundedCache
from nextpage.limits import MAX_PAGE_CHARS, MAX_URL_CHARS
from nextpage.outcome import Outcome
from nextpage.urls.assets import is_asset
from nextpage.urls.canonical import HTTP_URL_PATTERN, canonicalize_url, normalize_host, parse_origin_host
from nextpage.urls.patterns import PagePatterns
from nextpage.urls.redaction import compile_parameter_names, contains_sensitive_data, redact_url

_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_URL_LIKE = re.compile(r"[a-z][a-z0-9+.-]*://|[^\s?#/]*[/?#]\S*=|[\w-]+\.[\w.:-]+/\S*$", re.IGNORECASE)
_NAMED_GROUP = re.compile(r"([^/?*=]+)=(.+)")
_CACHE_BYTES = 48 << 20
_QUERY_CACHE_BYTES = 1 << 20


def page_key(url: str, ignore_parameters: Iterable[str] | str = ()) -> str:
    """Return the normalized path and query of `url`, which is PAGE in the Redis key `NS:next:PAGE`.

    `ignore_parameters` must be those of the service, as a list or as in `NEXTPAGE_IGNORE_PARAMETERS`.

    >>> page_key("https://www.example.com/world/story-1/?utm_source=mail#top")
    '/world/story-1'
    """
    page = _normalize_text(url)
    if is_url(page):
        if isinstance(ignore_parameters, str):
            ignore_parameters = ignore_parameters.replace(",", " ").split()
        redacted_url = redact_url(page, compile_parameter_names(ignore_parameters))
        page = page.partition("?")[0] if redacted_url is None else redacted_url.strip()
    return canonicalize_url(page)[1]


class UrlOptions(Protocol):
    """The options that determine a page's identity."""

    @property
    def site(self) -> tuple[str, ...]: ...
    @property
    def ignore(self) -> tuple[str, ...]: ...
    @property
    def ignore_parameters(self) -> tuple[str, ...]: ...
    @property
    def groups(self) -> tuple[str, ...]: ...


class PageNormalizer:
    """Maps a raw page to the URL variant to store, or to the `Outcome` that drops it. It is idempotent."""

    def __init__(self, options: UrlOptions) -> None:
        hosts = [parse_origin_host(origin) for origin in options.site]
        self.default_host = hosts[0] if hosts else ""
        """The normalized host of the first origin in `options.site`, or "" if there is none."""
        self.site_hosts = frozenset(hosts)
        self._ignore_patterns = PagePatterns(options.ignore, self.default_host)
        self._ignored_names = compile_parameter_names(options.ignore_parameters)
        self._groups: list[tuple[str, PagePatterns]] = []
        for group in options.groups:
            match = _NAMED_GROUP.fullmatch(group)
            name, pattern = match.groups() if match else (group, group)
            patterns = PagePatterns([pattern.strip()], self.default_host)
            self._groups.append((_normalize_text(name), patterns))
        self._group_names = {name for name, _ in self._groups}
        self.cache: BoundedCache[str, str | Outcome] = _PageCache(self._normalize_uncached)
        """`normalize_page` as a mapping, for batch lookups."""

    def normalize_page(self, raw_page: str) -> str | Outcome:
        """Return `raw_page` after `redact_url`, the name of its group, or the reason to drop it."""
        return self.cache[raw_page]

    def is_group_name(self, page: str) -> bool:
        return page in self._group_names

    def _normalize_uncached(self, raw_page: str) -> str | Outcome:
        if len(raw_page) > MAX_URL_CHARS:
            return Outcome.TOO_LARGE
        page = _normalize_text(raw_page)
        if not page or not (page.isascii() or not _SURROGATE.search(page)):
            return Outcome.BAD_PAGE
        if page in self._group_names:
            return page
        if is_url(page):
            result = self._filter_and_redact_url(page)
            if isinstance(result, Outcome):
                return result
            page = result
        elif contains_sensitive_data(page):
            return Outcome.IGNORED
        if self._ignore_patterns and self._ignore_patterns.matches_page(page):
            return Outcome.IGNORED
        for name, patterns in self._groups:
            if patterns.matches_page(page):
                return name
        return page if len(page) <= MAX_PAGE_CHARS else Outcome.TOO_LARGE

    def _filter_and_redact_url(self, url: str) -> str | Outcome:
        target = url
        if url[0] != "/":
            if match := HTTP_URL_PATTERN.match(url):
                scheme, authority, target = match.groups()
                if not (host := normalize_host(authority, scheme)):
                    return Outcome.BAD_PAGE
                if self.site_hosts and host not in self.site_hosts:
                    return Outcome.OTHER_SITE
            elif self.site_hosts and "://" in url.partition("?")[0]:
                return Outcome.OTHER_SITE
        if "." in target and is_asset(target.partition("?")[0].partition("#")[0].partition(";")[0]):
            return Outcome.ASSET
        redacted_url = redact_url(url, self._ignored_names)
        return Outcome.IGNORED if redacted_url is None else redacted_url.strip() or Outcome.BAD_PAGE


class _PageCache(BoundedCache[str, str | Outcome]):
    """A cache with an admission policy: a URL with a query is admitted only if normalization preserves it.

    URLs with per-click tracking parameters rarely repeat. They go to a small secondary cache, so that they
    cannot evict the site's pages.
    """

    def __init__(self, normalize_page: Callable[[str], str | Outcome]) -> None:
        super().__init__(normalize_page, _CACHE_BYTES)
        self._query_cache = BoundedCache(normalize_page, _QUERY_CACHE_BYTES)

    def __missing__(self, raw_page: str) -> str | Outcome:
        page = self._query_cache[raw_page] if "?" in raw_page else self._compute_value(raw_page)
        return self._insert_entry(raw_page, page) if "?" not in raw_page or page == raw_page else page


def is_url(page: str) -> bool:
    """Return whether `page` is a URL or a path, as opposed to an opaque name such as `frontpage`."""
    return page.startswith(("/", "https://")) or _URL_LIKE.match(page) is not None


def _normalize_text(page: str) -> str:
    """Strip surrounding whitespace, percent-encode control characters, and compose accents (NFC)."""
    page = page.strip()
    if not page.isprintable():
        page = _CONTROL_CHARACTER.sub(lambda match: quote(match[0]), page)
    return unicodedata.normalize("NFC", page)
