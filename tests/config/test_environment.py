"""The names of the `NEXTPAGE_` variables."""

import os
import re
from pathlib import Path

import pytest

from nextpage import NextpageError
from nextpage.config.settings import Settings, load_settings
from tests.support.workers import get_error_line, run_nextpage


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("NEXTPAGE_")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize("command", ["worker", "serve"])
def test_misspelt_variable_stops_the_start(command):
    result = run_nextpage({**os.environ, "NEXTPAGE_TOKN": "secret"}, command, check=False)
    line = get_error_line(result)
    assert "NEXTPAGE_TOKN in the environment is not a setting; the nearest is NEXTPAGE_TOKEN" in line
    assert "secret" not in line


def test_misspelt_variable_in_dotenv_is_refused_but_other_programs_variables_are_not():
    Path(".env").write_text("DATABASE_URL=x\nSITE=x\nNEXTPAGE_MIN_VISITORS=7\n")
    assert load_settings().min_visitors == 7
    Path(".env").write_text("export NEXTPAGE_MIN_VISITOR=7\n")
    with pytest.raises(NextpageError, match=r"NEXTPAGE_MIN_VISITOR in \.env .* NEXTPAGE_MIN_VISITORS$"):
        load_settings()


def test_kubernetes_service_links_and_the_data_directory_are_ignored(monkeypatch):
    monkeypatch.setenv("NEXTPAGE_DATA", "/data")
    for service in "NEXTPAGE", "NEXTPAGE_PUBLIC", "NEXTPAGE_REDIS", "NEXTPAGE_KAFKA_0":
        for suffix in "PORT", "PORT_80_TCP":
            monkeypatch.setenv(f"{service}_{suffix}", "tcp://10.0.0.1:80")
        for suffix in "HOST", "PORT", "PORT_HTTP_METRICS":
            monkeypatch.setenv(f"{service}_SERVICE_{suffix}", "80")
        for suffix in "PROTO", "PORT", "ADDR":
            monkeypatch.setenv(f"{service}_PORT_80_TCP_{suffix}", "80")
    Path(".env").write_text("NEXTPAGE_PORT=7000\n")
    settings = load_settings()
    assert (settings.port, settings.public_port) == (7000, 6067)
    monkeypatch.setenv("NEXTPAGE_REDIS_PORT", "6379")
    with pytest.raises(NextpageError, match="NEXTPAGE_REDIS_PORT"):
        load_settings()


def test_deployment_files_set_only_known_variables():
    root = Path(__file__).parents[2]
    patterns = ["Makefile", "Dockerfile", "*.yml", ".ci/*", "deploy/**/*.y*ml", "deploy/**/*.py"]
    text = "".join(path.read_text() for pattern in patterns for path in root.glob(pattern))
    names = {name.lower() for name in re.findall(r'NEXTPAGE_([A-Z_]+)(?:"?[:=]|$)', text, re.MULTILINE)}
    assert "redis" in names and names <= {*Settings.model_fields, "data"}
