"""A kernel's fingerprint changes with everything that numba compiles into it, and with nothing else."""

import subprocess
import sys

import pytest

from nextpage.jit.fingerprint import compute_fingerprint

IMPORTS = """
import math
from enum import IntEnum
from types import ModuleType
from typing import NamedTuple
import numpy as np
from nextpage.jit import kernel, noalloc_kernel
"""
# Each case is the source of a function `entry`, and two values for the `$` in it.
CASES = {
    "literal": ("def entry(): return $", "1000", "1001"),
    "global": ("VALUE = $\ndef entry(): return VALUE", "1", "1.0"),
    "array": ("VALUES = np.zeros(5000); VALUES[2500] = $\ndef entry(): return VALUES", "1", "2"),
    "array in tuple": ("PAIR = np.array([$]), 0\ndef entry(): return PAIR", "0.1", "0.1 + 1e-12"),
    "default": ("def entry(values=np.array([$])): return values", "0.1", "0.1 + 1e-12"),
    "dtype": ("RECORD = np.dtype([('page', '$')])\ndef entry(): return np.zeros(1, RECORD)", "i4", "i8"),
    "nested function": ("VALUE = $\ndef entry(): return (lambda: VALUE)()", "1", "2"),
    "callee body": ("callee = kernel(lambda: $)\ndef entry(): return callee()", "1", "2"),
    "callee option": ("callee = $(lambda: 1)\ndef entry(): return callee()", "kernel", "noalloc_kernel"),
    "callee in tuple": ("CALLEES = (kernel(lambda: $),)\ndef entry(): return CALLEES[0]()", "1", "2"),
    "callee closure": (
        "callee = (lambda value: kernel(lambda: value))($)\ndef entry(): return callee()",
        "1",
        "2",
    ),
    "callee parameter names": (
        "callee = kernel(lambda $)\ndef entry(): return callee(a=1, b=2)",
        "a, b: a - b",
        "b, a: b - a",
    ),
    "alias of visited callee": (
        "a, b = kernel(lambda: 1), kernel(lambda: 2); alias = $\ndef entry(): return a() + b() + alias()",
        "a",
        "b",
    ),
    "library function": ("from $ import log\ndef entry(): return log(2)", "math", "cmath"),
    "nested module attribute": (
        "package = ModuleType('nextpage'); package.module = ModuleType('nextpage.module')\n"
        "package.module.VALUE = $\ndef entry(): return package.module.VALUE",
        "1",
        "2",
    ),
    "enum value": ("class Mode(IntEnum): FAST = $\ndef entry(): return Mode.FAST", "1", "2"),
    "named tuple default": ("class Pair(NamedTuple): a: int = $\ndef entry(): return Pair()", "1", "2"),
    "argument layout": (
        "class Pair(NamedTuple): $\ndef entry(pairs: list[Pair]): return pairs[0].a",
        "a: int; b: int",
        "b: int; a: int",
    ),
    "argument layout behind alias": (
        "class Pair(NamedTuple): $\ntype Pairs = list[Pair]\ndef entry(pairs: Pairs): return pairs[0].a",
        "a: int; b: int",
        "b: int; a: int",
    ),
}


def fingerprint_source(source, module_name="nextpage.probe"):
    namespace = {"__name__": module_name}
    exec(IMPORTS + source, namespace)
    return compute_fingerprint(namespace["entry"])


@pytest.mark.parametrize(("template", "old", "new"), CASES.values(), ids=CASES)
def test_fingerprint_is_repeatable_and_changes_with_compiled_input(template, old, new):
    first, repeated, changed = (fingerprint_source(template.replace("$", value)) for value in (old, old, new))
    assert first == repeated != changed


def test_kernel_outside_package_is_fingerprinted():
    old, new = (fingerprint_source(f"def entry(): return {value}", "benchmarks.probe") for value in (1, 2))
    assert old != new


def test_fingerprint_ignores_unrelated_code_and_line_numbers():
    source = "def entry(): return 1"
    assert fingerprint_source(source) == fingerprint_source(f"UNUSED = 2\n\n{source}")


def test_fingerprints_of_ranking_kernels_are_equal_across_processes():
    code = """
import sys
import nextpage.predict.predictor
from nextpage.jit import _Kernel
from nextpage.jit.fingerprint import compute_fingerprint
for name in sorted(name for name in sys.modules if name.startswith("nextpage.")):
    for value in vars(sys.modules[name]).values():
        if isinstance(value, _Kernel):
            print(compute_fingerprint(value))
"""
    first, second = (subprocess.check_output([sys.executable, "-c", code]).split() for _ in range(2))
    assert first == second and len(first) > 50
