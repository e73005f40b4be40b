"""Hyperbolic functions and their inverses."""

from __future__ import annotations

import math
from decimal import Decimal

from jitcore.ir import scalar
from jitcore.ir.expr import Expr
from jitcore.ir.scalar import select
from jitcore.schedule.vecmath.exponential import exp_parts
from jitcore.schedule.vecmath.logarithm import log1p
from jitcore.schedule.vecmath.tools import (
    at_most,
    bias_of,
    bits_of,
    by_type,
    fit,
    fma,
    mantissa_of,
    polynomial,
    power_of_two,
    series,
    with_sign_of,
)


def _quarter_exp(x: Expr) -> tuple[Expr, Expr]:
    """`(scale, p)` with `exp(|x|) / 4 == scale * (1 + p)`, which is finite until after twice it overflows."""
    bias = bias_of(x.dtype)
    bits, p = exp_parts(at_most(abs(x), (bias + 2.25) * math.log(2)), bias - 2)
    return power_of_two(bits, x.dtype), p


def sinh(x: Expr) -> Expr:
    scale, p = _quarter_exp(x)
    grown = fma(scale, p, scale - 0.25)
    size = fma(grown / (grown + 0.25), 0.5, grown + grown)
    return select(abs(x) < 2.0 ** -mantissa_of(x.dtype), x, with_sign_of(x, size))


def cosh(x: Expr) -> Expr:
    scale, p = _quarter_exp(x)
    grown = fma(scale, p, scale)
    return fma(grown, 2, 0.125 / grown)


def _coth_tail(square: Decimal) -> Decimal:
    """`(r coth(r) - 1) / r**2`."""
    cosine = series(lambda n: square / (2 * n * (2 * n - 1)))
    return (cosine / series(lambda n: square / (2 * n * (2 * n + 1))) - 1) / square


def tanh(x: Expr) -> Expr:
    """With `|x| == n ln(2) / 2 + r` and `c == r coth(r)`, `exp(2 |x|)` is `2**n (c + r) / (c - r)`.

    That quotient joins the one that makes `tanh` of it, and `c` has half the terms of an exponential.
    """
    dtype, mantissa = x.dtype, mantissa_of(x.dtype)
    size, shifter = at_most(abs(x), (mantissa + 4) * math.log(2) / 2), 2.0**mantissa + bias_of(dtype) - 1
    shifted = fma(size, 2 / math.log(2), shifter)
    # One step of reduction is enough: its error grows with the exponent, but matters less twice as fast.
    r = fma(shifted - shifter, -math.log(2) / 2, size)
    excess = fma(r * r, polynomial(r * r, fit(_coth_tail, 0, 0.0301, by_type(x, 1, 4), 1)), r)
    below = power_of_two(bits_of(shifted), dtype) - 0.5
    # The divisor is the dividend plus `c - r`, so that rounding cannot take the quotient past one.
    dividend = below + fma(below, excess, r)
    return with_sign_of(x, dividend / (dividend + (fma(r, -2, 1) + excess)))


def _area(size: Expr, excess: Expr) -> Expr:
    """`log1p(excess)`, or `log(2 * size)` where that is the same and `excess` may have overflowed."""
    huge = size > 2.0 ** mantissa_of(size.dtype)
    return log1p(select(huge, size, excess)) + select(huge, scalar.constant(size.dtype, math.log(2)), 0)


def asinh(x: Expr) -> Expr:
    return with_sign_of(x, _area(abs(x), abs(x) + x * x / (1 + scalar.apply("sqrt", fma(x, x, 1)))))


def acosh(x: Expr) -> Expr:
    above = select(x < 1, math.nan, x - 1)
    return _area(x, above + scalar.apply("sqrt", fma(above, above, above + above)))


def atanh(x: Expr) -> Expr:
    return with_sign_of(x, 0.5 * log1p((abs(x) + abs(x)) / (1 - abs(x))))
