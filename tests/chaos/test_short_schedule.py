from tests.chaos.schedule import run_schedule


def test_counts_are_exact_after_short_fault_schedule(tmp_path):
    faults = [
        "drop_connections",
        "freeze_learner",
        "roll_back_redis",
        "write_foreign_records",
        "lose_clicks_tail",
        "fail_over_redis",
        "empty_redis",
        "kill_learner",
    ]
    assert run_schedule(tmp_path, seed=1, event_count=60_000, faults=faults) == faults
