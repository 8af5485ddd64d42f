"""The stream's guarantees, without servers. Times are seconds; window 10, lateness 5, gap 100."""

from unittest import mock
from zlib import crc32

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextpage.arrays import SECOND
from nextpage.config.options import Options
from nextpage.errors import NextpageError
from nextpage.learning import backpressure, reorder_buffer
from nextpage.learning.learner import Learner
from nextpage.learning.messages import EventBatch, ForgetOrder, OffsetHeartbeat, RebuildOrder
from nextpage.learning.pipeline import Pipeline
from nextpage.outcome import Outcome
from nextpage.snapshot.status import build_status
from nextpage.storage.messages import decode_message, encode_batch, encode_message
from tests.support import reference
from tests.support.kafka_faults import FOREIGN_CLICKS_RECORDS

SESSION_GAP_S = 100
OPTIONS = Options(session_gap=SESSION_GAP_S)
NOW = 1_000_000


class SimulatedStream:
    """Simulates source partitions, intake and the wall clock."""

    def __init__(self, partitions=2):
        self.topic = [[] for _ in range(partitions)]
        self.next_offsets = [0] * partitions
        self.clock = NOW
        self.messages = []
        self.pipeline = Pipeline(OPTIONS)
        self.send_heartbeat()

    def deliver_message(self, message):
        self.messages.append(message)
        self.pipeline.consume_messages(
            [decode_message(message)], self.pipeline.offset, self.pipeline.offset + 1
        )

    def fetch_batch(self, partition, max_count=None, start=None):
        start = self.next_offsets[partition] if start is None else start
        events = self.topic[partition][start:][:max_count]
        end, fingerprint = start + len(events), crc32(repr(events[0]).encode()) if events and not start else 0
        batch = EventBatch(
            f"t/{partition}",
            start,
            end,
            round(self.clock * SECOND),
            np.arange(start, end),
            reference.build_page_views(events),
            fingerprint,
        )
        for message in encode_batch(batch):
            self.deliver_message(message)
        self.next_offsets[partition] = max(end, self.next_offsets[partition])

    def send_events(self, partition, *events):
        self.topic[partition] += events
        self.fetch_batch(partition)

    def send_heartbeat(self):
        now = round(self.clock * SECOND)
        self.deliver_message(
            encode_message(
                OffsetHeartbeat({f"t/{n}": len(events) for n, events in enumerate(self.topic)}, now, now)
            )
        )

    def advance_clock(self, seconds, step=0.5):
        for _ in range(round(seconds / step)):
            self.clock += step
            self.send_heartbeat()

    def restart_pipeline(self):
        self.pipeline = Pipeline(OPTIONS, self.pipeline.dump_manifest())

    def drain_and_count(self):
        for partition in range(len(self.topic)):
            self.fetch_batch(partition)
        self.advance_clock(3 * SESSION_GAP_S, 20)
        return reference.extract_counts(self.pipeline.learner.take_snapshot())

    @property
    def pending(self):
        return len(self.pipeline.reorder_buffer)

    @property
    def events(self):
        return build_status(self.pipeline.learner.take_snapshot())["events"]


def compute_expected(events):
    return reference.compute_expected_counts(
        reference.sessionize(sorted(events, key=lambda event: event[0]), SESSION_GAP_S)[0]
    )


def generate_events(seed, size, start=0, visitors=6):
    """Time-ordered, with no two at one time, and some pauses longer than a gap."""
    rng = np.random.default_rng(seed)
    times = start + rng.choice([0.25, 1, 7, 150], size, p=[0.4, 0.4, 0.18, 0.02]).cumsum()
    pages = rng.choice(list("abcdef"), size).tolist()
    return list(zip(times.tolist(), rng.integers(0, visitors, size).tolist(), pages, strict=True))


def test_last_click_is_learned_within_window_and_lateness():
    stream = SimulatedStream()
    stream.send_events(0, (NOW, 1, "a"), (NOW + 0.1, 1, "b"))
    stream.advance_clock(4.5)
    assert stream.pending == 2
    stream.advance_clock(11)
    assert (stream.pending, stream.events["learned"]) == (0, 2)


@given(st.integers(0, 1000), st.integers(1, 30))
@settings(max_examples=25)
def test_no_heartbeat_releases_a_row_before_due_at(seed, size):
    stream = SimulatedStream()
    for event in generate_events(seed, size, NOW - 9000):
        stream.send_events(event[1] % 2, event)
        stream.advance_clock(seed % 3, 1)
    stream.send_heartbeat()
    while stream.pending:
        buffer = stream.pipeline.reorder_buffer
        before = buffer.due_at, stream.pending, buffer.get_backlog()
        stream.advance_clock(0.5)
        assert stream.clock * SECOND >= before[0] or before == (
            buffer.due_at,
            stream.pending,
            buffer.get_backlog(),
        )
    assert stream.pipeline.reorder_buffer.due_at is None


def test_out_of_order_event_within_lateness_is_sorted_by_event_time():
    stream = SimulatedStream()
    stream.send_events(0, (NOW - 3, 1, "a"), (NOW, 1, "c"))
    stream.advance_clock(4)
    stream.send_events(1, (NOW - 2, 1, "b"))
    assert stream.drain_and_count() == reference.compute_expected_counts([["a", "b", "c"]])


def test_a_late_click_takes_its_position_in_its_session():
    stream = SimulatedStream()
    stream.send_events(0, (NOW - 50, 1, "a"), (NOW - 50, 2, "a"), (NOW, 2, "c"))
    stream.advance_clock(20)
    stream.send_events(1, (NOW - 40, 1, "b"), (NOW - 40, 2, "b"))
    assert stream.drain_and_count() == reference.compute_expected_counts([["a", "b"], ["a", "b", "c"]])
    assert stream.events["skipped"] == {}


def test_a_late_click_keeps_its_session_open_for_a_gap_from_the_watermark():
    stream = SimulatedStream(1)
    for events in [(NOW - 60, 9, "x")], [(NOW - 150, 1, "a")], [(NOW, 9, "y")], [(NOW - 70, 1, "b")]:
        stream.send_events(0, *events)
        stream.advance_clock(20)
    assert stream.drain_and_count() == reference.compute_expected_counts([["a", "b"], ["x", "y"]])


def test_lagging_partition_blocks_release():
    stream = SimulatedStream()
    stream.topic[1] += [(5, 1, "b")]
    stream.send_events(0, (0, 1, "a"), (10, 1, "c"))
    stream.advance_clock(5 * SESSION_GAP_S, 10)
    assert stream.pending == 2
    assert stream.drain_and_count() == reference.compute_expected_counts([["a", "b", "c"]])


def test_a_pause_in_a_replay_makes_nothing_late():
    events, stream = generate_events(1, 200), SimulatedStream(1)
    stream.send_events(0, *events[:100])
    stream.advance_clock(SESSION_GAP_S - 20, 10)
    stream.send_events(0, *events[100:])
    assert stream.drain_and_count() == compute_expected(events)


def test_sessions_close_after_an_idle_gap_but_not_during_an_outage():
    stream = SimulatedStream(1)
    stream.send_events(0, (NOW, 1, "a"))
    stream.advance_clock(20)
    stream.topic[0] += [(NOW + 30, 1, "b")]
    stream.clock += 10 * SESSION_GAP_S
    stream.advance_clock(1)
    stream.fetch_batch(0)
    stream.advance_clock(SESSION_GAP_S - 10, 10)
    assert len(stream.pipeline.learner.sessionizer.open_sessions) == 1
    stream.advance_clock(20, 10)
    assert reference.extract_counts(
        stream.pipeline.learner.take_snapshot()
    ) == reference.compute_expected_counts([["a", "b"]])


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(0, 3))
def test_history_is_learned_whole_in_a_live_service(seed, live_from):
    """The first live click may come before the replay, or jump the watermark in the middle of it."""
    rng, history, live, stream = (
        np.random.default_rng(seed),
        generate_events(seed, 240),
        [],
        SimulatedStream(3),
    )
    for iteration in range(6):
        for event in history[iteration * 40 : (iteration + 1) * 40]:
            stream.topic[event[1] % 3].append(event)
        if iteration >= live_from:
            live.append((stream.clock, iteration % 2, "abc"[iteration % 3]))
            stream.topic[int(rng.integers(3))].append(live[-1])
        for partition in rng.permutation(3):
            stream.fetch_batch(partition, None if rng.random() < 0.7 else 5)
        stream.advance_clock(int(rng.choice([1, 16])), 1)
    assert stream.drain_and_count() == compute_expected(history + live)


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(1, 5))
def test_partitions_batches_duplicates_and_restarts_change_no_count(seed, partitions):
    rng, events, stream = np.random.default_rng(seed), generate_events(seed, 300), SimulatedStream(partitions)
    for event in events:
        stream.topic[rng.integers(partitions)].append(event)
    with mock.patch.object(reorder_buffer, "BULK_ROWS", 25):
        for _ in range(50):
            partition = int(rng.integers(partitions))
            repeat_from = (
                int(rng.integers(stream.next_offsets[partition] + 1)) if rng.random() < 0.3 else None
            )
            stream.fetch_batch(partition, int(rng.integers(40)), repeat_from)
            stream.advance_clock(int(rng.integers(3)), 1)
            if rng.random() < 0.2:
                stream.restart_pipeline()
        assert stream.drain_and_count() == compute_expected(events)
    assert stream.events["read"] == len(events)


@settings(max_examples=15)
@given(st.integers(0, 10**6))
def test_the_model_depends_on_the_messages_alone_in_any_event_order(seed):
    rng, stream = np.random.default_rng(seed), SimulatedStream()
    for time, visitor, page in generate_events(seed, 80):
        stream.send_events(int(rng.integers(2)), (time - int(rng.choice([0, 0, 30, 400])), visitor, page))
        stream.advance_clock(int(rng.choice([0, 0, 8])), 4)
    counts, rebuilt = stream.drain_and_count(), Pipeline(OPTIONS)
    rebuilt.consume_messages(map(decode_message, stream.messages), 0, len(stream.messages))
    assert reference.extract_counts(rebuilt.learner.take_snapshot()) == counts
    assert build_status(rebuilt.learner.take_snapshot())["events"] == stream.events


@pytest.mark.parametrize("spacing", [1, 0.001], ids=["sparse", "more than the budget within the lateness"])
def test_back_pressure_bounds_the_backlog_and_never_deadlocks(spacing):
    events, stream = [(n * spacing, n // 3, "abc"[n % 3]) for n in range(3000)], SimulatedStream(3)
    for number, event in enumerate(events):
        stream.topic[number % 2].append(event)  # The third partition stays empty.
    max_pending = 0
    with mock.patch.multiple(backpressure, MAX_BUFFERED_ROWS=150, _MIN_PARTITION_QUOTA=1):
        for iteration in range(400):
            sent = {f"t/{n}": range(read) for n, read in enumerate(stream.next_offsets)}
            paused = backpressure.select_sources_to_pause(sent, stream.pipeline.reorder_buffer.get_backlog())
            for partition in (0, 1) if iteration > 40 else (0,):
                if f"t/{partition}" not in paused and stream.next_offsets[partition] < 1500:
                    stream.fetch_batch(partition, 25)
            stream.advance_clock(1, 1)
            max_pending = max(max_pending, stream.pending)
    assert stream.next_offsets == [1500, 1500, 0]
    assert max_pending < 250 or spacing < 1


def test_records_that_kafka_deleted_are_reported_as_a_gap():
    stream = SimulatedStream(1)
    stream.topic[0] += generate_events(0, 30)
    stream.fetch_batch(0, 10)
    stream.fetch_batch(0, start=17)
    assert stream.pipeline.reorder_buffer.counters.lost_record_count == 7
    late_start = Pipeline(OPTIONS)
    late_start.consume_messages(map(decode_message, stream.messages[2:]), 2, 3)
    assert late_start.reorder_buffer.counters.lost_record_count == 17


def test_unread_records_that_kafka_truncated_are_a_gap_and_block_no_release():
    stream = SimulatedStream(1)
    stream.topic[0] += generate_events(0, 30)
    stream.fetch_batch(0, 10)
    stream.advance_clock(1)
    del stream.topic[0][12:]
    stream.advance_clock(1)
    assert stream.drain_and_count() == compute_expected(stream.topic[0])
    assert stream.pipeline.reorder_buffer.counters.lost_record_count == 18


def test_rebuild_keeps_the_old_model_until_it_is_complete_and_survives_restarts():
    def get_published_counts():
        learner = Learner.from_state(stream.pipeline.dump_manifest().model, OPTIONS)
        learner.close_sessions()
        return reference.extract_counts(learner.take_snapshot())

    stream = SimulatedStream(1)
    stream.send_events(0, (NOW - 9, 1, "/old"), (NOW - 8, 1, "/secret"))
    stream.advance_clock(20, 5)
    before_rebuild = stream.pipeline.dump_manifest()
    stream.deliver_message(encode_message(RebuildOrder(1)))
    stream.topic, stream.next_offsets = [[(NOW - 9, 1, "/a"), (NOW - 8, 1, "/b")]], [0]
    stream.deliver_message(encode_message(ForgetOrder("/secret")))
    for _ in range(2):
        stream.advance_clock(20, 5)
        stream.fetch_batch(0, 1)
        stream.restart_pipeline()
        assert get_published_counts() == reference.compute_expected_counts([["/old"]])
    stream.advance_clock(20, 5)
    assert get_published_counts() == reference.compute_expected_counts([["/a", "/b"]])

    imported = Pipeline(OPTIONS, before_rebuild)
    imported.imported_at = 2
    imported.consume_messages([RebuildOrder(1)], imported.offset, imported.offset + 1)
    assert imported.dump_manifest().rebuilt_model is None


def test_recreated_topic_is_read_from_its_start():
    stream = SimulatedStream(1)
    stream.send_events(0, (NOW, 1, "a"), (NOW + 1, 1, "b"))
    stream.topic, stream.next_offsets = [[]], [0]
    stream.advance_clock(20)
    stream.send_events(0, (NOW + 20, 1, "c"), (NOW + 21, 1, "d"), (NOW + 22, 1, "e"))
    assert stream.drain_and_count() == reference.compute_expected_counts([list("abcde")])


def test_forgetting_reaches_pending_clicks_and_is_repeated_in_a_rebuild():
    stream = SimulatedStream(1)
    stream.send_events(0, (NOW, 1, "/a"), (NOW + 1, 1, "/secret"))
    stream.advance_clock(20)
    stream.send_events(0, (NOW + 20, 2, "/secret"))
    stream.deliver_message(encode_message(ForgetOrder("/secret")))
    rebuilt = Pipeline(OPTIONS)
    assert stream.drain_and_count() == reference.compute_expected_counts([["/a"]])
    rebuilt.consume_messages(map(decode_message, stream.messages), 0, len(stream.messages))
    assert reference.extract_counts(rebuilt.learner.take_snapshot()) == reference.compute_expected_counts(
        [["/a"]]
    )


def test_large_batch_is_split_under_message_size_limit():
    views = reference.build_page_views([(n, n, f"/é{n}".ljust(2000, "x")) for n in range(1500)])
    messages = list(encode_batch(EventBatch("t/0", 3, 4000, 0, np.arange(1500) * 2 + 5, views)))
    parts = list(map(decode_message, messages))
    assert max(map(len, messages)) < 1_000_000
    assert [part.start_offset for part in parts] + [4000] == [3] + [part.end_offset for part in parts]
    assert [page for part in parts for page in part.views.page] == views.page.tolist()


def test_split_keeps_a_records_rows_together_and_rejects_a_record_that_fits_no_message():
    offsets = np.repeat([0, 1, 2, 3], [300, 300, 600, 1])
    views = reference.build_page_views([(n, n, f"/{n}".ljust(2000, "x")) for n in range(len(offsets))])
    parts = list(map(decode_message, encode_batch(EventBatch("t/0", 0, 4, 0, offsets, views))))
    assert [part.offsets.tolist() for part in parts] == [[0] * 300, [1] * 300, [2], [3]]
    assert parts[2].views.outcome.tolist() == [Outcome.TOO_LARGE]


def test_foreign_messages_are_skipped_and_newer_formats_refused():
    assert list(filter(None, map(decode_message, FOREIGN_CLICKS_RECORDS))) == []
    (message,) = encode_batch(
        EventBatch("t/0", 0, 1, 0, np.arange(1), reference.build_page_views([(0, 1, "/")]))
    )
    for old, new in (b'"<i8"', b'"<f8"'), (b'"end":1', b'"end":0'), (b'"rows":1', b'"rows":-1'):
        assert decode_message(message.replace(old, new)) is None
    with pytest.raises(NextpageError, match="has format 99, but this nextpage reads up to format"):
        decode_message(b'{"format":99,"kind":"parcel"}\n')
