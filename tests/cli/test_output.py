import csv
import io
import json
import subprocess
import sys

import numpy as np
import pytest

from nextpage.cli.output import MAX_RICH_ROWS, print_csv, print_json, print_table


@pytest.mark.parametrize("row_count", [1, MAX_RICH_ROWS], ids=["rich", "padding"])
def test_table_aligns_numbers_and_does_not_interpret_markup(capsys, row_count):
    print_table(["page", "[b]:cat:"], [["[red]a\x1b[0m:dog:", 1200], *[["/b", 3]] * row_count], "[i]Pages")
    assert capsys.readouterr().out.splitlines() == [
        "[i]Pages",
        "page                [b]:cat:",
        "[red]a\\x1b[0m:dog:     1,200",
        *["/b                         3"] * row_count,
    ]


def test_long_table_is_printed_before_its_last_row_is_read(capsys):
    def generate_rows():
        yield from ([f"/{index % 10}", index % 10] for index in range(25_000))
        assert capsys.readouterr().out.count("\n") == 20_001

    print_table(["page", "count"], generate_rows())
    assert capsys.readouterr().out.splitlines()[-1] == "/9        9"


def test_empty_table_prints_header(capsys):
    print_table(["page", "count"], [])
    assert capsys.readouterr().out == "page  count\n"


@pytest.mark.parametrize("row_count", [1, MAX_RICH_ROWS + 1], ids=["rich", "padding"])
def test_piped_table_prints_each_row_on_one_line(capsys, monkeypatch, row_count):
    monkeypatch.setenv("COLUMNS", "40")
    page = "/long page" * 200
    print_table(["page", "count"], [[page, 12345]] * row_count)
    assert capsys.readouterr().out.splitlines()[1:] == [f"{page}  12,345"] * row_count


def test_table_wraps_to_terminal_width_without_truncating(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    print_table(["page", "count"], [["x" * 100, 12345]])
    _, *lines = capsys.readouterr().out.splitlines()
    assert lines == ["x" * 32 + "  12,345", "x" * 32, "x" * 32, "x" * 4]


def test_table_escapes_characters_that_stdout_cannot_encode(monkeypatch):
    with io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True) as stdout:
        monkeypatch.setattr(sys, "stdout", stdout)
        print_table(["page"], [["/é"]])
        assert stdout.buffer.getvalue() == b"page\n/\\xe9\n"


@pytest.mark.parametrize(
    ("page", "delimiter", "expected_cells"),
    [
        *(
            (formula, delimiter, [f"'{formula}"])
            for formula in ("=1+1", "+1", "-1", "@a", " =1")
            for delimiter in ",;"
        ),
        *(("\t=1", delimiter, ["\\t=1"]) for delimiter in ",;"),
        *(("\r=1", delimiter, ["\\r=1"]) for delimiter in ",;"),
        ("/a;=1+1", ",", ["/a;'=1+1"]),
        ("/a;=1+1", ";", ["/a", "'=1+1"]),
        ("/a=1", ",", ["/a=1"]),
    ],
)
def test_csv_escapes_formulas(capsys, page, delimiter, expected_cells):
    print_csv(["page"], [[page]])
    rows = list(csv.reader(capsys.readouterr().out.splitlines(), delimiter=delimiter))
    assert rows == [["page"], expected_cells]


def test_json_serializes_numpy_values(capsys):
    print_json({"count": np.int64(3), "page": "/é"})
    assert json.loads(capsys.readouterr().out) == {"count": 3, "page": "/é"}


def test_json_output_does_not_import_rich():
    command = [sys.executable, "-X", "importtime", "-m", "nextpage", "topics", "--json"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in modules
    assert "rich" not in modules
    assert list(json.loads(result.stdout)["topics"][0]) == [
        "name",
        "purpose",
        "partitions",
        "configs",
        "rights",
    ]
