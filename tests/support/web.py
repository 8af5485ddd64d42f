"""Subprocess wrappers and a minimal HTTP client for the web tests."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPMessage
from pathlib import Path
from urllib.parse import urlencode

from deploy.local.services import find_free_port
from tests.support.polling import wait_until

ROOT = Path(__file__).parents[2]
NEXTPAGE = Path(sys.executable).with_name("nextpage")
BROWSER_USER_AGENT = (
    "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0 Safari/537.36"
)
_LOW_LATENCY_ENV = {"NEXTPAGE_WINDOW": "0.1", "NEXTPAGE_LATENESS": "0.1"}


@dataclass
class HttpResponse:
    status: int
    headers: HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def send_request(port, path, body=None, headers=None, method=None, source_ip="127.0.0.1"):
    connection = HTTPConnection("127.0.0.1", port, timeout=30, source_address=(source_ip, 0))
    try:
        body = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
        response = connection.getresponse()
        return HttpResponse(response.status, response.headers, response.read())
    finally:
        connection.close()


def format_event_lines(sessions, start=1_700_000_000, visitor_prefix="v"):
    """Return JSON lines. Each session has its own visitor, and starts ten seconds after the previous one."""
    return "".join(
        json.dumps(
            {
                "visitor": f"{visitor_prefix}{session_index}",
                "page": page,
                "time": start + 10 * session_index + page_index,
            }
        )
        + "\n"
        for session_index, pages in enumerate(sessions)
        for page_index, page in enumerate(pages)
    )


def write_events(path, sessions, **options):
    path.write_text(format_event_lines(sessions, **options))
    return path


class BackgroundProcess:
    def __init__(self, directory, command, env=None):
        self.log = directory / f"{find_free_port()}.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                list(map(str, command)), cwd=directory, env=env, stdout=log, stderr=log
            )

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


class NextpageProcess(BackgroundProcess):
    """`nextpage serve` or `nextpage worker` on free ports. Keyword arguments are settings, in lower case.

    Every page is on the prefetch allowlist, unless `prefetch` is given.
    """

    def __init__(self, directory, *arguments, env=None, **settings):
        env = env or {name: value for name, value in os.environ.items() if not name.startswith("NEXTPAGE_")}
        settings = {"port": find_free_port(), "public_port": find_free_port(), "prefetch": "*", **settings}
        overrides = {f"NEXTPAGE_{name.upper()}": str(value) for name, value in settings.items()}
        self.env = _LOW_LATENCY_ENV | env | overrides
        self.port, self.public_port = settings["port"], settings["public_port"]
        self.url, self.public_url = (f"http://127.0.0.1:{port}" for port in (self.port, self.public_port))
        self.site = settings.get("site", "").partition(",")[0]
        super().__init__(directory, [NEXTPAGE, *arguments], self.env)

    def __enter__(self):
        try:
            wait_until(self._is_ready, 90)
        except BaseException:
            self.stop()
            raise
        return self

    def _is_ready(self):
        assert self.process.poll() is None, self.log.read_text()
        return send_request(self.port, "/readyz").status == 200

    def get(self, route, **parameters):
        return send_request(self.port, f"{route}?{urlencode(parameters, doseq=True)}")

    def get_event_counts(self):
        return self.get("/v1/status").json["events"]

    def predict_pages(self, *path, **options):
        answer = self.get("/v1/predict", page=path, **options).json
        return [prediction["page"] for prediction in answer["predictions"]]

    def get_transition_counts(self):
        """Return the count of each (page, next page) pair."""
        rules = self.get("/v1/rules", kind="recent", limit=0).json
        return {
            (*rule["antecedent"], *rule["consequent"]): rule["count"]
            for rule in rules
            if len(rule["antecedent"]) == 1
        }

    def post_beacon(self, visitor, page, source_ip="127.0.0.1", **headers):
        headers = {"Origin": self.site, "User-Agent": BROWSER_USER_AGENT} | headers
        return send_request(
            self.public_port, "/events", {"visitor": visitor, "page": page}, headers, source_ip=source_ip
        )

    def post_click(self, visitor, user_agent=BROWSER_USER_AGENT, **measurement):
        body = {"visitor": visitor, "page": "/clicked", "measurement": {"click": True, **measurement}}
        headers = {"Origin": self.site, "User-Agent": user_agent}
        return send_request(self.public_port, "/events", body, headers)

    def get_prefetch_eagerness(self, *path):
        """Return the eagerness of each URL pattern in the speculation rules for `path`."""
        response = send_request(
            self.public_port, f"/speculation-rules?{urlencode({'page': path}, doseq=True)}"
        )
        rules = response.json["prefetch"]
        return {rule["where"]["and"][0]["href_matches"][0]["pathname"]: rule["eagerness"] for rule in rules}
