"""A small site on which to watch nextpage learn and prefetch. It needs only the standard library.

NEXTPAGE_SITE=http://127.0.0.1:6068 NEXTPAGE_SITEMAP=http://127.0.0.1:6068/feed.xml nextpage serve
python deploy/demo-site/serve.py --port 6068 --nextpage http://127.0.0.1:6067
"""

import argparse
import json
import secrets
import sys
import time
from contextlib import suppress
from html import escape
from http import HTTPStatus
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from string import Template
from urllib.parse import urlsplit

SITE_DIRECTORY = Path(__file__).parent
HOST = "127.0.0.1"
HOME_PATH = "/garden"
"""Not `/`, where the simulated traffic of `make demo` would outweigh the user's few clicks."""
PAGES = {
    HOME_PATH: ("The Windowsill Gardener", "Small crops for people with one window and little time."),
    "/herbs": ("Herbs", "Most herbs want six hours of sun and less water than you think."),
    "/herbs/basil": ("Basil", "Pinch out the top pair of leaves each week, and it grows into a bush."),
    "/herbs/mint": ("Mint", "Give it a pot of its own. It will take any other pot that it can reach."),
    "/vegetables": ("Vegetables", "Choose dwarf kinds, and turn the pots a quarter every day."),
    "/vegetables/chilli": ("Chilli", "Sow in February. Tap the flowers, since no bee will call."),
    "/vegetables/radish": ("Radish", "Four weeks from seed to plate, in soil a hand deep."),
    "/recipes/pesto": ("Pesto", "Two handfuls of basil, one of pine nuts, garlic, cheese and oil."),
    "/recipes/mint-tea": ("Mint tea", "A sprig, water just off the boil, and five minutes."),
    "/logout": ("Log out", "This link is an action, so it is never prefetched, however many follow it."),
}
STATIC_CONTENT_TYPES = {"/site.css": "text/css", "/site.js": "text/javascript"}
SIMULATED_VISITOR_COUNT = 8
USER_AGENT = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"


class DemoServer(ThreadingHTTPServer):
    def __init__(self, args: argparse.Namespace) -> None:
        super().__init__((HOST, args.port), DemoRequestHandler)
        self.args = args

    def render_page(self, path: str) -> str:
        title, text = PAGES[path]
        links = [f'<a href="{href}">{escape(name)}</a>' for href, (name, _) in PAGES.items() if href != path]
        return Template((SITE_DIRECTORY / "page.html").read_text("utf-8")).substitute(
            title=escape(title),
            text=escape(text),
            links="\n".join(links),
            nextpage=escape(self.args.nextpage.rstrip("/")),
            delay=round(self.args.delay * 1000),
            visitor_count=SIMULATED_VISITOR_COUNT,
        )

    def render_feed(self) -> str:
        """Return an RSS feed of the pages other than `/logout`, from which nextpage fills its catalog."""
        items = "".join(
            f"<item><title>{escape(title)}</title><link>{path}</link></item>\n"
            for path, (title, _) in PAGES.items()
            if path != "/logout"
        )
        return f'<rss version="2.0"><channel><title>{PAGES[HOME_PATH][0]}</title>\n{items}</channel></rss>'

    def simulate_visitors(self, path: list[str], origin: str) -> None:
        """Send the page views of `path` for several visitors. A page is predicted once five IP addresses viewed it.

        On Linux each visitor connects from its own loopback address. Other systems have only one, so nextpage
        needs NEXTPAGE_TRUSTED_PROXIES=127.0.0.1 to trust the X-Forwarded-For header.
        """
        target = urlsplit(self.args.events or self.args.nextpage)
        for index in range(SIMULATED_VISITOR_COUNT):
            address, visitor = f"127.0.0.{10 + index}", secrets.token_hex(8)
            can_bind_address = sys.platform == "linux"
            headers = {"Origin": origin, "User-Agent": USER_AGENT} | (
                {} if can_bind_address else {"X-Forwarded-For": address}
            )
            connection = HTTPConnection(
                target.netloc, timeout=10, source_address=(address, 0) if can_bind_address else None
            )
            try:
                for page in path:
                    event = json.dumps({"visitor": visitor, "page": page})
                    connection.request("POST", f"{target.path.rstrip('/')}/events", event, headers)
                    response = connection.getresponse()
                    body = response.read().decode()
                    if response.status >= HTTPStatus.BAD_REQUEST:
                        raise OSError(body)
            finally:
                connection.close()


class DemoRequestHandler(BaseHTTPRequestHandler):
    server: DemoServer

    def do_GET(self) -> None:
        path = urlsplit(self.path).path
        if path == "/":
            self.send_response(HTTPStatus.FOUND)
            self.send_header("Location", HOME_PATH)
            self.end_headers()
        elif path == "/feed.xml":
            self.send_text(HTTPStatus.OK, self.server.render_feed(), "application/rss+xml")
        elif path in STATIC_CONTENT_TYPES:
            self.send_text(
                HTTPStatus.OK,
                (SITE_DIRECTORY / path[1:]).read_text("utf-8"),
                STATIC_CONTENT_TYPES[path],
                "max-age=600",
            )
        elif path in PAGES:
            print(path, self.headers.get("Sec-Purpose", "-"), flush=True)
            time.sleep(self.server.args.delay)
            # Not `no-cache`, with which Firefox cannot reuse a prefetch.
            self.send_text(HTTPStatus.OK, self.server.render_page(path), "text/html", "private")
        else:
            self.send_text(HTTPStatus.NOT_FOUND, "No such page.")

    def do_POST(self) -> None:
        """Handle `/crowd`, whose body has one page path per line."""
        content_length, origin = self.headers.get("Content-Length", ""), self.headers.get("Origin", "")
        path = (
            self.rfile.read(min(int(content_length), 1000)).decode(errors="replace").split()
            if content_length.isdigit()
            else []
        )
        if self.path != "/crowd" or not path or not PAGES.keys() >= set(path):
            self.send_text(HTTPStatus.BAD_REQUEST, "POST this site's paths to /crowd, one per line.")
            return
        try:
            self.server.simulate_visitors(path, origin)
        except OSError as error:
            self.send_text(HTTPStatus.BAD_GATEWAY, f"nextpage did not accept the events: {error}")
        else:
            self.send_text(
                HTTPStatus.OK, f"{SIMULATED_VISITOR_COUNT} simulated visitors opened {' → '.join(path)}."
            )

    def send_text(
        self, status: int, text: str, content_type: str = "text/plain", cache_control: str = "no-cache"
    ) -> None:
        body = text.encode()
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", f"{content_type}; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Cache-Control", cache_control)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        """Disabled: `do_GET` prints each page with its Sec-Purpose header instead."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--port", type=int, default=6068)
    parser.add_argument("--nextpage", default="http://127.0.0.1:6067", help="the public port, for browsers")
    parser.add_argument("--events", help="the public port for simulated visitors, if browsers use a proxy")
    parser.add_argument("--delay", type=float, default=0.4, help="response delay per page, in seconds")
    args = parser.parse_args()
    try:
        server = DemoServer(args)
    except OSError as error:
        sys.exit(f"cannot listen on port {args.port} ({error.strerror}): choose another with --port")
    print(f"Demo site at http://{HOST}:{server.server_port}/", file=sys.stderr)
    with server, suppress(KeyboardInterrupt):
        server.serve_forever()


if __name__ == "__main__":
    main()
