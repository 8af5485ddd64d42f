"""Resolves the client IP address of requests to the public port."""

import logging
from functools import lru_cache
from ipaddress import IPv6Address

from aiohttp import web

from nextpage.config.settings import Settings
from nextpage.ingest.proxies import TrustedProxies, parse_ip_address

log = logging.getLogger(__name__)

_MAX_FORWARDED_CHARS = 512


class ClientIpResolver:
    def __init__(self, settings: Settings) -> None:
        self._proxies = TrustedProxies(settings.trusted_proxies)
        self._resolve_cached = lru_cache(4096)(self._resolve_uncached)
        self.untrusted_proxy: str | None = None
        """The first private address that sent X-Forwarded-For and is not in NEXTPAGE_TRUSTED_PROXIES."""

    def resolve_ip(self, request: web.Request) -> str:
        """Return the client's IPv4 address, or its IPv6 /64 prefix, which belongs to one subscriber."""
        forwarded_for = ",".join(request.headers.getall("X-Forwarded-For", ()))
        return self._resolve_cached(request.remote or "", forwarded_for[-_MAX_FORWARDED_CHARS:])

    def _resolve_uncached(self, peer_ip: str, forwarded_for: str) -> str:
        address = parse_ip_address(self._proxies.resolve_client_ip(peer_ip, forwarded_for))
        if forwarded_for and address and address.is_private and address == parse_ip_address(peer_ip):
            self._record_untrusted_proxy(str(address))
        if isinstance(address, IPv6Address):
            return address.packed[:8].hex()
        return str(address or peer_ip)

    def _record_untrusted_proxy(self, address: str) -> None:
        # Only a trusted proxy resolves to the forwarded address, which is an arbitrary one here.
        is_trusted = self._proxies.resolve_client_ip(address, "192.0.2.1") != address
        if not is_trusted and not self.untrusted_proxy:
            self.untrusted_proxy = address
            log.warning("%s", self.get_diagnostic())

    def get_diagnostic(self) -> str | None:
        return self.untrusted_proxy and (
            f"Requests come through a proxy at {self.untrusted_proxy} that is not trusted, so all visitors "
            "have the same IP address: they share one rate limit, and no page gets the five visitors that it "
            f"needs to be predicted or prefetched. Set NEXTPAGE_TRUSTED_PROXIES={self.untrusted_proxy}"
        )
