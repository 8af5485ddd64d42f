"""Options that control how records become page views."""

from ipaddress import ip_network
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from nextpage.choices import DateOrder
from nextpage.urls.canonical import parse_origin_host


def _split_commas(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


CommaSeparated = Annotated[tuple[str, ...], BeforeValidator(_split_commas)]
"""A list, which may be given as a comma-separated string."""


class TrafficOptions(BaseModel):
    """How records become page views."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    site: CommaSeparated = Field((), description="The site's origins. Other hosts are skipped.")
    ignore: CommaSeparated = Field((), description="More patterns of pages never to store.")
    ignore_parameters: CommaSeparated = Field((), description="More query parameters to drop.")
    groups: CommaSeparated = Field((), description="Pages that count as one: `PATTERN` or `NAME=PATTERN`.")
    visitor_field: str | None = Field(None, description="The field that names the visitor.")
    page_field: str | None = Field(None, description="The field that names the page.")
    time_field: str | None = Field(None, description="The field that gives the time.")
    session_field: str | None = Field(None, description="The field that labels the session.")
    access_log_format: str | None = Field(None, description="An nginx or Apache log format string.")
    date_order: DateOrder | None = Field(None, description="How to read a date such as 01/02/2027.")
    trusted_proxies: CommaSeparated = Field(
        (), description="Addresses or networks whose X-Forwarded-For is trusted."
    )

    @field_validator("site")
    @classmethod
    def _validate_origins(cls, origins: tuple[str, ...]) -> tuple[str, ...]:
        for origin in origins:
            if not parse_origin_host(origin) or " " in origin or "*" in origin:
                raise ValueError("give origins, such as https://example.com, with commas between several")
        return origins

    @field_validator("trusted_proxies")
    @classmethod
    def _validate_networks(cls, networks: tuple[str, ...]) -> tuple[str, ...]:
        try:
            for network in networks:
                ip_network(network, strict=False)
        except ValueError:
            raise ValueError("give addresses or networks, such as 10.0.0.0/8, with commas between") from None
        return networks
