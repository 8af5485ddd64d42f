"""Replays sessions in Chromium with each prefetching tool: `python -m benchmarks.prefetch`. Needs `npm ci`.

The data has no link graph, so each page links to its most frequent successors in training, the most frequent
first. That order favours quicklink, which loads the links in the viewport. The counts come from the site's log.
Load time is from the start of the navigation until the document is parsed.
"""

import argparse
import asyncio
import shutil
import statistics
from collections import Counter, defaultdict
from contextlib import AsyncExitStack
from itertools import groupby, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from aiohttp import ClientSession, web
from playwright.async_api import Browser, Page, async_playwright

from benchmarks.inputs import DATA_DIRECTORY, SEED, read_sequence_file
from deploy.local.services import find_free_port
from nextpage.cli.output import print_table
from nextpage.simulation.generator import SimulatedSite, simulate_traffic
from nextpage.web.server import listen_on_port
from tests.support.browser import OFFLINE_FLAGS
from tests.support.web import BROWSER_USER_AGENT, ROOT, NextpageProcess, write_events

type Sessions = list[list[str]]

LATENCY_S = 0.2
DWELL_S = 1.5
HOVER_S = 0.3
PRESS_S = 0.09
LINK_COUNT = 24
MAX_SESSION_LENGTH = 10
VIEWPORT = {"width": 390, "height": 800}
"""It shows 12 of the links."""
SCRIPT_FILES = {
    "/quicklink.js": "quicklink/dist/quicklink.umd.js",
    "/instantpage.js": "instant.page/instantpage.js",
}
TOOL_TAGS = {
    "none": "",
    "quicklink": '<script defer src="/quicklink.js"></script><script>onload = () => quicklink.listen()</script>',
    "instant.page": '<script type="module" src="/instantpage.js"></script>',
    "nextpage": (ROOT / "script/loader.html").read_text(),
}
PAGE_HEAD = (
    '<!doctype html><meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">'
    "<style>body { margin: 0 } a { display: block; height: 67px }</style><body>"
)


def load_eshop() -> tuple[Sessions, Sessions]:
    assert DATA_DIRECTORY
    train, test = (
        [
            [f"/product/{page}" for page in session]
            for session in read_sequence_file(DATA_DIRECTORY / "splits" / name)
        ]
        for name in ("eshop.train.seq.gz", "eshop.test.seq.gz")
    )
    return train, test


def simulate_sessions() -> tuple[Sessions, Sessions]:
    site, paths = SimulatedSite(200), defaultdict[int, list[str]](list)
    for views in simulate_traffic(100_000, SEED, site.page_count):
        for visitor, page in zip(views.visitor.tolist(), views.page.tolist(), strict=True):
            if 0 <= page < site.page_count:
                paths[visitor].append(site.get_path(page))
    sessions = [[page for page, _ in groupby(path)] for path in paths.values()]
    return sessions[: len(sessions) * 9 // 10], sessions[len(sessions) * 9 // 10 :]


class Replay:
    """One tool's copy of the site, and a visitor who opens one session at a time on it."""

    def __init__(self, tool: str, links: dict[str, list[str]], arguments: argparse.Namespace) -> None:
        self.tool, self.port = tool, find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.view_count = self.load_count = self.served_count = 0
        self.load_times_ms: list[float] = []
        self._links, self._arguments = links, arguments
        self._session: list[str] = []
        self._unused_paths: set[str] = set()

    def build_app(self, client: ClientSession, nextpage_url: str) -> web.Application:
        async def handle_request(request: web.Request) -> web.StreamResponse:
            is_page = request.path not in SCRIPT_FILES and not request.path.startswith("/nextpage/")
            if is_page and "Sec-Purpose" in request.headers:
                self.load_count += 1
                self._unused_paths.add(request.path)
            elif is_page:
                self._unused_paths.discard(request.path)
            body = await request.read()
            await asyncio.sleep(LATENCY_S)
            if is_page:
                headers = {"Cache-Control": self._arguments.cache_control}
                return web.Response(
                    text=self._render_page(request.path), content_type="text/html", headers=headers
                )
            if file_name := SCRIPT_FILES.get(request.path):
                return web.FileResponse(
                    ROOT / "node_modules" / file_name, headers={"Cache-Control": "max-age=3600"}
                )
            url = nextpage_url + request.raw_path.removeprefix("/nextpage")
            async with client.request(
                request.method, url, data=body or None, headers=request.headers
            ) as response:
                return web.Response(
                    body=await response.read(), status=response.status, headers=response.headers
                )

        app = web.Application()
        app.router.add_route("*", "/{path:.*}", handle_request)
        return app

    def _render_page(self, path: str) -> str:
        """A page that the session opens next, and that is no frequent successor, replaces one of the last links."""
        links = self._links[path]
        missing_links = list({target: None for source, target in pairwise(self._session) if source == path})
        missing_links = [
            target for target in missing_links if target not in links[: LINK_COUNT - len(missing_links)]
        ]
        links = [link for link in links if link not in missing_links][
            : LINK_COUNT - len(missing_links)
        ] + missing_links
        return PAGE_HEAD + "".join(f'<a href="{link}">{link}</a>' for link in links) + TOOL_TAGS[self.tool]

    async def replay_sessions(self, browser: Browser, sessions: Sessions) -> None:
        for self._session in sessions:
            self._unused_paths.clear()
            has_touch = self._arguments.input == "touch"
            async with await browser.new_context(viewport=VIEWPORT, has_touch=has_touch) as context:
                tab = await context.new_page()
                await tab.goto(self.url + self._session[0])
                for path in self._session[1:]:
                    await self._follow_link(tab, path)
                await asyncio.sleep(DWELL_S)
                await tab.goto("about:blank")
                await asyncio.sleep(2 * LATENCY_S)
            self.view_count += len(self._session)

    async def _follow_link(self, tab: Page, path: str) -> None:
        x, y = await tab.evaluate(
            """(path) => {
                const link = document.querySelector(`a[href="${path}"]`);
                link.scrollIntoView({block: "nearest"});
                return [100, link.getBoundingClientRect().y + 30];
            }""",
            path,
        )
        await asyncio.sleep(DWELL_S)
        devtools = await tab.context.new_cdp_session(tab)
        async with tab.expect_navigation(url=self.url + path):
            if self._arguments.input == "touch":
                await devtools.send(
                    "Input.dispatchTouchEvent", {"type": "touchStart", "touchPoints": [{"x": x, "y": y}]}
                )
                await asyncio.sleep(PRESS_S)
                await devtools.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
            else:
                await tab.mouse.move(x, y)
                await asyncio.sleep(HOVER_S)
                await tab.mouse.click(x, y, delay=PRESS_S * 1000)
        if self._arguments.input == "mouse":
            await tab.mouse.move(VIEWPORT["width"] + 10, 0)
        self.load_times_ms.append(
            await tab.evaluate("performance.getEntriesByType('navigation')[0].domInteractive")
        )
        self.served_count += path in self._unused_paths
        self._unused_paths.discard(path)


def select_links(train: Sessions) -> dict[str, list[str]]:
    successors = defaultdict[str, Counter[str]](Counter)
    for session in train:
        for source, target in pairwise(session):
            successors[source][target] += 1
    popular_pages = [
        page for page, _ in Counter(page for session in train for page in session).most_common(LINK_COUNT + 1)
    ]
    links = defaultdict[str, list[str]](lambda: popular_pages[:LINK_COUNT])
    for source, counts in successors.items():
        candidates = dict.fromkeys([*(page for page, _ in counts.most_common()), *popular_pages])
        links[source] = [page for page in candidates if page != source][:LINK_COUNT]
    return links


async def run_replays(replays: list[Replay], sessions: Sessions, nextpage_url: str) -> None:
    """The tools run at the same time, so that they share the machine's load."""
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(ClientSession(auto_decompress=False))
        playwright = await stack.enter_async_context(async_playwright())
        flags = [*OFFLINE_FLAGS, "--no-proxy-server", f"--user-agent={BROWSER_USER_AGENT}"]
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        stack.push_async_callback(browser.close)
        for replay in replays:
            await stack.enter_async_context(
                listen_on_port(replay.build_app(client, nextpage_url), "127.0.0.1", replay.port)
            )
        await asyncio.gather(*(replay.replay_sessions(browser, sessions) for replay in replays))


def measure_tools(name: str, train: Sessions, test: Sessions, arguments: argparse.Namespace) -> None:
    sessions, click_count = [], 0
    for session in test:
        if click_count < arguments.clicks:
            sessions.append(session[:MAX_SESSION_LENGTH])
            click_count += len(sessions[-1]) - 1
    links = select_links(train)
    replays = [Replay(tool, links, arguments) for tool in TOOL_TAGS]
    with TemporaryDirectory() as directory:
        events_file = write_events(Path(directory) / "traffic.jsonl", train)
        settings = {"site": replays[-1].url, "prefetch_budget": arguments.budget}
        with NextpageProcess(Path(directory), "serve", events_file, **settings) as server:
            asyncio.run(run_replays(replays, sessions, server.public_url))
            totals = server.get("/v1/prefetch").json["arms"]["prefetch"]
    rows = [
        [
            replay.tool,
            replay.served_count,
            replay.load_count - replay.served_count,
            round((replay.load_count - replay.served_count) / replay.view_count, 2),
            round(replay.served_count / max(replay.load_count, 1), 3),
            round(statistics.median(replay.load_times_ms)),
            round(statistics.mean(replay.load_times_ms)),
        ]
        for replay in replays
    ]
    headers = [
        "tool",
        "clicks served",
        "unused loads",
        "unused a view",
        "served a load",
        "median ms",
        "mean ms",
    ]
    print_table(
        headers, rows, f"{name}: {click_count} clicks in {len(sessions)} sessions, by {arguments.input}"
    )
    print(
        f"nextpage's own report: {totals['loads_used']} loads used, {totals['loads_wasted']} wasted\n",
        flush=True,
    )


def main() -> None:
    loaders = {"eshop": load_eshop} if DATA_DIRECTORY else {}
    loaders["simulated"] = simulate_sessions
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", choices=loaders, help="one data set; by default all")
    parser.add_argument("--clicks", type=int, default=200)
    parser.add_argument("--input", choices=["touch", "mouse"], default="touch")
    parser.add_argument("--budget", type=float, default=1, help="NEXTPAGE_PREFETCH_BUDGET")
    parser.add_argument(
        "--cache-control", default="max-age=300", help="with no-cache, the peers' loads are not reused"
    )
    arguments = parser.parse_args()
    if not (ROOT / "node_modules/quicklink").exists():
        parser.error("quicklink and instant.page are not installed: run `npm ci`")
    for name in [arguments.data] if arguments.data else loaders:
        measure_tools(name, *loaders[name](), arguments)


if __name__ == "__main__":
    main()
