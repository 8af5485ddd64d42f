"""The peers' workload: sessionize page views, and count transitions from the last one to three pages.

A peer's arguments are a broker, a topic, the event count, a state directory and a Redis URL. It prints `done`
once its state is durable, waits for a line on standard input, and then prints its counts on one line.
"""

import sys
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

SESSION_GAP_S = 1800
MAX_SESSION_CLICKS = 1000
type Session = list[Any]
"""The timestamp of the last click, the click count, and then up to three most recent pages."""


def parse_arguments() -> tuple[str, str, int, str, str]:
    broker, topic, event_count, state_directory, redis_url = sys.argv[1:6]
    return broker, topic, int(event_count), state_directory, redis_url


def update_session(session: Session | None, event: Mapping[str, Any]) -> tuple[Session, list[str]]:
    """Return `session` extended by `event`, and the rules whose counts the event increments."""
    if "page" in event:
        page, timestamp = event["page"], datetime.fromisoformat(event["time"]).timestamp()
    else:
        page = event["properties"]["url"].partition("?")[0]
        timestamp = datetime.fromisoformat(event["timestamp"]).timestamp()
    if session and timestamp - session[0] <= SESSION_GAP_S:
        click_count, pages = session[1], session[2:]
    else:
        click_count, pages = 0, []
    if click_count == MAX_SESSION_CLICKS or (pages and pages[-1] == page):
        return [timestamp, click_count, *pages], []
    pages.append(page)
    rules = [" ".join(pages[start:]) for start in range(len(pages) - 1)]
    return [timestamp, click_count + 1, *pages[-3:]], rules


def report_counts(counts: Iterable[int]) -> None:
    print("done", flush=True)
    sys.stdin.readline()
    print(*counts, flush=True)
