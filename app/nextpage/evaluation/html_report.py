"""Renders a report as one self-contained HTML page, which needs no other file and no network."""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from typing import Any

import orjson

from nextpage.errors import NextpageError

CHARTS_DIRECTORY = files("nextpage.evaluation") / "charts"
"""The chart library and the stylesheet, which the dashboard also uses."""

_DRAW_CHARTS_SCRIPT = (
    'for (const chart of document.querySelectorAll(".chart")) '
    "drawChart(chart, JSON.parse(chart.dataset.option));"
)
_NUMERIC_CHARACTERS = "0123456789.,%±×+-−–e "


@dataclass(frozen=True)
class ReportTable:
    """Cells are strings, numbers, or None for an empty cell. Numeric columns are right-aligned."""

    headers: Sequence[str]
    rows: Sequence[Sequence[Any]]
    caption: str = ""

    def format_rows(self) -> list[list[str]]:
        return [[_format_cell(cell) for cell in row] for row in self.rows]

    def find_numeric_columns(self) -> set[int]:
        """Return the indices of the columns whose formatted cells are all numeric or empty."""
        rows = self.format_rows()
        return {
            index
            for index in range(len(self.headers))
            if not any(row[index].strip(_NUMERIC_CHARACTERS) for row in rows)
        }


@dataclass(frozen=True)
class Chart:
    """An ECharts `option` with line, bar, scatter or sankey series. It may contain numpy arrays.

    The page's theme supplies the colours and margins.
    """

    option: Mapping[str, Any]
    caption: str = ""

    def to_json(self) -> str:
        return orjson.dumps({"tooltip": {}, **self.option}, option=orjson.OPT_SERIALIZE_NUMPY).decode()


type Block = str | ReportTable | Chart
"""A string is rendered as a paragraph."""


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]

    def group_blocks(self) -> Iterator[Block | list[Block]]:
        """Yield `blocks`, with each run of consecutive charts as one list, which is laid out side by side."""
        for is_chart, blocks in groupby(self.blocks, lambda block: isinstance(block, Chart)):
            if is_chart:
                yield list(blocks)
            else:
                yield from blocks


def render_report(title: str, sections: Iterable[Section], subtitle: str = "") -> str:
    """Return the HTML page, to be saved as UTF-8. All text in the arguments is escaped.

    >>> "&lt;b&gt;" in render_report("Scores", [Section("Pages", [ReportTable(["page"], [["<b>"]])])])
    True
    """
    import jinja2  # Imported lazily: the server and most commands import this module but render no report.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nextpage.evaluation", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script = "\n".join([_read_asset("echarts.min.js"), _read_asset("draw.js"), _DRAW_CHARTS_SCRIPT])
    return environment.get_template("report.html.jinja").render(
        title=title,
        subtitle=subtitle,
        sections=sections,
        stylesheet=_read_asset("base.css"),
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )


def check_report_path(report_path: Path, input_paths: list[str]) -> None:
    """Raise `NextpageError` if `report_path` is unusable. Call it before the evaluation, to fail early."""
    if report_path.is_dir() or not report_path.parent.is_dir():
        raise NextpageError(f"cannot write {report_path}: expected a file path in an existing directory")
    if report_path.resolve() in {Path(path).resolve() for path in input_paths}:
        raise NextpageError(f"the report would overwrite the input file {report_path}: choose another path")


def _read_asset(name: str) -> str:
    return (CHARTS_DIRECTORY / name).read_text("utf-8")


def _format_cell(cell: Any) -> str:
    if isinstance(cell, float):
        return f"{cell:,.0f}" if abs(cell) >= 1000 else f"{cell:.4g}"
    if isinstance(cell, int):
        return f"{cell:,}"
    return "" if cell is None else str(cell)
