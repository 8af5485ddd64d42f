"""Downloads a catalog source. Redirects and sitemap indexes are followed only within its origin."""

import asyncio
from collections import deque
from io import BytesIO

import aiohttp
from yarl import URL

from nextpage.catalog.record_collector import RecordCollector, RowError
from nextpage.errors import NextpageError
from nextpage.ingest.files.chunks import read_stream_chunks
from nextpage.ingest.files.errors import UnreadableFileError
from nextpage.limits import MAX_SITEMAP_BYTES

MAX_REDIRECTS = 5
MAX_DOCUMENTS = 50_000
"""The most sitemaps under one source, which is the sitemap protocol's limit for an index."""
_TIMEOUT = aiohttp.ClientTimeout(total=120, connect=10, sock_read=30)
_REDIRECT_STATUSES = (301, 302, 303, 307, 308)


async def fetch_source(source_url: str, collector: RecordCollector) -> None:
    """Add the records at `source_url` to `collector`. Raises `NextpageError` if that document is unreadable.

    An unreadable sitemap under an index is added as an error, at its line of the index.
    """
    root_url = _parse_url(source_url)
    pending, seen_urls = deque([(root_url, "", 0)]), {root_url}
    async with aiohttp.ClientSession(
        timeout=_TIMEOUT,
        headers={"User-Agent": "nextpage"},
        cookie_jar=aiohttp.DummyCookieJar(),
        trust_env=True,
    ) as session:
        while pending:
            url, index_name, index_line_number = pending.popleft()
            name = _format_url(url)
            try:
                final_url, content = await _download_document(session, url)
                chunks = read_stream_chunks(BytesIO(content), lambda _: None)
                children = await asyncio.to_thread(
                    collector.add_document, name, chunks, _format_url(final_url)
                )
            except UnreadableFileError as error:
                if not index_name:
                    raise NextpageError(f"{name}: {error}") from None
                collector.add_error(RowError(index_name, index_line_number, f"{name}: {error}"))
                continue
            for line_number, location in children:
                try:
                    child_url = _resolve_same_origin(final_url, location)
                except UnreadableFileError as error:
                    collector.add_error(RowError(name, line_number, str(error)))
                    continue
                if child_url not in seen_urls:
                    seen_urls.add(child_url)
                    pending.append((child_url, name, line_number))
            if len(seen_urls) > MAX_DOCUMENTS + 1:
                raise NextpageError(f"{name}: the index exceeds the limit of {MAX_DOCUMENTS:,} sitemaps")


async def _download_document(session: aiohttp.ClientSession, url: URL) -> tuple[URL, bytes]:
    """Return the URL after redirects, and the response body."""
    try:
        for _ in range(MAX_REDIRECTS + 1):
            async with session.get(url, allow_redirects=False) as response:
                if response.status in _REDIRECT_STATUSES and "Location" in response.headers:
                    url = _resolve_same_origin(url, response.headers["Location"])
                elif response.status == 200:
                    return url, await _read_body(response)
                else:
                    raise UnreadableFileError(f"the server responded with HTTP status {response.status}")
    except TimeoutError:
        raise UnreadableFileError("the request timed out") from None
    except aiohttp.ClientConnectorError as error:
        raise UnreadableFileError(f"cannot connect: {error.os_error}") from None
    except (aiohttp.ClientError, UnicodeError) as error:
        raise UnreadableFileError(f"the response is truncated or invalid ({type(error).__name__})") from None
    raise UnreadableFileError(f"exceeds the limit of {MAX_REDIRECTS} redirects")


async def _read_body(response: aiohttp.ClientResponse) -> bytes:
    body = BytesIO()
    async for chunk in response.content.iter_any():
        body.write(chunk)
        if max(body.tell(), response.content_length or 0) > MAX_SITEMAP_BYTES:
            raise UnreadableFileError(f"the response exceeds the limit of {MAX_SITEMAP_BYTES >> 20} MB")
    return body.getvalue()


def _parse_url(text: str) -> URL:
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.raw_host:
        raise NextpageError("expected a URL such as https://example.com/sitemap.xml")
    return url


def _resolve_same_origin(base_url: URL, location: str) -> URL:
    """Resolve `location`, and give it the credentials of `base_url`. Raises if its origin differs."""
    try:
        url = base_url.join(URL(location))
    except ValueError:
        raise UnreadableFileError(f"{location[:200]!r} is not a valid URL") from None
    if (url.scheme, url.raw_host, url.port) != (base_url.scheme, base_url.raw_host, base_url.port):
        raise UnreadableFileError(
            f"refers to {_format_url(url)[:200]}, which is on another origin; give that URL itself to load it"
        )
    return url.with_user(base_url.user).with_password(base_url.password).with_fragment(None)


def _format_url(url: URL) -> str:
    """Return `url` without its credentials."""
    return str(url.with_user(None) if url.raw_host else url)
