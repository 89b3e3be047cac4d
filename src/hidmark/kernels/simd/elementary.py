"""exp, log and their parts on vectors of float64, accurate to a few units in the last place."""

import math

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types

from hidmark.kernels.simd.vector import VectorType, call_llvm, operation

#: `exp` gives 0 below this (about 1e-152), so that products of its results are never subnormal, which is slow.
EXP_CUTOFF = -350.0
LN2 = math.log(2)
_LN2_PARTS = (0.6931471803691238, 1.9082149292705877e-10)
# Adding this rounds to an integer, and leaves it in the low bits.
_ROUNDER = 1.5 * 2**52
# The Taylor series of exp on |x| <= log(2) / 2, economised with Chebyshev polynomials from its third term on.
_EXP_SERIES = [
    1.0,
    1.0,
    0.5000000000000001,
    0.1666666666666667,
    0.04166666666662416,
    0.008333333333326141,
    0.0013888888917198588,
    0.00019841269874802173,
    2.4801521319879713e-05,
    2.755725542387987e-06,
    2.762007691609021e-07,
    2.5105207064628325e-08,
]


def _constant(like: Value, value: float) -> Value:
    return ir.Constant(like.type, [value] * like.type.count)


def _bits(builder: IRBuilder, x: Value) -> Value:
    return builder.bitcast(x, ir.VectorType(ir.IntType(64), x.type.count))


def _keep_if(builder: IRBuilder, x: Value, symbol: str, bound: float, value: Value, otherwise: float) -> Value:
    return builder.select(builder.fcmp_ordered(symbol, x, _constant(x, bound)), value, _constant(value, otherwise))


def _horner(builder: IRBuilder, x: Value, coefficients: list[float]) -> Value:
    total = _constant(x, coefficients[-1])
    for term in reversed(coefficients[:-1]):
        total = call_llvm(builder, "fmuladd", total, x, _constant(x, term))
    return total


def _polynomial(builder: IRBuilder, x: Value, coefficients: list[float]) -> Value:
    """Even and odd terms are summed apart, which halves the chain of dependent operations.

    A wide vector has chains enough of its own, and no registers to spare.
    """
    if x.type.count > 8:
        return _horner(builder, x, coefficients)
    square = builder.fmul(x, x)
    even, odd = (_horner(builder, square, coefficients[first::2]) for first in (0, 1))
    return call_llvm(builder, "fmuladd", odd, x, even)


def _remainder(builder: IRBuilder, x: Value, power: Value) -> Value:
    for part in _LN2_PARTS:
        x = call_llvm(builder, "fmuladd", power, _constant(x, -part), x)
    return x


def _exp_near_zero(builder: IRBuilder, x: Value) -> Value:
    return _polynomial(builder, x, _EXP_SERIES)


def _split(builder: IRBuilder, x: Value, lowest: float) -> tuple[Value, Value]:
    """Write a positive normal x as mantissa * 2**exponent, with the mantissa in [lowest, 2 * lowest)."""
    bits = _bits(builder, x)
    above = builder.sub(bits, _bits(builder, _constant(x, lowest)))
    exponent = builder.ashr(above, _constant(bits, 52))
    mantissa = builder.sub(bits, builder.shl(exponent, _constant(bits, 52)))
    rounder = _constant(x, _ROUNDER)
    as_float = builder.fsub(builder.bitcast(builder.add(exponent, _bits(builder, rounder)), x.type), rounder)
    return builder.bitcast(mantissa, x.type), as_float


def _pair(vector: VectorType) -> types.UniTuple:
    return types.UniTuple(vector, 2)


def _pack(builder: IRBuilder, first: Value, second: Value) -> Value:
    pair = ir.Constant(ir.ArrayType(first.type, 2), None)
    return builder.insert_value(builder.insert_value(pair, first, 0), second, 1)


@operation(1)
def exp(builder: IRBuilder, dtype: types.Type, x: Value) -> Value:
    """exp(x) for x <= 709. It is 0 for NaN and below EXP_CUTOFF."""
    shifted = call_llvm(builder, "fmuladd", x, _constant(x, 1 / LN2), _constant(x, _ROUNDER))
    power = builder.fsub(shifted, _constant(x, _ROUNDER))
    mantissa = _bits(builder, _exp_near_zero(builder, _remainder(builder, x, power)))
    scaled = builder.add(mantissa, builder.shl(_bits(builder, shifted), _constant(mantissa, 52)))
    return _keep_if(builder, x, ">", EXP_CUTOFF, builder.bitcast(scaled, x.type), 0.0)


@operation(1, returns=_pair)
def split_exp(builder: IRBuilder, dtype: types.Type, x: Value) -> Value:
    """exp(x) as (mantissa, exponent of two), for any x. The mantissa is near 1; for -inf the exponent is -inf."""
    power = call_llvm(builder, "rint", builder.fmul(x, _constant(x, 1 / LN2)))
    remainder = _remainder(builder, x, power)
    # Past 1e16 the remainder is rounding noise, and for -inf it is NaN.
    remainder = _keep_if(builder, call_llvm(builder, "fabs", remainder), "<", 1.0, remainder, 0.0)
    return _pack(builder, _exp_near_zero(builder, remainder), power)


@operation(1, returns=_pair)
def frexp(builder: IRBuilder, dtype: types.Type, x: Value) -> Value:
    """A positive normal x as (mantissa in [1, 2), exponent of two). Zero gives (1, -1023)."""
    return _pack(builder, *_split(builder, x, 1.0))


@operation(1)
def power_of_two(builder: IRBuilder, dtype: types.Type, k: Value) -> Value:
    """2**k for a whole k <= 1023. It is 0 for NaN and below -1022."""
    k = _keep_if(builder, k, ">", -1023.0, k, -1023.0)
    biased = _bits(builder, builder.fadd(k, _constant(k, _ROUNDER + 1023)))
    return builder.bitcast(builder.shl(biased, _constant(biased, 52)), k.type)


@operation(1)
def log(builder: IRBuilder, dtype: types.Type, x: Value) -> Value:
    """log(x) for a positive normal x. It is -inf for zero, negative numbers and NaN."""
    mantissa, exponent = _split(builder, x, math.sqrt(0.5))
    one = _constant(x, 1.0)
    ratio = builder.fdiv(builder.fsub(mantissa, one), builder.fadd(mantissa, one))
    series = _polynomial(builder, builder.fmul(ratio, ratio), [2 / (2 * k + 1) for k in range(11)])
    result = call_llvm(builder, "fmuladd", exponent, _constant(x, LN2), builder.fmul(ratio, series))
    return _keep_if(builder, x, ">", 0.0, result, -math.inf)
