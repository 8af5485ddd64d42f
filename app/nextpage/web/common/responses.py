"""JSON responses, and the middleware that converts exceptions to them."""

from typing import Any, NotRequired, TypedDict

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from nextpage.errors import NextpageError, UnavailableError


class ErrorBody(TypedDict):
    """`error` is one line that names the cause. For a prediction query, `id` is the query's id."""

    error: str
    id: NotRequired[str | int | None]


def build_json_response(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    """Serialize `value`. A `bytes` value is sent unchanged, as already encoded JSON."""
    body = value if isinstance(value, bytes) else orjson.dumps(value)
    return web.Response(body=body, status=status, headers=headers, content_type="application/json")


def build_json_error(message: str, status: int, headers: dict[str, str] | None = None) -> web.Response:
    return build_json_response(ErrorBody(error=message), status, headers)


def get_http_status(error: NextpageError) -> int:
    return 503 if isinstance(error, UnavailableError) else 400


@web.middleware
async def handle_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except NextpageError as error:
        return build_json_error(str(error), get_http_status(error))
    except web.HTTPClientError as error:
        headers = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else None
        return build_json_error(error.text or error.reason, error.status, headers)
    except ConnectionError, web.RequestPayloadError:
        return build_json_error("the request body is truncated or malformed", 400)
