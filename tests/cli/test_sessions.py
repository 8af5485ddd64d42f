import gzip
import json
import subprocess
import sys


def run_nextpage(*arguments, stdin=b""):
    result = subprocess.run(
        [sys.executable, "-m", "nextpage", *arguments], input=stdin, capture_output=True, check=False
    )
    return result.returncode, result.stdout.decode(), result.stderr.decode()


def test_json_output_for_gzipped_standard_input():
    csv_bytes = b"who,where,time\nann,/p/1,1\nann,/p/2,2\nann,/b,3\nann,/c,x\nbob,/admin,4\nbob,/b,0\n"
    flags = ["--visitor-field", "who", "--page-field", "where", "--group", "/p/*", "--ignore", "/admin"]
    exit_code, stdout, stderr = run_nextpage(
        "sessions", "-", "--json", *flags, stdin=gzip.compress(csv_bytes)
    )
    assert exit_code == 0 and "standard input, line 5: the time" in stderr
    document = json.loads(stdout)
    assert [(session["visitor"], session["pages"]) for session in document["sessions"]] == [
        ("bob", ["/b"]),
        ("ann", ["/p/*", "/b"]),
    ]
    (file,) = document["files"]
    assert (file["file"], file["format"]) == ("standard input", "CSV")
    assert file["schemas"][0]["fields"] == {"visitor": "who", "page": "where", "time": "time"}
    skipped, rejected = {"ignored": 1, "reload": 1}, {"bad_time": 1}
    assert document["events"] == {
        "read": 6,
        "learned": 3,
        "pending": 0,
        "skipped": skipped,
        "rejected": rejected,
    }


def test_table_escapes_input_and_diagnostic_is_printed_once():
    lines = [{"visitor": "\x1b[2Jv", "page": "[bold]\x1b[31m", "time": time} for time in range(5)]
    exit_code, stdout, stderr = run_nextpage(
        "sessions", "-", stdin="\n".join(map(json.dumps, lines)).encode()
    )
    assert exit_code == 0 and "[bold]" in stdout and "\x1b" not in stdout + stderr
    assert "one record per line" in stdout and "page=page" in stdout
    assert stderr.count("4 as reload") == 1


def test_missing_file_error_is_one_line():
    assert run_nextpage("sessions", "nowhere.csv") == (1, "", "nextpage: there is no file nowhere.csv\n")


def test_simulated_traffic_is_deterministic_and_parseable():
    _, stdout, _ = run_nextpage("simulate", "--events", "300", "--seed", "5", "--start", "2024-03-01")
    assert stdout == run_nextpage("simulate", "--events", "300", "--seed", "5", "--start", "2024-03-01")[1]
    assert json.loads(stdout.splitlines()[0])["time"].startswith("2024-03-01T00:00")
    events = json.loads(run_nextpage("sessions", "-", "--json", stdin=stdout.encode())[1])["events"]
    assert events["learned"] + events["skipped"]["reload"] == 300


def test_unreadable_input_exits_with_the_first_reason():
    exit_code, stdout, stderr = run_nextpage("sessions", "-", stdin=b"[1] GET /a 192.0.2.1\n")
    assert (exit_code, stdout) == (1, "")
    assert "line 1" in stderr.splitlines()[-1] and "--access-log-format" in stderr.splitlines()[-1]


def test_access_log_format_flag_reads_a_delimited_log():
    log = b"/a|192.0.2.1|2027-01-02T10:00:00Z\n/b|192.0.2.1|2027-01-02T10:00:05Z\n"
    log_format = "$request_uri|$remote_addr|$time_iso8601"
    _, stdout, _ = run_nextpage("sessions", "-", "--json", "--access-log-format", log_format, stdin=log)
    assert [session["pages"] for session in json.loads(stdout)["sessions"]] == [["/a", "/b"]]
