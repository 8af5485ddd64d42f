"""Helpers that build records, decode them and read files."""

import numpy as np
import orjson

from nextpage.config.session_options import SessionOptions
from nextpage.config.traffic_options import TrafficOptions
from nextpage.ingest.decoder import RecordDecoder
from nextpage.ingest.files.file_source import FileSource
from nextpage.outcome import Outcome
from nextpage.sessions.session_log import read_sessions

FIREFOX_USER_AGENT = "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"
BASE_EPOCH_SECONDS = 1798884000  # 2027-01-02T10:00:00Z


def encode_record(record):
    if isinstance(record, dict):
        return orjson.dumps(record)
    return record.encode() if isinstance(record, str) else record


def decode_records(records, **options):
    """Decode `records` with a far-future read time, so that no event time is clamped."""
    records = [encode_record(record) for record in records]
    return RecordDecoder(TrafficOptions(**options), 0).decode_records(
        records, np.full(len(records), -1), 2**62, 0
    )


def get_pages_or_outcomes(views):
    """Return each row's page or, for a dropped row, the name of its outcome."""
    return [
        Outcome(outcome).name.lower() if outcome else page
        for page, outcome in zip(views.page, views.outcome, strict=True)
    ]


def get_comparable_rows(views):
    """Return the rows as tuples. A dropped row has only its outcome, since its other values are undefined."""
    columns = (column.tolist() for column in views.get_columns().values())
    return [row[:1] if row[0] else row for row in zip(*columns, strict=True)]


def build_log_line(
    target="/a",
    second=0,
    prefix="192.0.2.1 - -",
    method="GET",
    status=200,
    agent=FIREFOX_USER_AGENT,
    suffix="",
):
    time = f"02/Jan/2027:10:{second // 60:02}:{second % 60:02} +0000"
    return f'{prefix} [{time}] "{method} {target} HTTP/1.1" {status} 5 "-" "{agent}"{suffix}'


def sessionize_batches(batches, **options):
    log = read_sessions(batches, SessionOptions(**options))
    return log.paths.tolist(log.vocabulary.names), log.event_counts


def read_file_sessions(*paths, report=None, **options):
    """Return the sessions in `paths` as lists of pages, and the event counts."""
    return sessionize_batches(
        FileSource(paths, TrafficOptions(**options), report=report).read_views(), **options
    )
