import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextpage.config.traffic_options import TrafficOptions
from nextpage.errors import NextpageError
from nextpage.ingest.dataframes import build_views_from_columns
from nextpage.ingest.diagnostics import diagnose_drops
from nextpage.ingest.files import external_sort
from nextpage.ingest.files.file_source import FileSource
from nextpage.ingest.page_views import PageViews
from tests.ingest.helpers import (
    BASE_EPOCH_SECONDS,
    build_log_line,
    decode_records,
    get_comparable_rows,
    get_pages_or_outcomes,
    read_file_sessions,
    sessionize_batches,
)

CASES_DIRECTORY = Path(__file__).parent / "cases"
EXPECTED_SESSIONS = json.loads((CASES_DIRECTORY / "expected.json").read_text())


def read_encoded_events(*paths, **options):
    return [
        value
        for events in FileSource(paths, TrafficOptions(**options)).read_events(b"salt")
        for value in events.values
    ]


@pytest.mark.parametrize("name", EXPECTED_SESSIONS)
def test_case_file_yields_expected_sessions_directly_and_through_replay(name):
    sessions, _ = read_file_sessions(CASES_DIRECTORY / name)
    assert [len(pages) for pages in sessions] == [len(fragments) for fragments in EXPECTED_SESSIONS[name]]
    pairs = {
        pair
        for session_pair in zip(EXPECTED_SESSIONS[name], sessions, strict=True)
        for pair in zip(*session_pair, strict=True)
    }
    assert all(fragment in page for fragment, page in pairs)
    assert len(pairs) == len(dict(pairs)) == len({page for _, page in pairs})
    assert sessionize_batches([decode_records(read_encoded_events(CASES_DIRECTORY / name))])[0] == sessions


@given(st.lists(st.lists(st.integers(0, 6), max_size=15), max_size=8))
def test_external_sort_is_stable(monkeypatch, time_batches):
    monkeypatch.setattr(external_sort, "BATCH_ROWS", 6)
    monkeypatch.setattr(external_sort, "_BLOCK_ROWS", 2)
    record_batches = [
        [{"visitor": index, "page": f"/{row}", "time": time} for row, time in enumerate(times)]
        for index, times in enumerate(time_batches)
    ]
    batches = [decode_records(records) for records in record_batches]
    expected = sorted(
        (row for views in batches for row in get_comparable_rows(views)), key=lambda row: row[1]
    )
    assert [
        row for views in external_sort.sort_batches_by_time(batches) for row in get_comparable_rows(views)
    ] == expected


def test_large_unsorted_files_are_merged_in_time_order(save):
    times = np.random.default_rng(1).permutation(120_000)
    lines = [f"v{time % 99},/{time % 7}{'.png' if time < 5 else ''},{time}\n" for time in times.tolist()]
    paths = [save("user,url,time\n" + "".join(lines[shard::3]), str(shard)) for shard in range(3)]
    progress_updates = []
    source = FileSource(paths, TrafficOptions(), progress=lambda *update: progress_updates.append(update))
    views = PageViews.concat(list(source.read_views()))
    assert (views.select_accepted().time // 10**6).tolist() == list(range(5, 120_000))
    assert views.count_drops() == source.drop_counts == {"skipped.asset": 5}
    assert progress_updates[-1] == (sum(Path(path).stat().st_size for path in paths),) * 2


def test_rejection_warnings_are_capped(save):
    warnings = []
    assert read_file_sessions(save("{\n" * 500, "a.jsonl"), report=warnings.append)[1]["rejected"] == {
        "bad_json": 500
    }
    assert len(warnings) == 11


def test_invalid_path_raises_on_construction(tmp_path):
    with pytest.raises(NextpageError, match="no file nowhere"):
        FileSource(["nowhere"], TrafficOptions())
    with pytest.raises(NextpageError, match="is a directory"):
        FileSource([tmp_path], TrafficOptions())


@pytest.mark.parametrize("name", ["ann@mail", "192.0.2.1", "2001:db8::1", "eyJhbGciOi", "v" * 200])
def test_only_sensitive_or_long_visitor_ids_are_hashed(save, name):
    (events,) = FileSource([save(f"user,url\nv1,/a\n{name},/a\n", "b.csv")], TrafficOptions()).read_events(
        b"salt"
    )
    assert events.keys[0] == b"v1" and len(events.keys[1]) == 24
    assert name.encode() not in b" ".join(events.keys + events.values)


def test_encoded_events_contain_no_secrets_or_addresses(save):
    targets = [
        "/a?token=SECRET",
        "/b?to=ann%40mail.example&p=1",
        "/u/ann@mail.example",
        "/reset-password/SECRET",
    ]
    targets += ["/login?next=%2Fa%3Fkey%3DSECRET", "/c;jsessionid=SECRET", "http://ann:SECRET@shop.example/d"]
    log = [
        build_log_line(target, second, "192.0.2.1 - ann@mail.example")
        for second, target in enumerate(targets)
    ]
    table = "user,url\nann@mail.example,/a\n192.0.2.1,/a\n2001:db8::1,/a\nv1,/a\n"
    source = FileSource([save("\n".join([*log, "192.0.2.1 SECRET"])), save(table, "b.csv")], TrafficOptions())
    (events,) = source.read_events(b"salt")
    assert len(events) == 9 and b"v1" in events.keys
    assert not re.search(rb"SECRET|ann|mail|192\.0|db8|Mozilla", b" ".join(events.keys + events.values))
    assert source.drop_counts == {"skipped.ignored": 2, "rejected.bad_json": 1}
    assert next(source.read_events(b"pepper")).keys[0] != events.keys[0]


@pytest.mark.parametrize("start", [0, BASE_EPOCH_SECONDS, 99_999_999_000])
def test_encoded_events_preserve_times_session_labels_and_groups(save, start):
    path = save(
        "user,session,url,time\n"
        + "".join(f"a,{index // 2},/p/{index % 2}{index},{start + index}.25\n" for index in range(4))
    )
    views, options = (
        decode_records(read_encoded_events(path, groups="/p/0*"), groups="/p/0*"),
        TrafficOptions(groups="/p/0*"),
    )
    assert views.time.tolist() == next(FileSource([path], options).read_views()).time.tolist()
    assert sessionize_batches([views])[0] == [["/p/0*", "/p/11"], ["/p/0*", "/p/13"]]


def read_until_idle(batches):
    """Return the pages up to the next empty batch, which signals that there is no new data."""
    pages = []
    while len(views := next(batches)):
        pages += views.select_accepted().page.tolist()
    return pages


def append_text(path, text):
    with Path(path).open("a") as file:
        file.write(text)


def test_follow_continues_across_rotation_and_truncation(save):
    def format_line(page):
        return build_log_line(f"/{page}", page) + "\n"

    path = save(format_line(2) + format_line(3)[:30], "access.log")
    batches = FileSource([path, save(format_line(1), "access.log.1")], TrafficOptions()).follow_views()
    assert read_until_idle(batches) == ["/1", "/2"]
    append_text(path, format_line(3)[30:])
    assert read_until_idle(batches) == ["/3"]
    Path(path).replace(path + ".1")
    assert read_until_idle(batches) == []
    save("", "access.log")
    append_text(path + ".1", format_line(4))
    assert read_until_idle(batches) == ["/4"]
    append_text(path + ".1", format_line(5))
    append_text(path, format_line(6))
    assert read_until_idle(batches) == ["/5", "/6"]
    save(format_line(7) + format_line(8), "access.log")
    assert read_until_idle(batches) == ["/7", "/8"]
    save("", "access.log")
    assert read_until_idle(batches) == []


def test_follow_reads_initially_empty_csv_file(save):
    batches = FileSource([path := save("")], TrafficOptions()).follow_views()
    assert read_until_idle(batches) == []
    for text, pages in [("user,url,ti", []), ("me\n", []), ("a,/one,1\n", ["/one"])]:
        append_text(path, text)
        assert read_until_idle(batches) == pages


def test_follow_requires_sec_purpose_field_when_site_is_set(save):
    options = TrafficOptions(site="https://shop.example")
    path = save(build_log_line() + "\n")
    assert len(next(FileSource([path], options).read_views())) == 1
    with pytest.raises(NextpageError, match="sec_purpose"):
        next(FileSource([path], options).follow_views())
    append_text(path, build_log_line("/b", suffix=' "-"') + "\n")
    assert read_until_idle(FileSource([path], options).follow_views()) == ["/a", "/b"]


TIMESTAMPS = pd.Series(
    pd.to_datetime([BASE_EPOCH_SECONDS + 9, BASE_EPOCH_SECONDS, None, BASE_EPOCH_SECONDS + 20], unit="s")
)


@pytest.mark.parametrize(
    "time",
    [
        TIMESTAMPS,
        TIMESTAMPS.to_numpy(),
        TIMESTAMPS.tolist(),
        TIMESTAMPS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        TIMESTAMPS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo").tolist(),
        TIMESTAMPS.astype(str),
        np.array([BASE_EPOCH_SECONDS + 9, BASE_EPOCH_SECONDS, np.nan, BASE_EPOCH_SECONDS + 20]),
        pd.array([BASE_EPOCH_SECONDS + 9, BASE_EPOCH_SECONDS, None, BASE_EPOCH_SECONDS + 20], "Int64"),
    ],
    ids=range(8),
)
@pytest.mark.parametrize(
    "visitor", [pd.Series([7, 7, 7, None]), pd.array(["7", "7", "7", None]), (7, "7", 7, None)]
)
def test_dataframe_columns_of_any_dtype_are_converted(visitor, time):
    views = build_views_from_columns(visitor, np.array([2, 1, 3, 4]), time, TrafficOptions())
    assert get_pages_or_outcomes(views) == ["bad_time", "1", "2", "no_visitor"]
    assert (
        get_comparable_rows(views)[1]
        == get_comparable_rows(decode_records([{"visitor": 7, "page": 1, "time": BASE_EPOCH_SECONDS}]))[0]
    )


def test_dataframe_columns_without_timestamps_keep_row_order():
    views = build_views_from_columns(["a", "b", "a"], ["x", "y", "z"], None, TrafficOptions())
    assert sessionize_batches([views])[0] == [["x", "z"], ["y"]]
    with pytest.raises(NextpageError, match="length"):
        build_views_from_columns(["a"], [], None, TrafficOptions())


def test_diagnose_drops_explains_the_dominant_drop_reason():
    assert diagnose_drops({"skipped.bot": 5}, 10) is diagnose_drops({}, 0) is None
    assert "NEXTPAGE_SITE" in diagnose_drops({"skipped.asset": 70, "skipped.other_site": 29}, 100)
    assert "usual" in diagnose_drops({"skipped.asset": 70, "skipped.bot": 3}, 100)
