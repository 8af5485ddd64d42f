"""How to connect to Kafka, and which topics to read and create."""

import re
from pathlib import Path
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator, model_validator

from nextpage.config.registry_settings import RegistrySettings, is_http_url
from nextpage.config.traffic_options import CommaSeparated

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,199}$"


class KafkaSettings(RegistrySettings, defer_build=True):
    kafka: str = Field("localhost:9092", description="Bootstrap servers, comma-separated.")
    kafka_security: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = Field(
        "PLAINTEXT", description="Kafka's security protocol."
    )
    kafka_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"] = Field(
        "PLAIN", description="The SASL mechanism."
    )
    kafka_username: str | None = Field(None, description="The SASL user, or the OAuth client ID.")
    kafka_password: SecretStr | None = Field(
        None, description="The SASL password, or the OAuth client secret."
    )
    kafka_ca: Path | None = Field(None, description="A PEM file of CA certificates, for a private CA.")
    kafka_cert: Path | None = Field(None, description="A PEM file of the client certificate, for mutual TLS.")
    kafka_key: Path | None = Field(None, description="A PEM file of its private key, if that is separate.")
    kafka_key_password: SecretStr | None = Field(None, description="The password of an encrypted key.")
    kafka_token_url: str | None = Field(None, description="The OAuth token endpoint, for OAUTHBEARER.")
    kafka_scope: str | None = Field(None, description="The OAuth scope to request.")
    kafka_extensions: CommaSeparated = Field((), description="OAUTHBEARER extensions, each `NAME=VALUE`.")
    kafka_compression: Literal["lz4", "gzip", "snappy", "zstd", "none"] = Field(
        "lz4", description="The codec of the records that nextpage produces."
    )
    kafka_session_timeout: int = Field(
        8,
        ge=1,
        le=3600,
        description="Seconds without a heartbeat before a worker's partitions are reassigned.",
    )
    topic: CommaSeparated = Field((), description="Existing topics of events, which are only read.")
    partitions: int = Field(6, ge=1, le=1024, description="Partitions of a new events or queries topic.")
    retention: float = Field(7 * 86400, ge=60, description="Seconds that new topics keep their records.")

    @field_validator("kafka_security", "kafka_mechanism", mode="before")
    @classmethod
    def _convert_to_upper_case(cls, value: str) -> str:
        return value.upper()

    @field_validator("kafka_compression", mode="before")
    @classmethod
    def _convert_to_lower_case(cls, value: str) -> str:
        return value.lower()

    @field_validator("kafka")
    @classmethod
    def _validate_servers(cls, value: str) -> str:
        servers = [server.strip() for server in value.split(",")]
        for server in servers:
            match = re.fullmatch(r"(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::(\d+))?", server)
            if not match or not 0 < int(match[1] or 9092) < 65536:
                raise ValueError("give host:port, such as localhost:9092, with commas between several")
        return ",".join(servers)

    @field_validator("topic")
    @classmethod
    def _validate_topic_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not all(re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name) for name in names):
            raise ValueError(
                "give topic names of letters, digits, '.', '_' and '-', with commas between several"
            )
        return tuple(dict.fromkeys(names))

    @field_validator("kafka_token_url")
    @classmethod
    def _validate_token_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        if not is_http_url(url) or "@" in urlsplit(url).netloc:
            raise ValueError("give a URL without credentials, such as https://login.example.com/oauth2/token")
        if urlsplit(url).scheme == "http" and urlsplit(url).hostname not in ("localhost", "127.0.0.1", "::1"):
            raise ValueError("give an https URL, because the client secret is sent to it")
        return url

    @field_validator("kafka_extensions")
    @classmethod
    def _validate_extensions(cls, extensions: tuple[str, ...]) -> tuple[str, ...]:
        if not all(re.fullmatch(r"(?!auth=)[A-Za-z]+=[ -~]+", extension) for extension in extensions):
            raise ValueError("give NAME=VALUE, such as logicalCluster=lkc-1, with commas between several")
        return extensions

    @field_validator("kafka_ca", "kafka_cert", "kafka_key")
    @classmethod
    def _validate_file(cls, value: Path | None) -> Path | None:
        if value and not value.is_file():
            raise ValueError(f"there is no file {value}")
        return value

    @model_validator(mode="after")
    def _validate_credentials(self) -> Self:
        uses_sasl, mechanism = self.kafka_security.startswith("SASL"), self.kafka_mechanism
        credential_flags = (self.kafka_username is not None, self.kafka_password is not None)
        if mechanism == "AWS_MSK_IAM":
            if self.kafka_security != "SASL_SSL":
                raise ValueError("AWS_MSK_IAM needs NEXTPAGE_KAFKA_SECURITY=SASL_SSL")
            if any(credential_flags):
                raise ValueError(
                    "AWS_MSK_IAM uses AWS credentials: unset NEXTPAGE_KAFKA_USERNAME and NEXTPAGE_KAFKA_PASSWORD"
                )
        elif uses_sasl and not all(credential_flags):
            raise ValueError("SASL needs NEXTPAGE_KAFKA_USERNAME and NEXTPAGE_KAFKA_PASSWORD")
        if any(credential_flags) and not uses_sasl:
            raise ValueError("a Kafka user needs NEXTPAGE_KAFKA_SECURITY=SASL_SSL or SASL_PLAINTEXT")
        if mechanism == "OAUTHBEARER" and not (uses_sasl and self.kafka_token_url):
            raise ValueError(
                "OAUTHBEARER needs NEXTPAGE_KAFKA_TOKEN_URL and NEXTPAGE_KAFKA_SECURITY=SASL_SSL"
            )
        for name in ("kafka_token_url", "kafka_scope", "kafka_extensions"):
            if getattr(self, name) and mechanism != "OAUTHBEARER":
                raise ValueError(f"NEXTPAGE_{name.upper()} needs NEXTPAGE_KAFKA_MECHANISM=OAUTHBEARER")
        return self

    @model_validator(mode="after")
    def _validate_tls_files(self) -> Self:
        for name in ("kafka_ca", "kafka_cert"):
            if getattr(self, name) and not self.kafka_security.endswith("SSL"):
                raise ValueError(f"NEXTPAGE_{name.upper()} needs NEXTPAGE_KAFKA_SECURITY=SSL or SASL_SSL")
        if (self.kafka_key or self.kafka_key_password) and not self.kafka_cert:
            raise ValueError("a private key needs its certificate in NEXTPAGE_KAFKA_CERT")
        return self
