"""Views that arrive late or come from wrong clocks, from the decoder to the counts. Times are seconds."""

import json

import numpy as np
import pytest

from nextpage.arrays import SECOND
from nextpage.config.options import Options
from nextpage.ingest.decoder import RecordDecoder
from nextpage.learning.messages import EventBatch, OffsetHeartbeat
from nextpage.learning.pipeline import Pipeline
from nextpage.learning.reorder_buffer import ReorderBuffer
from tests.support import reference

OPTIONS = Options()
NOW = 1_700_000_000
HOUR = 3600


def generate_traffic(seed, visitor_count=240):
    """Return the true sessions, and (arrival time, event) pairs. Visitors rotate through four kinds of client."""
    rng, sessions, arrivals = np.random.default_rng(seed), [], []
    for visitor in range(visitor_count):
        kind = ("punctual", "late", "slow", "fast")[visitor % 4]
        pages = [f"/{kind}/{page}" for page in rng.permutation(8)[:5]]
        times = NOW + rng.uniform(0, 100) + rng.uniform(6, 10, 5).cumsum()
        skew = rng.uniform(1, 12) * HOUR * {"slow": -1, "fast": 1}.get(kind, 0)
        delays = rng.uniform(0, 60, 5) if kind == "late" else 0
        arrival_times = times[[2, 2, 2, 4, 4]] if skew else times + delays  # Wrong clocks send in batches.
        sessions.append(pages)
        for page, time, arrival_time in zip(pages, times + skew, arrival_times, strict=True):
            arrivals.append((arrival_time, {"visitor": visitor, "page": page, "time": round(time, 3)}))
    return sessions, sorted(arrivals, key=lambda arrival: arrival[0])


def iterate_messages(arrivals):
    """Yield the wall-clock time and each message of an intake that polls two partitions every second."""
    decoder, next_offsets = RecordDecoder(OPTIONS, 0), {"t/0": 0, "t/1": 0}
    for clock in range(NOW, NOW + 240):
        due_arrivals = [arrival for arrival in arrivals if clock - 1 < arrival[0] <= clock]
        for index, (source, start) in enumerate(next_offsets.items()):
            if records := due_arrivals[(clock + index) % 2 :: 2]:
                views = decoder.decode_records(
                    [json.dumps(event).encode() for _, event in records],
                    np.array([round(time * SECOND) for time, _ in records]),
                    clock * SECOND,
                    round(OPTIONS.lateness * SECOND),
                )
                end = next_offsets[source] = start + len(records)
                yield clock, EventBatch(source, start, end, clock * SECOND, np.arange(start, end), views)
        yield clock, OffsetHeartbeat(dict(next_offsets), clock * SECOND, clock * SECOND)


@pytest.fixture(scope="module")
def traffic():
    sessions, arrivals = generate_traffic(0)
    return sessions, list(iterate_messages(arrivals))


def test_every_view_is_emitted_within_window_and_lateness_and_punctual_ones_stay_in_order(traffic):
    (sessions, messages), buffer, delays, punctual_times = traffic, ReorderBuffer(OPTIONS), [], []
    for clock, message in messages:
        chunk = (
            buffer.add_batch(message) if isinstance(message, EventBatch) else buffer.add_heartbeat(message)
        )
        if chunk:
            delays += (clock - chunk.seen_at / SECOND).tolist()
            punctual_times += chunk.time[np.strings.startswith(chunk.page.astype(str), "/punctual")].tolist()
    assert len(delays) == sum(map(len, sessions))
    assert max(delays) <= OPTIONS.window + OPTIONS.lateness + 1
    assert punctual_times == sorted(punctual_times)


def test_counts_are_exact_however_the_messages_are_batched_or_restarted(traffic):
    sessions, messages = traffic
    batched, restarted = Pipeline(OPTIONS), Pipeline(OPTIONS)
    batched.consume_messages([message for _, message in messages], 0, len(messages))
    for offset, (_, message) in enumerate(messages):
        restarted.consume_messages([message], offset, offset + 1)
        if offset % 50 == 0:
            restarted = Pipeline(OPTIONS, restarted.dump_manifest())
    for pipeline in batched, restarted:
        pipeline.learner.close_sessions()
        counts = reference.extract_counts(pipeline.learner.take_snapshot())
        assert counts == reference.compute_expected_counts(sessions)


@pytest.mark.parametrize("skews", [(-12, -1, -5), (12, 1, 5), (-3, 3)], ids=["slow", "fast", "both"])
def test_wrong_clocks_in_a_backlog_neither_stall_nor_advance_the_watermark(skews):
    buffer, true_times = ReorderBuffer(OPTIONS), NOW + np.arange(3000) / 10
    times = true_times.copy()
    times[::5] += np.resize(skews, 600) * HOUR
    buffer.add_heartbeat(OffsetHeartbeat({"t/0": 10**6}, NOW * SECOND, NOW * SECOND))
    for start in range(0, 3000, 100):
        views = reference.build_page_views([(time, 1, "/") for time in times[start : start + 100]])
        buffer.add_batch(EventBatch("t/0", start, start + 100, 0, np.arange(start, start + 100), views))
    assert buffer.partitions["t/0"].watermark == round(true_times[-1] * SECOND)
