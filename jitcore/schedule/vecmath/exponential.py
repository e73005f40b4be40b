"""Exponentials."""

from __future__ import annotations

import math
from decimal import Decimal

from jitcore.ir import scalar
from jitcore.ir.expr import Expr
from jitcore.ir.scalar import select
from jitcore.schedule.vecmath.tools import (
    LN2,
    at_least,
    at_most,
    bias_of,
    bits_of,
    by_type,
    fit,
    fma,
    mantissa_of,
    per_exponent,
    polynomial,
    power_of_two,
    series,
    upper_half,
)


def _exp_tail(r: Decimal) -> Decimal:
    return series(lambda n: r / (n + 2)) / 2


def _growth(r: Expr, linear: Expr, rough: bool = False) -> Expr:
    """`exp(r) - 1 - r + linear`, where `|r|` is at most half of ln 2. A rough one is only good beside 1."""
    terms = fit(_exp_tail, -0.347, 0.347, by_type(r, 3 if rough else 4, 9), 2)
    return fma(r * r, polynomial(r, terms), linear)


def _doublings(x: Expr, offset: int) -> tuple[Expr, Expr]:
    """`(bits, n)` with `n` the integer nearest `x / ln 2`, and `n + offset` in the low bits of `bits`."""
    # Adding a number with no fraction bits rounds to an integer, and leaves that in the low bits.
    shifter = 2.0 ** mantissa_of(x.dtype) + offset
    shifted = fma(x, 1 / math.log(2), shifter)
    return bits_of(shifted), shifted - shifter


def exp_parts(x: Expr, offset: int, rough: bool = False) -> tuple[Expr, Expr]:
    """`(bits, p)` with `exp(x) == 2**n * (1 + p)`, where the low bits of `bits` hold `n + offset`."""
    (bits, n), (head, tail) = _doublings(x, offset), per_exponent(LN2, x.dtype)
    r = fma(n, -tail, fma(n, -head, x))
    return bits, _growth(r, r, rough)


def _clamped(x: Expr, doubling: float) -> Expr:
    """`x` held to just beyond where a function that doubles every `doubling` overflows and underflows."""
    bias = bias_of(x.dtype)
    return at_least(at_most(x, (bias + 2) * doubling), -(bias + mantissa_of(x.dtype) + 2) * doubling)


def _scaled(bits: Expr, p: Expr) -> Expr:
    # Two halves of the exponent reach both the subnormals and overflow, with one rounding.
    first, second = power_of_two(bits >> 1, p.dtype), power_of_two(bits - (bits >> 1), p.dtype)
    return fma(p, first, first) * second


def exp(x: Expr) -> Expr:
    return _scaled(*exp_parts(_clamped(x, math.log(2)), 2 * bias_of(x.dtype), rough=True))


def exp2(x: Expr) -> Expr:
    x, shifter = _clamped(x, 1), 2.0 ** mantissa_of(x.dtype) + 2 * bias_of(x.dtype)
    shifted = x + shifter
    r = (x - (shifted - shifter)) * math.log(2)
    return _scaled(bits_of(shifted), _growth(r, r))


def expm1(x: Expr) -> Expr:
    mantissa, bias = mantissa_of(x.dtype), bias_of(x.dtype)
    # Half the result is computed, since the power of two may overflow where the result does not.
    bits, p = exp_parts(
        at_least(at_most(x, (bias + 1.25) * math.log(2)), -(mantissa + 3) * math.log(2)), bias - 1
    )
    scale = power_of_two(bits, x.dtype)
    return select(abs(x) < 2.0 ** -(mantissa + 2), x, fma(scale, p, scale - 0.5) * 2)


def exp_of_product(x: Expr, high: Expr, low: Expr) -> Expr:
    """`exp(x * (high + low))`, where `high` has half the precision. A result that a float holds is exact."""
    product, x_high = x * high, upper_half(x)
    clamped = _clamped(product, math.log(2))
    inside = scalar.equal(clamped, product)
    large = select(inside, x_high * high, clamped)
    small = select(inside, fma(x, low, (x - x_high) * high), 0)
    (bits, n), (head, tail) = _doublings(large + small, 2 * bias_of(x.dtype)), per_exponent(LN2, x.dtype)
    r_high, r_low = fma(n, -head, large), fma(n, -tail, small)
    return _scaled(bits, r_high + _growth(r_high + r_low, r_low))
