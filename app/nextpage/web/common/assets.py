"""Serves the static files in the package."""

import gzip
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable

from aiohttp import web
from aiohttp.typedefs import Handler
from xxhash import xxh3_64_hexdigest

STATIC_DIRECTORY = files("nextpage.web") / "static"

_CONTENT_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_CONTENT_SECURITY_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; base-uri 'none'; frame-ancestors 'none'"
)


def build_asset_handler(file: Traversable, cache_control: str = "no-cache") -> Handler:
    """Return a handler that reads and compresses `file` on the first request."""
    content_type = _CONTENT_TYPES[file.name.rpartition(".")[2]]

    @cache
    def load_asset() -> tuple[bytes, bytes, str]:
        content = file.read_bytes()
        return content, gzip.compress(content, 6), f'W/"{xxh3_64_hexdigest(content)}"'

    async def handle_request(request: web.Request) -> web.Response:
        body, compressed_body, etag = load_asset()
        headers = {"Cache-Control": cache_control, "ETag": etag, "Vary": "Accept-Encoding"}
        if content_type == "text/html":
            headers["Content-Security-Policy"] = _CONTENT_SECURITY_POLICY
        if request.headers.get("If-None-Match") == etag:
            return web.Response(status=304, headers=headers)
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            body, headers["Content-Encoding"] = compressed_body, "gzip"
        return web.Response(body=body, headers=headers, content_type=content_type, charset="utf-8")

    return handle_request
