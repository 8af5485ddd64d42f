"""Parquet, W3C logs, text encodings and newest-first exports."""

import gzip
import random
import sys
from compression import zstd
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from nextpage.config.traffic_options import TrafficOptions
from nextpage.errors import NextpageError
from nextpage.ingest.files import chunks, external_sort
from nextpage.ingest.files.file_source import FileSource
from nextpage.ingest.files.w3c import split_entry
from tests.ingest.helpers import BASE_EPOCH_SECONDS, read_file_sessions


def read_rows(path):
    return [
        row
        for views in FileSource([path], TrafficOptions()).read_views()
        for row in zip(views.page.tolist(), views.time.tolist(), strict=True)
    ]


def encode_parquet(columns, **options):
    sink = pa.BufferOutputStream()
    parquet.write_table(pa.table(columns), sink, **options)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("start", [0, BASE_EPOCH_SECONDS])
@pytest.mark.parametrize(
    "time_type", [pa.timestamp("ms"), pa.timestamp("ns", "Asia/Tokyo"), pa.timestamp("us", "UTC")], ids=str
)
def test_parquet_timestamps_keep_their_instant(save, start, time_type):
    times = [datetime.fromtimestamp(start, UTC) + timedelta(seconds=second) for second in (2.5, 1)]
    content = encode_parquet({"user": [7, 7], "url": ["/b", "/a"], "time": pa.array(times, time_type)})
    assert read_rows(save(content)) == [("/a", (start + 1) * 10**6), ("/b", start * 10**6 + 2_500_000)]


@pytest.mark.parametrize(
    "visitors",
    [
        pa.array(["a", None, "a", "b"]),
        pa.array(["a", None, "a", "b"]).dictionary_encode(),
        pa.array([2**62, None, 2**62, 2**62 + 1]),
        pa.array([1.0, None, 1.0, 2.0]),
        pa.array([b"\xff", None, b"\xff", b"\xfe"]),
        pa.array([b"\xff" * 16, None, b"\xff" * 16, bytes(16)], pa.binary(16)),
        pa.array([Decimal(10**30), None, Decimal(10**30), Decimal(10**30 + 1)], pa.decimal128(38)),
    ],
    ids=lambda array: str(array.type),
)
def test_parquet_visitors_of_any_type_stay_distinct(save, visitors):
    columns = {"user": visitors, "url": ["/a", "/b", "/c", "/d"], "ts": [1, 2, 3, 4], "other": [[1]] * 4}
    sessions, event_counts = read_file_sessions(
        save(gzip.compress(encode_parquet(columns, row_group_size=3)))
    )
    assert (sessions, event_counts["skipped"]) == ([["/a", "/c"], ["/d"]], {"no_visitor": 1})


@pytest.mark.parametrize("nested_type", [pa.map_(pa.string(), pa.string()), None])
def test_parquet_nested_columns_are_mapped(save, nested_type):
    properties = pa.array([{"$current_url": page} for page in ("/a", "/b")], nested_type)
    columns = {
        "event": ["$pageview"] * 2,
        "distinct_id": ["v"] * 2,
        "properties": properties,
        "timestamp": [1, 2],
    }
    assert read_file_sessions(save(encode_parquet(columns)))[0] == [["/a", "/b"]]


def test_parquet_errors_name_the_cause(save, monkeypatch):
    with pytest.raises(NextpageError, match="--visitor-field to one of: who, url"):
        read_rows(save(encode_parquet({"who": [1], "url": ["/"]})))
    with pytest.raises(NextpageError, match="decompression bomb"):
        read_rows(save(encode_parquet({"user": [1], "url": ["x" * 2**25]}, compression="zstd")))
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(NextpageError, match=r"nextpage\[parquet\]"):
        read_rows(save(b"PAR1"))


IIS_LOG = """#Software: Microsoft Internet Information Services 10.0
#Version: 1.0
#Date: 2027-01-02 10:00:00
#Fields: date time cs-method cs-uri-stem cs-uri-query c-ip sc-status
2027-01-02 10:00:00 GET /one - 192.0.2.1 200
2027-01-02 10:00:01 GET /missing - 192.0.2.1 404
2027-01-02 10:00:02 GET /trunc
#Software: Microsoft Internet Information Services 10.0
#Date: 2027-01-02 10:00:05
#Fields: time c-ip sc-status cs-uri-query cs-uri-stem cs-method

10:00:05 192.0.2.1 200 id=2 /two GET
"""


@pytest.mark.parametrize("chunk_bytes", [16, 1 << 19])
def test_w3c_fields_may_change_midway(save, monkeypatch, chunk_bytes):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", chunk_bytes)
    warnings = []
    sessions, event_counts = read_file_sessions(save(IIS_LOG, "u_ex270102.log"), report=warnings.append)
    assert sessions == [["/one", "/two?id=2"]]
    assert (event_counts["skipped"], event_counts["rejected"]) == ({"error": 1}, {"bad_line": 1})
    assert "line 7:" in warnings[0]


@given(st.lists(st.text('a "+', min_size=1, max_size=4), min_size=2, max_size=4), st.sampled_from(" \t"))
def test_w3c_quoted_fields_round_trip(cells, delimiter):
    fields = ['"' + cell.replace('"', '""') + '"' if cell.strip("a+") else cell for cell in cells]
    assert split_entry(delimiter.join(fields), len(cells)) == cells


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("ascii_row_count", [0, 30])
def test_spreadsheet_encodings_give_the_same_pages(save, monkeypatch, encoding, ascii_row_count):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 101)
    text = "user;url;time\r\n" + "b;/x;1\r\n" * ascii_row_count + "zoë;/café;2\r\nzoë;/über-€;3\r\n"
    assert read_file_sessions(save(text.encode(encoding)))[0][-1] == ["/café", "/über-€"]


def test_repetitive_file_below_the_ratio_limit_is_read(save):
    generator = random.Random(1)
    content = b"".join(generator.randbytes(1000) * 500 for _ in range(80))
    assert sum(map(len, chunks.read_chunks(save(zstd.compress(content)), lambda _: None))) == len(content)


@settings(max_examples=50)
@given(
    st.lists(st.integers(0, 4), min_size=2, max_size=25).filter(lambda times: len(set(times)) > 1),
    st.sampled_from(["oldest first", "newest first", "sequence"]),
    st.sampled_from([16, 64, 4096]),
    st.randoms(use_true_random=False),
)
def test_equal_times_keep_their_true_order(save, monkeypatch, times, order, chunk_bytes, generator):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr(external_sort, "BATCH_ROWS", 4)
    monkeypatch.setattr(external_sort, "_BLOCK_ROWS", 2)
    rows = [f"v,/{index},{time},{index}\n" for index, time in enumerate(sorted(times))]
    if order == "sequence":
        generator.shuffle(rows)
    header = f"visitor,page,time,{'sequence' if order == 'sequence' else 'other'}\n"
    path = save(header + "".join(rows[::-1] if order == "newest first" else rows))
    assert [page for page, _ in read_rows(path)] == [f"/{index}" for index in range(len(times))]


def test_newest_sessions_first_does_not_reverse_their_clicks(save):
    rows = [
        f"{visitor},/{page},{100 - visitor * 10 + page // 2}\n" for visitor in range(9) for page in range(3)
    ]
    assert read_file_sessions(save("user,url,time\n" + "".join(rows)))[0] == [["/0", "/1", "/2"]] * 9


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"who": "a", "url": "/a"}\n', "line 1: .*--visitor-field"),
        ("user,url,time\na,/a,noon\n", "line 2: .*--time-field"),
        ("[x] 12 nonsense\n", "line 1: .*--access-log-format"),
        ("user,url\n1.23E+15,/a\n1.23E+15,/b\n", "line 2: .*spreadsheet has rounded"),
    ],
)
def test_input_without_a_readable_record_names_the_first_cause(save, content, cause):
    source = FileSource([save(content)], TrafficOptions())
    list(source.read_views())
    with pytest.raises(NextpageError, match=cause):
        source.check_readable()
