"""Matches URLs against the origins in NEXTPAGE_SITE."""

import re

from nextpage.urls.canonical import parse_origin_host

_MAX_ORIGIN_CHARS = 300
_ORIGIN_PATTERN = re.compile(r"https?://(?:[\w.-]+|\[[0-9a-f:]+\])(?::\d{1,5})?(?![^/?#])", re.IGNORECASE)


class SiteOrigins:
    """An origin matches with or without `www.`. An HTTP origin does not match one configured as HTTPS."""

    def __init__(self, origins: tuple[str, ...]) -> None:
        self.default_host = parse_origin_host(origins[0])
        self._hosts = {parse_origin_host(origin) for origin in origins}
        self._http_hosts = {
            parse_origin_host(origin) for origin in origins if not origin.lower().startswith("https://")
        }
        scheme, _, host_and_path = origins[0].rpartition("://")
        self.default_origin = f"{scheme or 'https'}://{host_and_path.partition('/')[0]}".lower()

    def match_origin(self, url: str) -> str | None:
        """Return the origin of `url`, or None if it is not one of the site's origins."""
        if not (match := _ORIGIN_PATTERN.match(url[:_MAX_ORIGIN_CHARS])):
            return None
        origin = match[0].lower()
        hosts = self._hosts if origin.startswith("https") else self._http_hosts
        return origin if parse_origin_host(origin) in hosts else None

    def resolve_page(self, page: str, origin: str) -> str:
        """Resolve `page` against `origin`.

        A path on the default host is returned unchanged, unless a browser would parse it as a
        protocol-relative URL.
        """
        if page[:1] == "/" and (page[1:2] in ("/", "\\") or parse_origin_host(origin) != self.default_host):
            return origin + page
        return page
