"""Tests each view of the dashboard in Chromium."""

import csv
import json
import re
import signal
import subprocess
from pathlib import Path
from typing import get_args
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from nextpage.predict.query import PredictionSource
from nextpage.ranking.ranked_pages import RULE_KINDS
from nextpage.web.measurement.counters import assign_arm
from tests.support.polling import wait_until
from tests.support.web import NEXTPAGE, BackgroundProcess, NextpageProcess, format_event_lines, send_request

MARKUP = "/<img src=x onerror=alert(1)>\"'</script>{b}&amp;"
FORMULA = "=1+1"
FIND_CLIPPED_LABELS = """() => {
    const chart = document.querySelector("#sankey svg").getBoundingClientRect();
    return [...document.querySelectorAll("#sankey text")].filter((label) => {
        const { left, right, top, bottom } = label.getBoundingClientRect();
        return left < chart.left || right > chart.right || top < chart.top || bottom > chart.bottom;
    }).map((label) => label.textContent);
}"""
VIEW_PARAMETERS = {
    "overview": "",
    "pages": "",
    "flow": "page=/news",
    "paths": "to=/<img*",
    "rules": "",
    "compare": "",
    "trends": "",
    "try": "page=/news",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The first 640 sessions are on 2023-11-14, and the others on 2023-11-15."""
    directory = tmp_path_factory.mktemp("dashboard")
    baseline_sessions = [
        ["/", "/news", "/old"],
        ["/", "/news", "/old"],
        ["/", "/sport"],
        [FORMULA, "/"],
    ] * 200
    recent_sessions = [["/", "/news", MARKUP], ["/", "/news", MARKUP], ["/", "/sport"], [FORMULA, "/"]] * 50
    lines = format_event_lines([*baseline_sessions, *recent_sessions, ["/logo.png"]]) + "{broken\n"
    (directory / "traffic.jsonl").write_text(lines)
    with NextpageProcess(directory, "serve", "traffic.jsonl") as server:
        yield server


def locate_column(tab, table_id, column_number=1):
    return tab.locator(f"#{table_id} tbody td:nth-child({column_number})")


def test_overview_shows_counts_and_charts(tab, server):
    tab.goto(server.url)
    expect(tab.locator("#state")).to_have_text("Live")
    expect(tab.locator("#tiles .card").first).to_have_text("Views learned2,500of 2,502 records")
    expect(locate_column(tab, "top-pages").first).to_have_text("/")
    expect(locate_column(tab, "drop-counts")).to_have_text(["asset (skipped)", "bad_json (rejected)"])
    expect(tab.locator("#traffic svg")).to_contain_text("Lag")
    accuracy = server.get("/v1/status").json["accuracy"]
    for name in ("blend", "markov"):
        expect(tab.locator("#accuracy svg")).to_contain_text(f"{accuracy[name]['hit@1']:.1%}")
    expect(tab.locator("#accuracy-terms")).to_contain_text("MRR@20, mean reciprocal rank: a click scores 1")


def test_flow_view_navigates_between_pages(tab, server):
    tab.goto(f"{server.url}/#flow")
    expect(locate_column(tab, "before")).to_have_text([FORMULA, "Entries"])
    expect(locate_column(tab, "after", 2)).to_have_text(["500", "250", "250"])
    tab.locator("#sankey text", has_text="/news").click()
    expect(locate_column(tab, "after")).to_have_text(["/old", MARKUP])
    tab.go_back()
    expect(tab.locator("#flow input")).to_have_value("/")

    tab.fill("#flow input", "/spo")
    expect(tab.locator("#page-names option")).to_have_count(1)
    tab.keyboard.press("Enter")
    expect(tab.locator("#flow-notice")).to_have_text("/spo is not a known page. Did you mean /sport?")
    expect(tab.locator("#sankey")).to_be_hidden()
    tab.locator("#flow-notice a").click()
    expect(locate_column(tab, "after")).to_have_text(["Exits"])


def test_flow_view_shows_several_steps_with_entries_and_exits(tab, server):
    tab.goto(f"{server.url}/#flow?page=/")
    expect(tab.locator("#sankey-columns span").last).to_have_text("2 clicks after")
    tab.get_by_text("Every step as a table").click()
    assert [row.split("\t") for row in tab.locator("#flow-links tbody tr").all_inner_texts()] == [
        ["2 clicks before", "Entries", FORMULA, "250"],
        ["1 click before", "Entries", "/", "750"],
        ["1 click before", FORMULA, "/", "250"],
        ["1 click after", "/", "/news", "500"],
        ["1 click after", "/", "/sport", "250"],
        ["1 click after", "/", "Exits", "250"],
        ["2 clicks after", "/news", "/old", "400"],
        ["2 clicks after", "/sport", "Exits", "250"],
        ["2 clicks after", "/news", MARKUP, "100"],
    ]
    tab.locator("#flow").get_by_label("Steps").select_option("1")
    expect(tab.locator("#sankey-columns span")).to_have_text(["1 click before", "This page", "1 click after"])

    overview = server.get("/v1/overview").json
    overview["status"]["dropped"]["rules"] = 1
    tab.route("**/v1/overview?*", lambda route: route.fulfill(json=overview))
    tab.locator("#flow").get_by_label("Steps").select_option("2")
    tab.reload()
    expect(tab.locator("#period-warning")).to_contain_text("Rare paths were evicted")
    expect(tab.locator("#sankey text", has_text="Exits")).to_have_count(1)


def test_period_applies_to_pages_flow_paths_and_rules(tab, server):
    tab.goto(f"{server.url}/#pages?sort=exits")
    expect(tab.locator("#page-list tbody tr").first).to_have_text("/old4000400100.0%")
    expect(tab.locator("#period-note")).to_have_text("Stored days: 2023-11-14 to 2023-11-15, in UTC.")
    tab.get_by_role("link", name="Entries").click()
    expect(tab.locator("#page-list tbody tr").first).to_have_text("/1,00075025025.0%")
    tab.get_by_role("link", name="Latest day").click()
    expect(tab.locator("#page-list tbody tr").first).to_have_text("/3602709025.0%")
    expect(tab.locator("#period [name=until]")).to_have_value("2023-11-15")
    tab.locator("#page-list").get_by_text("/news").click()
    expect(locate_column(tab, "after", 2)).to_have_text(["100", "80"])

    tab.get_by_role("link", name="Paths").click()
    tab.get_by_label("Goal").fill("/ol*")
    tab.keyboard.press("Enter")
    expect(tab.locator("#path-list tbody tr")).to_have_text(["Entry → / → /news → /old80100.0%"])
    tab.get_by_role("link", name="Rules").click()
    expect(locate_column(tab, "rule-list", 3).first).to_have_text("180")
    for name in ("since", "until"):
        tab.fill(f"#period [name={name}]", "2023-11-14")
    tab.get_by_role("button", name="Apply").click()
    expect(locate_column(tab, "rule-list", 3).first).to_have_text("320")
    assert "since=2023-11-14&until=2023-11-15" in tab.locator("#export").get_attribute("href")

    tab.goto(f"{server.url}/#flow?until=2023-11-15&page={quote(MARKUP)}")
    expect(tab.locator("#flow-notice")).to_have_text("This page had no views in this period.")
    tab.goto(f"{server.url}/#rules?since=2023-11-15&until=2023-11-14")
    expect(tab.get_by_role("alert")).to_contain_text("is empty")
    expect(tab.locator("#rule-list")).to_be_hidden()
    tab.get_by_role("link", name="All time").click()
    expect(locate_column(tab, "rule-list", 3).first).to_have_text("500")


def test_compare_view_lists_the_changes_between_the_latest_days(tab, server):
    tab.goto(f"{server.url}/#compare")
    expect(locate_column(tab, "change-list")).to_have_count(2)
    expect(tab.locator("#change-list tr", has_text=MARKUP)).to_contain_text(
        "Appeared0.0%0 clicks55.6%100 clicks"
    )
    expect(tab.locator("#change-list tr", has_text="/old")).to_contain_text(
        "Fell100.0%320 clicks44.4%80 clicks"
    )
    expect(tab.get_by_label("Before: to")).to_have_value("2023-11-14")
    tab.get_by_label("Before: to").fill("2023-11-15")
    tab.get_by_role("button", name="Compare").click()
    expect(tab.get_by_role("alert")).to_contain_text("overlap")


def test_path_view_explains_predictions(tab, server):
    tab.goto(f"{server.url}/#try")
    expect(locate_column(tab, "predictions", 3).first).to_contain_text("Popular")
    tab.get_by_label("Add a page").fill("/")
    tab.keyboard.press("Enter")
    expect(locate_column(tab, "predictions", 3).first).to_contain_text("after /: seen")
    locate_column(tab, "predictions").get_by_text("/news").click()
    expect(tab.locator("#path li")).to_have_count(2)
    tab.get_by_label("Strategy").select_option("sar")
    expect(locate_column(tab, "predictions", 3).first).to_contain_text("seen 400 times, confidence 80.0%")
    expect(tab.locator("#prediction-note")).to_contain_text(re.compile(r"Exit probability: \d"))
    tab.get_by_label("Remove /news").click()
    expect(locate_column(tab, "predictions").first).to_have_text("/news")


def test_neighbour_rule_is_not_described_as_part_of_the_path(tab, server):
    rules = {row["page"]: row["rule"] for row in server.get("/v1/predict", page=FORMULA).json["predictions"]}
    assert (rules["/sport"]["kind"], rules["/sport"]["antecedent"]) == ("neighbour", ["/"])
    tab.goto(f"{server.url}/#try?page=%3D1%2B1")
    expect(tab.locator("#predictions tr", has_text="/sport")).to_contain_text(
        "Opened within a few clicks of /, which is another likely next page: seen 250 times"
    )


def test_every_rule_kind_and_source_is_explained_and_titles_are_text(tab, server):
    rule = {"antecedent": ["/"], "count": 1, "confidence": 1}
    prediction = {"page": "/story", "title": MARKUP, "probability": 0.01, "rule": None}
    predictions = [prediction | {"source": "rule", "rule": rule | {"kind": kind}} for kind in RULE_KINDS[1:]]
    predictions += [prediction | {"source": name} for name in get_args(PredictionSource) if name != "rule"]
    answer = server.get("/v1/predict", page="/").json | {"predictions": predictions}
    tab.route("**/v1/predict?*", lambda route: route.fulfill(json=answer))
    tab.goto(f"{server.url}/#try?page=/")
    expect(locate_column(tab, "predictions")).to_have_text([f"{MARKUP}/story"] * len(predictions))
    assert tab.locator("main img").count() == 0
    for explanation in locate_column(tab, "predictions", 3).all_inner_texts():
        assert re.match(
            "Opened|In the (last|same section)|Visitors return|Popular|From the catalog", explanation
        )


def test_misspelt_page_is_flagged_with_near_matches(tab, server):
    tab.goto(f"{server.url}/#try?page=/zzzzzz&page=/Nwes")
    expect(tab.locator("#unknown-pages p")).to_have_text(
        [
            "/zzzzzz is not a known page. No page has a similar name.",
            "/Nwes is not a known page. Did you mean /news?",
        ]
    )
    tab.locator("#unknown-pages a").click()
    expect(tab.locator("#path a")).to_have_text(["/zzzzzz ×", "/news ×"])
    expect(tab.locator("#path .unknown")).to_have_text(["/zzzzzz ×"])


def test_rule_pages_together_have_the_rows_of_the_export(tab, server):
    total_count = len(server.get("/v1/rules", kind="recent", limit=0).json)
    tab.goto(f"{server.url}/#rules?sort=lift&limit=3")
    table_rows = []
    for offset in range(0, total_count, 3):
        if offset:
            tab.get_by_role("link", name="Next").press("Enter")
        expected_range = f"{offset + 1}–{min(offset + 3, total_count)}"
        expect(tab.locator("#rule-pager .total")).to_have_text(f"Rules: {expected_range} of {total_count}")
        table_rows += [row.split("\t")[:3] for row in tab.locator("#rule-list tbody tr").all_inner_texts()]
    assert total_count > 6
    expect(tab.locator("#rule-pager a")).to_have_text(["Previous"])
    expect(tab.locator("#rule-pager a")).to_be_focused()
    expect(tab.locator("#rules .terms")).to_contain_text("Lift: how many times as likely")
    with tab.expect_download() as download:
        tab.get_by_role("link", name=f"Export all {total_count} as CSV").click()
    _, *rows = csv.reader(Path(download.value.path()).read_text("utf-8-sig").splitlines())
    assert [[cell.removeprefix("'") for cell in row[:3]] for row in rows] == table_rows


def test_rules_are_searched_sorted_and_exported(tab, server):
    tab.goto(f"{server.url}/#rules")
    expect(locate_column(tab, "rule-list", 3).first).to_have_text("500")
    tab.get_by_role("link", name="Confidence").click()
    expect(locate_column(tab, "rule-list").first).to_have_text(FORMULA)
    tab.locator("#rules [name=search]").fill("1+1")
    tab.keyboard.press("Enter")
    expect(locate_column(tab, "rule-list")).to_have_count(1)
    with tab.expect_download() as download:
        tab.click("#export")
    [row] = csv.DictReader(Path(download.value.path()).read_text("utf-8-sig").splitlines())
    assert (row["antecedent"], row["consequent"], row["count"]) == (f"'{FORMULA}", "/", "250")
    tab.get_by_label("Kind").select_option("ordered")
    expect(tab.locator("#rule-list th").nth(2)).to_have_text("Start")
    expect(locate_column(tab, "rule-list", 3)).to_have_text(["0"])
    tab.get_by_label("Kind").select_option("boolean")
    expect(locate_column(tab, "rule-list")).to_have_text([FORMULA, "/"])


def test_trends_view_lists_rising_and_fading_transitions(tab, server):
    tab.goto(f"{server.url}/#trends")
    expect(locate_column(tab, "rising")).to_have_text([f"/news → {MARKUP}"])
    expect(locate_column(tab, "fading")).to_have_text(["/news → /old"])
    expect(tab.locator("#trend-note")).to_contain_text("Now is its share of all clicks in the last minutes")
    tab.locator("#trends").get_by_label("Compare").select_option("days")
    expect(tab.locator("#rising")).to_have_text("No transition is clearly rising.")


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (360, "dark")])
def test_every_view_fits_the_viewport_loads_no_external_resource_and_escapes_pages(
    tab, server, width, scheme
):
    urls = []
    tab.on("request", lambda request: urls.append(request.url))
    tab.set_viewport_size({"width": width, "height": 800})
    tab.goto(server.url)
    for view, parameters in VIEW_PARAMETERS.items():
        tab.evaluate("(hash) => location.hash = hash", f"{view}?{parameters}")
        expect(tab.locator(f"#{view} td:visible", has_text=MARKUP).first).to_be_visible()
        if view == "flow":
            tab.emulate_media(color_scheme=scheme)
            tab.locator("#sankey text", has_text="&amp;").hover()
            assert tab.evaluate(FIND_CLIPPED_LABELS) == []
            expect(tab.locator("#sankey span", has_text=MARKUP)).to_be_visible()
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert tab.locator("main img").count() == 0
    assert all(url.startswith(server.url) and not url.endswith("/x") for url in urls)


def test_empty_state_of_a_worker_names_its_topic_and_namespace(tab, server):
    overview = server.get("/v1/overview").json
    overview["status"]["events"] |= {"learned": 0, "read": 0}
    overview["setup"] |= {"topic": "shop.events", "namespace": "shop"}
    tab.route("**/v1/overview?*", lambda route: route.fulfill(json=overview))
    tab.goto(server.url)
    expect(tab.locator("#empty-state")).to_contain_text(
        "NEXTPAGE_NAMESPACE=shop nextpage replay traffic.jsonl"
    )
    expect(tab.locator("#empty-state")).to_contain_text("Kafka topic shop.events")
    expect(tab.locator("#empty-state")).not_to_contain_text("nextpage serve")


def test_dashboard_shows_empty_state_then_data_then_prefetch_verdicts_then_outage(tab, tmp_path):
    settings = {"site": "https://example.com", "token": "s3cret", "holdout": 0.5, "public_rate": 1000}
    with NextpageProcess(tmp_path, "serve", **settings) as server:
        tab.goto(server.url.replace("//", "//anyone:s3cret@"))
        expect(tab.locator("#empty-state")).to_contain_text(
            f'<script async src="{server.public_url}/nextpage.js">'
        )
        subprocess.run(
            tab.locator("pre", has_text="curl").inner_text(), shell=True, check=True, env=server.env
        )
        expect(locate_column(tab, "top-pages")).to_have_text(["/news"], timeout=15_000)
        expect(tab.locator("#empty-state")).to_be_hidden()

        def post_clicks(visitor_indices):
            for visitor in map(str, visitor_indices):
                if assign_arm(visitor, 0.5) == "holdout":
                    server.post_click(visitor, lcp=800, status="holdout")
                else:
                    server.post_click(visitor, lcp=300, status="uncacheable", loads=2, served=True)

        tab.set_viewport_size({"width": 360, "height": 800})
        tab.get_by_role("link", name="Prefetch").click()
        expect(tab.locator("#verdict")).to_have_text("No measurements yet")
        post_clicks(range(20))
        expect(tab.locator("#verdict")).to_have_text("Too little data to compare", timeout=15_000)
        expect(tab.locator("#statuses")).to_contain_text("The page is not cacheable")
        post_clicks(range(20, 300))
        expect(tab.locator("#verdict")).to_have_text(
            re.compile(r"Pages load [45]\d\d ms faster"), timeout=15_000
        )
        expect(tab.locator("#prefetch-tiles .card").nth(2)).to_contain_text("1.00 a view, budget 1")
        assert tab.evaluate("document.documentElement.scrollWidth") <= 360

        catalog, headers = (
            json.dumps([{"page": "/clicked", "title": MARKUP}]),
            {"Authorization": "Bearer s3cret"},
        )
        assert send_request(server.port, "/v1/catalog", catalog, headers, "PUT").status == 200
        tab.get_by_role("link", name="Try a path").click()
        expect(locate_column(tab, "predictions").first).to_have_text(f"{MARKUP}/clicked", timeout=15_000)
    expect(tab.locator("#state")).to_have_text("Connection lost")


def test_empty_state_command_works_then_views_refresh_keeping_focus_then_a_freeze_is_shown(tab, tmp_path):
    tab.clock.install()
    with NextpageProcess(tmp_path, "serve", site="https://example.com", public_rate=1000) as server:
        tab.goto(f"{server.url}/#rules?search=/refresh")
        expect(tab.locator("#empty-state")).to_contain_text("Stop this process, then run")
        expect(tab.locator("#empty-state")).not_to_contain_text(re.compile("replay|Kafka"))
        command = tab.locator("pre", has_text="simulate").inner_text().replace("20000", "200")
    # The command alone must keep the port.
    env = server.env | {"PATH": str(NEXTPAGE.parent), "NEXTPAGE_PORT": "0"}
    script = command.replace("\nnextpage serve", "\nexec nextpage serve")
    with BackgroundProcess(tmp_path, ["/bin/sh", "-c", script], env) as restarted:
        expect(tab.locator("#rule-list")).to_have_text("No rule matches.", timeout=90_000)

        def post_sessions(next_page, session_count):
            learned_count = server.get_event_counts()["learned"] + 2 * session_count
            for page in ("/refresh", next_page):
                for index in range(session_count):
                    server.post_beacon(f"{next_page}{index}", page)
            wait_until(lambda: server.get_event_counts()["learned"] == learned_count)
            tab.wait_for_selector("section[aria-busy=false]:visible")
            tab.clock.set_system_time(tab.evaluate("Date.now()") / 1000 + 600)

        post_sessions("/a", 1)
        expect(locate_column(tab, "rule-list", 2)).to_have_text(["/a"], timeout=15_000)
        tab.locator("#rules [name=search]").fill("half-typed")
        locate_column(tab, "rule-list").get_by_role("link").focus()
        post_sessions("/b", 2)
        expect(locate_column(tab, "rule-list", 2)).to_have_text(["/b", "/a"], timeout=15_000)
        expect(locate_column(tab, "rule-list").get_by_role("link").last).to_be_focused()
        expect(tab.locator("#rules [name=search]")).to_have_value("half-typed")

        tab.keyboard.press("Enter")
        expect(locate_column(tab, "after")).to_have_text(["/b", "/a"])
        post_sessions("/c", 3)
        expect(locate_column(tab, "after")).to_have_text(["/c", "/b", "/a"], timeout=15_000)

        restarted.process.send_signal(signal.SIGSTOP)
        try:
            wait_until(lambda: tab.clock.fast_forward(3000) or tab.inner_text("#state") == "Connection lost")
            expect(tab.locator("#notices")).to_contain_text("within 5 seconds. The data below is from")
            tab.clock.fast_forward(180_000)
            expect(tab.locator("#age")).to_have_text("updated 3 min ago")
        finally:
            restarted.process.send_signal(signal.SIGCONT)
        expect(tab.locator("#state")).to_have_text("Live", timeout=15_000)
