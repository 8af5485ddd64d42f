"""The URL of a primary behind Redis Sentinel: `redis[s]+sentinel://[USER:PASSWORD@]HOST[:PORT],…/NAME[/DB]`."""

from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from redis.connection import parse_url

from nextpage.errors import NextpageError

_DEFAULT_PORT = 26379


class SentinelUrl(NamedTuple):
    addresses: list[tuple[str, int]]
    primary_name: str
    primary_options: dict[str, Any]
    """redis-py's connection arguments for the primary."""
    sentinel_options: dict[str, Any]
    """The TLS arguments, and the credentials in the parameters `sentinel_username` and `sentinel_password`."""


def parse_sentinel_url(url: str) -> SentinelUrl:
    """Raises `ValueError` if `url` is malformed."""
    scheme, _, remainder = url.partition("+sentinel://")
    location, _, query = remainder.partition("?")
    authority, _, path = location.partition("/")
    credentials, _, hosts = authority.rpartition("@")
    primary_name, _, database = path.partition("/")
    nodes = [urlsplit(f"//{host}") for host in hosts.split(",")]
    addresses = [(node.hostname or "", node.port or _DEFAULT_PORT) for node in nodes]
    if not primary_name or not all(host for host, _ in addresses):
        raise NextpageError(
            "NEXTPAGE_REDIS needs the Sentinel hosts and the primary's name, "
            "as in redis+sentinel://host1:26379,host2:26379/mymaster"
        )
    options = parse_url(f"redis://{credentials}@/{database}?{query}")  # type: ignore[no-untyped-call]
    if scheme == "rediss":
        options["ssl"] = True
    sentinel_options = {name: value for name, value in options.items() if name.startswith("ssl")}
    sentinel_options |= {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    return SentinelUrl(addresses, unquote(primary_name), options, sentinel_options)
