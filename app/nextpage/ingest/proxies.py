"""Resolves a client's IP address from X-Forwarded-For, given the trusted proxies."""

import re
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

_MAX_HOPS = 20


class TrustedProxies:
    """The networks of the trusted proxies. Falsy if there are none."""

    def __init__(self, networks: Iterable[str]) -> None:
        self._networks = [ip_network(network, strict=False) for network in networks]

    def __bool__(self) -> bool:
        return bool(self._networks)

    def contains_address(self, text: str) -> bool:
        address = parse_ip_address(text) if self._networks else None
        return address is not None and any(address in network for network in self._networks)

    def resolve_client_ip(self, peer: str, forwarded_for: str) -> str:
        """Return the untrusted hop nearest to `peer`. Earlier entries of `forwarded_for` can be spoofed.

        >>> TrustedProxies(["10.0.0.0/8"]).resolve_client_ip("10.0.0.1", "192.0.2.9, 198.51.100.7, 10.0.0.2")
        '198.51.100.7'
        """
        client_ip, address = peer, parse_ip_address(peer)
        for hop in reversed(forwarded_for.split(",")):
            if address is None or not any(address in network for network in self._networks):
                break
            if address := parse_ip_address(hop):
                client_ip = str(address)
        return client_ip


def parse_ip_address(text: str) -> IPv4Address | IPv6Address | None:
    """Parse an IP address with an optional port. Returns None if `text` is not one."""
    text = text.strip()
    if text.startswith("["):
        text = text[1:].partition("]")[0]
    elif text.count(":") == 1:
        text = text.partition(":")[0]
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


_match_private_address = re.compile(
    r"(?:::ffff:)?(?:10|127|192\.168|169\.254|172\.(?:1[6-9]|2\d|3[01])|100\.(?:6[4-9]|[7-9]\d|1[01]\d|12[0-7]))"
    r"\.\d|::1$|f[cd]\w\w:|fe80:|localhost$|unix:",
    re.IGNORECASE,
).match


class LoggedAddressResolver:
    """Finds the client among the addresses that an access log records for a request.

    If no proxy is listed as trusted, any private address that forwards for a public one is a proxy.
    """

    def __init__(self, trusted_networks: Iterable[str]) -> None:
        self._trusted_proxies = TrustedProxies(trusted_networks)

    def resolve_client(self, peer: str, forwarded_for: str = "") -> str:
        """Return the client's address without a port, or "". `peer` may itself be an X-Forwarded-For list."""
        if peer in ("", "-"):
            peer, forwarded_for = forwarded_for, ""
        if "," in peer:
            hops = [_remove_port(hop.strip(" +")) for hop in peer.split(",")[-_MAX_HOPS:]]
            if self._trusted_proxies:
                return self._trusted_proxies.resolve_client_ip(hops[-1], ",".join(hops[:-1]))
            return next((hop for hop in hops if _is_public_ip(hop)), hops[0])
        peer = "" if peer == "-" else _remove_port(peer)
        if forwarded_for in ("", "-"):
            return peer
        hops = [hop.strip(" +") for hop in forwarded_for.replace("%20", " ").split(",")[-_MAX_HOPS:]]
        if self._trusted_proxies:
            return self._trusted_proxies.resolve_client_ip(peer, ",".join(hops))
        if not _match_private_address(peer):
            return peer
        return next(filter(_is_public_ip, map(_remove_port, reversed(hops))), peer)

    def get_witness(self, client: str) -> str:
        """Return `client`, or "" if it is a private address or a proxy, which all visitors may share."""
        is_shared = _match_private_address(client) or self._trusted_proxies.contains_address(client)
        return "" if is_shared else client

    def is_proxy(self, address: str) -> bool:
        return not self.get_witness(address)


def _is_public_ip(address: str) -> bool:
    return not _match_private_address(address) and parse_ip_address(address) is not None


def _remove_port(address: str) -> str:
    if address.startswith("["):
        return address[1:].partition("]")[0]
    return address.partition(":")[0] if address.count(":") == 1 and address[-1].isdigit() else address
