"""A web site for the browser tests, which logs what browsers request."""

import json
import socket
import sys
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

from tests.support.polling import wait_until
from tests.support.web import ROOT, BackgroundProcess, send_request


class SiteServer(ThreadingHTTPServer):
    """Serves the HTML in `pages`, and records each page request with its Sec-Purpose or Purpose header.

    It proxies `/nextpage/` to `public_port`, and never answers under `/unresponsive/`. A POST elsewhere
    increments `version`, which replaces `$version` in a page.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), SiteRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.public_port = None
        self.closed = Event()
        self.reset_state()
        Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def reset_state(self):
        self.pages, self.headers, self.requests, self.version = {}, {}, [], 0
        self.beacons = []
        """The bodies that nextpage has accepted."""
        self.plan_count = 0
        self.before_beacon = self.before_post = lambda *_: None

    def get_prefetched_paths(self):
        return {path for path, purpose in self.requests if purpose}

    def get_reported_pages(self):
        return [beacon["page"] for beacon in self.beacons if "page" in beacon]

    def server_close(self):
        self.closed.set()
        self.shutdown()
        super().server_close()

    def handle_error(self, *_):
        """Browsers abort requests, which is no error."""


class SiteRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        if self.path.startswith("/nextpage/"):
            self._proxy_request(None)
            site.plan_count += "prefetch-plan" in self.path
        elif self.path.startswith("/unresponsive/"):
            site.requests.append((self.path, None))
            site.closed.wait()
        else:
            page = site.pages.get(self.path, "A page.").replace("$version", str(site.version))
            if self.path != "/favicon.ico":
                site.requests.append((self.path, self.headers["Sec-Purpose"] or self.headers["Purpose"]))
            headers = {"Content-Type": "text/html; charset=utf-8", **site.headers}
            self._send_response(
                404 if self.path == "/missing" else 200, headers, f"<!doctype html>{page}".encode()
            )

    def do_POST(self):
        site, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if self.path.startswith("/nextpage/"):
            beacons, beacon = site.beacons, json.loads(body)
            site.before_beacon(beacon)
            if self._proxy_request(body) == 204:
                beacons.append(beacon)
        else:
            site.before_post()
            site.version += 1
            self._send_response(
                *((303, {"Location": self.path}) if self.path in site.pages else (204, {})), b""
            )

    def _proxy_request(self, body):
        path = self.path.removeprefix("/nextpage")
        response = send_request(self.server.public_port, path, body, dict(self.headers))
        self._send_response(response.status, response.headers, response.body)
        return response.status

    def _send_response(self, status, headers, body):
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def start_demo_site(directory, port, *arguments):
    site = BackgroundProcess(
        directory,
        [sys.executable, ROOT / "deploy/demo-site/serve.py", "--port", port, "--delay", 0, *arguments],
    )
    wait_for_port(port)
    return site


def wait_for_port(port):
    wait_until(lambda: socket.create_connection(("127.0.0.1", port)).close() is None)
