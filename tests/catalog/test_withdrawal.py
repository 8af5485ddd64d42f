"""Withdrawal by 404 and 410 responses, from a log file, from a topic and through `replay`."""

import time

import numpy as np
import pytest

from nextpage.catalog.record import CatalogRecord
from nextpage.config.options import Options
from nextpage.ingest.decoder import RecordDecoder
from nextpage.ingest.files.file_cursor import ResumableFileSource
from nextpage.learning.pipeline import Pipeline
from nextpage.predict.predictor import Predictor
from nextpage.predict.query import Query
from nextpage.standalone.local_transport import FILES_SOURCE, LocalTransport
from tests.support.web import BROWSER_USER_AGENT

OPTIONS = Options(min_visitors=1)
HISTORY = [("GET /", 200), ("GET /a", 200)]


class LogReader:
    """Feeds a pipeline with log lines by one `route`. `/unviewed` is in its catalog."""

    def __init__(self, route, directory):
        self.route, self.path, self.line_count, self.cursors = route, directory / "access.log", 0, []
        self.pipeline = Pipeline(OPTIONS)
        self.pipeline.write_catalog([CatalogRecord("https://example.com/unviewed")])

    def read_requests(self, requests, user_agent=BROWSER_USER_AGENT):
        """Return the pages that are then predicted after `/`."""
        lines = [
            f"10.0.0.{second} - - [02/Jan/2026:10:00:{second:02} +0000] "
            f'"{request} HTTP/1.1" {status} 5 "-" "{user_agent}"\n'
            for second, (request, status) in enumerate(requests, self.line_count)
        ]
        self.line_count += len(lines)
        with self.path.open("a") as file:
            file.writelines(lines)
        source = ResumableFileSource([self.path], OPTIONS, self.cursors, repeats_drops=self.route == "replay")
        if self.route == "file":
            batches = list(source.read_views())
        else:
            records = [line.encode() for line in lines]
            if self.route == "replay":
                records = [value for events in source.read_events(b"salt") for value in events.values]
            now = time.time_ns() // 1000
            batches = [RecordDecoder(OPTIONS, 0).decode_records(records, np.full(len(records), now), now, 0)]
        self.cursors = source.dump_cursors()
        for views in batches:
            LocalTransport(self.pipeline).send_views(FILES_SOURCE, views)
        self.pipeline.flush_buffer()
        self.pipeline = Pipeline(OPTIONS, self.pipeline.dump_manifest())
        answer = Predictor(self.pipeline.learner.take_snapshot()).answer_query(Query(path=("/",)))
        return [prediction.page.removeprefix("https://example.com") for prediction in answer.predictions]


@pytest.fixture(params=["file", "topic", "replay"])
def reader(request, tmp_path):
    return LogReader(request.param, tmp_path)


def test_repeated_failures_withdraw_a_page_until_a_view(reader):
    assert reader.read_requests([*HISTORY, ("GET /a", 404), ("GET /a", 410)]) == ["/a", "/unviewed"]
    assert reader.read_requests([("GET /", 200)]) == ["/a", "/unviewed"]
    assert reader.read_requests([("GET /a?utm_source=mail", 404)]) == ["/unviewed"]
    assert reader.read_requests([("GET /unviewed", 410)] * 3) == []
    assert reader.read_requests([("GET /a", 200)]) == ["/a"]
    expected_count = 4 if reader.route == "replay" else reader.line_count
    assert reader.pipeline.learner.progress.read_count == expected_count


def test_other_failures_withdraw_nothing(reader):
    requests = [("POST /a", 404), ("GET /a", 500), ("GET /a/", 404)] * 3
    assert "/a" in reader.read_requests([*HISTORY, *requests])
    assert "/a" in reader.read_requests([("GET /a", 404)] * 3, "Googlebot/2.1")
    assert "/a" in reader.read_requests([("GET /a", 404), ("GET /a", 404), ("GET /a", 200)] * 2)
