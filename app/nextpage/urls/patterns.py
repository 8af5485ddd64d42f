"""Glob patterns over pages, such as `/product/*`."""

import re
import unicodedata
from collections.abc import Iterable

from nextpage.urls.canonical import HTTP_URL_PATTERN, canonicalize_url
from nextpage.urls.redaction import redact_url

_STARTS_WITH_HOST = re.compile(r"(?:[\w*-]+(?:\.[\w*-]+)+|localhost)(?::\d+)?/")


class PagePatterns:
    """A set of glob patterns, in which `*` matches any text, including slashes.

    A pattern without `*` matches every URL variant of one page. A pattern without a host applies to every
    host. A page without a host is assumed to be on `default_host`. Matching never backtracks.

    >>> PagePatterns(["/product/*", "/cart"]).matches_page("https://www.shop.example/cart/")
    True
    """

    def __init__(self, patterns: Iterable[str], default_host: str = "") -> None:
        self._default_host = default_host
        self._exact_pages: set[tuple[str, str]] = set()
        target_regexes, host_regexes = [], []
        # Pages are stored in NFC, but those of format 1 are stored as they were sent.
        for pattern in {form for text in patterns for form in (text, unicodedata.normalize("NFC", text))}:
            if "*" not in pattern:
                self._exact_pages.add(("", pattern))
            url = f"https://{pattern}" if _STARTS_WITH_HOST.match(pattern) else pattern
            if "*" not in url:
                is_url = url[:1] == "/" or HTTP_URL_PATTERN.match(url)
                self._exact_pages.add(canonicalize_url(redact_url(url) or url if is_url else url))
                continue
            host, target = canonicalize_url(url)
            if not host:
                target_regexes.append(_translate_glob(target))
                # A leading `*` may be meant for page names, which are not normalized, or for paths, which are.
                if target[0] == "*":
                    target_regexes.append(_translate_glob(canonicalize_url(f"/{target}")[1][1:]))
            else:
                matches_any_target = host.endswith("*") and target == "/"
                host_regexes.append(_translate_glob(f"{host} {'*' if matches_any_target else target}"))
        self._target_regex = re.compile("|".join(target_regexes), re.DOTALL) if target_regexes else None
        self._host_regex = re.compile("|".join(host_regexes), re.DOTALL) if host_regexes else None

    def __bool__(self) -> bool:
        return bool(self._exact_pages or self._target_regex or self._host_regex)

    def matches_page(self, page: str) -> bool:
        """Return whether any pattern matches `page`. Wildcard patterns are also tried without its query."""
        host, target = canonicalize_url(page)
        host = host or self._default_host
        if ("", target) in self._exact_pages or (host, target) in self._exact_pages:
            return True
        for candidate in (target, target.partition("?")[0]) if "?" in target else (target,):
            if self._target_regex and self._target_regex.fullmatch(candidate):
                return True
            if self._host_regex and host and self._host_regex.fullmatch(f"{host} {candidate}"):
                return True
        return False


def _translate_glob(pattern: str) -> str:
    """Translate `pattern` to a regular expression whose atomic groups prevent backtracking."""
    if "*" not in pattern:  # The wildcard was in a part that normalization removes, such as the fragment.
        return re.escape(pattern)
    prefix, *infixes, suffix = map(re.escape, pattern.split("*"))
    return prefix + "".join(f"(?>.*?{infix})" for infix in infixes) + f".*{suffix}"
