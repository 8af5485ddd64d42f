"""`nextpage catalog`, NEXTPAGE_SITEMAP, `PUT /v1/catalog` and `<nextpage-links>`, under `serve` and `worker`."""

import csv
import io
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest
from typer.testing import CliRunner

from nextpage.cli.main import build_app
from nextpage.errors import NextpageError
from nextpage.web.public.recommendations import build_label
from tests.support.documents import DocumentServer, build_index, build_news_entry, build_rss, build_sitemap
from tests.support.polling import wait_until
from tests.support.web import ROOT, NextpageProcess, send_request
from tests.support.workers import consume_records
from tests.web.test_api import validate_response

TOKEN_HEADERS = {"Authorization": "Bearer s3cret"}
HTML_TITLE = '=1+1 <img src=x onerror="alert(1)"> "Q" & A'


def run_catalog_command(*arguments):
    """Run on another thread, because Playwright keeps an event loop running on this one."""
    app, command = build_app("catalog"), ["catalog", *map(str, arguments)]
    with ThreadPoolExecutor() as executor:
        return executor.submit(CliRunner().invoke, app, command, catch_exceptions=False).result()


def list_records(*arguments):
    return {row["page"]: row for row in json.loads(run_catalog_command("list", "--json", *arguments).stdout)}


def put_records(server, *records, headers=TOKEN_HEADERS):
    return send_request(server.port, "/v1/catalog", "\n".join(map(json.dumps, records)), headers, "PUT")


def get_links(server, **parameters):
    response = send_request(server.public_port, f"/recommendations?{urlencode(parameters, doseq=True)}")
    return {link["title"]: link for link in response.json.get("predictions", [])}


def wait_for_refreshes(site, count):
    """Wait until `count` refreshes have both started and ended."""
    expected_count = site.requested_paths.count("/feed.xml") + count + 1
    wait_until(lambda: site.requested_paths.count("/feed.xml") >= expected_count)


def publish_documents(site):
    escaped_title = HTML_TITLE.replace("&", "&amp;").replace("<", "&lt;")
    site.documents = {
        "/feed.xml": build_rss(
            "<title>Home</title><link>/start</link>",
            f"<title>{escaped_title}</title><link>/news/first/</link><category>sport</category>",
            "<title>Script</title><link>javascript:alert(1)</link>",
            "<title>Elsewhere</title><link>https://other.example/a</link>",
        ),
        "/index.xml": build_index(f"{site.url}/news.xml"),
        "/news.xml": build_sitemap(
            build_news_entry(f"{site.url}/news/second", "Second"), f"<loc>{site.url}/news/no-title.html</loc>"
        ),
    }
    sources = f"{site.url}/feed.xml,{site.url}/index.xml"
    return {"site": site.url, "sitemap": sources, "sitemap_interval": 0.1, "token": "s3cret", "prefetch": ""}


@pytest.fixture(scope="module")
def site():
    with DocumentServer() as server:
        yield server


@pytest.fixture(scope="module")
def state_path(tmp_path_factory):
    return tmp_path_factory.mktemp("catalog") / "model.nextpage"


@pytest.fixture(scope="module")
def server(site, state_path):
    with NextpageProcess(
        state_path.parent, "serve", "--state", state_path, **publish_documents(site)
    ) as server:
        wait_until(lambda: "Second" in get_links(server))
        yield server


def test_two_tags_of_the_manual_render_titled_links(server, site, tab):
    tags = re.search(r"```html\n(.*?)```", (ROOT / "docs/catalog.md").read_text(), re.DOTALL)[1]
    site.documents["/start"] = "<!doctype html>" + tags.replace("/nextpage/", f"{server.public_url}/")
    site.documents["/news/second"] = "The second story"
    tab.goto(f"{site.url}/start")
    tab.wait_for_selector("nextpage-links a")
    links = tab.eval_on_selector_all("nextpage-links a", "links => links.map(a => [a.textContent, a.href])")
    assert dict(links) == {
        HTML_TITLE: f"{site.url}/news/first/",
        "Second": f"{site.url}/news/second",
        "No title": f"{site.url}/news/no-title.html",
    }
    assert tab.locator("img").count() == 0

    tab.eval_on_selector("nextpage-links", "element => element.setAttribute('where', 'tags:sport')")
    tab.wait_for_function("document.links.length === 1")
    tab.evaluate("history.pushState(null, '', '/news/first/')")
    tab.wait_for_function("!document.querySelector('ul')")
    tab.eval_on_selector("nextpage-links", "element => element.removeAttribute('where')")
    tab.click("text=Second")
    assert tab.inner_text("body") == "The second story"


def test_recommendations_omit_pages_outside_the_catalog_and_validate_parameters(server):
    for index in range(6):
        for page in "/start", "/private/report", "/news/second":
            server.post_beacon(f"v{index}", page, f"127.0.0.{10 + index}")

    def predicts_private_page():
        answer = send_request(server.port, "/v1/predict?page=/start&k=1", headers=TOKEN_HEADERS).json
        return answer["predictions"][0]["page"] == "/private/report"

    wait_until(predicts_private_page)
    assert get_links(server, page="/start", k=50).keys() == {HTML_TITLE, "Second", "No title"}
    assert list(get_links(server, page="/private/report", k=1)) == ["Second"]
    assert list(get_links(server, candidate=["/private/report", "/start"])) == ["Home"]
    assert list(get_links(server, max_age=10**9)) == ["Second"]
    for query in "k=51", "k=x", "where=sport", "max_age=-1":
        assert send_request(server.public_port, f"/recommendations?{query}").status == 400

    plan = send_request(server.public_port, "/prefetch-plan?page=/start").json
    prefetched_pages = {*plan["immediate"], *plan["hover"], *plan["press"]}
    assert "/news/second" in prefetched_pages
    assert "/private/report" not in prefetched_pages
    assert "Nothing is prefetched" not in server.log.read_text()


def test_put_reports_rows_and_refuses_browsers_and_missing_tokens(server, state_path):
    record = {"page": "/put", "title": "Put"}
    assert put_records(server, record, headers={}).status == 401
    assert put_records(server, record, headers=TOKEN_HEADERS | {"Origin": server.url}).status == 403
    assert send_request(server.public_port, "/v1/catalog", record, TOKEN_HEADERS, "PUT").status == 404
    assert put_records(server, {"title": "No page"}).status == 400
    assert put_records(server, record, headers=TOKEN_HEADERS | {"Content-Length": 1 << 27}).status == 413

    response = put_records(server, {"page": "/photo.jpg"}, record, {"title": "No page"})
    assert (response.json["changed"], [error["line"] for error in response.json["errors"]]) == (1, [1, 3])
    document = send_request(server.port, "/openapi.json", headers=TOKEN_HEADERS).json
    validate_response(document, "/v1/catalog", response, "put")
    wait_until(lambda: "Put" in get_links(server))
    assert "1 page " in run_catalog_command("remove", "/put", "--state", state_path).stdout
    wait_until(lambda: "Put" not in get_links(server))


def assert_refresh_merges(server, site):
    put_records(
        server,
        {"page": "/news/second", "removed": True},
        {"page": "/news/no-title.html", "title": "Edited", "attributes": {"type": "article"}},
    )
    site.documents["/feed.xml"] = build_rss("<title>Third</title><link>/news/third</link>")
    wait_for_refreshes(site, 1)
    wait_until(lambda: get_links(server, k=50).keys() == {"Home", HTML_TITLE, "Edited", "Third"})
    assert get_links(server, where="type:article").keys() == {"Edited"}
    assert server.log.read_text().count("feed.xml: line 5") == 1


def test_refresh_under_serve_keeps_removed_absent_and_edited_entries(server, site):
    assert_refresh_merges(server, site)


def test_only_the_learner_refreshes_and_unchanged_entries_are_not_produced(env, tmp_path, monkeypatch, save):
    with DocumentServer() as site, DocumentServer() as unused_site:
        settings = publish_documents(site)
        other_settings = settings | {"sitemap": f"{unused_site.url}/feed.xml"}
        with (
            NextpageProcess(tmp_path, "worker", env=env, **settings) as learner,
            NextpageProcess(tmp_path, "worker", "--role", "predict", env=env, **other_settings) as predictor,
        ):
            wait_until(lambda: "Second" in get_links(predictor))
            assert_refresh_merges(learner, site)
            record_count = len(consume_records(env, "pages"))
            wait_for_refreshes(site, 1)
            assert len(consume_records(env, "pages")) == record_count
            assert unused_site.requested_paths == []

            for name, value in (env | {"NEXTPAGE_SITE": site.url}).items():
                monkeypatch.setenv(name, value)
            run_catalog_command("load", save("page,title\n/loaded,Loaded\n"))
            wait_until(lambda: "Loaded" in get_links(predictor, k=50))
            assert list_records()["/loaded"] == {"page": "/loaded", "title": "Loaded"}
            run_catalog_command("remove", "/load*")
            assert "/loaded" not in list_records()


def test_commands_edit_a_state_file_and_csv_round_trips_as_text(tmp_path, save, monkeypatch):
    for name in [name for name in os.environ if name.startswith("NEXTPAGE_")]:
        monkeypatch.delenv(name)
    state, copy = ("--state", tmp_path / "a.nextpage"), ("--state", tmp_path / "b.nextpage")
    records = [
        {
            "page": "/a",
            "title": HTML_TITLE,
            "published": "2027-01-02T10:00:00Z",
            "attributes": {"x": ["a;=b"]},
        },
        {"page": "/b", "removed": True},
    ]
    path = save("\n".join(map(json.dumps, [*records, {"page": "/c", "published": "soon"}])))
    assert f"{path}: line 3: published" in run_catalog_command("load", path, *state).stderr
    with DocumentServer() as site:
        site.documents["/sitemap"] = build_sitemap(
            "<loc>/a</loc><lastmod>2027-01-05</lastmod>", "<loc>/b</loc>"
        )
        assert "2 pages: 0 changed" in run_catalog_command("load", f"{site.url}/sitemap", *state).stdout
    assert list(list_records(*state).values()) == records
    assert HTML_TITLE in run_catalog_command("list", *state).stdout

    output = run_catalog_command("list", "--csv", *state).stdout
    assert next(csv.DictReader(io.StringIO(output)))["title"] == f"'{HTML_TITLE}"
    run_catalog_command("load", save(output), *copy)
    assert list_records(*copy) == list_records(*state)

    for content, expected_message in ("{}", "no row is valid"), (build_index("/sitemap"), "give its URL"):
        with pytest.raises(NextpageError, match=expected_message):
            run_catalog_command("load", save(content), *state)


@pytest.mark.parametrize(
    ("path", "expected_label"),
    [
        ("/", "example.com"),
        ("/guides/index.html", "Guides"),
        ("/a/big_story/?x=/y", "Big story"),
        ("/#/inbox", "Inbox"),
    ],
)
def test_untitled_page_is_labelled_from_its_last_segment(path, expected_label):
    assert build_label(f"https://example.com{path}") == expected_label
