"""Builds the titled links of `GET /recommendations`."""

import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote

import msgspec
from aiohttp import web
from pydantic import BaseModel, Field, ValidationError

from nextpage.config.options import Options
from nextpage.errors import NextpageError, format_validation_error
from nextpage.predict.query import Prediction
from nextpage.urls.canonical import canonicalize_url, parse_origin_host
from nextpage.urls.page_normalizer import PageNormalizer
from nextpage.web.common.site_origins import SiteOrigins

MAX_LINK_COUNT = 50
MAX_CONDITION_COUNT = 10
MAX_CANDIDATE_COUNT = 200
EXTRA_PREDICTION_COUNT = 20
"""Predictions beyond `k`, which replace those that have no URL on the site."""

_FILE_EXTENSION = re.compile(r"\.(?:s?html?|php|aspx?|jsp)$", re.IGNORECASE)


class RecommendationQuery(BaseModel, defer_build=True):
    """The only fields of a query that the public port passes on."""

    k: int = Field(5, ge=1, le=MAX_LINK_COUNT)
    max_age: str | None = None
    where: list[str] = Field([], max_length=MAX_CONDITION_COUNT)
    candidates: list[str] = Field([], max_length=MAX_CANDIDATE_COUNT)

    @classmethod
    def from_request(cls, request: web.Request) -> RecommendationQuery:
        parameters = request.query
        fields: dict[str, Any] = {name: parameters[name] for name in ("k", "max_age") if parameters.get(name)}
        fields["where"] = list(filter(None, parameters.getall("where", [])))
        fields["candidates"] = parameters.getall("candidate", [])
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise NextpageError(format_validation_error(error)) from None

    def build_query(self, path: list[str]) -> dict[str, Any]:
        overrides = {"k": self.k + EXTRA_PREDICTION_COUNT, "path": path, "unseen": True, "in_catalog": True}
        return self.model_dump(exclude_defaults=True) | overrides


class Link(msgspec.Struct, gc=False):
    page: str
    url: str
    """An absolute HTTP or HTTPS URL on one of the site's origins."""
    title: str
    attributes: dict[str, Any]


class LinkBuilder:
    def __init__(self, options: Options, site: SiteOrigins) -> None:
        self._normalizer, self._site = PageNormalizer(options), site

    def build_links(self, predictions: Iterable[Prediction], origin: str) -> Iterator[Link]:
        """Yield a link for each prediction that has a URL on the site, for a document at `origin`."""
        for prediction in predictions:
            if url := self._resolve_url(prediction.page, origin):
                title = prediction.title or build_label(url)
                yield Link(prediction.page, url, title, prediction.attributes or {})

    def _resolve_url(self, page: str, origin: str) -> str | None:
        if self._normalizer.is_group_name(page):
            return None
        if page.startswith("/"):
            is_default_host = parse_origin_host(origin) == self._site.default_host
            return (origin if is_default_host else self._site.default_origin) + page
        # An HTTP URL is upgraded if the site is served only over HTTPS.
        return next(filter(self._site.match_origin, (page, page.replace("http:", "https:", 1))), None)


def build_label(url: str) -> str:
    """Return a label from the last path segment of `url`, or the host for the home page.

    >>> build_label("https://example.com/news/caf%C3%A9-opens_today.html?id=1")
    'Café opens today'
    """
    host, target = canonicalize_url(url)
    path = target.rpartition("#")[2].partition("?")[0]
    for segment in reversed(path.split("/")):
        name = _FILE_EXTENSION.sub("", unquote(segment))
        if name != "index" and (label := " ".join(re.sub(r"[-_\x00-\x1f]", " ", name).split())):
            return label[0].upper() + label[1:]
    return host
