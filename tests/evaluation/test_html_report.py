"""Renders an HTML report in Chromium."""

import numpy as np
from playwright.sync_api import expect

from nextpage.evaluation.html_report import Chart, ReportTable, Section, render_report

MARKUP = "<img src=x onerror=alert(1)>\"'</script><!--&amp;"


def test_report_renders_offline_and_escapes_all_text(tab, tmp_path):
    option = {
        "xAxis": {"type": "category", "data": [MARKUP]},
        "yAxis": {},
        "series": [{"type": "bar", "name": MARKUP, "data": np.array([3.5])}],
    }
    blocks = [MARKUP, ReportTable([MARKUP, "count"], [[MARKUP, 1234]], MARKUP), Chart(option, MARKUP)]
    report = tmp_path / "report.html"
    report.write_text(render_report(MARKUP, [Section(MARKUP, blocks)], MARKUP), "utf-8")
    requested_urls = []
    tab.on("request", lambda request: requested_urls.append(request.url))
    tab.goto(report.as_uri())
    for selector in ("h1", "h2", "section p", "caption", "th", "td", "figcaption"):
        expect(tab.locator(selector).first).to_have_text(MARKUP)
    expect(tab.locator("td.number")).to_have_text("1,234")
    tab.hover(".chart")
    expect(tab.locator(".chart span", has_text=MARKUP)).to_be_visible()
    assert (tab.title(), tab.locator("img").count(), requested_urls) == (MARKUP, 0, [report.as_uri()])
