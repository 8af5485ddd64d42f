"""The typed state of the page vocabulary. Each field declares its stored name."""

from msgspec import Struct, field

from nextpage.arrays import Stored


class VocabularyState(Struct, frozen=True):
    default_host: str = field(name="home")
    url_variants: Stored = field(name="spellings")
    page_stats: Stored = field(name="usage")
    primary_host: str | None = field(name="primary_host", default=None)
    locations: Stored | None = field(name="locations", default=None)
