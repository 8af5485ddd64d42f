"""The manual's examples run, its links resolve, and its reference lists every setting and command."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from nextpage.cli.main import COMMANDS
from nextpage.config.settings import Settings
from tests.support.workers import SHORT_WINDOW_ENV, Worker

ROOT = Path(__file__).parents[1]
DOC_PATHS = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
DOCS_REQUIRING_WORKER = (ROOT / "docs/query.md", ROOT / "docs/operate.md")


def extract_code_blocks(doc_path, language):
    return re.findall(rf"^```{language}\n(.*?)^```", doc_path.read_text(), re.DOTALL | re.MULTILINE)


def run_examples(doc_path, env, working_directory):
    """Run the code blocks of `doc_path`, with the default ports and namespace replaced by those in `env`."""
    env = {**env, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"}
    shell_script, namespace = "\n".join(extract_code_blocks(doc_path, "sh")), env["NEXTPAGE_NAMESPACE"]
    shell_script = (
        re.sub(r"(?<= )nextpage(?=[.:]\w)|(?<==)nextpage(?=-)", namespace, shell_script)
        .replace("localhost:9092", env["NEXTPAGE_KAFKA"])
        .replace(":6066", f":{env['NEXTPAGE_PORT']}")
        .replace("redis-cli", f"redis-cli -e -u {env['NEXTPAGE_REDIS']}")
    )
    python_script = "\n".join(extract_code_blocks(doc_path, "python"))
    commands = ["bash", "-euo", "pipefail", "-c", shell_script], [sys.executable, "-c", python_script]
    for command in (command for command in commands if command[-1]):
        result = subprocess.run(
            command, env=env, cwd=working_directory, capture_output=True, text=True, timeout=200
        )
        assert result.returncode == 0, f"{doc_path.name}: {result.stdout}{result.stderr}"


@pytest.mark.parametrize(
    "doc_path",
    [
        path
        for path in DOC_PATHS
        if path not in DOCS_REQUIRING_WORKER
        and (extract_code_blocks(path, "sh") or extract_code_blocks(path, "python"))
    ],
    ids=lambda path: path.name,
)
def test_examples_run_without_error(doc_path, env, tmp_path):
    run_examples(doc_path, env, tmp_path)


def test_examples_that_require_a_worker_run_without_error(env, tmp_path):
    with Worker({**env, **SHORT_WINDOW_ENV}) as worker:
        worker.wait_until_ready()
        for doc_path in DOCS_REQUIRING_WORKER:
            run_examples(doc_path, worker.env, tmp_path)


def extract_anchors(doc_path):
    headings = re.findall(r"^#+ (.*)", doc_path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("doc_path", DOC_PATHS, ids=lambda path: path.name)
def test_relative_links_resolve(doc_path):
    for relative_path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", doc_path.read_text()):
        target_path = doc_path.parent / relative_path if relative_path else doc_path
        assert target_path.exists()
        assert not anchor or anchor in extract_anchors(target_path)


def test_reference_lists_every_setting_and_command():
    reference = (ROOT / "docs" / "reference.md").read_text()
    documented_defaults = dict(re.findall(r"^\| `NEXTPAGE_(\w+)` \| (.*?) \|", reference, re.MULTILINE))
    assert set(documented_defaults) == {name.upper() for name in Settings.model_fields}
    for name, field in Settings.model_fields.items():
        if type(field.default) in (int, float, str):
            assert documented_defaults[name.upper()] == f"`{field.default}`"
    assert all(re.search(rf"`{name}\b", reference) for names in COMMANDS.values() for name in names)
