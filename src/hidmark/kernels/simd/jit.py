"""How kernels are compiled."""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, compiler, event, serialize

from hidmark.kernels.simd.cache import Entry, source_digest
from hidmark.runtime import progress

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on its first call, and keep the machine code on disk."""
    dispatcher = numba.njit(function, **_OPTIONS)
    dispatcher._cache = _KernelCache(function)
    return dispatcher


def inline(function: Callable[..., Any]) -> Any:
    """A helper for kernels. LLVM inlines it, which compiles far faster than Numba's own inlining.

    It keeps no reference counts, so it cannot allocate or return an array.
    """
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, _nrt=False, **_OPTIONS)


class _KernelCache(caching.NullCache):
    """Numba's own cache notices edits to a kernel's own file only, and fails on a damaged entry."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name, self._source = function.__name__, source_digest(Path(function.__code__.co_filename))
        self._identity = (function.__module__, function.__qualname__, numba.__version__)
        # Kernels made by one factory differ only in the values that they close over.
        self._closure = [_describe(cell.cell_contents) for cell in function.__closure__ or ()]

    def _entry(self, signature: object) -> Entry:
        return Entry(self._name, self._source, self._identity, self._closure, signature)

    def load_overload(self, signature: object, context: Any) -> Any:
        context.refresh()
        stored = self._entry(signature).read()
        return None if stored is None else compiler.CompileResult._rebuild(context, *pickle.loads(stored))

    def save_overload(self, signature: object, compiled: Any) -> None:
        if not compiled.library.has_dynamic_globals:  # addresses do not outlive the process
            self._entry(signature).write(serialize.dumps(compiled._reduce()))


def _describe(value: object) -> object:
    """A closed-over value, the same in every process."""
    if (function := getattr(value, "py_func", None)) is not None:
        closure = [_describe(cell.cell_contents) for cell in function.__closure__ or ()]
        return function.__qualname__, source_digest(Path(function.__code__.co_filename)), closure
    return pickle.dumps(value)


class _CompileNotice(event.Listener):
    def on_start(self, compilation: Any) -> None:
        if compilation.data["dispatcher"].py_func.__module__.startswith("hidmark."):
            progress.notice("Compiling kernels for this processor. Each is compiled once, and kept for later runs.")

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
