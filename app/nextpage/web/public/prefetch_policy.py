"""Decides which pages may be prefetched: an allowlist, and exclusions as a second layer."""

import re
from collections.abc import Callable

from nextpage.config.options import Options
from nextpage.urls.actions import is_action_url, is_personal_url
from nextpage.urls.canonical import HTTP_URL_PATTERN, canonicalize_url
from nextpage.urls.page_normalizer import PageNormalizer
from nextpage.urls.patterns import PagePatterns

# A browser would resolve these to another host or path, or strip the fragment that identifies the page.
_UNSAFE_TARGET = re.compile(r"^//|[\\#]|/(?:\.|%2e){1,2}(?:[/?]|$)", re.IGNORECASE)


class PrefetchPolicy:
    def __init__(self, options: Options, has_catalog: Callable[[], bool] = bool) -> None:
        self._has_catalog = has_catalog
        self._normalizer = PageNormalizer(options)
        self._allowed_patterns = PagePatterns(options.prefetch, self._normalizer.default_host)
        self._excluded_patterns = PagePatterns(options.no_prefetch, self._normalizer.default_host)
        self._allow_queries = options.prefetch_queries

    @property
    def is_allowlist_empty(self) -> bool:
        return not (self._allowed_patterns or self._has_catalog())

    def is_allowed(self, page: str, is_in_catalog: bool) -> bool:
        """Return whether the operator has declared `page` free of side effects, by a pattern or in the catalog.

        This method and `is_allowlist_empty` are the only readers of the allowlist.
        """
        return is_in_catalog or self._allowed_patterns.matches_page(page)

    def get_host(self, url: str) -> str:
        return canonicalize_url(url, self._normalizer.default_host)[0]

    def find_target(self, page: str) -> str | None:
        """Return the path and query at which a browser fetches `page`, or None if an exclusion applies."""
        target = "/" + url[3].removeprefix("/") if (url := HTTP_URL_PATTERN.match(page)) else page
        if target[:1] != "/" or _UNSAFE_TARGET.search(target):
            return None
        if is_action_url(page) or is_personal_url(page) or ("?" in target and not self._allow_queries):
            return None
        # The settings may be newer than the model, and ignore or group a page that is in it.
        if (
            self._normalizer.normalize_page(page) != page
            or self._normalizer.is_group_name(page)
            or self._excluded_patterns.matches_page(page)
        ):
            return None
        return target
