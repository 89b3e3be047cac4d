"""Unchecked views of C-contiguous arrays, read and written a vector at a time.

`p[k]` is the k-th vector, and `p[i, k]` the k-th vector of row i. A pointer does not keep its array alive, so
point only into a kernel's arguments.
"""

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from hidmark.kernels.simd.vector import INT32, Lowering, Typed, Typer, VectorType, as_vector, shuffle, width_of

#: A pointer in a kernel. Like a `Vector`, it exists only in compiled code.
Pointer: TypeAlias = Any


class PointerType(types.Type):
    def __init__(self, dtype: types.Type, width: int | None) -> None:
        self.dtype, self.width = dtype, width
        self.item = dtype if width is None else VectorType(dtype, width)
        super().__init__(f"Pointer({self.item})")


@register_model(PointerType)
class _PointerModel(models.StructModel):
    def __init__(self, manager: DataModelManager, pointer: PointerType) -> None:
        super().__init__(manager, pointer, [("data", types.CPointer(pointer.dtype)), ("stride", types.intp)])


def _point_at(source: types.Array | PointerType, pointer: PointerType) -> Lowering:
    def generate(context: BaseContext, builder: IRBuilder, signature: Signature, values: Sequence[Value]) -> Value:
        if isinstance(source, PointerType):
            return values[0]
        array = context.make_array(source)(context, builder, values[0])
        stride = builder.extract_value(array.shape, source.ndim - 1)
        return cgutils.make_anonymous_struct(builder, [array.data, stride])

    return generate


def _is_contiguous(source: types.Array | PointerType) -> bool:
    return isinstance(source, PointerType) or source.layout == "C"


@intrinsic(prefer_literal=True)
def vectors(_: object, source: types.Array | PointerType, width: types.Type) -> Typed:
    """View an array, or what another pointer points at, as vectors. A row is as long as the array's last axis."""
    if width_of(width) is None or not _is_contiguous(source):
        return None
    pointer = PointerType(source.dtype, width_of(width))
    return pointer(source, width), _point_at(source, pointer)


@intrinsic
def scalars(_: object, source: types.Array | PointerType) -> Typed:
    """As `vectors`, a number at a time: indexing without Numba's check for negative indices."""
    pointer = PointerType(source.dtype, None)
    return (pointer(source), _point_at(source, pointer)) if _is_contiguous(source) else None


def _address(
    context: BaseContext, builder: IRBuilder, pointer: PointerType, value: Value, index_type: types.Type, index: Value
) -> Value:
    data, stride = cgutils.unpack_tuple(builder, value, 2)
    if isinstance(index_type, types.BaseTuple):
        row_number, index = cgutils.unpack_tuple(builder, index, 2)
        data = builder.gep(data, [builder.mul(context.cast(builder, row_number, index_type[0], types.intp), stride)])
        index_type = index_type[1]
    index = context.cast(builder, index, index_type, types.intp)
    return builder.gep(data, [builder.mul(index, index.type(pointer.width or 1))])


def _item_address(context: BaseContext, builder: IRBuilder, signature: Signature, values: Sequence[Value]) -> Value:
    pointer, index = signature.args[:2]
    address = _address(context, builder, pointer, values[0], index, values[1])
    return builder.bitcast(address, context.get_value_type(pointer.item).as_pointer())


@type_callable(operator.getitem)
def _type_load(_: object) -> Typer:
    return lambda pointer, index: pointer.item if isinstance(pointer, PointerType) else None


@type_callable(operator.setitem)
def _type_store(_: object) -> Typer:
    return lambda pointer, index, value: types.none if isinstance(pointer, PointerType) else None


@lower_builtin(operator.getitem, PointerType, types.Integer)
@lower_builtin(operator.getitem, PointerType, types.BaseTuple)
def _load(context: BaseContext, builder: IRBuilder, signature: Signature, values: Sequence[Value]) -> Value:
    return builder.load(_item_address(context, builder, signature, values), align=1)


@lower_builtin(operator.setitem, PointerType, types.Integer, types.Any)
@lower_builtin(operator.setitem, PointerType, types.BaseTuple, types.Any)
def _store(context: BaseContext, builder: IRBuilder, signature: Signature, values: Sequence[Value]) -> Value:
    pointer, _, source = signature.args
    if pointer.width is None:
        value = context.cast(builder, values[2], source, pointer.item)
    else:
        value = as_vector(context, builder, values[2], source, pointer.item)
    builder.store(value, _item_address(context, builder, signature, values), align=1)
    return context.get_dummy_value()


@intrinsic
def at(_: object, pointer: PointerType, row: types.Integer, item: types.Integer) -> Typed:
    """The same view, with `pointer[row, item]` as its origin."""

    def generate(context: BaseContext, builder: IRBuilder, signature: Signature, values: Sequence[Value]) -> Value:
        index_type = types.Tuple(signature.args[1:])
        index = context.make_tuple(builder, index_type, values[1:])
        return builder.insert_value(values[0], _address(context, builder, pointer, values[0], index_type, index), 0)

    return pointer(pointer, row, item), generate


@intrinsic
def restride(_: object, pointer: PointerType, stride: types.Integer) -> Typed:
    """The same view, with rows that are `stride` numbers apart."""
    return pointer(pointer, types.intp), lambda context, builder, _, values: builder.insert_value(*values, 1)


@intrinsic
def prefetch(_: object, pointer: PointerType) -> Typed:
    """Ask for the cache line at a pointer, which may lie outside its array."""

    def generate(context: BaseContext, builder: IRBuilder, signature: Signature, values: Sequence[Value]) -> Value:
        address = builder.bitcast(builder.extract_value(values[0], 0), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, INT32(0), INT32(3), INT32(1)])
        return context.get_dummy_value()

    return types.none(pointer), generate


@intrinsic
def take(_: object, table: PointerType, indices: VectorType) -> Typed:
    """`table[indices]` for a scalar pointer and an integer vector. Scalar loads beat the gather instructions."""
    vector = VectorType(table.dtype, indices.width)

    def generate(context: BaseContext, builder: IRBuilder, signature: Signature, values: Sequence[Value]) -> Value:
        result = ir.Constant(context.get_value_type(vector), None)
        for lane in map(INT32, range(vector.width)):
            index = builder.extract_element(values[1], lane)
            address = _address(context, builder, table, values[0], indices.dtype, index)
            result = builder.insert_element(result, builder.load(address), lane)
        return result

    return vector(table, indices), generate


@intrinsic(prefer_literal=True)
def tile(_: object, vector: VectorType, source: PointerType, count: types.Type) -> Typed:
    """The two operands of one step of a register-blocked product.

    They are `vector` repeated `count` times, and the next `count` numbers of `source`, each filling one repeat.
    """
    repeats = width_of(count)
    if repeats is None:
        return None
    width = vector.width
    result = types.UniTuple(VectorType(vector.dtype, width * repeats), 2)

    def generate(context: BaseContext, builder: IRBuilder, signature: Signature, values: Sequence[Value]) -> Value:
        data = builder.extract_value(values[1], 0)
        if width < 4:
            run = builder.load(builder.bitcast(data, ir.VectorType(data.type.pointee, repeats).as_pointer()), align=1)
            parts = [shuffle(builder, run, run, [k // width for k in range(width * repeats)])]
        else:
            numbers = [builder.load(builder.gep(data, [INT32(k)])) for k in range(repeats)]
            parts = [as_vector(context, builder, number, vector.dtype, vector) for number in numbers]
        while len(parts) > 1:
            parts = [shuffle(builder, a, b, list(range(2 * a.type.count))) for a, b in zip(parts[::2], parts[1::2])]
        repeated = shuffle(builder, values[0], values[0], list(range(width)) * repeats)
        return context.make_tuple(builder, result, [repeated, parts[0]])

    return result(vector, source, count), generate


@intrinsic
def put_rows(_: object, target: PointerType, vector: VectorType) -> Typed:
    """Store a wide vector in parts, one at the start of each of the target's rows."""
    width = target.width or 1

    def generate(context: BaseContext, builder: IRBuilder, signature: Signature, values: Sequence[Value]) -> Value:
        data, stride = cgutils.unpack_tuple(builder, values[0], 2)
        for row, first in enumerate(range(0, vector.width, width)):
            part = shuffle(builder, values[1], values[1], list(range(first, first + width)))
            address = builder.gep(data, [builder.mul(stride, stride.type(row))])
            builder.store(part, builder.bitcast(address, part.type.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.none(target, vector), generate
