"""`nextpage unhide`."""

from nextpage.cli.page_edits import Pattern, StateFile, edit


def run_command(pattern: Pattern, state: StateFile = None) -> None:
    """Stop hiding the pages that match a hidden pattern."""
    edit("unhide", pattern, state)
    print(f"No longer hidden: {pattern}")
