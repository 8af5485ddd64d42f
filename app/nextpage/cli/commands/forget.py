"""`nextpage forget`."""

from nextpage.cli.page_edits import Pattern, StateFile, edit, format_page_count


def run_command(pattern: Pattern, state: StateFile = None) -> None:
    """Delete pages, and every count that references them, from the model."""
    if page_count := edit("forget", pattern, state):
        print(
            f"Forgotten: {format_page_count(page_count)} matching {pattern}. "
            "To keep them from being learned again, add the pattern to NEXTPAGE_IGNORE."
        )
    else:
        print(
            f"No page matches {pattern}: 0 pages were deleted. "
            "Give a page or a pattern, such as '/orders/*'; a visitor id matches nothing."
        )
