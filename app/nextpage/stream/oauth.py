"""Tokens for SASL/OAUTHBEARER, from OAuth client credentials or from AWS credentials."""

import asyncio
import os
import re
import ssl
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import quote_plus, urlencode

from aiokafka import conn
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError
from cachetools import LRUCache, cached

from nextpage.config.kafka_settings import KafkaSettings
from nextpage.errors import NextpageError, UnavailableError
from nextpage.stream.http_client import load_ca_file, request_json

_DEFAULT_LIFETIME_S = 60
"""Assumed if a token endpoint omits `expires_in`."""
_RETRY_DELAY_S = 1
_MSK_REGION = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com")


class TokenError(KafkaConnectionError):  # type: ignore[misc]
    """Carries a `NextpageError` through aiokafka, whose background tasks survive only a connection error."""


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Caches a token for half of its lifetime. The clients of all threads share one instance.

    `fetch_token` blocks, and returns a token and its lifetime in seconds.
    """

    def __init__(self, fetch_token: Callable[[], tuple[str, float]], extensions: dict[str, str]) -> None:
        self._fetch_token, self._extensions = fetch_token, extensions
        self._lock = threading.Lock()
        self._token, self._error = "", NextpageError()
        self._refresh_at = self._expires_at = 0.0

    async def token(self) -> str:
        return await asyncio.to_thread(self._get_token)

    def extensions(self) -> dict[str, str]:
        return self._extensions

    def _get_token(self) -> str:
        with self._lock:
            if (now := time.time()) >= self._refresh_at:
                try:
                    self._token, lifetime_s = self._fetch_token()
                except NextpageError as error:
                    self._error, self._refresh_at = error, time.time() + _RETRY_DELAY_S
                else:
                    self._refresh_at, self._expires_at = now + lifetime_s / 2, now + lifetime_s
                    return self._token
            if now >= self._expires_at:
                raise TokenError(self._error)
            return self._token


class _OAuthAuthenticator(conn.OAuthAuthenticator):  # type: ignore[misc]
    async def step(self, payload: bytes | None) -> Any:
        """Acknowledge an error challenge as RFC 7628 requires, so that the broker reports the failure.

        aiokafka takes the challenge for a success, and then sees only a closed connection.
        """
        return (b"\x01", True) if payload else await super().step(payload)


@cached(LRUCache(4), key=lambda settings: repr(settings) + repr(_get_client_credentials(settings)))
def get_token_provider(settings: KafkaSettings) -> TokenProvider:
    conn.OAuthAuthenticator = _OAuthAuthenticator
    if settings.kafka_mechanism == "AWS_MSK_IAM":
        return TokenProvider(partial(_sign_msk_token, find_msk_region(settings.kafka)), {})
    extensions = dict(extension.split("=", 1) for extension in settings.kafka_extensions)
    return TokenProvider(partial(_request_token, settings), extensions)


def _get_client_credentials(settings: KafkaSettings) -> tuple[str, str]:
    """Return the client ID and secret, form-encoded as RFC 6749 requires for Basic authentication."""
    secret = settings.kafka_password.get_secret_value() if settings.kafka_password else ""
    return quote_plus(settings.kafka_username or ""), quote_plus(secret)


def _request_token(settings: KafkaSettings) -> tuple[str, float]:
    url = settings.kafka_token_url or ""
    location = f"The token endpoint {url.partition('?')[0]}"
    form = {"grant_type": "client_credentials"} | (
        {"scope": settings.kafka_scope} if settings.kafka_scope else {}
    )
    ssl_context = ssl.create_default_context()
    if settings.kafka_ca:
        load_ca_file(ssl_context, settings.kafka_ca, "NEXTPAGE_KAFKA_CA")
    try:
        status_code, fields = request_json(
            url, _get_client_credentials(settings), ssl_context, urlencode(form).encode()
        )
    except ConnectionError as error:
        raise UnavailableError(f"{location} {error}: check NEXTPAGE_KAFKA_TOKEN_URL") from None
    if status_code == 200 and isinstance(token := fields.get("access_token"), str):
        expires_in = str(fields.get("expires_in"))  # Some servers send a string.
        return token, float(expires_in) if re.fullmatch(
            r"[0-9]+(\.[0-9]+)?", expires_in
        ) else _DEFAULT_LIFETIME_S
    if status_code in (400, 401, 403):
        # Only the error code is shown, because a description may quote the request.
        code = fields["error"] if re.fullmatch(r"[a-z_]{1,40}", str(fields.get("error"))) else status_code
        raise NextpageError(
            f"{location} refused the request ({code}): "
            "check NEXTPAGE_KAFKA_USERNAME, NEXTPAGE_KAFKA_PASSWORD and NEXTPAGE_KAFKA_SCOPE"
        )
    raise UnavailableError(
        f"{location} returned HTTP {status_code} without a token: check NEXTPAGE_KAFKA_TOKEN_URL"
    )


def find_msk_region(servers: str) -> str:
    """Return the AWS region in the host names of `servers`, or else the one in the environment."""
    match = _MSK_REGION.search(servers)
    if region := match[1] if match else os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"):
        return region
    raise NextpageError("AWS_MSK_IAM needs AWS_REGION, because NEXTPAGE_KAFKA has no MSK host name")


def _sign_msk_token(region: str) -> tuple[str, float]:
    try:
        from aws_msk_iam_sasl_signer.MSKAuthTokenProvider import generate_auth_token
    except ImportError:
        raise NextpageError("AWS_MSK_IAM needs the msk extra: pip install 'nextpage[msk]'") from None
    try:
        token, _ = generate_auth_token(region)
    except AttributeError:  # The signer dereferences the None that botocore returns.
        raise UnavailableError(
            "AWS_MSK_IAM found no AWS credentials: attach a role, or set AWS_PROFILE"
        ) from None
    except Exception as error:  # Each of botocore's credential providers has its own errors.
        raise UnavailableError(
            f"AWS_MSK_IAM could not load AWS credentials ({type(error).__name__})"
        ) from None
    # A token is valid for 15 minutes, but only while the role's temporary credentials are.
    return token, _DEFAULT_LIFETIME_S
