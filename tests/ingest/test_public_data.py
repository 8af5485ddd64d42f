"""Compares ingestion of public data sets with simple reference implementations."""

import csv
import gzip
import json
from collections import Counter, defaultdict
from itertools import groupby

import pytest

from nextpage.config.traffic_options import TrafficOptions
from nextpage.ingest.files.external_sort import sort_by_time
from nextpage.ingest.files.file_source import FileSource
from tests.ingest.helpers import decode_records, get_comparable_rows, read_file_sessions, sessionize_batches


def read_gzip_lines(path):
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return file.read().splitlines()


def collapse_consecutive_repeats(pages):
    return [page for page, _ in groupby(pages)]


def test_eshop_sessions_match_csv_reference(data):
    pages_by_session = defaultdict(list)
    for row in csv.DictReader(read_gzip_lines(data / "eshop2008.csv.gz")):
        pages_by_session[row["session_id"]].append(row["clothing_model"])
    sessions, event_counts = read_file_sessions(data / "eshop2008.csv.gz", page_field="clothing_model")
    assert (len(sessions), event_counts["read"]) == (24_026, 165_474)
    assert sessions == [collapse_consecutive_repeats(pages) for pages in pages_by_session.values()]


def test_seq_sessions_match_split_lines(data):
    path = data / "splits/fifa.test.seq.gz"
    assert read_file_sessions(path)[0] == [line.split() for line in read_gzip_lines(path)]


@pytest.mark.parametrize(("name", "truncated_count"), [("nasa-1995-08-01", 0), ("semicomplete-2015", 1)])
def test_access_log_counts_match_reference(data, name, truncated_count):
    path = data / f"logs/{name}.log.gz"
    lines = [line for line in read_gzip_lines(path) if line.count('"') % 2 == 0]
    successful_gets = [
        line for line in lines if line.split()[5] == '"GET' and line.split()[8] in ("200", "304")
    ]
    sessions, event_counts = read_file_sessions(path)
    assert event_counts["read"] == len(lines) + truncated_count
    assert sum(event_counts["rejected"].values()) == truncated_count
    skip_counts = event_counts["skipped"]
    assert skip_counts["error"] + skip_counts["other_event"] == len(lines) - len(successful_gets)
    assert not [
        page for pages in sessions for page in pages if page.lower().endswith((".gif", ".png", ".js"))
    ]
    encoded_events = [
        value for batch in FileSource([path], TrafficOptions()).read_events(b"salt") for value in batch.values
    ]
    assert sessionize_batches([decode_records(encoded_events)])[0] == sessions


def test_every_successful_html_request_in_nasa_log_is_a_page_view(data):
    path = data / "logs/nasa-1995-08-01.log.gz"
    tokenized_lines = [line.split() for line in read_gzip_lines(path)]
    expected = Counter(
        tokens[6]
        for tokens in tokenized_lines
        if tokens[5] == '"GET' and tokens[8] in ("200", "304") and tokens[6].endswith(".html")
    )
    batches = FileSource([path], TrafficOptions()).read_views()
    pages = [page for views in batches for page in views.select_accepted().page]
    assert Counter(page for page in pages if page.endswith(".html")) == expected


@pytest.mark.parametrize(("name", "event_count"), [("posthog", 17), ("rudderstack", 12)])
def test_tracker_events_decode_identically_from_file_and_topic(data, name, event_count):
    path = data / f"trackers/{name}.jsonl.gz"
    (views,) = FileSource([path], TrafficOptions()).read_views()
    properties = [json.loads(line)["properties"] for line in read_gzip_lines(path)]
    urls = [
        (event_properties.get("$current_url") or event_properties["url"]).partition("#")[0]
        for event_properties in properties
    ]
    assert len(views) == event_count and Counter(views.page) == Counter(urls)
    assert get_comparable_rows(views) == get_comparable_rows(
        sort_by_time(decode_records(read_gzip_lines(path)))
    )


def test_snowplow_export_counts_match_reference(data):
    path = data / "trackers/snowplow-warehouse.csv.gz"
    table = list(csv.DictReader(read_gzip_lines(path)))
    page_view_rows = [row for row in table if row["event"] == "page_view" and row["domain_userid"]]
    distinct_views = {
        (row["domain_userid"], row["derived_tstamp"], row["page_url"]) for row in page_view_rows
    }
    sessions, event_counts = read_file_sessions(path)
    assert (event_counts["read"], event_counts["skipped"]["other_event"]) == (160, 110)
    assert event_counts["learned"] + event_counts["skipped"]["reload"] == len(distinct_views)
    assert sessionize_batches([sort_by_time(decode_records(table))])[0] == sessions
