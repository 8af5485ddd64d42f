"""Tests the browser script in Chromium and in Firefox, against one `serve` process."""

import itertools
import time
from collections import Counter
from contextlib import suppress

import pytest
from selenium.common import JavascriptException
from selenium.webdriver import ActionChains, Keys

from deploy.local.services import find_free_port
from nextpage.web.measurement.counters import assign_arm
from tests.support.polling import wait_until
from tests.support.site import SiteServer, start_demo_site
from tests.support.web import ROOT, NextpageProcess, write_events
from tests.support.webdriver import INSECURE_HOST, start_chromium, start_firefox

BROWSERS = {"chromium": start_chromium, "firefox": start_firefox}
SCRIPT_TAG = '<script async src="/nextpage/nextpage.js"></script>'
LOADER = (ROOT / "script/loader.html").read_text()
DIRECTORY_COUNT = 48
DEMO_PORT = find_free_port()
DEMO_URL = f"http://127.0.0.1:{DEMO_PORT}"
HOLDOUT = 1e-5
"""Too small for a random ID to fall into it."""
_directory_numbers = itertools.count()


@pytest.fixture(scope="module")
def site():
    with SiteServer() as site:
        yield site


@pytest.fixture(scope="module")
def nextpage(site, tmp_path_factory):
    """In each directory, `start` leads to `a` or `b`, `a` to `c` or `d`, and `c` to `e`."""
    paths = [["start", "a", "c", "e"], ["start", "a", "d"], ["start", "b"]]
    sessions = [
        [f"{origin}/d{number}/{name}" for name in path]
        for _ in range(8)
        for origin in ("", f"http://{INSECURE_HOST}:{site.server_port}")
        for number in range(DIRECTORY_COUNT)
        for path in paths
    ]
    sessions += [[f"{DEMO_URL}/garden", f"{DEMO_URL}/herbs"]] * 20
    directory = tmp_path_factory.mktemp("browsers")
    settings = {
        "site": f"{site.url},http://{INSECURE_HOST}:{site.server_port},{DEMO_URL}",
        "public_rate": 1000,
        "prefetch_budget": 10,
        "holdout": HOLDOUT,
    }
    with NextpageProcess(
        directory, "serve", write_events(directory / "traffic.jsonl", sessions), **settings
    ) as server:
        site.public_port = server.public_port
        yield server


@pytest.fixture(scope="module", params=BROWSERS)
def driver(request):
    with BROWSERS[request.param]() as driver:
        driver.set_page_load_timeout(20)
        yield driver


class Visit:
    """One tab on a directory of its own, so that no test shares a session, a cache entry or a transition."""

    def __init__(self, driver, site, nextpage):
        self.driver, self.site, self.nextpage = driver, site, nextpage
        self.is_chromium = driver.name == "chrome"
        self.prefix = f"/d{next(_directory_numbers)}/"
        self.initial_transitions = Counter(nextpage.get_transition_counts())

    def add_page(self, name, *links, html=SCRIPT_TAG):
        anchors = " ".join(f'<a id="{link}" href="{self.prefix}{link}">{link}</a>' for link in links)
        self.site.pages[self.prefix + name] = f'<h1 id="version">$version</h1>{anchors}{html}'

    def open_page(self, name, host="127.0.0.1"):
        self.driver.get(f"http://{host}:{self.site.server_port}{self.prefix}{name}")

    def run_script(self, script):
        return self.driver.execute_script(script)

    def click_element(self, element_id):
        self.driver.find_element("id", element_id).click()

    def wait_for_script(self, expression):
        def evaluate_expression():
            with suppress(JavascriptException):  # The document is being replaced.
                return self.run_script(f"return {expression}")

        return wait_until(evaluate_expression)

    def get_views(self):
        pages = self.site.get_reported_pages()
        return [page.removeprefix(self.prefix) for page in pages if page.startswith(self.prefix)]

    def wait_for_views(self, count):
        wait_until(lambda: len(self.get_views()) >= count)
        return self.get_views()

    def get_requests(self, name):
        """Return whether each request for the page `name` was a prefetch."""
        return [bool(purpose) for path, purpose in self.site.requests if path == self.prefix + name]

    def wait_for_prefetches(self, *names):
        wait_until(lambda: all(any(self.get_requests(name)) for name in names))
        if not self.is_chromium:  # Firefox discards a prefetch that is still in flight when the page unloads.
            for name in names:
                self.wait_for_script(
                    f"performance.getEntriesByName(location.origin + '{self.prefix}{name}').length"
                )

    def wait_for_status(self):
        """Return the first prefetch status that this tab's session reports."""
        visitor = self.wait_for_script("JSON.parse(sessionStorage.nextpage ?? '{}').id")

        def list_statuses():
            beacons = [beacon for beacon in self.site.beacons if beacon["visitor"] == visitor]
            return [status for beacon in beacons if (status := beacon["measurement"].get("status"))]

        return wait_until(list_statuses)[0]

    def leave_site(self):
        self.driver.get("about:blank")

    def wait_for_transitions(self, view_count):
        """Return the transitions learned in this directory, once `view_count` views are reported."""
        self.wait_for_views(view_count)
        wait_until(lambda: self.nextpage.get_event_counts()["pending"] == 0)
        learned = Counter(self.nextpage.get_transition_counts()) - self.initial_transitions
        return {
            tuple(page.removeprefix(self.prefix) for page in pages): count
            for pages, count in learned.items()
            if self.prefix in pages[1]
        }


@pytest.fixture
def visit(driver, site, nextpage):
    site.reset_state()
    first_handle = driver.current_window_handle
    driver.switch_to.new_window("tab")
    yield Visit(driver, site, nextpage)
    for handle in set(driver.window_handles) - {first_handle}:
        driver.switch_to.window(handle)
        driver.close()
    driver.switch_to.window(first_handle)


def test_each_new_tab_starts_from_its_referrer_and_continues_its_own_path(visit, driver):
    """A tab from `window.open` gets a copy of sessionStorage, and the two others get none."""
    items = {"one": "window.open('one')", "two": "two.target = '_blank'; two.click()", "three": None}
    visit.add_page("list", *items, "more")
    for name in [*items, "more"]:
        visit.add_page(name, f"{name}-next")
        visit.add_page(f"{name}-next")
    visit.open_page("list")
    list_handle = driver.current_window_handle
    known_handles = set(driver.window_handles)
    for view_count, script in enumerate(items.values(), 1):
        visit.wait_for_views(view_count)
        if script:
            visit.run_script(script)
        else:
            link = driver.find_element("id", "three")
            ActionChains(driver).key_down(Keys.CONTROL).click(link).key_up(Keys.CONTROL).perform()
    visit.wait_for_views(4)
    for handle in set(driver.window_handles) - known_handles:
        driver.switch_to.window(handle)
        driver.find_element("css selector", "a").click()
    driver.switch_to.window(list_handle)
    visit.click_element("more")
    expected = {("list", name): 1 for name in [*items, "more"]} | {
        (name, f"{name}-next"): 1 for name in items
    }
    assert visit.wait_for_transitions(8) == expected
    pages = visit.nextpage.get("/v1/pages", search=visit.prefix + "list").json
    assert [page["count"] for page in pages] == [1]
    assert visit.run_script("return [localStorage.length, document.cookie]") == [0, ""]


def test_back_navigation_continues_the_session(visit, driver):
    visit.add_page("list", "one", "two")
    visit.add_page("one")
    visit.add_page("two")
    visit.open_page("list")
    visit.click_element("one")
    visit.wait_for_script("location.pathname.endsWith('one') && window.nextpage")
    driver.back()
    visit.wait_for_views(3)
    visit.click_element("two")
    assert visit.wait_for_transitions(4) == {("list", "one"): 1, ("one", "list"): 1, ("list", "two"): 1}


def test_replace_state_redirect_reports_only_its_target(visit):
    visit.add_page(
        "old",
        html=SCRIPT_TAG.replace(
            "async ", "onload=\"setTimeout(() => history.replaceState(0, '', 'home'))\" async "
        ),
    )
    visit.open_page("old")
    visit.wait_for_views(1)
    visit.run_script("history.pushState(0, '', 'admin'); history.replaceState(0, '', 'denied')")
    visit.wait_for_views(2)
    visit.run_script("history.pushState(0, '', 'admin'); history.replaceState(0, '', 'denied')")
    visit.run_script("history.pushState(0, '', 'last')")
    assert visit.wait_for_views(3) == ["home", "denied", "last"]


def test_reports_that_arrive_out_of_order_are_learned_in_sequence(visit, site):
    site.before_beacon = lambda beacon: (
        beacon.get("sequence") == 2 and wait_until(lambda: "third" in visit.get_views())
    )
    visit.add_page("first")
    visit.open_page("first")
    visit.wait_for_views(1)
    visit.run_script("for (const name of ['second', 'third', 'fourth']) history.pushState(0, '', name)")
    assert visit.wait_for_transitions(4) == dict.fromkeys(
        itertools.pairwise(["first", "second", "third", "fourth"]), 1
    )
    assert visit.get_views().index("third") < visit.get_views().index("second")


def test_consent_works_in_either_order_lasts_for_the_session_and_can_be_withdrawn(visit, site):
    site.headers = {"Content-Security-Policy": "script-src 'nonce-abc123'"}
    loader = LOADER.replace("<script", '<script nonce="abc123" data-consent="wait"')
    visit.add_page("early", "start", html=loader + '<script nonce="abc123">nextpage.consent()</script>')
    visit.add_page("start", "a", "private", html=loader)
    visit.add_page("private", html=loader)
    visit.open_page("early")
    visit.wait_for_views(1)
    visit.click_element("start")
    visit.wait_for_prefetches("a")
    visit.wait_for_views(2)

    visit.run_script("nextpage.consent(false)")
    plan_count = site.plan_count
    visit.click_element("private")
    visit.wait_for_script("location.pathname.endsWith('private') && nextpage.consentCalls === undefined")
    visit.run_script("history.pushState(0, '', 'late')")
    assert (visit.run_script("return sessionStorage.length"), site.plan_count) == (0, plan_count)
    visit.run_script("nextpage.consent()")
    assert visit.wait_for_views(3) == ["early", "start", "late"]
    assert [
        len({beacon["visitor"] for beacon in site.beacons if beacon.get("page", "").endswith(names)})
        for names in (("early", "start"), ("start", "late"))
    ] == [1, 2]


def test_script_runs_beside_an_element_named_nextpage_and_not_in_an_iframe(visit, site):
    visit.add_page(
        "start", "a", html=f'<a id="nextpage" href="b">Next</a><iframe src="framed"></iframe>{SCRIPT_TAG}'
    )
    visit.add_page("framed")
    visit.open_page("start")
    visit.wait_for_script("frames[0].nextpage && typeof nextpage.consent == 'function'")
    visit.run_script("frames[0].history.pushState(0, '', 'framed-route'); history.pushState(0, '', 'last')")
    assert visit.wait_for_views(2) == ["start", "last"]


@pytest.mark.parametrize(
    ("submit_handler", "action", "cache_control"),
    [
        (
            "event.preventDefault(); fetch(this.action, {method: 'POST', body: '1'}).then((r) => r.text())",
            "save",
            "private",
        ),
        ("", "start", "max-age=600"),
    ],
    ids=["fetch", "navigation"],
)
def test_page_prefetched_before_a_submit_is_loaded_again(visit, site, submit_handler, action, cache_control):
    site.headers = {"Cache-Control": cache_control}
    site.before_post = lambda: time.sleep(0.3)  # A prefetch made before the response would be stale.
    form = f'<form method="post" action="{action}" onsubmit="{submit_handler}"><button id="save">Save</button></form>'
    visit.add_page("start", "a", html=form + SCRIPT_TAG)
    visit.add_page("a")
    visit.open_page("start")
    visit.wait_for_prefetches("a")
    visit.click_element("save")
    wait_until(lambda: len(visit.get_requests("a")) > 1)
    visit.click_element("a")
    visit.wait_for_script("location.pathname.endsWith('/a')")
    assert visit.run_script("return version.textContent") == "1"


def test_loader_does_not_delay_the_load_event_while_the_service_hangs(visit, site):
    script_path = f"/unresponsive{visit.prefix}nextpage.js"
    visit.add_page(
        "start",
        html=LOADER.replace("/nextpage/nextpage.js", script_path) + "<script>nextpage.consent()</script>",
    )
    visit.open_page("start")
    wait_until(lambda: (script_path, None) in site.requests)
    assert visit.wait_for_script("performance.getEntriesByType('navigation')[0].loadEventEnd")


@pytest.mark.parametrize(
    ("host", "cache_control", "chromium_status", "firefox_status"),
    [
        ("127.0.0.1", "no-cache", "prefetched", "uncacheable"),
        ("127.0.0.1", "no-store", "prefetched", "uncacheable"),
        ("127.0.0.1", "private", "prefetched", "prefetched"),
        (INSECURE_HOST, "private", "insecure", "prefetched"),
        (INSECURE_HOST, "max-age=60", "prefetched", "prefetched"),
    ],
)
def test_page_is_prefetched_only_if_the_browser_reuses_it(
    visit, site, host, cache_control, chromium_status, firefox_status
):
    expected_status = chromium_status if visit.is_chromium else firefox_status
    site.headers = {"Cache-Control": cache_control}
    visit.add_page("start", "a")
    visit.add_page("a")
    visit.open_page("start", host)
    assert visit.wait_for_status() == expected_status
    if is_prefetched := expected_status == "prefetched":
        visit.wait_for_prefetches("a")
    visit.click_element("a")
    visit.wait_for_script("location.pathname.endsWith('/a') && window.nextpage")
    visit.leave_site()
    visit.wait_for_views(2)
    assert (visit.get_requests("start"), visit.get_requests("a")) == ([False], [is_prefetched])
    [measurement] = [
        beacon["measurement"] for beacon in site.beacons if beacon.get("page", "").endswith("/a")
    ]
    assert measurement.get("served", False) == is_prefetched


def test_browser_without_a_prefetch_mechanism_loads_nothing(visit, site):
    """Safari has neither mechanism, so both are hidden here."""
    site.headers = {"Cache-Control": "max-age=60"}
    html = "<script>HTMLScriptElement.supports = DOMTokenList.prototype.supports = () => false</script>"
    visit.add_page("start", "a", html=html + SCRIPT_TAG)
    visit.open_page("start")
    assert visit.wait_for_status() == "unsupported"
    assert (visit.get_requests("start"), visit.get_requests("a")) == ([False], [])


def test_demo_site_shows_the_prefetch_and_its_effect(visit, driver, nextpage, tmp_path):
    with start_demo_site(tmp_path, DEMO_PORT, "--nextpage", nextpage.public_url) as demo_site:
        driver.get(f"{DEMO_URL}/garden")
        link = visit.wait_for_script("document.querySelector('[href=\"/herbs\"][data-offer=prefetched]')")
        wait_until(lambda: "/herbs prefetch" in demo_site.log.read_text())
        link.click()
        visit.wait_for_script("document.querySelector('#speed.fast')")


def test_held_out_session_is_reported_and_gets_no_prefetch(visit):
    visitor = next(id_ for id_ in map(str, itertools.count()) if assign_arm(id_, HOLDOUT) == "holdout")
    visit.add_page(
        "start",
        "a",
        html=f"""<script>sessionStorage.nextpage = '{{"id": "{visitor}"}}'</script>{SCRIPT_TAG}""",
    )
    visit.open_page("start")
    assert visit.wait_for_status() == "holdout"
    visit.click_element("a")
    assert wait_until(lambda: visit.get_requests("a")) == [False]
    assert visit.nextpage.get("/v1/prefetch").json["arms"]["holdout"]["views"] > 0


@pytest.mark.parametrize("cache_control", ["private", "max-age=600"])
def test_reported_counts_equal_the_site_log(visit, site, nextpage, cache_control):
    def get_totals():
        report = nextpage.get("/v1/prefetch").json
        sample_sizes = {row["timing"]: row["sample_sizes"]["prefetch"] for row in report["load_times"]}
        return Counter(report["arms"]["prefetch"] | sample_sizes)

    site.headers = {"Cache-Control": cache_control}
    # `b` is prefetched on two pages and never opened, and `other` is unknown to the model.
    links = {"start": ["a", "b"], "a": ["c", "d", "b"], "c": ["e", "other"], "other": []}
    for name, targets in links.items():
        visit.add_page(name, *targets)
    visit.open_page("start")
    visit.wait_for_prefetches("a", "b")
    visit.wait_for_views(1)
    initial_totals = get_totals() - Counter(
        views=1, loads=sum(beacon["measurement"].get("loads", 0) for beacon in site.beacons)
    )
    for name, prefetched_names in [("a", "cd"), ("c", "e"), ("other", "")]:
        visit.click_element(name)
        visit.wait_for_prefetches(*prefetched_names)
        visit.wait_for_views(list(links).index(name) + 1)
    visit.leave_site()
    wait_until(lambda: (get_totals() - initial_totals)["lcp"] == 3)
    totals = get_totals() - initial_totals
    assert [visit.get_requests(name) for name in ("a", "c", "other")] == [[True], [True], [False]]
    load_count = sum(bool(purpose) for _, purpose in site.requests)
    assert {
        name: totals[name] for name in ("views", "clicks", "clicks_served", "loads_used", "loads", "ttfb")
    } == {
        "views": 4,
        "clicks": 3,
        "clicks_served": 2,
        "loads_used": 2,
        "loads": load_count,
        "ttfb": 3,
    }
