"""The on-disk kernel cache and its invalidation."""

import os
import shutil
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

import nextpage
from nextpage.jit import to_typed_list

PROBE_KERNELS = """
from nextpage.jit import kernel
from nextpage.urls.probe_constant import FACTOR

@kernel
def scale_value(value):
    return value * FACTOR

@kernel
def compute_result(value):
    return scale_value(value) + 1
"""
# Root ignores file permissions, so an audit hook simulates a read-only directory.
DENY_WRITES = """
import sys
def deny_writes(event, arguments):
    if event in ("os.mkdir", "tempfile.mkstemp") or (event == "open" and arguments[2] & 3):
        raise PermissionError
sys.addaudithook(deny_writes)
"""
FAIL_AFTER_INDEX_WRITE = """
import errno, sys
def fail_code_writes(event, arguments):
    if event == "open" and arguments[2] & 3 and ".nbc" in str(arguments[0]):
        raise OSError(errno.ENOSPC, "No space left on device")
sys.addaudithook(fail_code_writes)
"""


@pytest.fixture
def package_directory(tmp_path):
    """A copy of the package, with kernels that read a constant from another module."""
    directory = tmp_path / "nextpage"
    shutil.copytree(Path(nextpage.__file__).parent, directory, ignore=shutil.ignore_patterns("__pycache__"))
    (directory / "predict/probe.py").write_text(PROBE_KERNELS)
    write_factor(directory, 2)
    return directory


def write_factor(package_directory, factor):
    (package_directory / "urls/probe_constant.py").write_text(f"FACTOR = {factor}")


def run_probe(package_directory, setup_code=""):
    """Return the kernel's result in a new process, and whether that process compiled it."""
    code = f"{setup_code}\nfrom nextpage.predict.probe import compute_result\nprint(compute_result(10))"
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    process = subprocess.run(
        [sys.executable, "-Bc", code],
        cwd=package_directory.parent,
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    )
    return int(process.stdout), "Compiling" in process.stderr


def test_kernel_is_cached_until_imported_constant_changes(package_directory):
    assert [run_probe(package_directory), run_probe(package_directory)] == [(21, True), (21, False)]
    write_factor(package_directory, 3)
    assert run_probe(package_directory) == (31, True)


def test_read_only_install_works_with_and_without_cache(package_directory):
    assert run_probe(package_directory, DENY_WRITES) == (21, True)
    assert run_probe(package_directory) == (21, True)
    assert run_probe(package_directory, DENY_WRITES) == (21, False)
    write_factor(package_directory, 3)
    assert run_probe(package_directory, DENY_WRITES) == (31, True)


def test_interrupted_cache_write_does_not_load_previous_version(package_directory):
    assert run_probe(package_directory) == (21, True)
    write_factor(package_directory, 3)
    assert run_probe(package_directory, FAIL_AFTER_INDEX_WRITE) == (31, True)
    assert run_probe(package_directory) == (31, True)


def test_kernel_is_recompiled_when_its_decorator_changes(package_directory):
    assert run_probe(package_directory) == (21, True)
    source = PROBE_KERNELS.replace("import kernel", "import kernel, noalloc_kernel")
    source = source.replace("@kernel\ndef compute_result", "@noalloc_kernel\ndef compute_result")
    (package_directory / "predict/probe.py").write_text(source)
    assert run_probe(package_directory) == (21, True)


def test_typed_list_owns_borrowed_arrays():
    array = np.arange(3)
    typed_list, array_reference = to_typed_list([(array, 1)]), weakref.ref(array)
    del array
    assert array_reference().tolist() == [0, 1, 2]
    del typed_list
    assert array_reference() is None


def test_importing_predictor_does_not_load_numba():
    code = "import sys, nextpage.predict.warm_up, nextpage.ranking.blend; print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
