"""How kernels are compiled."""

import gc
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import cast

import numba
import numpy as np
from numba.core import caching, compiler, event, serialize
from numba.core.base import BaseContext
from numba.core.dispatcher import Dispatcher
from numba.core.runtime import rtsys

from hidmark.kernels.simd.cache import Entry, source_digest
from hidmark.kernels.simd.helpers import HelperCompiler
from hidmark.runtime import forking, progress

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
#: For a function that Python does not call, and that keeps no reference counts.
BARE = _OPTIONS | {"no_cpython_wrapper": True, "_nrt": False}
#: Starts a counter. A bare 0 has a type of its own in Numba, so each helper that got it would compile twice.
ZERO = cast(int, np.intp(0))


def kernel(function: Callable[..., object]) -> Dispatcher:
    """Compile `function` on its first call, and keep the machine code on disk."""
    dispatcher = numba.njit(function, **_OPTIONS)
    dispatcher._cache = _KernelCache(function)
    return dispatcher


def inline(function: Callable[..., object]) -> Dispatcher:
    """A helper for kernels. LLVM inlines it, which compiles far faster than Numba's own inlining.

    It keeps no reference counts, so it cannot allocate or return an array.
    """
    return numba.njit(function, forceinline=True, pipeline_class=HelperCompiler, **BARE)


class _KernelCache(caching.NullCache):
    """Numba's own cache notices edits to a kernel's own file only, and fails on a damaged entry."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._name, self._source = function.__name__, source_digest(Path(function.__code__.co_filename))
        self._identity = (function.__module__, function.__qualname__, numba.__version__)
        # Kernels made by one factory differ only in the values that they close over.
        self._closure = [_describe(cell.cell_contents) for cell in function.__closure__ or ()]

    def _entry(self, signature: object) -> Entry:
        return Entry(self._name, self._source, self._identity, self._closure, signature)

    def load_overload(self, signature: object, context: BaseContext) -> compiler.CompileResult | None:
        stored = self._entry(signature).read()
        if stored is None:
            context.refresh()
            forking.begin_rehearsal()
            return None
        # Finished code needs the runtime alone. `context.refresh()` would import all that Numba can compile.
        rtsys.initialize(context)
        return compiler.CompileResult._rebuild(context, *pickle.loads(stored))

    def save_overload(self, signature: object, compiled: compiler.CompileResult) -> None:
        if not compiled.library.has_dynamic_globals:  # addresses do not outlive the process
            self._entry(signature).write(serialize.dumps(compiled._reduce()))


def _describe(value: object) -> object:
    """A closed-over value, the same in every process."""
    if (function := getattr(value, "py_func", None)) is not None:
        closure = [_describe(cell.cell_contents) for cell in function.__closure__ or ()]
        return function.__qualname__, source_digest(Path(function.__code__.co_filename)), closure
    return pickle.dumps(value)


class _WhileCompiling(event.Listener):
    """Says why the user waits, and pauses the collector, whose searches would take a tenth of the time."""

    def __init__(self) -> None:
        self._paused: list[bool] = []

    def on_start(self, compilation: event.Event) -> None:
        is_ours = compilation.data["dispatcher"].py_func.__module__.startswith("hidmark.")
        self._paused.append(is_ours and gc.isenabled())
        if is_ours:
            gc.disable()
            progress.notice("Compiling kernels for this processor. Each is compiled once, and kept for later runs.")

    def on_end(self, compilation: event.Event) -> None:
        if self._paused and self._paused.pop():
            gc.enable()


event.register("numba:compile", _WhileCompiling())
