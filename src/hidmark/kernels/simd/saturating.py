"""More vector operations: saturating sums, moving lanes along, and the largest lane."""

import platform
from collections.abc import Sequence

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from hidmark.kernels.simd.vector import INT32, Typed, VectorType, call_llvm, compare, operation, reduce_lanes, shuffle

_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
#: The bits of x86's floating-point mode that read and write subnormal numbers as zero.
FLUSH_SUBNORMALS = 0x8040


@operation(2)
def add_saturated(builder: IRBuilder, dtype: types.Type, a: Value, b: Value) -> Value:
    """a + b for signed integers, stopping at the ends of their range."""
    return call_llvm(builder, "sadd.sat", a, b)


@operation(1, returns=lambda vector: vector.dtype)
def max_lanes(builder: IRBuilder, dtype: types.Type, a: Value) -> Value:
    """The largest lane."""
    return reduce_lanes(builder, a, lambda x, y: builder.select(compare(builder, dtype, ">", x, y), x, y))


@intrinsic(prefer_literal=True)
def shift(_: object, vector: VectorType, fill: VectorType, distance: types.Integer) -> Typed:
    """Move each lane up by a constant `distance`, or down if it is negative. The gap is taken from `fill`."""
    if not isinstance(distance, types.IntegerLiteral):
        return None
    sources = [lane - distance.literal_value for lane in range(vector.width)]
    order = [source if 0 <= source < vector.width else vector.width + lane for lane, source in enumerate(sources)]
    return vector(vector, fill, distance), lambda context, builder, _, values: shuffle(
        builder, values[0], values[1], order
    )


@intrinsic
def swap_float_mode(_: object, mode: types.Integer) -> Typed:
    """Set this thread's FLUSH_SUBNORMALS bits to those of `mode`, and return the old mode.

    Many x86 processors take a hundred times longer over subnormal numbers. Elsewhere this does nothing.
    """

    def generate(context: BaseContext, builder: IRBuilder, signature: Signature, values: Sequence[Value]) -> Value:
        if not _IS_X86:
            return values[0]
        slot = cgutils.alloca_once(builder, INT32)
        access = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
        address = [builder.bitcast(slot, cgutils.voidptr_t)]
        builder.call(cgutils.get_or_insert_function(builder.module, access, "llvm.x86.sse.stmxcsr"), address)
        old = builder.load(slot)
        change = builder.and_(builder.xor(old, values[0]), INT32(FLUSH_SUBNORMALS))
        builder.store(builder.xor(old, change), slot)
        builder.call(cgutils.get_or_insert_function(builder.module, access, "llvm.x86.sse.ldmxcsr"), address)
        return old

    return types.int32(types.int32), generate
