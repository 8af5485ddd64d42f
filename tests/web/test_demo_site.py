"""End-to-end tests of the demo site in Chromium, against a worker and against `serve` behind nginx."""

import shutil
import sys

import pytest
import trustme

from deploy.local.services import find_free_port
from tests.support.polling import wait_until
from tests.support.site import start_demo_site, wait_for_port
from tests.support.web import ROOT, BackgroundProcess, NextpageProcess
from tests.support.workers import run_nextpage

VISITED_PAGES = ["/garden", "/herbs", "/herbs/basil"]


def start_nginx(directory, port, site_port, public_port, use_rules_header=False):
    """Start nginx with the shipped configuration, substituting this test's ports and files."""
    trustme.CA().issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(directory / "site.pem")
    config = (ROOT / "deploy/nginx/nextpage.conf").read_text()
    for example_value, test_value in {
        "listen 80;": f"listen 127.0.0.1:{find_free_port()};",
        "listen 443": f"listen 127.0.0.1:{port}",
        "127.0.0.1:6068": f"127.0.0.1:{site_port}",
        "127.0.0.1:6067": f"127.0.0.1:{public_port}",
        "/etc/letsencrypt/live/example.com/fullchain.pem": f"{directory}/site.pem",
        "/etc/letsencrypt/live/example.com/privkey.pem": f"{directory}/site.pem",
        "/var/log/nginx": str(directory),
        "# add_header Spec": "add_header Spec" if use_rules_header else "#",
    }.items():
        assert example_value in config
        config = config.replace(example_value, test_value)
    temp_path_directives = "".join(
        f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (directory / "nginx.conf").write_text(
        f"daemon off; master_process off; pid nginx.pid; events {{}} "
        f"http {{ access_log off; {temp_path_directives}\n{config} }}"
    )
    executable = shutil.which("nginx") or "/usr/sbin/nginx"
    server = BackgroundProcess(directory, [executable, "-p", directory, "-c", "nginx.conf", "-e", "stderr"])
    wait_for_port(port)
    return server


def read_requests(site):
    """Return (path, Sec-Purpose header) for each page that the demo site has served."""
    return [tuple(line.split()) for line in site.log.read_text().splitlines() if line.startswith("/")]


def assert_learns_and_prefetches(tab, url, site, nextpage):
    def wait_in_browser(condition):
        return wait_until(condition, 45, sleep=lambda seconds: tab.wait_for_timeout(seconds * 1000))

    def has_learned(count):
        return lambda: (events := nextpage.get_event_counts())["learned"] == events["read"] == count

    for index, page in enumerate(VISITED_PAGES):
        with tab.expect_response("**/events"):
            tab.click(f'nav a[href="{page}"]') if index else tab.goto(url)
    assert read_requests(site) == [(page, "-") for page in VISITED_PAGES]
    tab.click("#crowd")
    wait_in_browser(has_learned(27))

    tab = tab.context.new_page()
    tab.goto(url)
    wait_in_browser(lambda: ("/herbs", "prefetch") in read_requests(site))
    assert tab.get_attribute('nav a[href="/herbs"]', "data-offer") == "prefetched"
    wait_in_browser(has_learned(28))
    assert nextpage.get_transition_counts() == {("/garden", "/herbs"): 9, ("/herbs", "/herbs/basil"): 9}

    tab.click('nav a[href="/herbs"]')
    tab.wait_for_selector("#speed.fast")
    assert (
        tab.evaluate("performance.getEntriesByType('navigation')[0].deliveryType") == "navigational-prefetch"
    )
    assert read_requests(site).count(("/herbs", "-")) == 1

    # The following page is prefetched and never opened, so it is never learned.
    wait_in_browser(lambda: ("/herbs/basil", "prefetch") in read_requests(site))
    wait_in_browser(has_learned(29))
    assert nextpage.get_transition_counts() == {("/garden", "/herbs"): 10, ("/herbs", "/herbs/basil"): 9}


def test_demo_site_prefetches_and_shows_links_with_a_worker(tab, env, tmp_path):
    port = find_free_port()
    url = f"http://127.0.0.1:{port}"
    with (
        NextpageProcess(tmp_path, "worker", env=env, site=url, window=0.2, lateness=0.2) as worker,
        start_demo_site(tmp_path, port, "--nextpage", worker.public_url) as site,
    ):
        assert_learns_and_prefetches(tab, url, site, worker)

        run_nextpage(worker.env, "catalog", "load", f"{url}/feed.xml")
        wait_until(lambda: worker.predict_pages("/herbs", in_catalog=True))
        tab = tab.context.new_page()
        tab.goto(f"{url}/herbs")
        assert tab.locator("nextpage-links a").first.inner_text() == "Basil"
        assert tab.locator("nextpage-links a").count() == 3


def test_demo_site_prefetches_with_serve_behind_nginx(tab, tmp_path):
    port, site_port = find_free_port(), find_free_port()
    url = f"https://localhost:{port}"
    with (
        NextpageProcess(tmp_path, "serve", site=url, trusted_proxies="127.0.0.1") as server,
        start_demo_site(
            tmp_path, site_port, "--nextpage", "/nextpage", "--events", server.public_url
        ) as site,
        start_nginx(tmp_path, port, site_port, server.public_port),
    ):
        assert_learns_and_prefetches(tab, url, site, server)
        assert "not trusted" not in server.log.read_text()
        assert '"prefetch"' in (tmp_path / "site.log").read_text()

        server.stop()
        assert "inline-speculation-rules" in tab.goto(url).headers["content-security-policy"]
        tab.click('nav a[href="/vegetables"]')
        assert tab.inner_text("h1") == "Vegetables"


@pytest.mark.skipif(sys.platform != "linux", reason="needs several loopback addresses")
def test_nginx_rules_header_prefetches_without_the_script(tab, tmp_path):
    port, site_port = find_free_port(), find_free_port()
    url = f"https://localhost:{port}"
    with (
        NextpageProcess(tmp_path, "serve", site=url, trusted_proxies="127.0.0.1") as server,
        start_demo_site(tmp_path, site_port, "--nextpage", "/nowhere") as site,
        start_nginx(tmp_path, port, site_port, server.public_port, use_rules_header=True),
    ):
        for index in range(8):
            for page in VISITED_PAGES:
                server.post_beacon(f"v{index}", page, f"127.0.0.{10 + index}")
        wait_until(lambda: server.get_event_counts()["learned"] == 24)
        tab.goto(f"{url}/herbs")
        wait_until(lambda: ("/herbs/basil", "prefetch") in read_requests(site))
