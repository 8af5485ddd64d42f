"""Catalog rows from JSON, CSV, sitemaps and feeds."""

import gzip
import json
from io import BytesIO

import pytest

from nextpage.catalog.record_collector import RecordCollector
from nextpage.errors import NextpageError
from nextpage.ingest.catalog_sources import feeds, format_detection
from nextpage.ingest.files.chunks import read_stream_chunks
from tests.support.documents import build_news_entry, build_rss, build_sitemap

PUBLISHED = "2027-01-02T10:00:00Z"
RECORDS = [
    {
        "page": "/a",
        "title": 'Café, "<b>"',
        "published": PUBLISHED,
        "attributes": {"tags": ["x", "y"], "type": "v"},
    },
    {"page": "/b", "removed": True},
]
JSON_LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
CSV = f'page,title,published,tags,type,removed\n/a,"Café, ""<b>""",{PUBLISHED},"x, y",v,\n/b,,,,,true\n'


def collect_records(content, url=""):
    collector = RecordCollector()
    stream = BytesIO(content.encode() if isinstance(content, str) else content)
    collector.add_document("input", read_stream_chunks(stream, lambda _: None), url)
    return collector


def read_records(content, url=""):
    collector = collect_records(content, url)
    assert collector.errors == []
    return [record.to_dict() for record in collector.records]


@pytest.mark.parametrize(
    "content",
    [
        JSON_LINES,
        JSON_LINES.encode("utf-16"),
        gzip.compress(JSON_LINES.encode("utf-8-sig")),
        json.dumps(RECORDS, indent=2),
        JSON_LINES.replace("\n", ",\n"),
        CSV,
        CSV.replace("\n", "\r\n").encode("cp1252"),
        f"Exported pages\n\n{CSV},,,,,\n".encode("utf-16"),
        'URL;Title;Published At;attributes;Removed\n/a;Café, "<b>";2.1.2027 10:00;'
        '"{""tags"":[""x"",""y""],""type"":""v""}";FALSE\n/b;;;;1\n',
    ],
    ids=lambda _: "",
)
def test_table_and_json_variants_give_the_same_complete_records(content):
    assert read_records(content) == RECORDS
    assert not collect_records(content).is_partial


def test_csv_date_order_is_inferred_or_reported_as_ambiguous():
    records = read_records("page,date\n/a,01/02/2027\n/b,13/02/2027\n")
    assert [record["published"][:10] for record in records] == ["2027-02-01", "2027-02-13"]
    assert "ambiguous" in collect_records("page,date\n/a,01/02/2027\n").errors[0].reason


@pytest.mark.parametrize("content", ["page\n/a\n/b\n", "/a\n\n/b\n"])
def test_list_of_pages_needs_no_delimiter(content):
    assert read_records(content) == [{"page": "/a"}, {"page": "/b"}]


@pytest.mark.parametrize(
    ("content", "expected_lines"),
    [
        ('{"page":"/a"}\n{"page":\n\n[1]\n{"page":"/x","published":"soon"}\n{}\n{"page":"/b"}', [2, 4, 5, 6]),
        (b'{"page":"/a"}\n{"page":"/x","title":"\xe9"}\n{"page":"/b"}', [2]),
        (
            'page,title,removed\n/a,"two\nlines",\n/x,"open,\n/x,1,,3\n,No page,\n/x,,maybe\n/b,,\n',
            [4, 5, 6, 7],
        ),
        ("page,price\n/a,1\n/b,2\nTotal,3\n", [4]),
        (build_sitemap("<loc>/a</loc>", "", build_news_entry("/x", "X", "soon"), "<loc>/b</loc>"), [4, 5]),
        (build_sitemap("<loc>/a</loc>", "<loc>/x?a=1&b=2</loc>", "<loc>/x</lo>", "<loc>/b</loc>"), [4, 5]),
        (build_sitemap("<loc>/a</loc>", "<loc>/x?a&b</loc>", "<loc>/b</loc>").replace("\n", ""), [1]),
        (build_sitemap("<loc>/a</loc>", "<loc>/b</loc>", "<loc>/truncated</loc>")[:-28], [5]),
        (
            build_rss(
                "<link>/a</link>",
                "<guid>17</guid>",
                "<link>/x</link><pubDate>soon</pubDate>",
                "<link>/b</link>",
            ),
            [3, 4],
        ),
    ],
    ids=lambda _: "",
)
def test_invalid_row_is_reported_with_its_line_and_others_are_kept(content, expected_lines):
    collector = collect_records(content)
    assert [record.page for record in collector.records] == ["/a", "/b"]
    assert [error.line_number for error in collector.errors] == expected_lines


def test_line_numbers_above_16_bits_are_exact():
    content = build_sitemap("\n" * 70_000 + "<loc>/a</loc>", "<lastmod>2027</lastmod>")
    assert [error.line_number for error in collect_records(content).errors] == [70_004]


def test_sitemap_extensions_give_title_time_and_attributes():
    content = build_sitemap(
        """<loc> https://example.com/a?x=1&amp;y=2 </loc><lastmod>2027-01-05</lastmod>
        <image:image><image:loc>https://example.com/a.jpg</image:loc><image:title>Photo</image:title></image:image>
        <news:news><news:publication><news:name>Times</news:name><news:language>en</news:language></news:publication>
        <news:publication_date>2027-01-02T11:00+01:00</news:publication_date><news:genres>Blog</news:genres>
        <news:title><![CDATA[=A & <b>B</b>]]></news:title><news:keywords>x, y</news:keywords></news:news>""",
        "<video:video><video:title>Clip</video:title><video:tag>x</video:tag></video:video><loc>/v</loc>",
        "<loc>/m</loc><lastmod>1970-02</lastmod>",
    )
    attributes = {"genres": ["Blog"], "language": "en", "tags": ["x", "y"]}
    assert read_records(gzip.compress(f"\n{content}".encode())) == [
        {
            "page": "https://example.com/a?x=1&y=2",
            "title": "=A & <b>B</b>",
            "published": PUBLISHED,
            "attributes": attributes,
        },
        {"page": "/v", "title": "Clip", "attributes": {"tags": ["x"]}},
        {"page": "/m"},
    ]
    collector = collect_records(content)
    assert collector.is_partial
    assert collector.records[2].modified_at == 31 * 86400 * 10**6


def test_rss_titles_stay_text_and_links_are_resolved():
    content = build_rss(
        "<title>AT&amp;T &lt;b&gt;x&lt;/b&gt;</title><link>a?x=1&amp;copy=2</link><category>x</category>"
        "<pubDate>Sat, 02 Jan 2027 05:00:00 EST</pubDate>",
        "<title><![CDATA[It&#8217;s R&D]]></title><guid>https://example.com/b</guid>",
        "<title>Q & A &#55357;&#128512;</title><link>/c</link>",
    )
    assert read_records(content, "https://example.com/news/feed") == [
        {
            "page": "https://example.com/news/a?x=1&copy=2",
            "title": "AT&T <b>x</b>",
            "published": PUBLISHED,
            "attributes": {"tags": ["x"]},
        },
        {"page": "https://example.com/b", "title": "It’s R&D"},
        {"page": "https://example.com/c", "title": "Q & A \ufffd😀"},
    ]


def test_atom_uses_the_alternate_link_and_the_declared_title_type():
    content = f"""<feed xmlns="http://www.w3.org/2005/Atom" xml:base="https://example.com/news/">
        <entry><id>tag:1</id><link rel="edit" href="/edit"/><link href="a"/><title>&lt;b&gt; &amp;amp;</title>
        <published>{PUBLISHED}</published><updated>2027-01-05T00:00:00Z</updated><category term="x"/></entry>
        <entry><link href="b"/><title type="html">&lt;b&gt;A&lt;/b&gt; &amp;amp; B</title>
        <updated>1970-01-01T00:00:01Z</updated></entry></feed>"""
    assert read_records(content) == [
        {
            "page": "https://example.com/news/a",
            "title": "<b> &amp;",
            "published": PUBLISHED,
            "attributes": {"tags": ["x"]},
        },
        {"page": "https://example.com/news/b", "title": "A & B"},
    ]
    assert collect_records(content).records[1].modified_at == 10**6


@pytest.mark.parametrize("encoding", ["iso-8859-1", "utf-16"])
@pytest.mark.parametrize(
    "body",
    [
        build_rss("<link>/a</link><title>Café</title>"),
        f"<urlset xmlns:news='n'><url>{build_news_entry('/a', 'Café', '')}</url></urlset>",
    ],
    ids=["rss", "sitemap"],
)
def test_xml_is_decoded_in_its_declared_encoding(body, encoding):
    content = f'<?xml version="1.0" encoding="{encoding}"?>{body}'.encode(encoding)
    assert read_records(content) == [{"page": "/a", "title": "Café"}]


@pytest.mark.parametrize(
    "body", [build_rss("<link>/&e;</link>"), "<urlset><url><loc>/&e;</loc></url></urlset>"]
)
def test_declared_entities_are_refused(body, save):
    for definition in '"text"', f'SYSTEM "file://{save("text")}"':
        with pytest.raises(NextpageError, match="declares entities"):
            collect_records(f"<!DOCTYPE x [<!ENTITY e {definition}>]>{body}")


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("<!doctype html><html><body>Not found</body></html>", "HTML"),
        ("<svg/>", "root element is <svg>"),
        (f'<!--\n<!ENTITY e "x">\n-->{build_rss("<link>/&e;</link>")}', "declares entities"),
        ("name,title\na,b\n", "`page` or `url` column"),
        ("/a,Title\n/b,Title\n", "header row"),
        ("page,type,type\n/a,b,c\n", "2 columns named 'type'"),
        (build_rss("<link>/a</link>", "<link>/truncated</link>")[:-35], "truncated"),
        (gzip.compress(CSV.encode())[:-9], "truncated"),
        (build_rss("<link>/a</link>" + " " * 2000), "feed exceeds the limit"),
        (build_sitemap("<loc>/a</loc>" + " " * 4000), "XML exceeds the limit"),
    ],
    ids=lambda _: "",
)
def test_unreadable_document_is_refused_with_the_cause(content, expected_message, monkeypatch):
    monkeypatch.setattr(feeds, "MAX_FEED_BYTES", 2000)
    monkeypatch.setattr(format_detection, "MAX_SITEMAP_BYTES", 4000)
    with pytest.raises(NextpageError, match=expected_message):
        collect_records(content)
