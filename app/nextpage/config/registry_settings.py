"""How to connect to a schema registry."""

from typing import Self
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, FilePath, SecretStr, field_validator, model_validator


def is_http_url(url: str) -> bool:
    """Return whether `url` is an ASCII HTTP or HTTPS URL with a host, a valid port and no fragment."""
    try:
        parts = urlsplit(url)
        has_address = bool(parts.hostname) and parts.port != 0
    except ValueError:  # Its message may quote a part of a password.
        return False
    is_clean = url.isascii() and url.isprintable() and " " not in url and "#" not in url
    return parts.scheme in ("http", "https") and has_address and is_clean and "@" not in parts.path


class RegistrySettings(BaseModel, defer_build=True):
    schema_registry: SecretStr | None = Field(None, description="The URL of a Confluent-compatible registry.")
    schema_registry_username: str | None = Field(None, description="The registry's user or API key.")
    schema_registry_password: SecretStr | None = Field(None, description="Its password or API secret.")
    schema_registry_ca: FilePath | None = Field(None, description="A PEM file of the registry's private CA.")

    @field_validator("schema_registry")
    @classmethod
    def _validate_registry_url(cls, value: SecretStr | None) -> SecretStr | None:
        if value and not (is_http_url(url := value.get_secret_value()) and "?" not in url):
            raise ValueError(
                "give one URL, such as https://registry.internal:8081, and put credentials in "
                "NEXTPAGE_SCHEMA_REGISTRY_USERNAME and NEXTPAGE_SCHEMA_REGISTRY_PASSWORD"
            )
        return value

    @model_validator(mode="after")
    def _validate_registry_credentials(self) -> Self:
        if (self.schema_registry_username is None) != (self.schema_registry_password is None):
            raise ValueError(
                "set both NEXTPAGE_SCHEMA_REGISTRY_USERNAME and NEXTPAGE_SCHEMA_REGISTRY_PASSWORD"
            )
        if (self.schema_registry_username or self.schema_registry_ca) and not self.schema_registry:
            raise ValueError("a registry user or CA needs NEXTPAGE_SCHEMA_REGISTRY")
        return self
