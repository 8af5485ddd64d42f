import pytest

from tests.ingest.helpers import BASE_EPOCH_SECONDS, read_file_sessions


@pytest.mark.parametrize("name_format", ["actionDetails_{index}_{key}", "{key} (actionDetails {index})"])
def test_matomo_visit_row_yields_each_action(tmp_path, name_format):
    names = [
        name_format.format(index=index, key=key) for index in range(3) for key in ("type", "url", "timestamp")
    ]
    time = BASE_EPOCH_SECONDS
    (path := tmp_path / "visits.csv").write_text(
        f"idVisit,visitorId,{','.join(names)}\n"
        f"2,b,action,/c,{time + 60},action,/d,{time + 70},,,\n\n"
        f"1,a,action,/a,{time},outlink,/out,{time + 5},action,/b,{time + 9}\n"
    )
    sessions, event_counts = read_file_sessions(path)
    assert (sessions, event_counts["skipped"]) == ([["/a", "/b"], ["/c", "/d"]], {"other_event": 1})
