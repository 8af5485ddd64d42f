"""JIT kernels: Python loops over numpy arrays, which numba compiles on the first call.

They serve per-path work, where numpy's per-call overhead would dominate. A kernel does no
bounds checking, and is compiled once for each combination of argument types.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, update_wrapper
from importlib import import_module
from typing import Any, cast

import numpy as np

CACHE_LINE_BYTES = 64
_COMPILER_MODULE = "nextpage.jit.compiler"
_interpreting = ContextVar("interpreting", default=False)


@contextmanager
def interpret_kernels() -> Iterator[None]:
    """Run kernels as ordinary Python, with bounds checks. For one query this is faster than importing numba."""
    token = _interpreting.set(True)
    try:
        with np.errstate(over="ignore"):  # Hash arithmetic wraps around.
            yield
    finally:
        _interpreting.reset(token)


def is_interpreting() -> bool:
    return _interpreting.get()


def is_numba_loaded() -> bool:
    return _COMPILER_MODULE in sys.modules


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Wrap `function` as a lazily compiled kernel, callable from Python and from other kernels."""
    return cast(F, update_wrapper(_Kernel(function, allocates=True, releases_gil=False), function))


def nogil_kernel[F: Callable[..., Any]](function: F) -> F:
    """Like `kernel`, but releases the GIL. No other thread may use an argument that `function` writes to."""
    return cast(F, update_wrapper(_Kernel(function, allocates=True, releases_gil=True), function))


def noalloc_kernel[F: Callable[..., Any]](function: F) -> F:
    """Like `kernel`, for a `function` that neither allocates nor returns an array.

    It skips reference counting when called from a kernel, and releases the GIL when called from Python.
    """
    return cast(F, update_wrapper(_Kernel(function, allocates=False, releases_gil=True), function))


def prefetch(array: Any, index: int) -> None:
    """Start loading `array[index]` into the CPU cache. This is a no-op outside a compiled kernel."""


def multiply_sparse(inputs: Any, weights: Any, output: Any, input_count: int, output_count: int) -> None:
    """Compute `output = inputs @ weights[:input_count]` in float32, skipping the `inputs` that are 0.

    The arrays are contiguous, and both counts are constants. Compiled, it keeps `output` in SIMD registers,
    which numba's vectorizer does not, and rounds exactly as this loop does.
    """
    output[:output_count] = 0
    for index in np.flatnonzero(inputs[:input_count]):
        output[:output_count] += np.float32(inputs[index]) * weights[index]


def to_typed_list[T](items: Sequence[T]) -> list[T]:
    """Return one or more `items` of the same type as a list that is passed to kernels without unboxing.

    The list owns the items and kernels only borrow them, so a kernel must not return their arrays.
    """
    return list(items) if is_interpreting() else cast(list[T], _load_compiler().build_typed_list(items))


class _Kernel:
    def __init__(self, function: Callable[..., Any], allocates: bool, releases_gil: bool) -> None:
        self._function, self.allocates, self._releases_gil = function, allocates, releases_gil

    def __call__(self, *arguments: Any) -> Any:
        return (self._function if _interpreting.get() else self._entry_point)(*arguments)

    @cached_property
    def _entry_point(self) -> Any:
        return _load_compiler().compile_entry_point(self._function, self._releases_gil)

    @cached_property
    def _subroutine(self) -> Any:
        return _load_compiler().compile_subroutine(self._function, self.allocates)

    @property
    def _numba_type_(self) -> Any:
        """The type that numba infers for this object when another kernel refers to it."""
        return self._subroutine._numba_type_


def _load_compiler() -> Any:
    """Import the compiler lazily: importing numba takes 0.5 s, and many commands call no kernel."""
    return import_module(_COMPILER_MODULE)
