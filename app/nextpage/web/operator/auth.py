"""Access control for the operator port."""

import socket
from base64 import b64decode
from functools import lru_cache
from hmac import compare_digest
from ipaddress import ip_address

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from nextpage.config.settings import Settings
from nextpage.errors import NextpageError
from nextpage.ingest.proxies import parse_ip_address
from nextpage.web.common.responses import build_json_error

PROBE_PATHS = ("/healthz", "/readyz")
_PRIVATE_SUFFIXES = (".localhost", ".local", ".internal", ".svc", ".home.arpa")
"""These suffixes cannot be registered in the public DNS."""


def check_bind_address(settings: Settings) -> None:
    """Raise `NextpageError` if the operator port would be readable from other hosts without a token."""
    if settings.token or settings.allow_unauthenticated:
        return
    try:
        records = socket.getaddrinfo(settings.host or None, settings.port, flags=socket.AI_PASSIVE)
    except OSError, UnicodeError:
        return  # Binding fails too, and reports the cause.
    if not all(ip_address(record[4][0]).is_loopback for record in records):
        raise NextpageError(
            f"NEXTPAGE_HOST={settings.host} is not a loopback address, so other hosts could read every visited "
            "URL: set NEXTPAGE_TOKEN, or NEXTPAGE_ALLOW_UNAUTHENTICATED=true if the network restricts access"
        )


def build_auth_middlewares(settings: Settings) -> list[Middleware]:
    if settings.token:
        return [_require_token(settings.token.get_secret_value().encode())]
    return [_require_private_host]


def _require_token(token: bytes) -> Middleware:
    """Accept `token` as a bearer token or, for browsers, as the Basic password of any user name."""

    @web.middleware
    async def check_token(request: web.Request, handler: Handler) -> web.StreamResponse:
        if (
            compare_digest(_extract_token(request.headers.get("Authorization", "")), token)
            or request.path in PROBE_PATHS
        ):
            return await handler(request)
        return build_json_error(
            "send NEXTPAGE_TOKEN as `Authorization: Bearer TOKEN`, or as the password of any user",
            401,
            {"WWW-Authenticate": 'Basic realm="nextpage", charset="UTF-8"'},
        )

    return check_token


def _extract_token(authorization: str) -> bytes:
    scheme, _, credentials = authorization.encode(errors="surrogateescape").partition(b" ")
    if scheme.lower() == b"basic":
        try:
            return b64decode(credentials).partition(b":")[2]
        except ValueError:
            return b""
    return credentials.strip() if scheme.lower() == b"bearer" else b""


@web.middleware
async def _require_private_host(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Reject public host names: with DNS rebinding, any web page could otherwise read the model."""
    if _is_private_host(request.headers.get("Host", "localhost")) or request.path in PROBE_PATHS:
        return await handler(request)
    return build_json_error(
        "the Host header must be an IP address or a private name; set NEXTPAGE_TOKEN to allow any host name",
        403,
    )


@lru_cache(64)
def _is_private_host(host: str) -> bool:
    name = host.partition(":")[0].lower().rstrip(".")
    return "." not in name or name.endswith(_PRIVATE_SUFFIXES) or parse_ip_address(host) is not None
