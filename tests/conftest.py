import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# As in the CLI. It must be set before numpy loads: BLAS threads would busy-wait for the other test processes' cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

pytest_plugins = ["tests.support.services", "tests.support.workers", "tests.support.browser"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=100, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Start with the files that wait for servers, so that the last tests of a run keep every core busy."""
    server_files = {
        item.path for item in items if "kafka" in item.fixturenames or item.path.parent.name == "chaos"
    }
    browser_files = {item.path for item in items if item.path.parent.name == "web"}
    items.sort(key=lambda item: (item.path not in server_files, item.path not in browser_files))


@pytest.fixture(scope="session")
def data():
    """The directory of public data sets."""
    if not os.environ.get("NEXTPAGE_DATA"):
        pytest.skip("set NEXTPAGE_DATA to the directory of public data sets (see CONTRIBUTING.md)")
    return Path(os.environ["NEXTPAGE_DATA"])


@pytest.fixture
def save(tmp_path):
    """A function that writes text or bytes to a file, and returns its path."""

    def write_file(content, name="input"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return str(tmp_path / name)

    return write_file
