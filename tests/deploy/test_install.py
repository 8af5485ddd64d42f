"""The package as users install it: outside the checkout, with only its declared dependencies."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from importlib.metadata import distribution
from urllib.request import urlopen

import pytest

from deploy.local.services import ROOT


def run_pip(venv, *args):
    command = [sys.executable, "-m", "pip", "--python", venv / "bin/python", "--quiet", *args]
    return subprocess.run(command, cwd=venv, check=True, stdout=subprocess.PIPE).stdout


def get_site_packages(venv):
    (directory,) = venv.glob("lib/python*/site-packages")
    return directory


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """An environment with the package's wheel in its root, and exactly the dependencies that pip resolves for it.

    They are linked from the test environment, which saves unpacking and byte-compiling them.
    """
    directory = tmp_path_factory.mktemp("venv")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", directory], check=True)
    run_pip(directory, "wheel", "--no-deps", ROOT)
    flags = ["--dry-run", "--report", "-", "--only-binary", ":all:", "--constraint", ROOT / "constraints.txt"]
    report = json.loads(run_pip(directory, "install", *flags, *directory.glob("nextpage-*.whl")))
    for name in {item["metadata"]["name"] for item in report["install"]} - {"nextpage"}:
        dependency = distribution(name)
        for entry in {file.parts[0] for file in dependency.files} - {"..", "__pycache__"}:
            link = get_site_packages(directory) / entry
            link.unlink(missing_ok=True)  # Distributions can share a namespace package.
            link.symlink_to(dependency.locate_file(entry))
    return directory


@pytest.fixture(scope="module", params=["wheel", "git"])
def executable(request, venv):
    if request.param == "wheel":
        (source,) = venv.glob("nextpage-*.whl")
    elif (ROOT / ".git").exists():
        source = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("the source tree is not a git checkout")
    run_pip(venv, "install", "--no-deps", "--no-compile", source)
    # Cached kernels are keyed by their code, so the checkout's are valid here, and save their compilation.
    for path in (ROOT / "app").glob("**/__pycache__/*.nb[ci]"):
        target_path = get_site_packages(venv) / path.relative_to(ROOT / "app")
        target_path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target_path)
    yield venv / "bin/nextpage"
    run_pip(venv, "uninstall", "--yes", "nextpage")


@pytest.fixture
def env(env):
    short_window_env = {"NEXTPAGE_WINDOW": "0.2", "NEXTPAGE_LATENESS": "0.2"}
    return {**env, **short_window_env, "NEXTPAGE_SITE": "https://example.com"}


@pytest.fixture
def events_path(tmp_path):
    file = tmp_path / "events.jsonl"
    views = [
        {"visitor": visitor, "page": page, "time": time.time() - 60 + step}
        for step, page in enumerate(["/", "/news", "/sport"])
        for visitor in range(20)
    ]
    file.write_text("".join(f"{json.dumps(view)}\n" for view in views))
    return file


@contextmanager
def run_server(command, env, directory):
    """Run a server that must exit cleanly on SIGTERM and write nothing to its working directory."""
    directory.mkdir()
    with subprocess.Popen(command, env=env, cwd=directory) as process:
        try:
            yield process
        finally:
            process.terminate()
    assert process.returncode == 0
    assert not list(directory.iterdir())


def fetch_text(port, path):
    with urlopen(f"http://127.0.0.1:{port}{path}", timeout=30) as response:
        return response.read().decode()


def wait_for_response(process, port, path, expected_text=""):
    while process.poll() is None:
        with suppress(OSError):
            if expected_text in fetch_text(port, path):
                return
        time.sleep(0.1)
    pytest.fail("the server exited")


def assert_serves_predictions_and_pages(process, env):
    port = env["NEXTPAGE_PORT"]
    wait_for_response(process, port, "/v1/predict?page=/news&k=1", '"/sport"')
    assert "<html" in fetch_text(port, "/")
    assert "/v1/predict" in fetch_text(port, "/openapi.json")
    assert "speculationrules" in fetch_text(env["NEXTPAGE_PUBLIC_PORT"], "/nextpage.js")


@pytest.mark.parametrize("executable", ["wheel"], indirect=True)
def test_wheel_installs_every_package_file(executable, venv):
    files = (ROOT / "app").glob("nextpage/**/*.*")
    names = [
        file.relative_to(ROOT / "app")
        for file in files
        if file.parent.name != "__pycache__" and file.name[0] != "."
    ]
    assert names
    assert [name for name in names if not (get_site_packages(venv) / name).is_file()] == []


def test_installed_serve_predicts(executable, env, events_path, tmp_path):
    with run_server([executable, "serve", events_path], env, tmp_path / "empty") as server:
        assert_serves_predictions_and_pages(server, env)


def test_installed_worker_predicts(executable, env, events_path, tmp_path):
    with run_server([executable, "worker"], env, tmp_path / "empty") as worker:
        wait_for_response(worker, env["NEXTPAGE_PORT"], "/readyz")
        subprocess.run([executable, "replay", events_path], env=env, cwd=tmp_path, check=True)
        assert_serves_predictions_and_pages(worker, env)
