"""More vector operations: saturating sums, moving lanes along, and the largest lane."""

import platform
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hidmark.kernels.simd.vector import INT32, call_llvm, compare, operation, shuffle

_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
#: The bits of x86's floating-point mode that read and write subnormal numbers as zero.
FLUSH_SUBNORMALS = 0x8040


@operation(2)
def add_saturated(builder: Any, dtype: Any, a: Any, b: Any) -> Any:
    """a + b for signed integers, stopping at the ends of their range."""
    return call_llvm(builder, "sadd.sat", a, b)


@operation(1, returns=lambda vector: vector.dtype)
def max_lanes(builder: Any, dtype: Any, a: Any) -> Any:
    """The largest lane. The width is a power of two."""
    while (half := a.type.count // 2) > 0:
        low, high = (shuffle(builder, a, a, list(range(first, first + half))) for first in (0, half))
        a = builder.select(compare(builder, dtype, ">", low, high), low, high)
    return builder.extract_element(a, INT32(0))


@intrinsic(prefer_literal=True)
def shift(_: Any, vector: Any, fill: Any, distance: Any) -> Any:
    """Move each lane up by a constant `distance`, or down if it is negative. The gap is taken from `fill`."""
    if not isinstance(distance, types.IntegerLiteral):
        return None
    sources = [lane - distance.literal_value for lane in range(vector.width)]
    order = [source if 0 <= source < vector.width else vector.width + lane for lane, source in enumerate(sources)]
    return vector(vector, fill, distance), lambda context, builder, _, values: shuffle(
        builder, values[0], values[1], order
    )


@intrinsic
def swap_float_mode(_: Any, mode: Any) -> Any:
    """Set this thread's FLUSH_SUBNORMALS bits to those of `mode`, and return the old mode.

    Many x86 processors take a hundred times longer over subnormal numbers. Elsewhere this does nothing.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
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
