"""The cases whose lines are self-contained records give the same sessions from a topic as from a file."""

from pathlib import Path

import pytest

from nextpage.ingest.files.external_sort import sort_by_time
from tests.ingest.helpers import decode_records, read_file_sessions, sessionize_batches

CASE_PATHS = sorted(
    path for path in (Path(__file__).parent / "cases").iterdir() if path.suffix in (".log", ".jsonl")
)


@pytest.mark.parametrize("path", CASE_PATHS, ids=lambda path: path.name)
def test_topic_records_yield_the_sessions_of_the_file(path):
    views = decode_records(path.read_bytes().splitlines())
    assert sessionize_batches([sort_by_time(views)])[0] == read_file_sessions(path)[0] != []
