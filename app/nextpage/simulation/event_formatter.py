"""Formats simulated page views as JSON events, Segment events, access-log lines or CSV rows."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime

import numpy as np
import orjson

from nextpage.arrays import SECOND
from nextpage.bounded_cache import BoundedCache
from nextpage.simulation.generator import SimulatedSite, SimulatedViews

SITE_ORIGIN = "https://www.example.com"
FILE_HEADERS = {"csv": b"visitor,page,time\n"}

_USER_AGENTS = [
    f"Mozilla/5.0 ({platform}) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/{version}.0 {mobile_token}Safari/537.36"
    for version in range(120, 145)
    for platform, mobile_token in [
        ("Windows NT 10.0; Win64; x64", ""),
        ("Macintosh; Intel Mac OS X 10_15_7", ""),
        ("Linux; Android 10; K", "Mobile "),
    ]
]


class EventFormatter:
    """Formats `SimulatedViews` in the format that `shape` names: `events`, `segment`, `log` or `csv`."""

    def __init__(self, site: SimulatedSite, shape: str = "events", seed: int = 0) -> None:
        self._path_cache = BoundedCache(site.get_path, 32 << 20)
        self._visitor_prefix = f"v{seed}-" if seed else "v"
        self._format_views: Callable[[SimulatedViews], list[bytes]] = getattr(self, f"_format_{shape}")

    def format_lines(self, views: SimulatedViews) -> list[bytes]:
        """Return one line per page view, without a line terminator."""
        return self._format_views(views)

    def _iterate_rows(self, views: SimulatedViews) -> Iterator[tuple[int, str, str]]:
        times = np.datetime_as_string(views.time.astype("datetime64[us]"), "ms", "UTC").tolist()
        return zip(views.visitor.tolist(), self._path_cache.get_many(views.page.tolist()), times, strict=True)

    def _format_events(self, views: SimulatedViews) -> list[bytes]:
        return [
            f'{{"visitor":"{self._visitor_prefix}{visitor}","page":"{path}","time":"{time}"}}'.encode()
            for visitor, path, time in self._iterate_rows(views)
        ]

    def _format_csv(self, views: SimulatedViews) -> list[bytes]:
        return [
            f"{self._visitor_prefix}{visitor},{path},{time}".encode()
            for visitor, path, time in self._iterate_rows(views)
        ]

    def _format_log(self, views: SimulatedViews) -> list[bytes]:
        timestamp_cache = BoundedCache[int, str](
            lambda second: f"{datetime.fromtimestamp(second, UTC):%d/%b/%Y:%H:%M:%S} +0000"
        )
        paths = self._path_cache.get_many(views.page.tolist())
        times = timestamp_cache.get_many((views.time // SECOND).tolist())
        return [
            f"10.{visitor >> 16 & 255}.{visitor >> 8 & 255}.{visitor & 255} - - [{time}] "
            f'"GET {path} HTTP/2.0" 200 {9000 + 37 * len(path)} "{SITE_ORIGIN}/" '
            f'"{_USER_AGENTS[visitor % len(_USER_AGENTS)]}" "-"'.encode()
            for visitor, path, time in zip(views.visitor.tolist(), paths, times, strict=True)
        ]

    def _format_segment(self, views: SimulatedViews) -> list[bytes]:
        events = (
            _build_segment_event(f"{self._visitor_prefix}{visitor}", visitor, path, time)
            for visitor, path, time in self._iterate_rows(views)
        )
        return [bytes(memoryview(orjson.dumps(event))) for event in events]


def _build_segment_event(anonymous_id: str, visitor: int, path: str, time: str) -> dict[str, object]:
    """Return an analytics.js `page` call of about 1.5 KB. One visitor in 20 has ad-tracking parameters."""
    query_string = (
        f"?utm_source=social&utm_medium=cpc&fbclid=IwAR{visitor * 7919:020x}" if visitor % 20 == 0 else ""
    )
    page = {
        "path": path,
        "referrer": f"{SITE_ORIGIN}/",
        "search": query_string,
        "title": f"{path.replace('/', ' ').title()} | The Example Times: news, sport and opinion",
        "url": SITE_ORIGIN + path + query_string,
    }
    return {
        "anonymousId": anonymous_id,
        "channel": "client",
        "context": {
            "library": {"name": "analytics.js", "version": "next-1.77.0"},
            "locale": "en-GB",
            "page": page,
            "screen": {"density": 2, "width": 1728, "height": 1117, "innerWidth": 1728, "innerHeight": 969},
            "timezone": "Europe/London",
            "userAgent": _USER_AGENTS[visitor % len(_USER_AGENTS)],
            "userAgentData": {
                "brands": [
                    {"brand": "Chromium", "version": "131"},
                    {"brand": "Not_A Brand", "version": "24"},
                ],
                "mobile": visitor % 3 == 2,
            },
            "consent": {"categoryPreferences": {"Advertising": False, "Analytics": True, "Functional": True}},
        },
        "integrations": {"All": True},
        "messageId": f"ajs-next-{time}-{visitor * 104729:032x}",
        "originalTimestamp": time,
        "properties": page | {"section": path.split("/")[1], "edition": "uk", "subscriber": visitor % 7 == 0},
        "receivedAt": time,
        "sentAt": time,
        "timestamp": time,
        "type": "page",
        "userId": None,
        "_metadata": {"bundled": ["Segment.io"], "unbundled": [], "bundledIds": []},
    }
