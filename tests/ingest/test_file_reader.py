import bz2
import csv
import gzip
import io
import json
import lzma
from compression import zstd

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextpage.config.traffic_options import TrafficOptions
from nextpage.errors import NextpageError
from nextpage.ingest.files import chunks
from nextpage.ingest.files.chunks import split_lines
from nextpage.ingest.files.delimited import find_header, read_table
from nextpage.ingest.files.file_source import FileSource
from nextpage.ingest.files.json_arrays import split_json_values
from nextpage.ingest.page_views import PageViews
from nextpage.ingest.parsers.access_log import AccessLogParser
from tests.ingest.helpers import BASE_EPOCH_SECONDS, build_log_line, read_file_sessions

EVENTS = [
    {"visitor": "a", "page": page, "time": BASE_EPOCH_SECONDS + second}
    for second, page in enumerate(["/one", "/two"])
]
JSON_LINES = "".join(json.dumps(event) + "\n" for event in EVENTS)
CONTENT_BY_FORMAT = {
    "json lines": JSON_LINES,
    "array": json.dumps(EVENTS),
    "indented array": json.dumps(EVENTS, indent=2),
    "indented objects": "\n".join(json.dumps(event, indent=2) for event in EVENTS),
    "commented array": "// Exported by hand\n" + json.dumps(EVENTS, indent=2),
    "log": f"{build_log_line('/one')}\n\n{build_log_line('/two', 1)}",
    "csv": "user_id,url,timestamp\na,/two,2027-01-02 10:00:09\na,/one,2027-01-02 10:00:00\n",
    "tsv": 'Visitor\tTitle\tPath\tTime\na\t"Hi" you\t/one\t1\na\t\t/two\t2\n',
    "titled": "Report, by user\n\nsep=;\nUSER ID ; URL ; Date ; Time\n;;;\n"
    "a;/one;20/01/2027;9:00\na;/two;20/01/2027;9:01",
    "multi-line cell": 'user,title,url,ts\na,"x\ny",/one,1\nuser,title,url,ts\na,,/two,2,,\n',
    "pipes": "session_id|page\n1|/one\n1|/two\n",
    "posthog export": 'event,distinct_id,properties\n$pageview,a,"{""$current_url"":""/one""}"\n'
    '$pageview,a,"{""$current_url"":""/two""}"\n',
    "w3c": "#Version: 1.0\n#Fields: date time c-ip cs-method cs-uri-stem sc-status\n"
    "2027-01-02 10:00:00 192.0.2.1 GET /one 200\n2027-01-02 10:00:01 192.0.2.1 GET /two 200\n",
    "seq": "% a comment, with a comma\n\n/one  /two % another\n",
    "labelled seq": "% Different categories found in input file:\n\n/one /two\n\n% Sequences:\n\n1 2 \n",
}


@pytest.mark.parametrize("format_name", CONTENT_BY_FORMAT)
@pytest.mark.parametrize(
    "variant", ["unchanged", "gzip", "bzip2", "xz", "zstd", "windows", "classic mac", "utf-16"]
)
def test_every_format_is_read_with_any_compression_and_line_ending(save, format_name, variant):
    text = CONTENT_BY_FORMAT[format_name]
    content = {
        "unchanged": text,
        "gzip": gzip.compress(text[:9].encode()) + gzip.compress(text[9:].encode()),
        "bzip2": bz2.compress(text[:9].encode(), 1) + bz2.compress(text[9:].encode(), 5),
        "xz": lzma.compress(text[:9].encode(), preset=0) + lzma.compress(text[9:].encode(), preset=0),
        "zstd": zstd.compress(text[:9].encode()) + zstd.compress(text[9:].encode()),
        "utf-16": text.replace("\n", "\r\n").encode("utf-16"),
        "windows": "\ufeff" + text.replace("\n", "\r\n"),
        "classic mac": text.replace("\n", "\r"),
    }[variant]
    sessions, event_counts = read_file_sessions(save(content))
    assert (sessions, event_counts["read"]) == ([["/one", "/two"]], 2)


@pytest.mark.parametrize(
    ("content", "line_number"),
    [
        ("[1, 2]\n" + JSON_LINES, 1),
        ("My export\n" + JSON_LINES, 1),
        (JSON_LINES + '\n{"visitor":', 4),
        (JSON_LINES.replace("\n", "\n" + "x" * 3_000_000 + "\n", 1), 2),
        (json.dumps([EVENTS[0], 7, EVENTS[1]], indent=1), 7),
        (json.dumps(EVENTS)[:-1] + ',\n{"visi', 2),
        ('user,url,time\na,/one,1\na,"/open,2\na,/two,3\n', 3),
        ("user,url,time\na,/one,1\na,/x,y,2\na,/two,3\n", 3),
        ("user,url,time\na,/one,1\na,/x,\na,/two,3\n", 3),
        (JSON_LINES.encode().replace(b"\n", b'\n{"visitor": "a", "page": "/caf\xe9"}\n', 1), 2),
        ("/one /two\n" + "x " * 600_000, 2),
    ],
    ids=range(11),
)
def test_malformed_line_is_rejected_without_affecting_other_lines(save, content, line_number):
    warnings = []
    sessions, event_counts = read_file_sessions(save(content), report=warnings.append)
    assert (sessions, sum(event_counts["rejected"].values())) == ([["/one", "/two"]], 1)
    assert len(warnings) == 1 and f"line {line_number}:" in warnings[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("user,url,time\na,/one,01/02/2027 10:00\n", "line 2.*--date-order"),
        ("user,url,time\na,/one,46389.41666667\n", "serial dates"),
        ("who,url,time\na,/one,1\n", "--visitor-field to one of: who, url, time"),
        ("user,where\na,/one\n", "--page-field"),
        ("user,url\na,/one\n".encode("utf-16")[:-1], "UTF-16 text, but is truncated"),
        (b"PK\x03\x04", "workbook"),
        (bytes(range(256)), "not text"),
        (gzip.compress(JSON_LINES.encode())[:-9], "truncated"),
        (gzip.compress(b"a\n" * 2**20) * 40, "compression ratio exceeds the limit of 500:1"),
        (zstd.compress(bytes(2**20)) * 40, "zstd compression ratio exceeds the limit of 2000:1"),
        (bz2.compress(bytes(2**20), 1) * 40, "bzip2 compression ratio"),
        (lzma.compress(bytes(2**22), preset=0) * 10, "xz compression ratio"),
        (zstd.compress(JSON_LINES.encode())[:-3], "zstd data is corrupt or truncated"),
        (bz2.compress(JSON_LINES.encode()) + b"corrupt" * 9000, "bzip2 data is corrupt"),
        (lzma.compress(JSON_LINES.encode(), preset=0)[:-9], "xz data is corrupt or truncated"),
        (b"\x28\xb5\x2f\xfd\x00\xa8" + bytes(9), "zstd window exceeds"),
        (gzip.compress(gzip.compress(JSON_LINES.encode())), "compressed twice"),
        (b"PAR1" + bytes(99), "Parquet data is corrupt"),
        ("#Fields: date time cs-uri-stem\n", "--visitor-field"),
        ("[" * 100_000, "nest"),
        ('[{"page": "' + "x" * 5_000_000, "unterminated"),
    ],
    ids=range(21),
)
def test_unreadable_file_error_names_the_cause(save, content, cause):
    with pytest.raises(NextpageError, match=f"input: .*{cause}"):
        read_file_sessions(save(content))


def test_unterminated_line_raises_at_the_size_limit():
    with pytest.raises(NextpageError, match="line 1 exceeds 64 MB"):
        list(split_lines(iter(lambda: b"x" * 2**19, None)))


def test_whole_numbers_with_a_decimal_point_are_integer_ids(save):
    paths = save("user,item,time\n7,12,1\n", "a"), save("user,item,time\n,5.0,2\n7.0,13.0,2\n", "b")
    assert read_file_sessions(*paths)[0] == [["12", "13"]]


def test_short_rows_are_not_padded_to_header_width(save):
    assert read_file_sessions(save("user,url" + ",c" * 60_000 + "\n" + "a,/b\n" * 20_000))[0] == [["/b"]]


def test_missing_configured_column_raises(save):
    with pytest.raises(NextpageError, match="no column 'product'"):
        read_file_sessions(save("visitor,page\na,/one\n"), page_field="product")


def test_date_order_is_configured_or_inferred_from_the_file(save):
    rows = "user,url,time\na,/one,01/02/2027\na,/two,02/01/2027\n"
    assert read_file_sessions(save(rows), date_order="dmy")[0] == [["/two"], ["/one"]]
    assert read_file_sessions(save(rows + "b,/x,01/20/2026\n"))[0] == [["/x"], ["/one"], ["/two"]]


def test_date_order_is_inferred_from_a_later_batch(save, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 64)
    rows = "user,url,time\n" + "a,/one,01/02/2027\n" * 9 + "a,/two,02/01/2027\n" * 9
    assert read_file_sessions(save(rows + "b,/x,20/01/2026\n"))[0] == [["/x"], ["/two"], ["/one"]]
    assert read_file_sessions(save(rows + "b,/x,01/20/2026\n"))[0] == [["/x"], ["/one"], ["/two"]]


@pytest.mark.parametrize("content", ["a b\n\nc\nd e\n", "user,page\n1,a\n2,c\n3,d\n1,b\n3,e\n"])
def test_rows_without_timestamps_get_synthetic_times(save, content):
    views = PageViews.concat(list(FileSource([save(content)], TrafficOptions()).read_views()))
    offsets = dict(zip(views.page, (views.time - 946684800 * 10**6).tolist(), strict=True))
    assert offsets == {"a": 0, "c": 90909, "d": 181818, "b": 30_000_000, "e": 30_181_818}


def test_different_seq_files_have_distinct_visitors(save):
    assert read_file_sessions(save("a b\n", "1.seq"), save("c d\n", "2.seq"))[0] == [["a", "b"], ["c", "d"]]
    sessions, _ = read_file_sessions(save("a b\nc\n", "1.seq"), save("a b\nd\n", "2.seq"))
    assert sorted(sessions) == [["a", "b"], ["a", "b"], ["c"], ["d"]]


def test_seq_visitors_do_not_change_when_the_file_grows(save):
    def read_visitors(content):
        (views,) = FileSource([save(content, "a.seq")], TrafficOptions()).read_views()
        return views.visitor.tolist()

    assert read_visitors("a\nb\nc\n")[:2] == read_visitors("a\nb\n")


def split_into_chunks(text, chunk_size):
    return [text[start : start + chunk_size] for start in range(0, len(text), chunk_size)]


@given(st.text("a\r\n", max_size=20).map(str.encode), st.integers(1, 5))
def test_split_lines_is_independent_of_chunk_size(text, chunk_size):
    blocks = split_lines(split_into_chunks(text, chunk_size))
    numbered_lines = [pair for block in blocks for pair in enumerate(block.lines, block.first_line_number)]
    assert numbered_lines == list(enumerate(text.splitlines(), 1))


SPECIAL_CHARACTER_TEXT = st.text('a"\\[]{},;\n é', max_size=6)
JSON_VALUES = st.recursive(
    SPECIAL_CHARACTER_TEXT | st.integers(),
    lambda children: st.lists(children) | st.dictionaries(SPECIAL_CHARACTER_TEXT, children),
    max_leaves=5,
)


@given(st.lists(JSON_VALUES, max_size=5), st.sampled_from([None, 1]), st.integers(1, 40))
def test_split_json_values_matches_json_module(values, indent, chunk_size):
    batches = split_json_values(
        split_into_chunks(json.dumps(values, indent=indent).encode(), chunk_size), in_array=True
    )
    assert [json.loads(record) for records, _ in batches for record in records] == values


@given(
    st.lists(st.tuples(SPECIAL_CHARACTER_TEXT, SPECIAL_CHARACTER_TEXT), max_size=6),
    st.sampled_from(",;\t"),
    st.integers(1, 40),
)
def test_read_table_round_trips_csv_writer_output(rows, delimiter, chunk_size):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("n", "user", "url"), *((1, *row) for row in rows)])
    content, options = text.getvalue().encode(), TrafficOptions()
    batches = read_table(
        split_lines(split_into_chunks(content, chunk_size)),
        find_header(content.splitlines(), options),
        AccessLogParser(options),
    )
    actual_rows = [
        row for batch in batches for row in zip(batch.columns["visitor"], batch.columns["page"], strict=True)
    ]
    assert actual_rows == [(user.strip(), url.strip()) for user, url in rows]


@given(
    st.lists(st.lists(st.sampled_from(["a", "17", "/caf%C3%A9", "é"]), max_size=5), max_size=8),
    st.sampled_from(" \t\xa0"),
)
def test_seq_tokenization_matches_str_split(tmp_path, lines, separator):
    (tmp_path / "a.seq").write_text("\n".join(separator.join(line) for line in lines), encoding="utf-8")
    pages_by_visitor = {}
    for views in FileSource([tmp_path / "a.seq"], TrafficOptions()).read_views():
        for visitor, page in zip(views.visitor.tolist(), views.page, strict=True):
            pages_by_visitor.setdefault(visitor, []).append(page)
    assert list(pages_by_visitor.values()) == [line for line in lines if line]
