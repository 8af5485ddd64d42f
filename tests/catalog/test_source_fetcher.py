"""Downloads of catalog sources, from local servers."""

import asyncio
import gzip
from base64 import b64encode

import pytest

from nextpage.catalog.record_collector import RecordCollector
from nextpage.errors import NextpageError
from nextpage.serving import source_fetcher
from tests.support.documents import DocumentServer, build_index, build_rss, build_sitemap


@pytest.fixture
def site():
    with DocumentServer() as server:
        yield server


@pytest.fixture
def other_site():
    with DocumentServer() as server:
        yield server
        assert server.requested_paths == []


def fetch_records(url):
    collector = RecordCollector()
    asyncio.run(source_fetcher.fetch_source(url, collector))
    return collector


def test_index_is_followed_once_and_only_within_its_origin(site, other_site):
    site.documents = {
        "/old": (301, {"Location": "/index"}, ""),
        "/index": build_index(
            f"{site.url}/a.gz", f"{other_site.url}/x", "/missing", "/nested", "/away", "file:///x"
        ),
        "/a.gz": (
            200,
            {"Content-Encoding": "gzip"},
            gzip.compress(gzip.compress(build_sitemap("<loc>/a</loc>").encode())),
        ),
        "/nested": build_index("/nested", "/a.gz", "/feed"),
        "/feed": build_rss("<link>/b</link>"),
        "/away": (302, {"Location": f"{other_site.url}/x"}, ""),
    }
    collector = fetch_records(f"{site.url}/old")
    assert [record.page for record in collector.records] == ["/a", f"{site.url}/b"]
    reasons = {error.line_number: error.reason for error in collector.errors}
    assert reasons.keys() == {3, 4, 6, 7}
    assert "status 404" in reasons.pop(4)
    assert all("another origin" in reason for reason in reasons.values())
    assert sorted(site.requested_paths) == sorted([*site.documents, "/missing"])


def test_external_dtd_is_not_fetched(site, other_site):
    site.documents = {
        "/feed": f'<!DOCTYPE rss SYSTEM "{other_site.url}/rss.dtd">{build_rss("<link>/a</link>")}'
    }
    assert len(fetch_records(f"{site.url}/feed").records) == 1


def test_credentials_are_sent_to_the_origin_and_never_reported(site):
    site.documents = {
        "/index": build_index(f"{site.url}/feed", "/missing"),
        "/feed": build_rss("<link>/a</link>"),
    }
    collector = fetch_records(f"{site.url.replace('//', '//ann:s3cret@')}/index")
    assert site.authorizations == [f"Basic {b64encode(b'ann:s3cret').decode()}"] * 3
    assert (len(collector.records), len(collector.errors)) == (1, 1)
    assert "s3cret" not in f"{collector.records}{collector.errors}"


@pytest.mark.parametrize(
    ("response", "expected_message"),
    [
        ((302, {"Location": "/source"}, ""), "limit of 5 redirects"),
        ((500, {}, ""), "status 500"),
        ((200, {"Content-Length": 100}, "/a\n/trunc"), "truncated"),
        ((200, {"Content-Encoding": "gzip"}, gzip.compress(b"/a\n" * 1000)), "exceeds the limit"),
    ],
    ids=lambda _: "",
)
def test_failed_download_names_the_url_and_the_cause(site, response, expected_message, monkeypatch):
    monkeypatch.setattr(source_fetcher, "MAX_SITEMAP_BYTES", 1000)
    site.documents = {"/source": response}
    with pytest.raises(NextpageError, match=f"{site.url}/source: .*{expected_message}"):
        fetch_records(f"{site.url}/source")
