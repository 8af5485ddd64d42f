"""`predict_many`, `sar` and `evaluate`, beside another version: `python -m benchmarks.batch [CASE…] --baseline PYTHON`.

`PYTHON` is the interpreter of an environment with that version. Rounds alternate between the two. `predict_many` and
`evaluate` use several cores, so both CPU and wall time are shown.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from benchmarks.inputs import DATA_DIRECTORY, simulate_records
from benchmarks.measurement import describe_hardware
from nextpage.cli.output import print_table

ROUND_COUNT = 5
PREDICTION_CASES = {"predict_many": ("diginetica", "blend", 1), "sar": ("fifa", "sar", 4)}
"""The site, the strategy, and the step between the test clicks that are queried."""
CASES = (*PREDICTION_CASES, "evaluate")
_CALL_LABELS = {
    "predict_in_loop": "a loop over predict",
    "predict_many": "predict_many",
    "predict_many_and_read": "predict_many, every answer read",
}


class TimedCall(NamedTuple):
    cpu_seconds: float
    wall_seconds: float
    result: Any


class ApiTimer:
    """A process that runs `api_timer.py`."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process

    def time_call(self, *call: object) -> TimedCall:
        assert self._process.stdout
        print(json.dumps(call), file=self._process.stdin, flush=True)
        return TimedCall(*json.loads(self._process.stdout.readline()))


@contextmanager
def start_timer(interpreter: str) -> Iterator[ApiTimer]:
    command = [interpreter, "-P", str(Path(__file__).with_name("api_timer.py"))]
    with subprocess.Popen(command, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield ApiTimer(process)


def print_comparison(
    title: str, unit: str, scale: float, rounds_by_label: dict[str, list[TimedCall]]
) -> None:
    """Print each label's median times, and its speedup over the first label in the same round."""
    baseline_rounds, rows = next(iter(rounds_by_label.values())), []
    for label, rounds in rounds_by_label.items():
        row: list[object] = [label]
        for clock in range(2):
            speedups = [base[clock] / call[clock] for base, call in zip(baseline_rounds, rounds, strict=True)]
            row += [
                round(median(call[clock] for call in rounds) * scale, 1),
                f"{median(speedups):.1f}× ({min(speedups):.1f}–{max(speedups):.1f})",
            ]
        rows.append(row)
    print_table([title, f"CPU {unit}", "speedup", f"wall {unit}", "speedup"], rows, describe_hardware())


def compare_predictions(
    baseline: ApiTimer, current: ApiTimer, site: str, strategy: str, path_step: int
) -> None:
    assert DATA_DIRECTORY, "set NEXTPAGE_DATA"
    for timer in baseline, current:
        timer.time_call("learn_site", str(DATA_DIRECTORY / "splits" / site), path_step)
        path_count = timer.time_call("predict_in_loop", strategy).result  # Loads kernels and builds indexes.
    assert not current.time_call("count_different_answers", strategy).result, (
        "predict_many differs from predict"
    )
    calls = [
        ("baseline: a loop over predict", baseline, "predict_in_loop"),
        *((label, current, method) for method, label in _CALL_LABELS.items()),
    ]
    rounds_by_label: dict[str, list[TimedCall]] = {label: [] for label, _, _ in calls}
    for _ in range(ROUND_COUNT):
        for label, timer, method in calls:
            rounds_by_label[label].append(timer.time_call(method, strategy))
    print_comparison(
        f"{strategy} on {site}, k=20, {path_count:,} paths", "µs", 1e6 / path_count, rounds_by_label
    )


def compare_evaluations(baseline: ApiTimer, current: ApiTimer, event_count: int) -> None:
    with TemporaryDirectory() as directory:
        for count in 500, event_count:  # The first only loads the kernels.
            path = Path(directory, "traffic.jsonl")
            path.write_bytes(b"\n".join(line for _, line in simulate_records(count, 2000)))
            calls = [timer.time_call("evaluate_file", str(path)) for timer in (baseline, current)]
    print_comparison(
        f"evaluate, {event_count:,} events", "s", 1, {"baseline": calls[:1], "this version": calls[1:]}
    )
    rows = [
        [old["strategy"], old["mrr@20"], new["mrr@20"]]
        for old, new in zip(calls[0].result, calls[1].result, strict=True)
    ]
    print_table(["MRR@20", "baseline", "this version"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, metavar="CASE", help=", ".join(CASES))
    parser.add_argument(
        "--baseline", default=sys.executable, metavar="PYTHON", help="by default, this version"
    )
    parser.add_argument("--events", type=int, default=1_000_000, help="the size of the evaluation")
    arguments = parser.parse_args()
    for case in arguments.cases or CASES:
        with start_timer(arguments.baseline) as baseline, start_timer(sys.executable) as current:
            if case == "evaluate":
                compare_evaluations(baseline, current, arguments.events)
            else:
                compare_predictions(baseline, current, *PREDICTION_CASES[case])


if __name__ == "__main__":
    main()
