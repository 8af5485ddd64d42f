"""Blocking JSON requests to the services beside Kafka: a schema registry and an OAuth token endpoint."""

import ssl
from base64 import b64encode
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import orjson

from nextpage.errors import NextpageError

MAX_RESPONSE_BYTES = 16 << 20
_TIMEOUT_S = 5


def load_ca_file(context: ssl.SSLContext, path: Path | None, setting_name: str) -> ssl.SSLContext:
    """Make `context` trust the certificates in `path`, or the system's if that is None. Returns `context`."""
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # `path` may hold only an intermediate CA.
    try:
        context.load_verify_locations(path) if path else context.load_default_certs()
    except ssl.SSLError:
        raise NextpageError(f"{setting_name}: {path} contains no PEM certificate") from None
    except OSError as error:
        raise NextpageError(f"{setting_name}: cannot read {path}: {error.strerror}") from None
    return context


def request_json(
    url: str, credentials: tuple[str, str] | None, ssl_context: ssl.SSLContext, form: bytes | None = None
) -> tuple[int, dict[str, Any]]:
    """Return the status code and the JSON object of the response, which is empty if the body is not one.

    `credentials` are for Basic authentication. Raises `ConnectionError`, whose message completes a sentence
    about the server, if there is no response.
    """
    request = Request(url, form, {"Accept": "application/json", "User-Agent": "nextpage"})
    if credentials:
        request.add_unredirected_header(
            "Authorization", f"Basic {b64encode(':'.join(credentials).encode()).decode()}"
        )
    try:
        try:
            response = urlopen(request, timeout=_TIMEOUT_S, context=ssl_context)
        except HTTPError as error_response:
            response = error_response
        with response:
            body = response.read(MAX_RESPONSE_BYTES)
    except (OSError, HTTPException) as error:
        if isinstance(cause := getattr(error, "reason", None), ssl.SSLCertVerificationError):
            raise ConnectionError(f"has a certificate that is not trusted ({cause.verify_message})") from None
        raise ConnectionError("cannot be reached") from None
    try:
        fields = orjson.loads(body)
    except orjson.JSONDecodeError:
        fields = {}
    return response.status, fields if isinstance(fields, dict) else {}
