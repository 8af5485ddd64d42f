"""Tests the statistics, the storage and the routes of prefetch measurements."""

import asyncio
from collections import Counter, defaultdict

import numpy as np
import pytest
from jsonschema import Draft202012Validator
from prometheus_client.parser import text_string_to_metric_families

from nextpage.config.settings import Settings
from nextpage.errors import NextpageError, UnavailableError
from nextpage.standalone.state_store import StateStore
from nextpage.storage.redis.counter_store import RedisCounterStore
from nextpage.web.measurement.counters import Measurement, assign_arm, assign_cell, find_bin
from nextpage.web.measurement.local_store import LocalCounterStore
from nextpage.web.measurement.recorder import MeasurementRecorder
from nextpage.web.measurement.report import build_report
from tests.support.web import NextpageProcess

SITE = "https://example.com"


def simulate_report(seed, session_count, prefetch_factor=1.0, holdout=0.3):
    """Return a report and each arm's durations. Most of the variance is between sessions, as with devices."""
    rng = np.random.default_rng(seed)
    cells, durations = defaultdict(Counter), defaultdict(list)
    for index in range(session_count):
        arm, cell = assign_arm(f"{seed}-{index}", holdout), assign_cell(f"{seed}-{index}", holdout)
        samples = rng.lognormal(rng.normal(np.log(800), 0.7), 0.15, rng.geometric(0.15))
        samples = (samples * (prefetch_factor if arm == "prefetch" else 1)).tolist()
        durations[arm] += samples
        cells[cell].update(f"lcp:{find_bin(duration)}" for duration in samples)
    return build_report(cells, holdout, 1), durations


def test_equal_arms_get_no_verdict_and_intervals_cover_the_true_median():
    reports = [simulate_report(seed, 250)[0] for seed in range(100)]
    assert {report["verdict"] for report in reports} == {"no_clear_difference"}
    medians = [report["load_times"][0][arm] for report in reports for arm in ("prefetch", "holdout")]
    assert 0.91 <= np.mean([median["low"] <= 800 <= median["high"] for median in medians]) <= 0.99


@pytest.mark.parametrize(("prefetch_factor", "verdict"), [(0.6, "faster"), (1.6, "slower")])
def test_real_difference_is_reported_with_accurate_quantiles(prefetch_factor, verdict):
    report, durations = simulate_report(1, 3000, prefetch_factor)
    assert report["verdict"] == verdict
    for row in report["load_times"][:2]:
        for arm, samples in durations.items():
            assert row[arm]["estimate"] == pytest.approx(np.quantile(samples, row["quantile"]), rel=0.01)


def test_few_sessions_or_no_holdout_get_no_comparison():
    report, durations = simulate_report(1, 36, 0.1, holdout=0.5)
    assert min(map(len, durations.values())) > 50
    assert (report["verdict"], report["load_times"][0]["difference"]) == ("too_little_data", None)
    report, _ = simulate_report(1, 200, holdout=0)
    assert (report["verdict"], bool(report["load_times"][0]["prefetch"])) == ("no_holdout", True)


def test_holdout_is_the_share_of_held_out_sessions():
    for holdout in (0, 0.1, 1):
        share = np.mean([assign_arm(f"v{index}", holdout) == "holdout" for index in range(20_000)])
        assert share == pytest.approx(holdout, abs=0.01)


def test_extreme_values_are_clamped():
    counters = Counter()
    Measurement(loads=10**9, lcp=1e300).add_to_counters(counters)
    assert +counters == {"loads": 50, f"lcp:{find_bin(60_000)}": 1}


def test_workers_share_counters_and_a_lost_acknowledgement_counts_once(env):
    settings = Settings(redis=env["NEXTPAGE_REDIS"], namespace=env["NEXTPAGE_NAMESPACE"])

    class UnacknowledgedStore(RedisCounterStore):
        has_failed = False

        def add_counters(self, *arguments):
            super().add_counters(*arguments)
            if not self.has_failed:
                self.has_failed = True
                raise UnavailableError("the connection was reset")

    async def record_and_report():
        first, second = (
            MeasurementRecorder(type_(settings), settings)
            for type_ in (UnacknowledgedStore, RedisCounterStore)
        )
        first.record_measurement("v", Measurement(loads=2, lcp=100), True)
        with pytest.raises(UnavailableError):
            await first.flush_counters()
        for recorder in (first, second):
            recorder.record_measurement("v", Measurement(loads=3, lcp=100), True)
            await recorder.flush_counters()
        return await first.get_report(), await second.get_report()

    first_report, second_report = asyncio.run(record_and_report())
    assert first_report == second_report
    assert (
        first_report["arms"]["prefetch"]["loads"],
        first_report["load_times"][0]["sample_sizes"]["prefetch"],
    ) == (8, 3)


def test_local_store_deletes_expired_periods_and_names_a_damaged_file(tmp_path):
    store = LocalCounterStore(tmp_path)
    store.add_counters("1:0:1", {"cell": {"views": 1}}, 1, 60)
    store.add_counters("1:0:2", {"cell": {"views": 2}}, 2, 60)
    store._periods["1:0:1"].expires_at = 0
    store.add_counters("1:0:2", {"cell": {"views": 2}}, 2, 60)
    assert LocalCounterStore(tmp_path).read_counters(["1:0:1", "1:0:2"], ["cell"]) == [("cell", {"views": 2})]
    [path] = tmp_path.iterdir()
    path.write_text("{")
    with pytest.raises(NextpageError, match=path.name):
        LocalCounterStore(tmp_path)


@pytest.mark.parametrize(
    "arguments", [("serve", "--state", "model.nextpage"), ("worker",)], ids=["serve", "worker"]
)
def test_measurements_are_stored_and_equal_on_both_routes(env, tmp_path, arguments):
    """A recorder in this process stands for another worker, or for `serve` after a restart."""
    with NextpageProcess(tmp_path, *arguments, env=env, site=SITE, public_rate=1000) as server:
        for index in range(120):
            assert server.post_click(f"v{index}", served=index < 30, loads=1, ttfb=200).status == 204
        assert server.post_click("crawler", "Googlebot/2.1", loads=9).status == 202
        report, document = server.get("/v1/prefetch").json, server.get("/openapi.json").json
        Draft202012Validator(document | {"$ref": "#/components/schemas/PrefetchReport"}).validate(report)
        families = text_string_to_metric_families(server.get("/metrics").body.decode())
        samples = {
            (sample.name, *sample.labels.values()): sample.value
            for family in families
            for sample in family.samples
        }
        server.post_click("last")
    totals = {
        "views": 120,
        "clicks": 120,
        "clicks_served": 30,
        "loads": 120,
        "loads_used": 30,
        "loads_wasted": 90,
    }
    assert report["arms"]["prefetch"] == totals
    assert {name: samples[f"nextpage_prefetch_{name}", "prefetch"] for name in totals} == totals
    median_s = samples["nextpage_prefetch_load_time_seconds", "prefetch", "estimate", "50", "ttfb"]
    assert (
        median_s * 1000
        == pytest.approx(report["load_times"][2]["prefetch"]["estimate"])
        == pytest.approx(200, rel=0.1)
    )

    settings = Settings(redis=env["NEXTPAGE_REDIS"], namespace=env["NEXTPAGE_NAMESPACE"])
    store = (
        RedisCounterStore(settings)
        if "worker" in arguments
        else LocalCounterStore(StateStore(tmp_path / "model.nextpage").directory)
    )
    assert asyncio.run(MeasurementRecorder(store, settings).get_report())["arms"]["prefetch"]["views"] == 121
