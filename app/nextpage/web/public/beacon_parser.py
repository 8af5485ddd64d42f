"""Converts a browser's beacon to an event without sensitive data."""

import re
from functools import lru_cache
from hashlib import blake2b
from typing import Annotated, NamedTuple, Self

import orjson
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from nextpage.config.settings import Settings
from nextpage.errors import NextpageError, format_validation_error
from nextpage.ingest.bots import is_bot
from nextpage.limits import MAX_PAGE_CHARS
from nextpage.outcome import Outcome
from nextpage.urls.page_normalizer import PageNormalizer
from nextpage.urls.redaction import contains_sensitive_data
from nextpage.web.common.site_origins import SiteOrigins
from nextpage.web.measurement.counters import Measurement

PLACEHOLDER_EVENTS = {
    Outcome.ASSET: b'{"visitor":"web","page":"/skipped.png"}',
    Outcome.BOT: b'{"visitor":"web","page":"/","user_agent":"bot"}',
    Outcome.IGNORED: b'{"visitor":"web","page":"/reset-password"}',
    Outcome.OTHER_SITE: b'{"visitor":"web","page":"https://other.invalid/"}',
    Outcome.SPECULATIVE: b'{"remote_addr":"web","url":"/","sec_purpose":"prefetch"}',
}
"""Stored instead of a skipped page view, so that the status counts it but none of its data is retained."""

_MAX_USER_AGENT_CHARS = 600
_SCRIPT_SCHEME = re.compile("(?:javascript|vbscript|data):", re.IGNORECASE)
_is_bot_cached = lru_cache(4096)(is_bot)


class MeasurementBeacon(BaseModel):
    """Measurements that a browser sends without a page view, as when the page is closed."""

    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)

    visitor: Annotated[str, StringConstraints(min_length=1, max_length=128)]
    measurement: Measurement | None = None

    @classmethod
    def parse(cls, body: bytes) -> Self:
        """Raises `NextpageError` if `body` is invalid."""
        try:
            return cls.model_validate_json(body)
        except ValidationError as error:
            raise NextpageError(format_validation_error(error)) from None


class Beacon(MeasurementBeacon):
    """A page view sent by a browser. Other fields, such as `time`, are ignored."""

    page: str
    referrer: str | None = None
    sequence: int | None = Field(None, ge=0, lt=2**31)
    new_tab: bool = False


class RequestMetadata(NamedTuple):
    """The request metadata of a beacon."""

    origin: str
    client_ip: str
    user_agent: str
    purpose: str
    same_origin_referrer: str
    """The Referer header if the request is same-origin, which is the page's URL under its Referrer-Policy."""

    def get_skip_outcome(self) -> Outcome | None:
        if "prefetch" in self.purpose or "prerender" in self.purpose:
            return Outcome.SPECULATIVE
        return Outcome.BOT if _is_bot_cached(self.user_agent[:_MAX_USER_AGENT_CHARS]) else None


class EncodedEvent(NamedTuple):
    key: bytes
    value: bytes
    outcome: Outcome


class BeaconParser:
    def __init__(self, settings: Settings, site: SiteOrigins) -> None:
        self._normalizer = PageNormalizer(settings)
        self._site = site

    def encode_event(
        self, beacon: Beacon, metadata: RequestMetadata, now_us: int, address_key: bytes
    ) -> EncodedEvent:
        """Return the event to store. Raises `NextpageError` if `beacon.page` is invalid."""
        key = blake2b(address_key).digest()
        visitor = (
            _hash_text(beacon.visitor, key, 12) if contains_sensitive_data(beacon.visitor) else beacon.visitor
        )
        page = self._normalize_page(beacon.page, metadata)
        if isinstance(page, Outcome):
            return EncodedEvent(visitor.encode(), PLACEHOLDER_EVENTS[page], page)
        # A 3-byte hash is enough to count and limit IP addresses, and too short to identify one.
        fields = {
            "visitor": visitor,
            "page": page,
            "time": now_us,
            "address_hash": _hash_text(metadata.client_ip, key, 3),
        }
        if beacon.sequence is not None:
            fields["sequence"] = beacon.sequence
        if referrer := self._normalize_referrer(beacon, metadata):
            fields |= {"referrer": referrer, "new_tab": beacon.new_tab}
        return EncodedEvent(visitor.encode(), orjson.dumps(fields), Outcome.VIEW)

    def _normalize_page(self, page: str, metadata: RequestMetadata) -> str | Outcome:
        normalized = self._normalizer.normalize_page(self._site.resolve_page(page, metadata.origin))
        if isinstance(normalized, Outcome) and normalized.is_rejected:
            raise NextpageError(f"page: expected a path or a URL of at most {MAX_PAGE_CHARS} characters")
        return metadata.get_skip_outcome() or (
            Outcome.OTHER_SITE if _SCRIPT_SCHEME.match(page) else normalized
        )

    def _normalize_referrer(self, beacon: Beacon, metadata: RequestMetadata) -> str | None:
        """Return the redacted referrer, as a path if it is on the page's origin, or None if it is unusable."""
        if not beacon.referrer or _SCRIPT_SCHEME.match(beacon.referrer):
            return None
        root_url = metadata.origin + "/"
        # The request's own Referer header shows whether the site's policy truncates referrers to the origin.
        if beacon.referrer == metadata.same_origin_referrer == root_url and beacon.page != "/":
            return None
        referrer = self._normalizer.normalize_page(self._site.resolve_page(beacon.referrer, metadata.origin))
        if isinstance(referrer, Outcome):
            return None
        has_plain_path = referrer.startswith(root_url) and not referrer.startswith(root_url + "/")
        return referrer.removeprefix(metadata.origin) if has_plain_path else referrer


def _hash_text(text: str, key: bytes, byte_count: int) -> str:
    return blake2b(text.encode(), key=key, digest_size=byte_count).hexdigest()
