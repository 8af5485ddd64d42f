"""A file, `serve` and a worker give the same counts for the same events."""

import json

import numpy as np

from nextpage import Model
from tests.support import reference
from tests.support.comparison import compute_digests, learn_from_files, read_stored_digests
from tests.support.polling import wait_until
from tests.support.web import NextpageProcess
from tests.support.workers import Worker, produce_records

LATENESS_S = 2
START_TIME = 1_700_000_000


def generate_events(seed, count=600):
    """Return events in arrival order: a tenth are duplicates, and each is displaced by less than the lateness."""
    rng = np.random.default_rng(seed)
    times = START_TIME + 1000 * seed + rng.integers(1, 400, count).cumsum() / 1000
    events = [
        {"visitor": f"{seed}-{rng.integers(8)}", "page": f"/{rng.integers(6)}", "time": time}
        for time in times.tolist()
    ]
    events += [events[index] for index in rng.choice(count, count // 10)]
    return sorted(events, key=lambda event: event["time"] + rng.uniform(0, 0.9 * LATENESS_S))


def test_duplicated_and_shuffled_events_give_equal_counts(env, tmp_path):
    env.update(NEXTPAGE_WINDOW="0.5", NEXTPAGE_LATENESS=str(LATENESS_S))
    path, events = tmp_path / "events.jsonl", [event for seed in range(5) for event in generate_events(seed)]
    path.touch()
    arguments = ["serve", "--follow", path, "--state", "state"]
    with (
        Worker(env) as worker,
        NextpageProcess(tmp_path, *arguments, window=0.5, lateness=LATENESS_S) as server,
    ):
        worker.wait_until_ready()
        for end in [*range(500, len(events), 500), len(events)]:
            batch = events[(end - 1) // 500 * 500 : end]
            with path.open("a") as file:
                file.writelines(f"{json.dumps(event)}\n" for event in batch)
            produce_records(env, batch)
            wait_until(lambda end=end: server.get_event_counts()["read"] == end)
        worker_status = worker.wait_until_caught_up(len(events))
        wait_until(lambda: server.get_event_counts() == worker_status["events"])
        assert server.stop() == 0

    from_file, from_serve = (
        learn_from_files(env, path),
        Model.open(tmp_path / "state")._learner.take_snapshot(),
    )
    assert read_stored_digests(env) == compute_digests(from_serve) == compute_digests(from_file)
    sessions, _ = reference.sessionize(sorted((e["time"], e["visitor"], e["page"]) for e in events), 1800)
    assert reference.extract_counts(from_file)["recent"] == reference.count_recent_rules(sessions)
