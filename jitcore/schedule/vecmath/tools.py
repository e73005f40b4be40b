"""Polynomials and constants, derived in high precision when first needed, and the layout of floats."""

from __future__ import annotations

import decimal
import functools
import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction

import numpy as np

from jitcore.ir import scalar
from jitcore.ir.dtypes import DType, same_size
from jitcore.ir.expr import Expr, Operand

PRECISE = decimal.Context(prec=70)
PI = Decimal("3.141592653589793238462643383279502884197169399375105820974944592307816")
LN2 = PRECISE.ln(2)


def fma(a: Operand, b: Operand, c: Operand) -> Expr:
    return scalar.apply("multiply_add", a, b, c)


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    result = scalar.constant(x.dtype, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def series(x: Decimal, denominator: Callable[[int], int]) -> Decimal:
    """The sum of `x**n / denominator(n)`, for a series that converges within forty terms."""
    return functools.reduce(
        lambda rest, n: rest * x + Decimal(1) / denominator(n), range(40, -1, -1), Decimal(0)
    )


@functools.cache
def fit(function: Callable[[Decimal], Decimal], low: float, high: float, degree: int) -> list[float]:
    """The coefficients of a near-minimax polynomial: the one that meets `function` at Chebyshev's nodes."""
    angles = [math.pi * (number + 0.5) / (degree + 1) for number in range(degree + 1)]
    with decimal.localcontext(PRECISE):
        nodes = [Decimal((low + high + (high - low) * math.cos(angle)) / 2) for angle in angles]
        column, differences = list(map(function, nodes)), []
        for gap in range(1, len(nodes) + 1):
            differences.append(column[0])
            column = [
                (column[i + 1] - column[i]) / (nodes[i + gap] - nodes[i]) for i in range(len(column) - 1)
            ]
        # Newton's form, multiplied out from the inside.
        result: list[Decimal] = []
        for node, difference in zip(nodes[::-1], differences[::-1], strict=True):
            result = [a - node * b for a, b in zip([difference, *result], [*result, Decimal(0)], strict=True)]
    return list(map(float, result))


def pieces(number: Decimal | Fraction, bits: int, count: int = 2) -> list[float]:
    """Floats that add up to `number`. All but the last have only `bits` bits, which keeps products exact."""
    rest, result = Fraction(number), []
    for _ in range(count - 1):
        unit = Fraction(2) ** (math.frexp(rest)[1] - bits)
        result.append(float(round(rest / unit) * unit))
        rest -= Fraction(result[-1])
    return [*result, float(rest)]


def mantissa_of(dtype: DType) -> int:
    return int(np.finfo(dtype.numpy).nmant)


def bias_of(dtype: DType) -> int:
    return int(np.finfo(dtype.numpy).maxexp) - 1


def per_exponent(number: Decimal, dtype: DType) -> list[float]:
    """`number` as a head short enough that its product with any exponent is exact, and a tail."""
    return pieces(number, mantissa_of(dtype) - bias_of(dtype).bit_length() - 1)


def bits_of(x: Expr) -> Expr:
    return scalar.bitcast(x, same_size(x.dtype, "u"))


def upper_half(x: Expr) -> Expr:
    """`x` cut to half its precision, so that a product of two such numbers is exact."""
    return scalar.bitcast(bits_of(x) & -1 << mantissa_of(x.dtype) // 2 + 1, x.dtype)


def at_most(x: Expr, limit: float) -> Expr:
    return scalar.select(x > limit, limit, x)


def at_least(x: Expr, limit: float) -> Expr:
    return scalar.select(x < limit, limit, x)
