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
from jitcore.ir.dtypes import FLOAT32, DType, same_size
from jitcore.ir.expr import Expr, Operand

PRECISE = decimal.Context(prec=38)
PI = Decimal("3.141592653589793238462643383279502884197169399375105820974944592307816")
LN2 = PRECISE.ln(2)


def fma(a: Operand, b: Operand, c: Operand) -> Expr:
    return scalar.apply("multiply_add", a, b, c)


def polynomial(x: Expr, coefficients: Sequence[Expr | float]) -> Expr:
    """By Estrin's scheme, since a processor runs out of other work while it waits on a long chain."""
    terms = [item if isinstance(item, Expr) else scalar.constant(x.dtype, item) for item in coefficients]
    if len(terms) <= 3:
        return functools.reduce(lambda rest, term: fma(rest, x, term), reversed(terms))
    return polynomial(x * x, [polynomial(x, terms[start : start + 2]) for start in range(0, len(terms), 2)])


def series(ratio: Callable[[int], Decimal]) -> Decimal:
    """`1 + ratio(1) + ratio(1) * ratio(2) + ...`, until the terms no longer count."""
    total, term, n = Decimal(1), ratio(1), 1
    while total + term != total:
        total, term, n = total + term, term * ratio(n + 1), n + 1
    return total


@functools.cache
def fit(
    function: Callable[[Decimal], Decimal], low: float, high: float, degree: int, power: int = 0
) -> list[float]:
    """The coefficients of a near-minimax polynomial: the one that meets `function` at Chebyshev's nodes.

    One that will be multiplied by `x**power` is right at zero anyway, so it leaves out the nodes there.
    """
    count = degree + 1 + power
    points = [(low + high + (high - low) * math.cos(math.pi * (n + 0.5) / count)) / 2 for n in range(count)]
    with decimal.localcontext(PRECISE):
        nodes = [Decimal(point) for point in sorted(points, key=abs)[power:]]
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


def by_type(x: Expr, single: int, double: int) -> int:
    return single if x.dtype is FLOAT32 else double


def mantissa_of(dtype: DType) -> int:
    return int(np.finfo(dtype.numpy).nmant)


def bias_of(dtype: DType) -> int:
    return int(np.finfo(dtype.numpy).maxexp) - 1


def per_exponent(number: Decimal, dtype: DType) -> list[float]:
    """`number` as a head short enough that its product with any exponent is exact, and a tail."""
    return pieces(number, mantissa_of(dtype) - bias_of(dtype).bit_length() - 1)


def bits_of(x: Expr) -> Expr:
    return scalar.bitcast(x, same_size(x.dtype, "u"))


def power_of_two(bits: Expr, dtype: DType) -> Expr:
    """The float whose biased exponent is in the low bits of `bits`."""
    return scalar.bitcast(bits << mantissa_of(dtype), dtype)


def upper_half(x: Expr) -> Expr:
    """`x` cut to half its precision, so that a product of two such numbers is exact."""
    return scalar.bitcast(bits_of(x) & -1 << mantissa_of(x.dtype) // 2 + 1, x.dtype)


def upper_third(x: Expr) -> Expr:
    """`x` rounded to a third of its precision, so that its cube is exact."""
    dropped = mantissa_of(x.dtype) + 1 - (mantissa_of(x.dtype) + 1) // 3
    return scalar.bitcast(bits_of(x) + (1 << dropped - 1) & -1 << dropped, x.dtype)


def with_sign_of(x: Expr, size: Expr) -> Expr:
    """`copysign` for a `size` that is known not to be negative, which saves clearing its sign."""
    return scalar.bitcast(bits_of(size) | bits_of(x) & 1 << x.dtype.bits - 1, x.dtype)


def at_most(x: Expr, limit: float) -> Expr:
    return scalar.select(x > limit, limit, x)


def at_least(x: Expr, limit: float) -> Expr:
    return scalar.select(x < limit, limit, x)
