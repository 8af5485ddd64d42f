"""What each release stored must open whole. The files in `formats/` never change.

Each has an export, the events behind it, and the records of the `clicks` and `meta` topics that
led to it. The export was taken with sessions still open, and the last records come after it.
"""

import base64
import json
from pathlib import Path

import pytest

from nextpage.config.options import Options
from nextpage.learning.pipeline import Pipeline
from nextpage.snapshot.status import build_status
from nextpage.storage import archive
from nextpage.storage.messages import decode_message
from tests.support import reference
from tests.support.workers import Worker, create_topic, produce_records, run_nextpage

FIXTURES = Path(__file__).with_name("formats")
pytestmark = pytest.mark.parametrize("version", [1])


def load_fixture(version):
    stored = json.loads((FIXTURES / f"{version}.json").read_text())
    return {**stored, "clicks": list(map(base64.b64decode, stored["clicks"]))}


def test_the_export_and_the_clicks_topic_each_give_every_count(version):
    stored = load_fixture(version)
    expected = reference.compute_expected_counts(
        reference.sessionize(stored["events"], Options().session_gap)[0]
    )
    resumed, rebuilt = (
        Pipeline(Options(), archive.load_archive(FIXTURES / f"{version}.nextpage")[0]),
        Pipeline(Options()),
    )
    assert 0 < resumed.offset < len(stored["clicks"])
    for pipeline in resumed, rebuilt:
        pipeline.consume_messages(
            map(decode_message, stored["clicks"][pipeline.offset :]), pipeline.offset, len(stored["clicks"])
        )
        pipeline.learner.close_sessions()
        assert reference.extract_counts(pipeline.learner.take_snapshot()) == expected
        assert build_status(pipeline.learner.take_snapshot())["events"] == stored["status"]["events"]


def test_a_worker_resumes_from_the_stored_topics(version, env, namespace):
    stored = load_fixture(version)
    for topic, policy in ("meta", "compact"), ("clicks", "delete"):
        create_topic(env, f"{namespace}.{topic}", 1, {"cleanup.policy": policy})
        produce_records(
            env, [tuple(each) if topic == "meta" else each for each in stored[topic]], f"{namespace}.{topic}"
        )
    run_nextpage(env, "import", FIXTURES / f"{version}.nextpage")
    # Intake would tell the learner today's date, and so close the stored sessions.
    with Worker(env, "--role", "learn", "--role", "predict") as worker:
        status = worker.wait_until_ready().wait_until_caught_up(stored["status"]["events"]["read"])
        assert (status["events"], status["hidden"]) == (
            stored["status"]["events"],
            stored["status"]["hidden"],
        )
        answer = worker.predict(visitor=stored["visitor"], k=1)["predictions"][0]
        assert (answer["page"], answer["rule"]["count"]) == tuple(stored["next"])
