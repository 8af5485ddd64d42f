"""Hashes everything that numba compiles into a kernel, so that a cached kernel is never stale.

numba's own stamp covers only the kernel's source file. It misses constants and kernels in other modules.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeAliasType, get_args

import numpy as np
from xxhash import xxh3_64

_COMPILER_FILES = ("compiler.py", "intrinsics.py")
_LIBRARIES = {"llvmlite", "numba", "numpy", *sys.stdlib_module_names}
"""Their contents are hashed by name only. numba's cache already depends on its own and Python's version."""
_COMPILED_ATTRIBUTES = ("__module__", "__name__", "allocates", "_fields", "_field_defaults", "__members__")
"""A callable's identity, a kernel's compiler option, a named tuple's layout and an enum's values."""


def compute_fingerprint(function: Callable[..., Any]) -> str:
    """Return a hash of the compiler's modules, the bytecode of `function`, and all that it refers to."""
    digest = xxh3_64(b"".join(Path(__file__).with_name(name).read_bytes() for name in _COMPILER_FILES))
    for part in _describe_value(function, {}):
        digest.update(f"{part!r}\n".encode())
    return digest.hexdigest()


def _describe_value(value: Any, visit_order: dict[object, int]) -> Iterator[object]:
    """Yield parts whose `repr` identifies `value` in any process. A repeated callable yields its visit index."""
    if isinstance(value, np.ndarray):
        yield value.dtype, value.shape, value.tobytes()
    elif isinstance(value, ModuleType):
        yield value.__name__
    elif isinstance(value, tuple):
        yield len(value)
        for member in (type(value), *value):
            yield from _describe_value(member, visit_order)
    elif type_arguments := get_args(value):
        yield from _describe_value(type_arguments, visit_order)
    elif not callable(value) and not isinstance(value, TypeAliasType):
        yield value
    elif value in visit_order:
        yield "visited", visit_order[value]
    else:
        visit_order[value] = len(visit_order)
        yield from _describe_definition(value, visit_order)


def _describe_definition(value: Any, visit_order: dict[object, int]) -> Iterator[object]:
    """Describe a function, kernel, class or type alias. Annotations lead to the named tuples of arguments."""
    yield [getattr(value, name, None) for name in _COMPILED_ATTRIBUTES]
    value = getattr(value, "__wrapped__", value)
    if _is_library(getattr(value, "__module__", None) or "builtins"):
        return
    yield from _describe_value(tuple(getattr(value, "__annotations__", {}).values()), visit_order)
    if isinstance(value, TypeAliasType):
        yield from _describe_value(value.__value__, visit_order)
    elif isinstance(value, FunctionType):
        closure = tuple(cell.cell_contents for cell in value.__closure__ or ())
        yield from _describe_value((value.__defaults__, closure), visit_order)
        yield from _describe_code(value.__code__, value.__globals__, visit_order)


def _describe_code(
    code: CodeType, namespace: dict[str, Any], visit_order: dict[object, int]
) -> Iterator[object]:
    parameter_names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    yield code.co_code, code.co_exceptiontable, code.co_names, parameter_names
    for constant in code.co_consts:
        is_nested_code = isinstance(constant, CodeType)
        yield from _describe_code(constant, namespace, visit_order) if is_nested_code else [constant]
    for value in _resolve_names(code.co_names, namespace, set()):
        yield from _describe_value(value, visit_order)


def _resolve_names(
    names: Sequence[str], namespace: dict[str, Any], visited_modules: set[ModuleType]
) -> Iterator[object]:
    """Yield the values of `names` in `namespace` and in the modules among them, as for `package.module.NAME`."""
    for value in (namespace[name] for name in names if name in namespace):
        yield value
        if isinstance(value, ModuleType) and not _is_library(value.__name__) and value not in visited_modules:
            visited_modules.add(value)
            yield from _resolve_names(names, vars(value), visited_modules)


def _is_library(module_name: str) -> bool:
    return module_name.partition(".")[0] in _LIBRARIES
