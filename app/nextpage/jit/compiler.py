"""Compiles kernels and caches the machine code on disk."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import caching, cgutils
from numba.extending import intrinsic
from numba.typed import List

from nextpage.jit import intrinsics  # noqa: F401 (Registers them with numba.)
from nextpage.jit.fingerprint import compute_fingerprint

log = logging.getLogger(__name__)

_NUMBA_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz"},
    "no_cfunc_wrapper": True,
}
_list_kernels: dict[object, tuple[Any, Any]] = {}
"""The compiled `_create_list` and `_append_item`, by `_describe_type` of the item."""


def compile_entry_point(function: Callable[..., Any], releases_gil: bool = False) -> Any:
    """Return a disk-cached dispatcher for calls from Python."""
    dispatcher: Any = numba.njit(function, nogil=releases_gil, **_NUMBA_OPTIONS)
    with suppress(RuntimeError):  # No cache directory is usable, so each process compiles for itself.
        dispatcher._cache = _KernelCache(function, releases_gil)
    return dispatcher


def compile_subroutine(function: Callable[..., Any], allocates: bool) -> Any:
    """Return a dispatcher for calls from other kernels. Its code is cached as part of each caller."""
    _log_compilation_once()
    options = _NUMBA_OPTIONS | {"no_cpython_wrapper": True, "_nrt": allocates}
    dispatcher: Any = numba.njit(function, **options)
    # Strip literal types, or numba compiles one specialization for each constant argument.
    get_call_template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda argument_types, keyword_types: get_call_template(
        tuple(map(numba.types.unliteral, argument_types)), keyword_types
    )
    return dispatcher


@cache
def _log_compilation_once() -> None:
    log.warning("Compiling the predictor for this machine, which takes up to a minute")


class _FingerprintMixin:
    """Makes a cache locator identify a kernel by its fingerprint, instead of its file's mtime and line number."""

    def __init__(self, function: Callable[..., Any], source_path: str) -> None:
        super().__init__(function, source_path)  # type: ignore[call-arg]
        self._fingerprint = compute_fingerprint(function)

    def get_source_stamp(self) -> str:
        return self._fingerprint

    def get_disambiguator(self) -> str:
        """Return the version part of the cache file names.

        numba writes the index before the code. If versions shared file names, an interrupted save would leave
        the new index pointing to the old code.
        """
        return self._fingerprint


class _ConfiguredLocator(_FingerprintMixin, caching.UserProvidedCacheLocator):  # type: ignore[misc]
    """Caches under `NUMBA_CACHE_DIR`."""


class _InTreeLocator(_FingerprintMixin, caching.InTreeCacheLocator):  # type: ignore[misc]
    """Caches in `__pycache__`."""

    def ensure_cache_path(self) -> None:
        """Skip the write check for a populated cache, which may be read-only, as in a container."""
        if not any(Path(self.get_cache_path()).glob("*.nbi")):
            super().ensure_cache_path()


class _UserWideLocator(_FingerprintMixin, caching.UserWideCacheLocator):  # type: ignore[misc]
    """Caches in the user's cache directory."""


class _KernelCacheImpl(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_ConfiguredLocator, _InTreeLocator, _UserWideLocator)


class _KernelCache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _KernelCacheImpl

    def __init__(self, function: Callable[..., Any], releases_gil: bool) -> None:
        super().__init__(function)
        self._releases_gil = releases_gil

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        """numba's key omits compiler options."""
        return *super()._index_key(sig, codegen), self._releases_gil

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except AttributeError, ImportError:  # The index names an argument's class that was renamed or moved.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError, AttributeError, ImportError):
            super().save_overload(sig, data)


def _clear_meminfo(context: Any, builder: Any, value_type: Any, value: Any) -> Any:
    """Emit a copy of `value` whose arrays, lists and dicts have a null `meminfo` (reference count) pointer."""
    if isinstance(value_type, numba.types.BaseTuple):
        members = zip(value_type, cgutils.unpack_tuple(builder, value), strict=True)
        return context.make_tuple(
            builder, value_type, [_clear_meminfo(context, builder, *member) for member in members]
        )
    if isinstance(value_type, numba.types.Array | numba.types.ListType | numba.types.DictType):
        struct = cgutils.create_struct_proxy(value_type)(context, builder, value)
        struct.meminfo = struct.meminfo.type(None)
        return struct._getvalue()
    return value


@intrinsic  # type: ignore[untyped-decorator]
def _borrow_item(_: Any, item_type: Any) -> Any:
    """Return the argument as a borrowed reference, with reference counting disabled for its contents."""

    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return _clear_meminfo(context, builder, item_type, arguments[0])

    return item_type(item_type), generate_code


@compile_entry_point
def _create_list(first_item: Any) -> Any:
    typed_list = List()
    typed_list.append(_borrow_item(first_item))
    return typed_list


@compile_entry_point
def _append_item(typed_list: Any, item: Any) -> None:
    typed_list.append(_borrow_item(item))


def _describe_type(value: Any) -> object:
    """Return a key that determines the numba type of `value`, many times faster than `numba.typeof`."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.num
    if isinstance(value, tuple):
        return type(value), *map(_describe_type, value)
    return type(value), getattr(value, "_numba_type_", None)


def build_typed_list(items: Sequence[Any]) -> Any:
    """Build the list with cached kernels, because `numba.typed.List(items)` recompiles in every process."""
    type_key = _describe_type(items[0])
    if type_key not in _list_kernels:
        item_type = numba.typeof(items[0])
        _list_kernels[type_key] = (
            _create_list.compile((item_type,)),
            _append_item.compile((numba.types.ListType(item_type), item_type)),
        )
    create_list, append_item = _list_kernels[type_key]
    typed_list = create_list(items[0])
    for item in items[1:]:
        # A compiled kernel checks no types, so an item of another type goes through the dispatcher.
        (append_item if _describe_type(item) == type_key else _append_item)(typed_list, item)
    typed_list.owned_items = tuple(items)
    return typed_list
