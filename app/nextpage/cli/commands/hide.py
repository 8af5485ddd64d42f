"""`nextpage hide`."""

from nextpage.cli.page_edits import Pattern, StateFile, edit


def run_command(pattern: Pattern, state: StateFile = None) -> None:
    """Exclude pages from every answer. They are still counted."""
    edit("hide", pattern, state)
    print(f"Hidden: {pattern}")
