"""Arithmetic ufuncs. Integers wrap and never trap."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitcore.ir import index, scalar
from jitcore.ir.dtypes import BOOL, DType, same_size
from jitcore.ir.expr import Const, Expr
from jitcore.ir.scalar import apply, equal, not_equal, select
from jitcore.ops import complex_math
from jitcore.ops.complex_math import has_nan, partwise, precedes
from jitcore.ops.ufunc import Ufunc, ufunc, widened
from jitcore.tracing import primitives
from jitcore.tracing.array import Array


@ufunc(np.add, partwise(operator.add), builtin="ADD", options_table="AddOptions")
def add(x: Expr, y: Expr) -> Expr:
    return x | y if x.dtype is BOOL else x + y


@ufunc(np.multiply, complex_math.multiply, builtin="MUL", options_table="MulOptions")
def multiply(x: Expr, y: Expr) -> Expr:
    return x & y if x.dtype is BOOL else x * y


subtract = Ufunc(np.subtract, partwise(operator.sub), builtin="SUB", options_table="SubOptions")
divide = Ufunc(np.divide, operator.truediv, complex_math.divide, builtin="DIV", options_table="DivOptions")
negative = Ufunc(np.negative, partwise(operator.neg), builtin="NEG", options_table="NegOptions")
positive = Ufunc(np.positive, lambda x: x)
conjugate = Ufunc(np.conjugate, lambda x: x, complex_math.conjugate)
square = Ufunc(np.square, lambda x: multiply.element(x, x), builtin="SQUARE", options_table="SquareOptions")
fabs = Ufunc(np.fabs, abs)


@ufunc(np.absolute, complex_math.magnitude, builtin="ABS", options_table="AbsOptions")
def absolute(x: Expr) -> Expr:
    return x if x.dtype.kind in "bu" else abs(x)


@ufunc(np.sign, complex_math.sign)
def sign(x: Expr) -> Expr:
    return select(x > 0, 1, select(x < 0, -1, select(equal(x, 0), 0, x)))


@ufunc(np.heaviside)
def heaviside(x: Expr, at_zero: Expr) -> Expr:
    return select(x > 0, 1, select(x < 0, 0, select(equal(x, 0), at_zero, x)))


@ufunc(np.reciprocal, complex_math.reciprocal)
def reciprocal(x: Expr) -> Expr:
    if x.dtype.is_float:
        return 1 / x
    # NumPy converts an infinity here, with a result that depends on the processor.
    with np.errstate(all="ignore"):
        of_zero = int(np.reciprocal(x.dtype.numpy.type(0)))
    return select(equal(x, 0), of_zero, select(equal(absolute.element(x), 1), x, 0))


# Extremes


@ufunc(
    np.maximum,
    lambda z, w: select(has_nan(z) | precedes(w, z, or_equal=True), z, w),
    builtin="MAXIMUM",
    options_table="MaximumMinimumOptions",
)
def maximum(x: Expr, y: Expr) -> Expr:
    return x | y if x.dtype is BOOL else apply("maximum", x, y)


@ufunc(
    np.minimum,
    lambda z, w: select(has_nan(z) | precedes(z, w, or_equal=True), z, w),
    builtin="MINIMUM",
    options_table="MaximumMinimumOptions",
)
def minimum(x: Expr, y: Expr) -> Expr:
    return x & y if x.dtype is BOOL else apply("minimum", x, y)


@ufunc(np.fmax, lambda z, w: select(has_nan(w) | precedes(w, z, or_equal=True), z, w))
def fmax(x: Expr, y: Expr) -> Any:
    return select((x > y) | scalar.is_nan(y), x, y) if x.dtype.is_float else maximum.element(x, y)


@ufunc(np.fmin, lambda z, w: select(has_nan(w) | precedes(z, w, or_equal=True), z, w))
def fmin(x: Expr, y: Expr) -> Any:
    return select((x < y) | scalar.is_nan(y), x, y) if x.dtype.is_float else minimum.element(x, y)


# Division with remainder


def truncated_division(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    """C's quotient and remainder of integers, except that dividing by zero gives zeros."""
    by_zero = equal(y, 0)
    by_minus_one = equal(y, -1) if y.dtype.kind == "i" else scalar.truth(False)
    divisor = select(by_zero | by_minus_one, 1, y)
    quotient = select(by_zero, 0, select(by_minus_one, -x, apply("quotient", x, divisor)))
    return quotient, apply("remainder", x, divisor)


def _integer_division(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    if isinstance(y, Const) and y.value > 0 and y.value.bit_count() == 1:
        return x >> y.value.bit_length() - 1, x & y - 1
    quotient, rest = truncated_division(x, y)
    if x.dtype.kind == "u":
        return quotient, rest
    overshot = rest < 0 if index.interval(y)[0] >= 0 else not_equal(rest, 0) & ((rest ^ y) < 0)
    return quotient - scalar.cast(overshot, x.dtype), select(overshot, rest + y, rest)


def _float_division(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    rest = apply("fmod", x, y)
    overshot = not_equal(rest, 0) & ((y < 0) ^ (rest < 0))
    # The dividend less its exact remainder is a multiple of the divisor, up to rounding.
    nearly = (x - rest) / y - scalar.cast(overshot, x.dtype)
    below = apply("floor", nearly)
    quotient = select(
        equal(nearly, 0), apply("copysign", 0, x / y), select(nearly - below > 0.5, below + 1, below)
    )
    rest = select(equal(rest, 0), apply("copysign", 0, y), select(overshot, rest + y, rest))
    return select(equal(y, 0), x / y, quotient), rest


@ufunc(np.divmod)
def floor_division(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    return _float_division(x, y) if x.dtype.is_float else _integer_division(x, y)


@ufunc(np.floor_divide, builtin="FLOOR_DIV", options_table="FloorDivOptions")
def floor_divide(x: Expr, y: Expr) -> Any:
    return floor_division.element(x, y)[0]


@ufunc(np.remainder, builtin="FLOOR_MOD", options_table="FloorModOptions")
def remainder(x: Expr, y: Expr) -> Any:
    return floor_division.element(x, y)[1]


@ufunc(np.fmod)
def fmod(x: Expr, y: Expr) -> Expr:
    return apply("fmod", x, y) if x.dtype.is_float else truncated_division(x, y)[1]


# Powers


def _repeated_product(x: Expr, count: int) -> Expr:
    result = x if count else scalar.constant(x.dtype, 1)
    for bit in bin(count)[3:]:
        result = result * result * x if bit == "1" else result * result
    return result


def real_power(x: Expr, y: Expr) -> Expr:
    """C's `pow`. Small constant exponents take few enough roundings to stay inside its allowance."""
    if not isinstance(y, Const) or not (-4 <= y.value <= 8 and (2 * y.value).is_integer()):
        return apply("pow", x, y)
    count, has_root = divmod(int(2 * abs(y.value)), 2)
    if not has_root:
        return _repeated_product(1 / x if y.value < 0 else x, count)
    # Unlike a square root, a power takes negative zero and negative infinity for positive.
    x = select(equal(x, -math.inf), math.inf, x + 0.0)
    if y.value == -0.5:
        return 1 / apply("sqrt", x)
    x = 1 / x if y.value < 0 else x
    return _repeated_product(x, count) * apply("sqrt", x) if count else apply("sqrt", x)


def integer_power(x: Expr, y: Expr) -> Expr:
    """`x ** y` with wrapping, where `y` is not negative."""
    if isinstance(y, Const):
        return _repeated_product(x, max(y.value, 0))
    width = x.dtype.bits
    if isinstance(x, Const) and x.value == 2:
        return select(y < width, 1 << (y & width - 1), 0)
    result, steps = scalar.constant(x.dtype, 1), min(width // 2, index.interval(y)[1].bit_length())
    for bit in range(steps):
        result, x = result * select(not_equal(y & 1 << bit, 0), x, 1), x * x
    # An even base has reached zero by now. An odd one is 1 + t with t * t == 0, whose powers are linear.
    rest = scalar.cast(scalar.cast(y, same_size(y.dtype, "u")) >> steps, y.dtype)
    return select(equal(rest, 0), result, select(equal(x, 0), 0, result * (1 + rest * (x - 1))))


def _require_natural_exponent(base: Array, exponent: Array, where: Any) -> None:
    if exponent.element_type.kind == "i":
        # An exponent is only looked at where there is an element to raise.
        some = index.product(base.extents) > 0
        allowed = primitives.elementwise(
            lambda y, used: (y >= 0) | ~(scalar.cast(used, BOOL) & scalar.truth(some)), exponent, where
        )
        primitives.check(allowed, ValueError, "Integers to negative integer powers are not allowed.")


class _Power(Ufunc):
    """NumPy raises an array to a scalar half by `sqrt`, which differs at negative zero and infinity."""

    def over_arrays(self, operands: Sequence[Array], results: Sequence[DType]) -> tuple[Array, ...]:
        def element(x: Expr, y: Expr) -> Expr:
            x, y = widened(x), widened(y)
            if isinstance(y, Const):
                return apply("sqrt", x) if y.value == 0.5 else real_power(x, y)
            root = select(equal(x, 0), x, math.nan)
            return select(equal(y, 0.5) & (x <= 0), root, real_power(x, y))

        if results[0].is_float and operands[0].ndim and not operands[1].ndim:
            return (primitives.elementwise(lambda x, y: scalar.cast(element(x, y), results[0]), *operands),)
        return super().over_arrays(operands, results)


power = _Power(
    np.power,
    lambda x, y: integer_power(x, y) if x.dtype.is_integer else real_power(x, y),
    complex_math.power,
    validate=_require_natural_exponent,
    builtin="POW",
    options_table="PowOptions",
)
float_power = Ufunc(np.float_power, real_power, complex_math.power)
sqrt = Ufunc(np.sqrt, lambda x: apply("sqrt", x), complex_math.sqrt, builtin="SQRT")
