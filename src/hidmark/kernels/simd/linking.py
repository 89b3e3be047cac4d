"""Calls kernels without importing Numba, which takes longer than finding a genome's genes or searching a proteome.

The first call compiles the kernel with Numba and keeps its object code. Later processes load that with llvmlite
alone. Such a kernel takes C-contiguous arrays, ints and floats, returns one number, and neither allocates nor raises.
"""

import contextlib
import ctypes
import importlib.util
import sys
import sysconfig
import threading
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TypeAlias

import numpy as np

from hidmark.kernels.simd.cache import Entry, source_digest

#: A loader that fails may end the process, so it is used only where it is tested. Elsewhere Numba runs the kernel.
CAN_LOAD_OBJECT_CODE = sysconfig.get_platform() == "linux-x86_64" and sys.implementation.name == "cpython"
#: An argument's type; for an array, its dtype, its number of dimensions and whether it is C-contiguous.
Kind: TypeAlias = type | tuple[np.dtype[np.generic], int, bool]
_C_TYPES: dict[Kind, type] = {int: ctypes.c_int64, float: ctypes.c_double}
_linking = threading.Lock()


class Linked:
    """The function `name` of a module, which is imported only to compile it. It runs without the GIL."""

    def __init__(self, module: str, name: str) -> None:
        self._module, self._name = module, name
        self._versions: dict[tuple[Kind, ...], Callable[..., float]] = {}

    def __call__(self, *arguments: object) -> float:
        kinds = tuple(
            [(a.dtype, a.ndim, a.flags.c_contiguous) if type(a) is np.ndarray else type(a) for a in arguments]
        )
        return float((self._versions.get(kinds) or self._link(kinds))(*arguments))

    def _link(self, kinds: tuple[Kind, ...]) -> Callable[..., float]:
        if not all(kind in _C_TYPES or (isinstance(kind, tuple) and kind[2]) for kind in kinds):
            raise TypeError(f"{self._name} takes ints, floats and C-contiguous arrays, not {kinds}.")
        with _linking:
            if kinds not in self._versions:
                self._versions[kinds] = self._loaded(kinds) or self._run_by_numba()
        return self._versions[kinds]

    def _source(self) -> Callable[..., float]:
        return getattr(importlib.import_module(self._module), self._name).__wrapped__

    def _run_by_numba(self) -> Callable[..., float]:
        from hidmark.kernels.simd.jit import kernel

        return kernel(self._source())

    def _loaded(self, kinds: tuple[Kind, ...]) -> Callable[..., float] | None:
        if CAN_LOAD_OBJECT_CODE:
            with contextlib.suppress(RuntimeError, OSError):
                return _load(self._object_code(kinds), [_C_TYPES.get(kind, ctypes.py_object) for kind in kinds])
        return None

    def _object_code(self, kinds: tuple[Kind, ...]) -> bytes:
        module = importlib.util.find_spec(self._module)
        entry = Entry(self._name, source_digest(Path(str(module and module.origin))) + _loader_digest(), kinds)
        if (code := entry.read()) is None:
            from hidmark.kernels.simd.object_code import object_code

            entry.write(code := object_code(self._source(), kinds))
        return code


def standalone(function: Callable[..., int]) -> Callable[..., int]:
    """`Linked`, for a plain function that returns an int, in a module that does not import Numba."""
    linked = Linked(function.__module__, function.__name__)
    return wraps(function)(lambda *arguments: int(linked(*arguments)))


def _loader_digest() -> str:
    return source_digest(Path(__file__))


def _load(code: bytes, parameters: list[type]) -> Callable[..., float]:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(jit=True)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    function = ctypes.CFUNCTYPE(ctypes.c_double, *parameters)(engine.get_function_address("entry"))
    vars(function)["engine"] = engine  # it owns the machine code
    return function
