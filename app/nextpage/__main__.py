"""`python -m nextpage`."""

from nextpage.cli.main import main

main()
