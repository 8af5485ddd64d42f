"""`rules`, `itemsets` and `reproduce`."""

import json
import os
from itertools import product

import numpy as np
import pytest

from nextpage import Model
from tests.support.polling import wait_until
from tests.support.workers import SHORT_WINDOW_ENV, Worker, produce_records, run_json_command, run_nextpage

ENV = {name: value for name, value in os.environ.items() if not name.startswith("NEXTPAGE_")}
_rng = np.random.default_rng(3)
SESSIONS = [[f"/{page % 9}" for page in _rng.zipf(1.5, _rng.integers(1, 7))] for _ in range(300)]


@pytest.fixture
def sessions_file(tmp_path):
    (tmp_path / "site.seq").write_text("".join(" ".join(session) + "\n" for session in SESSIONS))
    return tmp_path / "site.seq"


def test_commands_on_a_file_match_the_python_api(sessions_file):
    model = Model().learn(SESSIONS)
    assert run_json_command(ENV, "rules", sessions_file, "--kind", "boolean") == model.rules("boolean")
    assert run_json_command(ENV, "itemsets", sessions_file, "--algorithm", "top-down") == model.itemsets()
    for command, expected in ("rules", model.rules()), ("itemsets", model.itemsets()):
        assert run_json_command(ENV, command, sessions_file, "--offset", 3, "--limit", 9) == expected[3:12]
    local_rules = Model(chunk_size=70, model="wrm").learn(SESSIONS).rules(page="/2")
    assert (
        run_json_command(ENV, "rules", sessions_file, "--chunk-size", 70, "--model", "wrm", "--page", "/2")
        == local_rules
    )


def test_table_warns_of_truncation_and_csv_escapes_formulas(sessions_file):
    process = run_nextpage(ENV, "rules", sessions_file)
    assert len(process.stdout.splitlines()) == 51 and "--limit 0" in process.stderr
    assert (
        run_nextpage(ENV, "rules", "-", "--csv", input="=1+1 b\n")
        .stdout.splitlines()[1]
        .startswith("'=1+1,b,1,")
    )


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["rules", "--min-support", "5"], "--min-support"),
        (["rules", "--model", "rm"], "--chunk-size"),
        (["itemsets", "--limit", "-1"], "--limit"),
        (["reproduce", "--chunk-size", "1000"], "two chunks"),
    ],
)
def test_invalid_flag_gives_one_line_error(sessions_file, arguments, expected_text):
    process = run_nextpage(ENV, *arguments, sessions_file, check=False)
    assert process.returncode and expected_text in process.stderr and process.stderr.count("\n") == 1


def test_reproduce_reports_every_model_and_figure(sessions_file, tmp_path):
    rows = run_json_command(
        ENV, "reproduce", sessions_file, "--chunk-size", 100, "--report", tmp_path / "out.html"
    )
    assert len({(row["representation"], row["model"], row["position"]) for row in rows}) == 18
    assert all(any(row["paper"].values()) for row in rows)
    html = (tmp_path / "out.html").read_text()
    assert all(f"Figure {number}:" in html for number in range(2, 8)) and "A sweep of κ" in html


def test_reproduce_computes_exact_accuracies(tmp_path):
    """In four chunks, /b follows /a in 80%, 30%, 30% and 40% of cases, and /x in the others."""
    lines = []
    for b_count in (8, 3, 3, 4):
        lines += ["/a /b", "/a /b /c", "/a /b /c /d"] * b_count
        lines += ["/a /x", "/a /x /y", "/a /x /y /z"] * (10 - b_count)
        # Boolean rules ignore order, so they wrongly predict /o after /m.
        lines += ["/m /n"] * 2 + ["/o /m"] * 3
    (file := tmp_path / "drift.seq").write_text("\n".join(lines))
    # After /a, in chunks 2 to 4: simple predicts b, x, x; wrm predicts b, b, b; and rm predicts b, b, x.
    hits_after_a = {"simple": 9 + 21 + 18, "wrm": 9 + 9 + 12, "rm": 9 + 9 + 18}
    other_hits = {"ordered": 3 * 5, "boolean": 3 * 3}
    expected = {}
    for kind, model in product(other_hits, hits_after_a):
        expected[kind, model, 2] = (hits_after_a[model] + other_hits[kind]) / (3 * 35)
        expected[kind, model, 3] = expected[kind, model, 4] = 1

    rows = run_json_command(ENV, "reproduce", file, "--chunk-size", 35)
    accuracies = {(row["representation"], row["model"], row["position"]): row["accuracy"] for row in rows}
    assert accuracies == pytest.approx(expected)
    assert {(row["position"], row["predictions"]) for row in rows} == {(2, 105), (3, 60), (4, 30)}


def test_stored_rules_match_file_rules_after_sessions_close(env, tmp_path):
    events = [
        {"visitor": f"v{index}", "page": page, "time": 1_700_000_000 + (index * 10 + position) / 100}
        for index, session in enumerate(SESSIONS)
        for position, page in enumerate(session)
    ]
    file = tmp_path / "events.jsonl"
    file.write_text("\n".join(map(json.dumps, events)))
    env.update(SHORT_WINDOW_ENV, NEXTPAGE_SESSION_GAP="3")
    with Worker(env) as worker:
        worker.wait_until_ready()
        produce_records(env, [(event["visitor"], event) for event in events])
        worker.wait_until_caught_up(len(events))
        wait_until(lambda: worker.get_status()["sessions"]["open"] == 0)
    for arguments in (["rules", "--kind", "boolean"], ["rules"], ["itemsets"]):
        assert run_json_command(env, *arguments) == run_json_command(env, *arguments, file) != []
