"""The vector operations that butterflies need."""

from collections.abc import Sequence

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from hidmark.kernels.simd.pointer import PointerType
from hidmark.kernels.simd.vector import HAS_AVX512, Typed, VectorType, call_llvm, operation, shuffle

#: `store_bit_pairs` alternates between its masks in runs of this many lanes, as the processor's own packing does.
PACKED_RUN = 32 if HAS_AVX512 else 8
#: The 16-bit numbers in 128 bits, within which shuffles are cheap.
TILE = 8


def _pair(vector: types.Type) -> types.Type:
    return types.UniTuple(vector, 2)


def _split(builder: IRBuilder, a: Value, b: Value, order: list[int]) -> Value:
    """The lanes of `a` and `b`, numbered end to end, in this order, as two vectors."""
    width = a.type.count
    return cgutils.pack_array(builder, [shuffle(builder, a, b, order[:width]), shuffle(builder, a, b, order[width:])])


@operation(2, returns=_pair)
def interleave(builder: IRBuilder, dtype: types.Type, even: Value, odd: Value) -> Value:
    """The first and the second half of even[0], odd[0], even[1], odd[1]..."""
    width = even.type.count
    return _split(builder, even, odd, [lane // 2 + lane % 2 * width for lane in range(2 * width)])


@operation(2, returns=_pair)
def deinterleave(builder: IRBuilder, dtype: types.Type, first: Value, second: Value) -> Value:
    """The inverse of `interleave`."""
    size = 2 * first.type.count
    return _split(builder, first, second, [*range(0, size, 2), *range(1, size, 2)])


@operation(1)
def magnitude(builder: IRBuilder, dtype: types.Type, a: Value) -> Value:
    return call_llvm(builder, "fabs", a)


@operation(1)
def nearest_whole(builder: IRBuilder, dtype: types.Type, a: Value) -> Value:
    return call_llvm(builder, "rint", a)


@operation(1, returns=lambda _: types.int64)
def count_lanes(builder: IRBuilder, dtype: types.Type, mask: Value) -> Value:
    """How many of up to 32 lanes hold."""
    return builder.ctpop(builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), ir.IntType(64)))


def _store_bits(builder: IRBuilder, pointer: Value, index: Value, mask: Value) -> None:
    bits = builder.bitcast(mask, ir.IntType(mask.type.count))
    origin = builder.bitcast(builder.extract_value(pointer, 0), bits.type.as_pointer())
    builder.store(bits, builder.gep(origin, [index]), align=1)


@intrinsic
def store_bits(_: object, pointer: PointerType, index: types.Integer, mask: VectorType) -> Typed:
    """Write a mask of whole bytes, a bit for each lane, as the `index`-th such mask from the pointer's origin."""

    def generate(context: BaseContext, builder: IRBuilder, signature: Signature, values: Sequence[Value]) -> Value:
        _store_bits(builder, *values)
        return context.get_dummy_value()

    return types.none(pointer, types.intp, mask), generate


@intrinsic
def store_bit_pairs(
    _: object, pointer: PointerType, index: types.Integer, first: VectorType, second: VectorType
) -> Typed:
    """As `store_bits`, for two masks that take turns every PACKED_RUN lanes."""
    width = first.width
    starts = [side + run for run in range(0, width, PACKED_RUN) for side in (0, width)]

    def generate(context: BaseContext, builder: IRBuilder, signature: Signature, values: Sequence[Value]) -> Value:
        order = [start + lane for start in starts for lane in range(PACKED_RUN)]
        _store_bits(builder, values[0], values[1], shuffle(builder, values[2], values[3], order))
        return context.get_dummy_value()

    return types.none(pointer, types.intp, first, second), generate


@intrinsic
def transpose_tile(_: object, source: PointerType, target: PointerType) -> Typed:
    """Write the first TILE columns of `source`, which has a row for each lane, as TILE vectors of `target`."""
    width = target.width or 1

    def generate(context: BaseContext, builder: IRBuilder, signature: Signature, values: Sequence[Value]) -> Value:
        data, stride = cgutils.unpack_tuple(builder, values[0], 2)
        piece, whole = (ir.VectorType(context.get_value_type(source.dtype), size) for size in (TILE, width))

        def rows_from(first: int) -> Value:
            places = [builder.gep(data, [builder.mul(stride, stride.type(row))]) for row in range(first, width, TILE)]
            parts = [builder.load(builder.bitcast(place, piece.as_pointer()), align=1) for place in places]
            while len(parts) > 1:
                parts = [shuffle(builder, a, b, list(range(2 * a.type.count))) for a, b in zip(parts[::2], parts[1::2])]
            return parts[0]

        # Three perfect shuffles transpose eight rows, and here each 128 bits has its own eight.
        lines = [rows_from(first) for first in range(TILE)]
        low = [lane // TILE * TILE + lane % TILE // 2 + lane % 2 * width for lane in range(width)]
        orders = low, [lane + TILE // 2 for lane in low]
        for _ in range(3):
            lines = [shuffle(builder, lines[k // 2], lines[k // 2 + TILE // 2], orders[k % 2]) for k in range(TILE)]
        origin = builder.bitcast(builder.extract_value(values[1], 0), whole.as_pointer())
        for k, line in enumerate(lines):
            builder.store(line, builder.gep(origin, [stride.type(k)]), align=1)
        return context.get_dummy_value()

    return types.none(source, target), generate
