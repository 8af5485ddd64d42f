"""The sources that fill the catalog."""

import re

from pydantic import BaseModel, Field, field_validator

from nextpage.config.traffic_options import CommaSeparated


class SitemapSettings(BaseModel, defer_build=True):
    sitemap: CommaSeparated = Field((), description="URLs of sitemaps or feeds that fill the catalog.")
    sitemap_interval: float = Field(60, gt=0, description="Seconds between their refreshes.")

    @field_validator("sitemap")
    @classmethod
    def _validate_urls(cls, urls: tuple[str, ...]) -> tuple[str, ...]:
        if not all(re.fullmatch(r"https?://[^\s/?#]\S*", url, re.IGNORECASE) for url in urls):
            raise ValueError(
                "expected comma-separated URLs, such as https://example.com/sitemap.xml; "
                "`nextpage catalog load` reads a file"
            )
        return urls
