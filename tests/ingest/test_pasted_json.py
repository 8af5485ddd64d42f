import pytest

from tests.ingest.helpers import read_file_sessions

LINES = [
    '{"visitor": "v", "page": "/a", "time": 1800000000}',
    '{"visitor": "v", "page": "/b", "time": 1800000001}',
]


@pytest.mark.parametrize(
    "template", ["{},\n{},\n", "{}, \r\n{}", "```json\n{}\n{}\n```\n", "```\n{}\n{}\n```"]
)
def test_json_lines_copied_from_an_array_or_a_code_block_are_read_whole(save, template):
    reports = []
    sessions = read_file_sessions(save(template.format(*LINES), "pasted.jsonl"), report=reports.append)
    assert sessions == read_file_sessions(save("\n".join(LINES), "clean.jsonl"))
    assert sessions[0] == [["/a", "/b"]] and not reports
