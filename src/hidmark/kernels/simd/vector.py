"""A SIMD vector type for Numba, and its arithmetic.

LLVM lowers a vector of any width to what the processor has: AVX-512, AVX2, NEON or plain scalars. A scalar operand
is broadcast. A width is given as a constant, or as a vector or tuple of that length: a kernel that takes such a
tuple is compiled once for each width, from one source.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numba
from llvmlite import binding, ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

#: A vector in a kernel. It exists only in compiled code, where Numba checks its uses.
Vector: TypeAlias = Any
Lanes: TypeAlias = tuple[int, ...]
#: Writes the LLVM code of a call, given the context, the builder, the signature and the arguments.
Lowering: TypeAlias = Callable[[BaseContext, IRBuilder, Signature, Sequence[Value]], Value]
#: What an `@intrinsic` makes of its arguments' types. With None, Numba tries again with constants as literals.
Typed: TypeAlias = tuple[Signature, Lowering] | None
#: Finds a call's result type from its arguments' types; None if it does not apply.
Typer: TypeAlias = Callable[..., types.Type | None]
Emit: TypeAlias = Callable[..., Value]

_FEATURES = numba.config.CPU_FEATURES
HAS_AVX512 = "+avx512f" in (binding.get_host_cpu_features().flatten() if _FEATURES is None else _FEATURES)
INT32 = ir.IntType(32)


class VectorType(types.Type):
    def __init__(self, dtype: types.Type, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Vector({dtype}x{width})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector: VectorType) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.width))


def width_of(width: types.Type) -> int | None:
    """The number that a constant, a tuple or a vector stands for, at compile time."""
    if isinstance(width, VectorType):
        return width.width
    return len(width) if isinstance(width, types.BaseTuple) else getattr(width, "literal_value", None)


def shuffle(builder: IRBuilder, first: Value, second: Value, order: list[int]) -> Value:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT32, len(order)), order))


def as_vector(context: BaseContext, builder: IRBuilder, value: Value, source: types.Type, target: VectorType) -> Value:
    """Broadcast a scalar, or convert a vector's lanes, to `target`."""
    wanted = context.get_value_type(target)
    if not isinstance(source, VectorType):
        scalar = context.cast(builder, value, source, target.dtype)
        single = builder.insert_element(ir.Constant(ir.VectorType(wanted.element, 1), None), scalar, INT32(0))
        return shuffle(builder, single, single, [0] * target.width)
    if value.type == wanted:
        return value
    from_float, to_float = isinstance(source.dtype, types.Float), isinstance(target.dtype, types.Float)
    signed = getattr(source.dtype, "signed", False)
    if from_float and not to_float:
        return builder.fptosi(value, wanted) if target.dtype.signed else builder.fptoui(value, wanted)
    if to_float and not from_float:
        return builder.sitofp(value, wanted) if signed else builder.uitofp(value, wanted)
    if getattr(source.dtype, "bitwidth", 1) > target.dtype.bitwidth:
        return builder.fptrunc(value, wanted) if to_float else builder.trunc(value, wanted)
    return (builder.fpext if to_float else builder.sext if signed else builder.zext)(value, wanted)


def call_llvm(builder: IRBuilder, name: str, *operands: Value) -> Value:
    """Call the LLVM intrinsic `name`, overloaded on the vector type of its first operand."""
    vector = operands[0].type
    signature = ir.FunctionType(vector, [operand.type for operand in operands])
    full_name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, full_name), operands)


def lanewise(function: Callable[..., Vector], arity: int, emit: Emit, returns: Typer = lambda v: v) -> None:
    """Make `function` work on vectors in kernels. `emit(builder, dtype, *operands)` writes its LLVM code.

    This uses Numba's low-level hooks, since an `@overload` compiles a function of its own for every operator.
    """

    def result(*operands: types.Type) -> types.Type | None:
        vectors = {operand for operand in operands if isinstance(operand, VectorType)}
        numbers = all(isinstance(operand, VectorType | types.Number) for operand in operands)
        return returns(vectors.pop()) if len(vectors) == 1 and numbers else None

    def lower(context: BaseContext, builder: IRBuilder, signature: Signature, values: Sequence[Value]) -> Value:
        vector = next(kind for kind in signature.args if isinstance(kind, VectorType))
        operands = [as_vector(context, builder, *pair, vector) for pair in zip(values, signature.args)]
        return emit(builder, vector.dtype, *operands)

    typers = {1: lambda a: result(a), 2: lambda a, b: result(a, b), 3: lambda a, b, c: result(a, b, c)}
    type_callable(function)(lambda _: typers[arity])
    for scalars in range(2**arity - 1):
        lower_builtin(function, *(types.Number if scalars >> k & 1 else VectorType for k in range(arity)))(lower)


def operation(arity: int, returns: Typer = lambda v: v) -> Callable[[Emit], Callable[..., Vector]]:
    """Decorate an `emit` function (see `lanewise`) to get a vector operation of the same name."""

    def define(emit: Emit) -> Callable[..., Vector]:
        lanewise(emit, arity, emit, returns)
        return emit

    return define


def compare(builder: IRBuilder, dtype: types.Type, symbol: str, a: Value, b: Value) -> Value:
    if isinstance(dtype, types.Float):
        return builder.fcmp_unordered(symbol, a, b) if symbol == "!=" else builder.fcmp_ordered(symbol, a, b)
    return builder.icmp_signed(symbol, a, b) if dtype.signed else builder.icmp_unsigned(symbol, a, b)


def _define_operator(functions: Sequence[Callable[..., Vector]], arity: int, on_floats: str, on_integers: str) -> None:
    def emit(builder: IRBuilder, dtype: types.Type, *operands: Value) -> Value:
        return getattr(builder, on_floats if isinstance(dtype, types.Float) else on_integers)(*operands)

    for function in functions:
        lanewise(function, arity, emit)


def _define_comparison(function: Callable[..., Vector], symbol: str) -> None:
    def emit(builder: IRBuilder, dtype: types.Type, a: Value, b: Value) -> Value:
        return compare(builder, dtype, symbol, a, b)

    lanewise(function, 2, emit, lambda vector: VectorType(types.boolean, vector.width))


_define_operator([operator.add, operator.iadd], 2, "fadd", "add")
_define_operator([operator.sub, operator.isub], 2, "fsub", "sub")
_define_operator([operator.mul, operator.imul], 2, "fmul", "mul")
_define_operator([operator.truediv], 2, "fdiv", "sdiv")
_define_operator([operator.and_, operator.iand], 2, "and_", "and_")
_define_operator([operator.or_, operator.ior], 2, "or_", "or_")
_define_operator([operator.neg], 1, "fneg", "neg")
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define_comparison(getattr(operator, _name), _symbol)


@operation(3)
def fma(builder: IRBuilder, dtype: types.Type, a: Value, b: Value, c: Value) -> Value:
    """a * b + c."""
    return call_llvm(builder, "fmuladd", a, b, c)


@operation(2)
def maximum(builder: IRBuilder, dtype: types.Type, a: Value, b: Value) -> Value:
    """The larger value in each lane; `b` where either is NaN."""
    return builder.select(compare(builder, dtype, ">", a, b), a, b)


@operation(2)
def minimum(builder: IRBuilder, dtype: types.Type, a: Value, b: Value) -> Value:
    """The smaller value in each lane; `b` where either is NaN."""
    return builder.select(compare(builder, dtype, "<", a, b), a, b)


@operation(1)
def floor(builder: IRBuilder, dtype: types.Type, a: Value) -> Value:
    return call_llvm(builder, "floor", a)


@operation(1, returns=lambda _: types.boolean)
def any_lane(builder: IRBuilder, dtype: types.Type, mask: Value) -> Value:
    bits = builder.bitcast(mask, ir.IntType(mask.type.count))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


def reduce_lanes(builder: IRBuilder, a: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """Combine the halves of a vector until one lane is left. Its width is a power of two."""
    while (half := a.type.count // 2) > 0:
        a = combine(*(shuffle(builder, a, a, list(range(first, first + half))) for first in (0, half)))
    return builder.extract_element(a, INT32(0))


@operation(1, returns=lambda vector: vector.dtype)
def sum_lanes(builder: IRBuilder, dtype: types.Type, a: Value) -> Value:
    """The sum of a vector of floats, added pairwise."""
    return reduce_lanes(builder, a, builder.fadd)


@intrinsic
def where(_: object, mask: VectorType, chosen: types.Type, otherwise: types.Type) -> Typed:
    """`chosen` in the lanes where `mask` holds, and `otherwise` in the rest."""
    vectors = [side for side in (chosen, otherwise) if isinstance(side, VectorType)]
    vector = vectors[0] if vectors else VectorType(types.float64, mask.width)

    def generate(context: BaseContext, builder: IRBuilder, signature: Signature, values: Sequence[Value]) -> Value:
        sides = [as_vector(context, builder, values[k], signature.args[k], vector) for k in (1, 2)]
        return builder.select(values[0], *sides)

    return vector(mask, chosen, otherwise), generate


@intrinsic(prefer_literal=True)
def splat(_: object, value: types.Number, width: types.Type) -> Typed:
    """A vector with the scalar `value` in every lane."""
    count = width_of(width)
    if count is None:
        return None
    vector = VectorType(types.unliteral(value), count)
    return vector(value, width), lambda context, builder, _, values: as_vector(
        context, builder, values[0], value, vector
    )


@intrinsic
def convert(_: object, vector: VectorType, dtype: types.NumberClass) -> Typed:
    """The same lanes as another number type, such as `np.int64`."""
    target = VectorType(dtype.instance_type, vector.width)
    return target(vector, dtype), lambda context, builder, _, values: as_vector(
        context, builder, values[0], vector, target
    )


@intrinsic
def permute(_: object, table: VectorType, indices: VectorType) -> Typed:
    """`table[indices]` where the table is itself a vector. With AVX-512 it is one instruction."""

    def generate(context: BaseContext, builder: IRBuilder, signature: Signature, values: Sequence[Value]) -> Value:
        result = values[0]
        for lane in map(INT32, range(table.width)):
            index = builder.extract_element(values[1], lane)
            result = builder.insert_element(result, builder.extract_element(values[0], index), lane)
        return result

    return table(table, indices), generate


@intrinsic
def transpose(_: object, rows: types.UniTuple) -> Typed:
    """Transpose a square, given as a tuple of vectors. Their width is a power of two."""
    size = len(rows)

    def generate(context: BaseContext, builder: IRBuilder, signature: Signature, values: Sequence[Value]) -> Value:
        lines = cgutils.unpack_tuple(builder, values[0], size)
        for span in (1 << level for level in range(size.bit_length() - 1)):
            low = [size + k - span if k & span else k for k in range(size)]
            orders = {0: low, span: [k + span for k in low]}
            lines = [shuffle(builder, lines[k & ~span], lines[k | span], orders[k & span]) for k in range(size)]
        return context.make_tuple(builder, rows, lines)

    return rows(rows), generate


@type_callable(operator.getitem)
def _type_lane(_: object) -> Typer:
    return lambda vector, lane: vector.dtype if isinstance(vector, VectorType) else None


@lower_builtin(operator.getitem, VectorType, types.Integer)
def _lane(context: BaseContext, builder: IRBuilder, signature: Signature, values: Sequence[Value]) -> Value:
    return builder.extract_element(*values)


@type_callable(len)
def _type_width(_: object) -> Typer:
    return lambda vector: types.intp if isinstance(vector, VectorType) else None


@lower_builtin(len, VectorType)
def _width(context: BaseContext, builder: IRBuilder, signature: Signature, values: Sequence[Value]) -> Value:
    return context.get_constant(types.intp, signature.args[0].width)
