"""A SIMD vector type for Numba, and its arithmetic.

LLVM lowers a vector of any width to what the processor has: AVX-512, AVX2, NEON or plain scalars. A scalar operand
is broadcast. A width is given as a constant, or as a vector or tuple of that length: a kernel that takes such a
tuple is compiled once for each width, from one source.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Vector: TypeAlias = Any
Lanes: TypeAlias = tuple[int, ...]

_FEATURES = numba.config.CPU_FEATURES
HAS_AVX512 = "+avx512f" in (binding.get_host_cpu_features().flatten() if _FEATURES is None else _FEATURES)
INT32 = ir.IntType(32)


class VectorType(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Vector({dtype}x{width})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.width))


def width_of(width: Any) -> int | None:
    """The number that a constant, a tuple or a vector stands for, at compile time."""
    if isinstance(width, VectorType):
        return width.width
    return len(width) if isinstance(width, types.BaseTuple) else getattr(width, "literal_value", None)


def shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT32, len(order)), order))


def as_vector(context: Any, builder: Any, value: Any, source: Any, target: VectorType) -> Any:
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


def call_llvm(builder: Any, name: str, *operands: Any, returns: Any = None, leading: tuple[Any, ...] = ()) -> Any:
    """Call the LLVM intrinsic `name`, overloaded on the vector type of its first operand."""
    vector = operands[0].type
    arguments = [*leading, *operands]
    signature = ir.FunctionType(returns or vector, [argument.type for argument in arguments])
    full_name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, full_name), arguments)


def lanewise(function: Any, arity: int, emit: Callable[..., Any], returns: Callable[..., Any] = lambda v: v) -> Any:
    """Make `function` work on vectors in kernels. `emit(builder, dtype, *operands)` writes its LLVM code.

    This uses Numba's low-level hooks, since an `@overload` compiles a function of its own for every operator.
    """

    def common(operands: Any) -> Any:
        vectors = {operand for operand in operands if isinstance(operand, VectorType)}
        numbers = all(isinstance(operand, VectorType | types.Number) for operand in operands)
        return vectors.pop() if len(vectors) == 1 and numbers else None

    def result(*operands: Any) -> Any:
        vector = common(operands)
        return None if vector is None else returns(vector)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = common(signature.args)
        operands = [as_vector(context, builder, *pair, vector) for pair in zip(values, signature.args)]
        return emit(builder, vector.dtype, *operands)

    typers = {1: lambda a: result(a), 2: lambda a, b: result(a, b), 3: lambda a, b, c: result(a, b, c)}
    type_callable(function)(lambda _: typers[arity])
    for scalars in range(2**arity - 1):
        lower_builtin(function, *(types.Number if scalars >> k & 1 else VectorType for k in range(arity)))(lower)
    return function


def operation(arity: int, returns: Callable[..., Any] = lambda v: v) -> Callable[..., Any]:
    """Decorate an `emit` function (see `lanewise`) to get a vector operation of the same name."""
    return lambda emit: lanewise(emit, arity, emit, returns)


def compare(builder: Any, dtype: Any, symbol: str, a: Any, b: Any) -> Any:
    if isinstance(dtype, types.Float):
        return builder.fcmp_unordered(symbol, a, b) if symbol == "!=" else builder.fcmp_ordered(symbol, a, b)
    return builder.icmp_signed(symbol, a, b) if dtype.signed else builder.icmp_unsigned(symbol, a, b)


def _define_operator(functions: Any, arity: int, on_floats: str, on_integers: str) -> None:
    def emit(builder: Any, dtype: Any, *operands: Any) -> Any:
        return getattr(builder, on_floats if isinstance(dtype, types.Float) else on_integers)(*operands)

    for function in functions:
        lanewise(function, arity, emit)


def _define_comparison(function: Any, symbol: str) -> None:
    def emit(builder: Any, dtype: Any, a: Any, b: Any) -> Any:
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
def fma(builder: Any, dtype: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c."""
    return call_llvm(builder, "fmuladd", a, b, c)


@operation(2)
def maximum(builder: Any, dtype: Any, a: Any, b: Any) -> Any:
    """The larger value in each lane; `b` where either is NaN."""
    return builder.select(compare(builder, dtype, ">", a, b), a, b)


@operation(2)
def minimum(builder: Any, dtype: Any, a: Any, b: Any) -> Any:
    """The smaller value in each lane; `b` where either is NaN."""
    return builder.select(compare(builder, dtype, "<", a, b), a, b)


@operation(1)
def floor(builder: Any, dtype: Any, a: Any) -> Any:
    return call_llvm(builder, "floor", a)


@operation(1, returns=lambda _: types.boolean)
def any_lane(builder: Any, dtype: Any, mask: Any) -> Any:
    bits = builder.bitcast(mask, ir.IntType(mask.type.count))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


@operation(1, returns=lambda vector: vector.dtype)
def sum_lanes(builder: Any, dtype: Any, a: Any) -> Any:
    """The sum of a vector of floats, added pairwise. Its width is a power of two."""
    while (half := a.type.count // 2) > 0:
        low, high = (shuffle(builder, a, a, list(range(first, first + half))) for first in (0, half))
        a = builder.fadd(low, high)
    return builder.extract_element(a, INT32(0))


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen` in the lanes where `mask` holds, and `otherwise` in the rest."""
    vectors = [side for side in (chosen, otherwise) if isinstance(side, VectorType)]
    vector = vectors[0] if vectors else VectorType(types.float64, mask.width)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sides = [as_vector(context, builder, values[k], signature.args[k], vector) for k in (1, 2)]
        return builder.select(values[0], *sides)

    return vector(mask, chosen, otherwise), generate


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, width: Any) -> Any:
    """A vector with the scalar `value` in every lane."""
    count = width_of(width)
    if count is None:
        return None
    vector = VectorType(types.unliteral(value), count)
    return vector(value, width), lambda context, builder, _, values: as_vector(
        context, builder, values[0], value, vector
    )


@intrinsic
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """The same lanes as another number type, such as `np.int64`."""
    target = VectorType(dtype.instance_type, vector.width)
    return target(vector, dtype), lambda context, builder, _, values: as_vector(
        context, builder, values[0], vector, target
    )


@intrinsic
def permute(_: Any, table: Any, indices: Any) -> Any:
    """`table[indices]` where the table is itself a vector. With AVX-512 it is one instruction."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = values[0]
        for lane in map(INT32, range(table.width)):
            index = builder.extract_element(values[1], lane)
            result = builder.insert_element(result, builder.extract_element(values[0], index), lane)
        return result

    return table(table, indices), generate


@intrinsic
def transpose(_: Any, rows: Any) -> Any:
    """Transpose a square, given as a tuple of vectors. Their width is a power of two."""
    size = len(rows)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lines = cgutils.unpack_tuple(builder, values[0], size)
        for span in (1 << level for level in range(size.bit_length() - 1)):
            low = [size + k - span if k & span else k for k in range(size)]
            orders = {0: low, span: [k + span for k in low]}
            lines = [shuffle(builder, lines[k & ~span], lines[k | span], orders[k & span]) for k in range(size)]
        return context.make_tuple(builder, rows, lines)

    return rows(rows), generate


@type_callable(operator.getitem)
def _type_lane(_: Any) -> Any:
    return lambda vector, lane: vector.dtype if isinstance(vector, VectorType) else None


@lower_builtin(operator.getitem, VectorType, types.Integer)
def _lane(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.extract_element(*values)


@type_callable(len)
def _type_width(_: Any) -> Any:
    return lambda vector: types.intp if isinstance(vector, VectorType) else None


@lower_builtin(len, VectorType)
def _width(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return context.get_constant(types.intp, signature.args[0].width)
