"""Turns a kernel into object code with one C function, `entry`, for `linking` to load."""

from collections.abc import Callable

import numba
from llvmlite import binding, ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock

from hidmark.kernels.simd.jit import BARE
from hidmark.kernels.simd.linking import Kind

_SCALARS = {int: types.int64, float: types.float64}
#: NumPy's C interface fixes how an array object begins: Python's header, then data, ndim, shape and strides.
_ARRAY_OBJECT = ir.LiteralStructType(
    [
        ir.ArrayType(ir.IntType(8), object.__basicsize__),
        cgutils.voidptr_t,
        ir.IntType(32),
        cgutils.intp_t.as_pointer(),
        cgutils.intp_t.as_pointer(),
    ]
)


@global_compiler_lock
def object_code(function: Callable[..., float], kinds: tuple[Kind, ...]) -> bytes:
    signature = tuple(map(_numba_type, kinds))
    kernel = numba.njit(function, **BARE)
    kernel.compile(signature)
    compiled = kernel.overloads[signature]
    module = binding.parse_assembly(compiled.library.get_llvm_str())
    module.link_in(binding.parse_assembly(str(_entry(compiled))))
    triple, processor, features = compiled.library.codegen.magic_tuple()
    target = binding.Target.from_triple(triple)
    relocation = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(processor, features, 3, relocation, jit=True).emit_object(module)


def _numba_type(kind: Kind) -> types.Type:
    return types.Array(numba.from_dtype(kind[0]), kind[1], "C") if isinstance(kind, tuple) else _SCALARS[kind]


def _entry(compiled: CompileResult) -> ir.Module:
    context, signature = compiled.target_context, compiled.signature
    module = context.create_module("entry")
    parameters = [
        _ARRAY_OBJECT.as_pointer() if isinstance(kind, types.Array) else context.get_value_type(kind)
        for kind in signature.args
    ]
    entry = ir.Function(module, ir.FunctionType(ir.DoubleType(), parameters), "entry")
    builder = IRBuilder(entry.append_basic_block())
    arguments = [
        _unbox(context, builder, kind, value) if isinstance(kind, types.Array) else value
        for kind, value in zip(signature.args, entry.args)
    ]
    _, result = context.call_internal_no_propagate(builder, compiled.fndesc, signature, arguments)
    builder.ret(context.cast(builder, result, signature.return_type, types.float64))
    return module


def _unbox(context: BaseContext, builder: IRBuilder, kind: types.Array, source: Value) -> Value:
    data, *axes = (builder.load(cgutils.gep_inbounds(builder, source, 0, field)) for field in (1, 3, 4))
    shape, strides = ([builder.load(cgutils.gep(builder, first, k)) for k in range(kind.ndim)] for first in axes)
    array = context.make_array(kind)(context, builder)
    data = builder.bitcast(data, array.data.type)
    context.populate_array(
        array, data=data, shape=shape, strides=strides, itemsize=kind.dtype.bitwidth // 8, meminfo=None
    )
    return array._getvalue()
