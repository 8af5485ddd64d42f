"""`nextpage replay`."""

from typing import Annotated

import typer

from nextpage.cli.inputs import InputFiles, add_file_arguments
from nextpage.cli.output import JsonFlag, print_json, print_table, print_warning


@add_file_arguments
def run_command(
    files: InputFiles,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Send only views from this time on.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Send only views before this time.")
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Keep reading as the file grows, across rotation.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Also send what an earlier replay has sent.")
    ] = False,
    json: JsonFlag = False,
) -> None:
    """Send a file's page views to the events topic, in time order. What was sent before is skipped."""
    import asyncio

    from nextpage.cli.interrupts import InterruptibleReader
    from nextpage.cli.progress import ResumableProgressFileSource
    from nextpage.cli.runtime import run_event_loop
    from nextpage.errors import NextpageError
    from nextpage.ingest.files.stream_merge import END_OF_TIME
    from nextpage.ingest.times import parse_time
    from nextpage.sessions.event_counts import build_event_counts
    from nextpage.stream.cluster import Cluster
    from nextpage.stream.replay import Replay

    settings = files.load_settings()

    def parse_time_flag(text: str | None, flag: str, default: int) -> int:
        time_us = default if text is None else parse_time(text, settings.date_order)
        if time_us < 0:
            raise NextpageError(f"{flag}: expected a time such as 2027-01-02 or 2027-01-02T10:00:00Z")
        return time_us

    time_range = range(parse_time_flag(since, "--since", 0), parse_time_flag(until, "--until", END_OF_TIME))
    if not time_range:
        raise NextpageError("--since must be before --until")
    source = ResumableProgressFileSource(
        files.paths, settings, time_range=time_range, force=force, repeats_drops=True
    )
    reader, sent_count = InterruptibleReader(), 0

    async def main(_: asyncio.Event) -> None:
        nonlocal sent_count
        async with Cluster(settings) as cluster:
            replay = await Replay.open(cluster)
            reader.install_handlers()
            await replay.send_files(source, files.paths, follow, reader.read_next)
            sent_count = replay.sent_count

    run_event_loop(settings, main, catch_signals=False)
    if reader.signal_number and not follow:
        print_warning(f"interrupted after {sent_count:,} page views; run the command again to send the rest")
        raise typer.Exit(128 + reader.signal_number)
    if not follow:
        source.check_readable()
    if source.covered_count and not follow:
        print_warning(f"{source.covered_count:,} page views were sent before; --force sends them again")
    event_counts = build_event_counts(source.record_count, sent_count, 0, source.drop_counts)
    totals = {"read": source.record_count, "sent": sent_count, "already_sent": source.covered_count}
    if json:
        print_json({**totals, "skipped": event_counts["skipped"], "rejected": event_counts["rejected"]})
    else:
        rows = [
            *((label.replace("_", " "), count) for label, count in totals.items()),
            *((label.replace(".", " "), count) for label, count in sorted(source.drop_counts.items())),
        ]
        print_table(["records", "count"], rows, f"Sent to {settings.namespace}.events")
