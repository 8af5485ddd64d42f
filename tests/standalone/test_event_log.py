"""The write-ahead log of `serve --state`, in one process. A crash is a learner that is dropped unsaved."""

import asyncio
import errno
import json
import os
import stat
import time
from threading import Event

import pytest
from xxhash import xxh3_64_hexdigest

from nextpage.config.options import Options
from nextpage.errors import NextpageError, UnavailableError
from nextpage.ingest.files.file_cursor import ResumableFileSource
from nextpage.snapshot.status import build_status
from nextpage.standalone.edit_queue import edit_state
from nextpage.standalone.local_learner import LocalLearner
from nextpage.standalone.local_service import LocalService
from nextpage.standalone.state_store import StateStore
from nextpage.storage.archive import load_archive
from nextpage.storage.format.state import Manifest


@pytest.fixture
def store(tmp_path):
    return StateStore(tmp_path / "model")


def start_learner(store, **options):
    """Recover and save as `serve` does at its start, but keep the log, as if it were killed at that point."""
    options = Options(**options)
    learner = LocalLearner(options, load_archive(store.path)[0] if store.path.exists() else Manifest(), store)
    learner.learn_history(ResumableFileSource([], options), False, Event())
    learner.save_state()
    return learner


def encode_event(page, visitor="v"):
    return json.dumps({"visitor": visitor, "page": page, "time": time.time_ns() // 1000}).encode()


def commit_pages(learner, *pages):
    learner.event_log.commit_events(list(map(encode_event, pages)), lambda _: None)


def get_status(learner):
    return build_status(learner.pipeline.learner.take_snapshot(), learner.pipeline.dump_manifest().stream)


def get_pages(learner):
    vocabulary = learner.pipeline.learner.get_vocabulary()
    return sorted(vocabulary.names[vocabulary.live_mask])


def test_recovery_counts_each_event_once_across_repeated_crashes(store):
    for crash_count in range(3):
        learner = start_learner(store)
        assert get_status(learner)["events"]["learned"] == 3 * crash_count
        commit_pages(learner, "/a", "/b")
        commit_pages(learner, "/é")
    assert {stat.S_IMODE(path.stat().st_mode) for path in store.directory.glob("*.wal")} == {0o600}


def test_torn_tail_of_any_length_is_ignored(store, caplog):
    learner = start_learner(store)
    commit_pages(learner, "/a")
    commit_pages(learner, "/torn")
    [path] = learner.event_log.rotate_segment()
    content = path.read_bytes()
    for size in range(content.index(b"\n") + 1, len(content) - 1):
        for padding in b"", b"\0" * 64:
            path.write_bytes(content[:size] + padding)
            assert len(learner.event_log.read_records()) == 1
    commit_pages(start_learner(store), "/b")
    learner = start_learner(store)
    assert (get_pages(learner), get_status(learner)["gap"], caplog.text) == (["/a", "/b"], 0, "")


def test_corrupt_record_is_reported_and_later_records_are_recovered(store, caplog):
    learner = start_learner(store)
    for pages in ["/a"], ["/b", "/c"], ["/d"]:
        commit_pages(learner, *pages)
    [path] = learner.event_log.rotate_segment()
    path.write_bytes(path.read_bytes().replace(b"/b", b"/x"))
    learner = start_learner(store)
    assert (get_pages(learner), get_status(learner)["gap"]) == (["/a", "/d"], 2)
    assert "line 2" in caplog.text


def write_segment(store, fields):
    payload = json.dumps(fields)
    (store.directory / "000000000001.wal").write_text(f"{xxh3_64_hexdigest(payload.encode())} {payload}\n")


def test_format_1_is_read_and_a_newer_format_is_refused(store):
    salt = start_learner(store).pipeline.learner.salt
    fields = {"salt": salt, "start": 0, "received_at": 17 * 10**14, "events": ['{"visitor":1,"page":"/a"}']}
    write_segment(store, {"format": 2, **fields})
    with pytest.raises(NextpageError, match=r"\.wal has format 2"):
        start_learner(store)
    write_segment(store, {"format": 1, **fields})
    assert get_pages(start_learner(store)) == ["/a"]


def test_log_of_a_deleted_state_file_is_not_learned(store):
    commit_pages(start_learner(store), "/a")
    store.path.unlink()
    assert get_pages(start_learner(store)) == get_pages(start_learner(store)) == []


def test_recovery_uses_the_options_under_which_events_were_acknowledged(store):
    commit_pages(start_learner(store, ignore=["/private"]), "/a", "/private")
    assert get_pages(start_learner(store)) == ["/a"]


def test_forget_after_a_crash_reaches_the_log_and_a_partial_save(store):
    commit_pages(start_learner(store), "/a", "/orders/7", "/b")
    (store.directory / ".archive.partial.k3j2h1g0").write_text("/orders/7")
    assert edit_state(store.path, "forget", "/orders/*") == 1
    assert [path.name for path in store.directory.iterdir() if path.name != "lock"] == []
    learner = start_learner(store)
    assert (get_pages(learner), get_status(learner)["events"]["read"]) == (["/a", "/b"], 3)


def test_unreadable_file_is_an_error_but_one_appended_bad_line_is_not(store, tmp_path):
    def learn_file(path):
        manifest = load_archive(store.path)[0] if store.path.exists() else Manifest()
        learner = LocalLearner(Options(), manifest, store)
        learner.learn_history(
            ResumableFileSource([str(path)], Options(), manifest.file_cursors), False, Event()
        )
        learner.save_state()
        return get_status(learner)["events"]["learned"]

    path = tmp_path / "events.jsonl"
    path.write_bytes(b'{"color": "red"}\n')
    with pytest.raises(NextpageError):
        learn_file(path)
    path.write_bytes(encode_event("/a") + b"\n")
    assert learn_file(path) == learn_file(path) == 1
    path.write_bytes(path.read_bytes() + b'{"color": "red"}\n')
    assert learn_file(path) == 1


def record_events(learner, *groups):
    """Record each group of pages concurrently, and return the result or the error for each page."""

    async def run_requests():
        service = LocalService(learner, None)
        service._ready.set()
        return [
            result
            for pages in groups
            for result in await asyncio.gather(
                *(service.record_event(b"v", encode_event(page)) for page in pages), return_exceptions=True
            )
        ]

    return asyncio.run(run_requests())


def test_concurrent_events_share_one_commit(store):
    learner = start_learner(store)
    assert record_events(learner, [f"/page-{index}" for index in range(50)]) == [None] * 50
    learner.event_log.rotate_segment()
    assert [len(record.events) for record in learner.event_log.read_records()] == [50]


def test_failed_commit_is_refused_and_does_not_shadow_the_next(store, monkeypatch):
    learner, sync_file, errors = start_learner(store), os.fsync, [OSError(errno.ENOSPC, "No space left")]

    def fail_once(descriptor):
        if errors and stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise errors.pop()
        sync_file(descriptor)

    monkeypatch.setattr(os, "fsync", fail_once)
    *refusals, result = record_events(learner, ["/refused-1", "/refused-2"], ["/a"])
    assert ([type(error) for error in refusals], result) == ([UnavailableError] * 2, None)
    assert get_pages(start_learner(store)) == ["/a"]
