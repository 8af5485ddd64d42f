import subprocess

import pytest

from deploy.local.programs import find_executable


@pytest.fixture(scope="session")
def run_tool():
    """A function that runs a tool installed by `make test` and returns its stdout, or skips if it is missing."""

    def run(name, *args):
        path = find_executable(name) or pytest.skip(
            f"{name} is not installed, and `make test` cannot install it here"
        )
        return subprocess.run([path, *args], stdout=subprocess.PIPE, text=True, check=True).stdout

    return run
