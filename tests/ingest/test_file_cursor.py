import gzip
import json
from compression import zstd
from itertools import islice, takewhile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from xxhash import xxh3_64_hexdigest

from nextpage.config.traffic_options import TrafficOptions
from nextpage.ingest.files import chunks, external_sort, file_cursor, segments
from nextpage.ingest.files.file_cursor import ResumableFileSource
from nextpage.storage.format.file_cursors import Segment


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 128)
    monkeypatch.setattr(external_sort, "BATCH_ROWS", 4)
    monkeypatch.setattr(external_sort, "_BLOCK_ROWS", 2)
    monkeypatch.setattr(segments, "MAX_SEGMENT_RECORDS", 4)


def read_new_pages(cursors, *files, batch_limit=None, **options):
    """Return the pages of up to `batch_limit` batches, and the cursors after them."""
    source = ResumableFileSource(files, TrafficOptions(), cursors, **options)
    batches = islice(source.read_events(b"salt"), batch_limit)
    pages = [json.loads(value)["page"] for events in batches for value in events.values]
    return pages, source.dump_cursors()


def build_events(indices):
    return [{"visitor": "v", "page": f"/{index}", "time": index} for index in indices]


def format_lines(events):
    return "".join(json.dumps(event) + "\n" for event in events)


def format_table(events):
    return "user,url,time\n" + "".join(",".join(map(str, event.values())) + "\n" for event in events)


FORMATTERS = {
    "json lines": format_lines,
    "json array": lambda events: json.dumps(events, indent=1),
    "csv": format_table,
    "newest first": lambda events: format_table(events[::-1]),
    "no timestamps": lambda events: "user,url\n" + "".join(f"v,{event['page']}\n" for event in events),
    "seq": lambda events: "".join(f"{event['page']}\n" for event in events),
}


@settings(max_examples=60)
@given(
    st.sampled_from(list(FORMATTERS.values())),
    st.lists(st.tuples(st.lists(st.integers(0, 5), max_size=12), st.integers(0, 3)), min_size=1, max_size=4),
)
def test_each_page_view_is_read_once_across_growth_and_interruptions(
    small_batches, save, format_events, runs
):
    events, cursors, pages = [], [], []
    for times, batch_limit in [*runs, ([], None)]:
        events += [
            {"visitor": "v", "page": f"/{index}", "time": time}
            for index, time in enumerate(times, len(events))
        ]
        new_pages, cursors = read_new_pages(
            cursors, path := save(format_events(events)), batch_limit=batch_limit
        )
        pages += new_pages
    assert sorted(pages) == sorted(event["page"] for event in events)
    assert read_new_pages(cursors, path)[0] == []


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zstd.compress])
def test_cursor_matches_file_after_rename_append_and_compression(small_batches, save, compress):
    _, cursors = read_new_pages([], save(format_lines(build_events(range(30))), "log"))
    files = (
        save(compress(format_lines(build_events(range(31))).encode()), "log.1"),
        save(format_lines(build_events([31])), "log"),
    )
    new_pages, cursors = read_new_pages(cursors, *files)
    assert new_pages == ["/30", "/31"]
    assert read_new_pages(cursors, *files)[0] == []
    assert len(cursors) == 2


def test_files_that_were_read_are_skipped_in_a_concatenation(small_batches, save):
    _, cursors = read_new_pages(
        [],
        save(format_lines(build_events(range(9))), "a"),
        save(format_lines(build_events(range(10, 20))), "b"),
    )
    assert read_new_pages(cursors, save(format_lines(build_events(range(21)))))[0] == ["/9", "/20"]


def test_file_with_the_same_first_megabyte_is_not_taken_for_another(save):
    shared_events = [{**event, "padding": "x" * 2**16} for event in build_events(range(20))]
    _, cursors = read_new_pages([], save(format_lines(shared_events + build_events([20]))))
    assert read_new_pages(cursors, save(format_lines(shared_events + build_events([21]))))[0] == ["/21"]


def test_last_line_that_was_incomplete_is_read_again(save):
    content = format_lines(build_events(range(9)))
    _, cursors = read_new_pages([], save(content[:-9]))
    assert read_new_pages(cursors, save(content))[0] == ["/8"]


def test_equal_rows_without_timestamps_are_different_page_views(save):
    _, cursors = read_new_pages([], save("user,url\nv,/a\nv,/b\n"))
    assert read_new_pages(cursors, save("user,url\nv,/a\nv,/b\nv,/a\nv,/b\n"))[0] == ["/a", "/b"]


def test_cursors_cover_only_their_time_range(save):
    path = save(format_lines(build_events(range(5))))
    pages, cursors = read_new_pages([], path, time_range=range(10**6, 3 * 10**6))
    assert pages == ["/1", "/2"]
    pages, cursors = read_new_pages(cursors, path)
    assert (pages, len(cursors)) == (["/0", "/3", "/4"], 1)
    pages, cursors = read_new_pages(cursors, path, force=True)
    assert (len(pages), len(cursors)) == (5, 1)


def test_file_without_page_views_gets_no_cursor(save):
    assert read_new_pages([], save('{"who": 1, "page": "/a"}\n')) == ([], [])


def test_dropped_records_are_counted_once(save):
    path = save("user,url,time\nv,/a,1\nv,/logo.png,2\n")
    source = ResumableFileSource([path], TrafficOptions(), read_new_pages([], path)[1])
    assert (list(source.read_views()), source.record_count, source.drop_counts) == ([], 2, {})


def test_format_1_cursor_is_honored_and_replaced(save):
    content = format_lines(build_events(range(3)))
    other_cursor = (9, xxh3_64_hexdigest(b"elsewhere"), 7)
    cursors = [other_cursor, (50, xxh3_64_hexdigest(content[:50].encode()), 2)]
    pages, cursors = read_new_pages(cursors, save(content))
    assert (pages, cursors[:-1]) == (["/2"], [other_cursor])
    assert read_new_pages(cursors, save(content))[0] == []


def test_following_keeps_a_bounded_number_of_cursors(tmp_path, monkeypatch):
    monkeypatch.setattr(file_cursor, "MAX_FILE_CURSORS", 3)
    path = tmp_path / "log"
    path.touch()
    source = ResumableFileSource([path], TrafficOptions())
    batches = source.follow_views()
    for indices in [0], [1], [2], [3], [4], [4, 5]:  # The last file is a longer copy, as rsync makes.
        (tmp_path / "new").write_text(format_lines(build_events(indices)))
        (tmp_path / "new").replace(path)
        assert [page for views in takewhile(len, batches) for page in views.page] == [f"/{indices[-1]}"]
    assert len(source.dump_cursors()) == 3 and len(source._trackers) == 1
    assert read_new_pages(source.dump_cursors(), path)[0] == []


def test_followed_single_line_json_array_is_read_in_full(save):
    batches = ResumableFileSource(
        [save(json.dumps(build_events(range(30_000))))], TrafficOptions()
    ).follow_views()
    assert sum(map(len, takewhile(len, batches))) == 30_000


@pytest.mark.parametrize(
    ("content", "record"),
    [('{"visitor": 1, "page": "/a", "time": 1}\r\n', None), ("user,url,time\nv,/a,1\n", b"v\0/a\0001")],
)
def test_record_hashes_are_a_stable_stored_format(save, content, record):
    record_hash = int(xxh3_64_hexdigest(record or content.strip().encode()), 16)
    assert read_new_pages([], save(content))[1][0].segments == (Segment(record_hash, 1, record_hash),)
