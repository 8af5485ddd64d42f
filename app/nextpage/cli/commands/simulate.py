"""`nextpage simulate`."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from nextpage.errors import NextpageError

if TYPE_CHECKING:
    from nextpage.simulation.generator import SimulatedViews

_WRITE_BATCH_SIZE = 5000
_POLL_INTERVAL_S = 0.1


def run_command(
    events: Annotated[int, typer.Option("--events", "-n", min=0, help="Number of page views.")] = 100_000,
    seed: Annotated[int, typer.Option(min=0, help="The same seed and flags give the same bytes.")] = 0,
    pages: Annotated[int, typer.Option(min=3, max=100_000_000, help="Number of pages on the site.")] = 200,
    rate: Annotated[
        float, typer.Option(min=0.001, max=1e7, help="Page views per second of event time.")
    ] = 20,
    start: Annotated[
        str | None, typer.Option(help="Time at which the traffic starts.", show_default="2025-01-01")
    ] = None,
    shape: Annotated[
        Literal["events", "segment", "log", "csv"],
        typer.Option(help="Native events, Segment events, an access log or CSV."),
    ] = "events",
    live: Annotated[
        bool, typer.Option("--live", help="Start now, and write each line in real time.")
    ] = False,
) -> None:
    """Write seeded, realistic traffic as event lines."""
    from nextpage.ingest.times import parse_time
    from nextpage.simulation.event_formatter import FILE_HEADERS, EventFormatter
    from nextpage.simulation.generator import SimulatedSite, simulate_traffic

    if live and start:
        raise NextpageError("--start cannot be combined with --live, which starts at the current time")
    start_us = time.time_ns() // 1000 if live else None if start is None else parse_time(start)
    if start_us is not None and start_us < 0:
        raise NextpageError("--start: expected a time such as 2027-01-02T10:00:00Z")
    formatter = EventFormatter(SimulatedSite(pages), shape, seed)
    batches = simulate_traffic(events, seed, pages, start_us, rate)
    sys.stdout.buffer.write(FILE_HEADERS.get(shape, b""))
    for views in _pace_in_real_time(batches) if live else batches:
        for offset in range(0, len(views), _WRITE_BATCH_SIZE):
            sys.stdout.buffer.write(
                b"\n".join(formatter.format_lines(views.take(slice(offset, offset + _WRITE_BATCH_SIZE))))
                + b"\n"
            )
        sys.stdout.buffer.flush()


def _pace_in_real_time(batches: Iterable[SimulatedViews]) -> Iterator[SimulatedViews]:
    """Yield each page view once the system clock has reached its time."""
    for views in batches:
        while len(views):
            due_count = views.time.searchsorted(time.time_ns() // 1000)
            yield views.take(slice(due_count))
            views = views.take(slice(due_count, None))
            time.sleep(_POLL_INTERVAL_S if len(views) else 0)
