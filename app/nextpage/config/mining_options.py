"""Options that control mining."""

from typing import Any
from zoneinfo import ZoneInfo

from pydantic import Field, field_validator

from nextpage.config.session_options import SessionOptions

MAX_BUDGETS: dict[str, Any] = {"max_rules": 1 << 40, "max_pages": 8_000_000}
"""Budgets under which nothing is evicted."""


class MiningOptions(SessionOptions):
    """What is counted, how it decays, and how much is kept."""

    record_length: int = Field(17, ge=2, le=64, description="Kim's P: the most pages in a record.")
    half_life: float = Field(
        7 * 86400, ge=0, description="Seconds of event time in which a score halves. 0 disables decay."
    )
    max_rules: int = Field(9_000_000, ge=1000, description="The budget of stored counts, of all kinds.")
    max_pages: int = Field(
        300_000,
        ge=100,
        le=MAX_BUDGETS["max_pages"],
        description="The budget of pages. A URL counts once per 200 bytes.",
    )
    keep_days: int = Field(35, ge=0, description="How many days can be analyzed, including the newest.")
    timezone: str = Field("UTC", description="The IANA time zone in which a day starts at midnight.")
    max_day_bytes: int = Field(
        128 << 20, ge=1 << 20, description="The budget of all stored days, in bytes. The oldest go first."
    )

    @field_validator("timezone")
    @classmethod
    def _check_timezone(cls, name: str) -> str:
        try:
            return name if name == "UTC" else ZoneInfo(name).key
        except KeyError, ValueError, OSError:
            raise ValueError("expected an IANA time zone, such as Europe/Berlin") from None
