"""Tests which requests Chromium sends for a page that includes the browser script."""

import json
from html import escape

import pytest

from tests.support.polling import wait_until
from tests.support.site import SiteServer
from tests.support.web import ROOT, NextpageProcess, write_events

DISABLE_SPECULATION_RULES = "HTMLScriptElement.supports = () => false"
SPECIAL_CHARACTER_PAGES = ["/wiki/Talk:C++", "/a(b)*{c}", "/café", "/q'\"<b>", "/x</script>"]
UNSAFE_PAGES = [
    "/logout",
    "/cart",
    "/cart/add/7",
    "/posts/7/delete",
    "/account",
    "/reset-password/c2VjcmV0",
    "/search?q=shoes",
    "/private/report",
    "/hidden/../unlikely",
]
OPT_OUT_ATTRIBUTES = {"/nofollow": 'rel="nofollow"', "/file": "download", "/marked": 'class="no-prefetch"'}


@pytest.fixture(scope="module")
def sites():
    with SiteServer() as own_site, SiteServer() as other_site:
        yield own_site, other_site


@pytest.fixture
def site(sites):
    for server in sites:
        server.reset_state()
    return sites[0]


@pytest.fixture(scope="module")
def unsafe_pages(sites):
    own_site, other_site = sites
    protocol_relative_url = other_site.url.removeprefix("http:")
    return [
        *UNSAFE_PAGES,
        *OPT_OUT_ATTRIBUTES,
        f"{other_site.url}/x",
        f"{protocol_relative_url}/y",
        f"{own_site.url}{protocol_relative_url}/z",
        "/unlinked",
        "/b",
        "/rare",
    ]


@pytest.fixture(scope="module")
def nextpage(sites, unsafe_pages, tmp_path_factory):
    """After `/from/N`, the Nth unsafe page is the most probable, and `/safe/N` the second."""
    sessions = ([["/start", "/possible"]] + [["/start", "/likely"]] * 40) * 8
    for index, page in enumerate(unsafe_pages):
        sessions += [[f"/from/{index}", page]] * (4 if page == "/rare" else 18)
        sessions += [[f"/from/{index}", f"/safe/{index}"]] * (3 if page == "/rare" else 12)
        sessions += [[f"/safe/{index}"]] * 2
    sessions += [[f"/special/{index}", page] for index, page in enumerate(SPECIAL_CHARACTER_PAGES)] * 10
    directory = tmp_path_factory.mktemp("prefetch")
    events_file = write_events(directory / "traffic.jsonl", sessions)
    settings = {"site": sites[0].url, "no_prefetch": "/private/*", "public_rate": 1000, "prefetch_budget": 2}
    settings["strategy"] = "sar"  # Its probabilities follow the counts, whatever `blend` has been trained on.
    with NextpageProcess(directory, "serve", events_file, **settings) as server:
        yield server


def render_links(*targets):
    return " ".join(
        f'<a href="{escape(target)}" {OPT_OUT_ATTRIBUTES.get(target, "")}>link</a>' for target in targets
    )


def render_script_tag(nextpage, attributes=""):
    return f'<script async src="{nextpage.public_url}/nextpage.js" {attributes}></script>'


def capture_beacons(tab):
    """Return a list to which each beacon that `tab` sends is appended."""
    beacons = []
    tab.on(
        "request",
        lambda request: request.url.endswith("/events") and beacons.append(json.loads(request.post_data)),
    )
    return beacons


def wait_in_browser(tab, condition):
    return wait_until(condition, 15, sleep=lambda seconds: tab.wait_for_timeout(seconds * 1000))


@pytest.mark.parametrize("init_script", ["", DISABLE_SPECULATION_RULES], ids=["rules", "fallback"])
def test_unsafe_page_is_never_requested_at_any_probability(
    tab, site, sites, nextpage, unsafe_pages, init_script
):
    tab.add_init_script(init_script)
    tab.add_init_script("sessionStorage.clear()")  # A new visitor per page: no transition is learned.
    linked_pages = [target for target in unsafe_pages if target not in ("/unlinked", "/b")]
    for index in range(len(unsafe_pages)):
        page, safe_page = f"/from/{index}", f"/safe/{index}"
        site.pages[page] = render_links(*linked_pages, "/b?action=logout", safe_page) + render_script_tag(
            nextpage
        )
        tab.goto(site.url + page)
        wait_in_browser(tab, lambda: safe_page in site.get_prefetched_paths())  # noqa: B023
    tab.wait_for_timeout(300)
    assert [path for path, _ in site.requests if not path.startswith(("/from/", "/safe/"))] == []
    assert sites[1].requests == []


@pytest.mark.parametrize("init_script", ["", DISABLE_SPECULATION_RULES], ids=["rules", "fallback"])
def test_pattern_characters_in_a_page_match_literally(tab, site, nextpage, init_script):
    tab.add_init_script(init_script)
    tab.add_init_script("sessionStorage.clear()")
    for index in range(len(SPECIAL_CHARACTER_PAGES)):
        site.pages[f"/special/{index}"] = render_links(
            *SPECIAL_CHARACTER_PAGES, "/wiki/TalkC", "/ab"
        ) + render_script_tag(nextpage)
        tab.goto(f"{site.url}/special/{index}")
        wait_in_browser(tab, lambda: len(site.get_prefetched_paths()) > index)  # noqa: B023
    assert site.get_prefetched_paths() == set(
        tab.evaluate("[...document.links].map((a) => a.pathname)")[: len(SPECIAL_CHARACTER_PAGES)]
    )
    assert "/wiki/Talk:C++" in site.get_prefetched_paths()


@pytest.mark.parametrize("init_script", ["", DISABLE_SPECULATION_RULES], ids=["rules", "fallback"])
def test_less_probable_page_is_prefetched_on_hover(tab, site, nextpage, init_script):
    tab.add_init_script(init_script)
    site.pages["/start"] = render_links("/likely", "/possible") + render_script_tag(nextpage)
    tab.goto(f"{site.url}/start")
    assert nextpage.get_prefetch_eagerness("/start")["/possible"] == "moderate"
    wait_in_browser(tab, site.get_prefetched_paths)
    tab.wait_for_timeout(200)
    assert site.get_prefetched_paths() == {"/likely"}
    tab.hover('[href="/possible"]')
    wait_in_browser(tab, lambda: "/possible" in site.get_prefetched_paths())


def test_pressed_links_are_prefetched_until_the_budget_is_spent(tab, site, nextpage):
    """The pages are improbable after `/start`, so hovering does not load them."""
    pages = ["/logout", "/safe/0", "/safe/1", "/safe/2"]
    beacons = capture_beacons(tab)
    site.pages["/start"] = render_links("/likely", *pages) + render_script_tag(nextpage)
    tab.goto(f"{site.url}/start")
    wait_in_browser(tab, lambda: beacons and site.get_prefetched_paths())
    for page in pages:
        tab.dispatch_event(f'[href="{page}"]', "pointerdown", {"pointerType": "mouse"})
    wait_in_browser(tab, lambda: len(site.get_prefetched_paths()) >= 3)
    tab.wait_for_timeout(200)
    assert site.get_prefetched_paths() == {"/likely", "/safe/0", "/safe/1"}


def test_link_added_after_load_is_prefetched(tab, site, nextpage):
    beacons = capture_beacons(tab)
    site.pages["/start"] = "<p>Loading</p>" + render_script_tag(nextpage)
    tab.goto(f"{site.url}/start")
    wait_in_browser(tab, lambda: beacons)
    tab.evaluate("(html) => document.querySelector('p').innerHTML = html", render_links("/likely"))
    assert wait_in_browser(tab, site.get_prefetched_paths) == {"/likely"}


def test_actions_outside_the_allowlist_are_never_requested(tab, site, tmp_path):
    actions = ["/wyloguj", "/uitloggen", "/sepete-ekle/3", "/valuta/sek", "/x/7/9"]
    events_file = write_events(
        tmp_path / "traffic.jsonl", [["/", page] for page in [*actions, "/news/a"]] * 20
    )
    with NextpageProcess(
        tmp_path, "serve", events_file, site=site.url, prefetch="/news/*", prefetch_budget=20
    ) as server:
        site.pages["/"] = render_links(*actions, "/news/a") + render_script_tag(server)
        tab.goto(site.url)
        wait_in_browser(tab, site.get_prefetched_paths)
        for action in actions:
            tab.dispatch_event(f'[href="{action}"]', "pointerdown", {"pointerType": "mouse"})
        tab.wait_for_timeout(200)
    assert site.get_prefetched_paths() == {"/news/a"}


@pytest.mark.parametrize("init_script", ["", DISABLE_SPECULATION_RULES], ids=["rules", "fallback"])
def test_base_element_causes_no_cross_origin_prefetch(tab, site, sites, nextpage, init_script):
    tab.add_init_script(init_script)
    base = f'<base href="{sites[1].url}/">'
    site.pages["/start"] = base + render_links("/likely", f"{site.url}/likely") + render_script_tag(nextpage)
    tab.goto(f"{site.url}/start")
    wait_in_browser(tab, site.get_prefetched_paths)
    tab.wait_for_timeout(200)
    assert sites[1].requests == []


@pytest.mark.parametrize("query", ["?page=/start", ""], ids=["named", "referrer"])
def test_response_header_prefetches_without_the_script(tab, site, nextpage, query):
    site.pages["/start"] = render_links("/likely", "/logout")
    rules = f'"{nextpage.public_url}/speculation-rules{query}"'
    site.headers = {"Speculation-Rules": rules, "Referrer-Policy": "no-referrer-when-downgrade"}
    tab.goto(f"{site.url}/start")
    assert wait_in_browser(tab, site.get_prefetched_paths) == {"/likely"}


def test_rules_inherit_the_script_nonce(tab, site, nextpage):
    site.pages["/start"] = render_links("/likely") + render_script_tag(nextpage, 'nonce="abc123"')
    site.headers = {"Content-Security-Policy": "script-src 'nonce-abc123'"}
    tab.goto(f"{site.url}/start")
    assert wait_in_browser(tab, site.get_prefetched_paths) == {"/likely"}


def test_single_page_app_reports_each_view_once(tab, site, nextpage):
    beacons = capture_beacons(tab)
    site.pages["/app"] = render_script_tag(nextpage) * 2
    tab.goto(f"{site.url}/app")
    wait_in_browser(tab, lambda: beacons)
    tab.evaluate("""() => {
        history.pushState({}, "", "/app/one");
        history.replaceState({}, "", "/app/one?typing=ab");
        history.pushState({}, "", "/app/two");
        location.hash = "section";
        location.hash = "/route";
    }""")
    wait_in_browser(tab, lambda: len(beacons) == 4)
    tab.evaluate("history.go(-4)")
    wait_in_browser(tab, lambda: len(beacons) == 5)
    assert [beacon["page"] for beacon in beacons] == [
        "/app",
        "/app/one",
        "/app/two",
        "/app/two#/route",
        "/app",
    ]
    assert len({beacon["visitor"] for beacon in beacons}) == 1
    assert tab.context.cookies() == []


def test_restore_from_back_forward_cache_is_a_page_view(tab, site, nextpage):
    site.pages = {
        "/one": render_links("/two") + render_script_tag(nextpage),
        "/two": render_script_tag(nextpage),
    }
    tab.goto(f"{site.url}/one")
    tab.wait_for_function("window.nextpage")
    tab.click("a")
    wait_in_browser(tab, lambda: ("/one", "/two") in nextpage.get_transition_counts())
    tab.evaluate("history.back()")
    wait_in_browser(tab, lambda: ("/two", "/one") in nextpage.get_transition_counts())
    assert [path for path, _ in site.requests] == ["/one", "/two"]


def test_nothing_is_reported_while_prerendering(tab, site, nextpage):
    """Chromium does not prerender under a debugger, so `document.prerendering` is mocked."""
    beacons = capture_beacons(tab)
    tab.add_init_script("Object.defineProperty(document, 'prerendering', {value: true, writable: true})")
    site.pages["/early"] = render_script_tag(nextpage)
    tab.goto(f"{site.url}/early")
    tab.wait_for_timeout(200)
    assert beacons == []
    tab.evaluate("document.prerendering = false; document.dispatchEvent(new Event('prerenderingchange'))")
    assert [beacon["page"] for beacon in wait_in_browser(tab, lambda: beacons)] == ["/early"]


def test_nothing_is_stored_or_sent_before_consent(tab, site, nextpage):
    requested_names = []
    tab.on(
        "request", lambda request: requested_names.append(request.url.partition("?")[0].rpartition("/")[2])
    )
    site.pages["/start"] = render_links("/likely") + render_script_tag(nextpage, 'data-consent="wait"')
    tab.goto(f"{site.url}/start")
    tab.wait_for_timeout(200)
    assert (requested_names, tab.evaluate("sessionStorage.length")) == (["start", "nextpage.js"], 0)
    tab.evaluate("nextpage.consent()")
    wait_in_browser(tab, lambda: site.get_prefetched_paths() and "events" in requested_names)


def test_save_data_reports_but_prefetches_nothing(tab, site, nextpage):
    beacons = capture_beacons(tab)
    tab.add_init_script("Object.defineProperty(navigator, 'connection', {value: {saveData: true}})")
    site.pages["/start"] = render_links("/likely") + render_script_tag(nextpage)
    tab.goto(f"{site.url}/start")
    wait_in_browser(tab, lambda: beacons)
    tab.wait_for_timeout(300)
    assert site.get_prefetched_paths() == set()


def test_error_page_is_not_reported(tab, site, nextpage):
    beacons = capture_beacons(tab)
    site.pages = {"/missing": render_script_tag(nextpage), "/found": render_script_tag(nextpage)}
    tab.goto(f"{site.url}/missing")
    tab.goto(f"{site.url}/found")
    assert [beacon["page"] for beacon in wait_in_browser(tab, lambda: beacons)] == ["/found"]


def test_manual_shows_the_tested_loader():
    assert (ROOT / "script/loader.html").read_text() in (ROOT / "docs/prefetch.md").read_text()


def test_site_works_while_nextpage_is_unavailable(tab, site, tmp_path):
    with NextpageProcess(tmp_path, "serve", site=site.url) as server:
        site.pages = {
            "/one": render_links("/two") + render_script_tag(server),
            "/two": "<h1>Two</h1>" + render_script_tag(server),
        }
        tab.goto(f"{site.url}/one")
        tab.wait_for_function("window.nextpage")
    tab.evaluate("history.pushState({}, '', '/one/more')")
    assert tab.url.endswith("/one/more")
    tab.click("a")
    assert tab.inner_text("h1") == "Two"
