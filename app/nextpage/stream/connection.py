"""The options of a Kafka connection, and the translation of its errors."""

import asyncio
import re
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiokafka import conn, errors
from aiokafka.protocol.admin import SaslAuthenticateRequest

from nextpage.config.kafka_settings import KafkaSettings
from nextpage.errors import NextpageError, UnavailableError
from nextpage.stream.http_client import load_ca_file
from nextpage.stream.oauth import TokenError, get_token_provider

_REQUEST_TIMEOUT_S = 10
AUTHORIZATION_ERRORS = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.ClusterAuthorizationFailedError,
)
_CREDENTIAL_HINTS = {
    "OAUTHBEARER": "NEXTPAGE_KAFKA_TOKEN_URL, NEXTPAGE_KAFKA_SCOPE and NEXTPAGE_KAFKA_EXTENSIONS",
    "AWS_MSK_IAM": "that the AWS identity is allowed kafka-cluster:Connect",
}
_CERTIFICATE_ALERT = re.compile(r"_ALERT_(\w*CERTIFICATE\w*|UNKNOWN_CA)")


class UnsupportedCompressionTypeError(errors.BrokerResponseError):  # type: ignore[misc]
    """Missing from aiokafka, which would report it as an unknown error."""

    errno = 76
    message = "UNSUPPORTED_COMPRESSION_TYPE"


errors.kafka_errors.setdefault(UnsupportedCompressionTypeError.errno, UnsupportedCompressionTypeError)


class _ExpiringConnection(conn.AIOKafkaConnection):  # type: ignore[misc]
    """Closes between requests after half of its SASL session's lifetime, so that the client opens a new one.

    aiokafka cannot re-authenticate (KIP-368), and a broker drops the first request after a session expires.
    """

    _renew_at = float("inf")

    def send(self, request: Any, expect_response: bool = True) -> Any:
        response = super().send(request, expect_response)
        return self._read_lifetime(response) if isinstance(request, SaslAuthenticateRequest) else response

    async def _read_lifetime(self, pending_response: Any) -> Any:
        response = await pending_response
        if (lifetime_ms := getattr(response, "session_lifetime_ms", 0)) > 0:
            self._renew_at = time.monotonic() + lifetime_ms / 2000
        return response

    def connected(self) -> bool:
        if time.monotonic() > self._renew_at and not self._requests:
            self.close(conn.CloseReason.IDLE_DROP)
        return bool(super().connected())


class _ClientContext(ssl.SSLContext):
    """Reads the client certificate for each connection, so that a renewed one needs no restart."""

    settings: KafkaSettings

    def load_client_certificate(self) -> None:
        if certificate_path := self.settings.kafka_cert:
            # Without a password argument, OpenSSL would prompt on the terminal.
            password = self.settings.kafka_key_password
            self.load_cert_chain(
                certificate_path, self.settings.kafka_key, password.get_secret_value() if password else ""
            )

    def wrap_bio(self, *arguments: Any, **options: Any) -> ssl.SSLObject:
        with suppress(OSError):  # The files are being replaced, and a later connection reads them again.
            self.load_client_certificate()
        return super().wrap_bio(*arguments, **options)


def _build_ssl_context(settings: KafkaSettings) -> ssl.SSLContext:
    context = _ClientContext(ssl.PROTOCOL_TLS_CLIENT)
    context.settings = settings
    try:
        context.load_client_certificate()
    except OSError:
        raise NextpageError(
            f"NEXTPAGE_KAFKA_CERT: {settings.kafka_cert} is not a readable PEM certificate with a matching key: "
            "check it, NEXTPAGE_KAFKA_KEY and NEXTPAGE_KAFKA_KEY_PASSWORD"
        ) from None
    return load_ca_file(context, settings.kafka_ca, "NEXTPAGE_KAFKA_CA")


def build_connection_options(settings: KafkaSettings) -> dict[str, Any]:
    options: dict[str, Any] = {
        "client_id": "nextpage",
        "security_protocol": settings.kafka_security,
        "request_timeout_ms": _REQUEST_TIMEOUT_S * 1000,
        "connections_max_idle_ms": 180_000,  # Azure silently drops a connection that is idle for 240 s.
    }
    if settings.kafka_security.endswith("SSL"):
        options["ssl_context"] = _build_ssl_context(settings)
    if settings.kafka_security.startswith("SASL"):
        conn.AIOKafkaConnection = _ExpiringConnection
    if settings.kafka_mechanism in ("OAUTHBEARER", "AWS_MSK_IAM"):
        options["sasl_mechanism"] = "OAUTHBEARER"
        options["sasl_oauth_token_provider"] = get_token_provider(settings)
    elif settings.kafka_password:
        options["sasl_mechanism"] = settings.kafka_mechanism
        options["sasl_plain_username"] = settings.kafka_username
        options["sasl_plain_password"] = settings.kafka_password.get_secret_value()
    return options


@asynccontextmanager
async def translate_errors(
    settings: KafkaSettings, timeout_s: float | None = _REQUEST_TIMEOUT_S
) -> AsyncIterator[None]:
    """Limit the block to `timeout_s`, and translate aiokafka's exceptions to one-line errors.

    Authentication, authorization and certificate failures raise `NextpageError`, which is fatal.
    All others raise `UnavailableError`, which callers retry.
    """
    location = f"Kafka at {settings.kafka}"
    try:
        async with asyncio.timeout(timeout_s):
            yield
    except AUTHORIZATION_ERRORS as error:
        raise NextpageError(
            f"{location} denied access ({error}): grant the ACL permissions that `nextpage topics` lists"
        ) from None
    except errors.AuthenticationFailedError, errors.SaslAuthenticationFailed:
        hint = _CREDENTIAL_HINTS.get(
            settings.kafka_mechanism, "NEXTPAGE_KAFKA_USERNAME and NEXTPAGE_KAFKA_PASSWORD"
        )
        raise NextpageError(f"{location} refused the credentials: check {hint}") from None
    except TokenError as error:
        raise type(error.args[0])(str(error.args[0])) from None
    except errors.UnsupportedForMessageFormatError, UnsupportedCompressionTypeError:
        raise NextpageError(
            f"{location} refused records with {settings.kafka_compression} compression: "
            "set NEXTPAGE_KAFKA_COMPRESSION to gzip or none"
        ) from None
    except errors.UnsupportedSaslMechanismError, errors.IllegalSaslStateError:
        raise NextpageError(
            f"{location} does not support {settings.kafka_mechanism}: "
            "check NEXTPAGE_KAFKA_MECHANISM and NEXTPAGE_KAFKA_SECURITY"
        ) from None
    except ssl.SSLCertVerificationError as error:
        raise NextpageError(
            f"{location} has a certificate that is not trusted ({error.verify_message}): set NEXTPAGE_KAFKA_CA"
        ) from None
    except (
        OSError,
        errors.KafkaConnectionError,
        errors.NodeNotReadyError,
        errors.RequestTimedOutError,
    ) as error:
        if alert := _CERTIFICATE_ALERT.search(f"{error} {error.__cause__}"):
            raise NextpageError(
                f"{location} refused the client certificate ({alert[1].lower()}): check NEXTPAGE_KAFKA_CERT"
            ) from None
        raise UnavailableError(
            f"{location} cannot be reached: start it, or check NEXTPAGE_KAFKA and NEXTPAGE_KAFKA_SECURITY"
        ) from None
    except errors.KafkaError as error:
        raise UnavailableError(f"{location} returned an error: {str(error)[:200]}") from None
