"""Table rendering with and without rich's layout: `python -m benchmarks.tables`.

`print_table` bypasses rich above `MAX_RICH_ROWS` rows. This measures both renderers on a rule listing.
"""

import time

from nextpage.cli import output

ROW_COUNTS = (50, output.MAX_RICH_ROWS, 5000)


def measure_renderers(row_count: int) -> list[float]:
    """Return the CPU milliseconds that rich and plain padding take for `row_count` rows."""
    pages = [f"/section/{index % 50}/article/{index}" for index in range(row_count)]
    columns = [output._build_column(name, pages) for name in ("antecedent", "consequent")]
    for name in ("count", "support", "confidence", "lift"):
        columns.append(output._build_column(name, list(range(row_count))))
    durations_ms = []
    for render in (output._render_with_rich, output._render_with_padding):
        start = time.process_time()
        render(columns)
        durations_ms.append((time.process_time() - start) * 1000)
    return durations_ms


def main() -> None:
    measure_renderers(1)  # Imports rich.
    rows = [[row_count, *measure_renderers(row_count)] for row_count in ROW_COUNTS]
    output.print_table(["rows", "rich", "padding"], rows, "CPU ms")


if __name__ == "__main__":
    main()
