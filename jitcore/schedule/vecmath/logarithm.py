"""Logarithms and powers."""

from __future__ import annotations

import math
from decimal import Decimal

import numpy as np

from jitcore.ir import scalar
from jitcore.ir.dtypes import FLOAT32, FLOAT64
from jitcore.ir.expr import Expr
from jitcore.ir.scalar import equal, select
from jitcore.schedule.vecmath.exponential import exp2
from jitcore.schedule.vecmath.tools import (
    LN2,
    PRECISE,
    bias_of,
    bits_of,
    fit,
    fma,
    mantissa_of,
    per_exponent,
    pieces,
    polynomial,
    series,
    upper_half,
)


def _reduce(x: Expr) -> tuple[Expr, Expr]:
    """`(k, f)` with `x == 2**k * (1 + f)`, and `1 + f` between sqrt(1/2) and sqrt(2)."""
    dtype, mantissa = x.dtype, mantissa_of(x.dtype)
    subnormal = x < float(np.finfo(dtype.numpy).tiny)
    one, root_half, shifter = (
        bits_of(scalar.constant(dtype, value)) for value in (1, 0.5**0.5, 2.0**mantissa)
    )
    bits = bits_of(select(subnormal, x * 2.0**mantissa, x)) + (one - root_half)
    zero = scalar.constant(dtype, 2.0**mantissa + bias_of(dtype))
    k = scalar.bitcast(bits >> mantissa | shifter, dtype) - select(subnormal, zero + mantissa, zero)
    return k, scalar.bitcast((bits & (1 << mantissa) - 1) + root_half, dtype) - 1


def _atanh_tail(square: Decimal) -> Decimal:
    return 2 * series(square, lambda n: 2 * n + 3)


def _terms(f: Expr, rest: Expr | float) -> tuple[Expr, Expr]:
    """`(h, t)` with `log(1 + f) + rest == f - h + t`: 2 atanh(s), arranged to lead with `f` itself."""
    s, half_square = f / (f + 2), 0.5 * f * f
    tail = polynomial(s * s, fit(_atanh_tail, 0, 0.0295, 2 if f.dtype is FLOAT32 else 6))
    return half_square, fma(s, fma(s * s, tail, half_square), rest)


def _with_limits(x: Expr, result: Expr) -> Expr:
    special = select(equal(x, 0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, special)


def _natural(x: Expr, correction: Expr | None = None) -> Expr:
    (k, f), (head, tail) = _reduce(x), per_exponent(LN2, x.dtype)
    half_square, rest = _terms(f, k * tail if correction is None else fma(k, tail, correction))
    return _with_limits(x, fma(k, head, f - (half_square - rest)))


def log(x: Expr) -> Expr:
    return _natural(x)


def log1p(x: Expr) -> Expr:
    # What the sum rounds away comes back as the next term of the logarithm's series.
    total = x + 1
    return select(equal(total, 1), x, _natural(total, (x - (total - 1)) / total))


def _to_base(x: Expr, base: int) -> Expr:
    """Carries extra precision, so that a power of the base gives a whole number."""
    k, f = _reduce(x)
    half_square, rest = _terms(f, 0)
    high = upper_half(f - half_square)
    low = f - high - half_square + rest
    head, tail = pieces(PRECISE.divide(1, PRECISE.ln(base)), mantissa_of(x.dtype) // 2)
    octaves, fraction, small = k, high * head, fma(low, head, (low + high) * tail)
    if base != 2:
        head, tail = per_exponent(PRECISE.divide(LN2, PRECISE.ln(base)), x.dtype)
        octaves, small = k * head, fma(k, tail, small)
    total = octaves + fraction
    return _with_limits(x, total + (octaves - total + fraction + small))


def log2(x: Expr) -> Expr:
    return _to_base(x, 2)


def log10(x: Expr) -> Expr:
    return _to_base(x, 10)


def power(x: Expr, y: Expr) -> Expr:
    """The exponential magnifies the logarithm's error, so only float32 is done here, in float64."""
    if x.dtype is not FLOAT32:
        # NumPy, too, looks out for these exponents when it only learns them at run time.
        is_easy = equal(y, 2) | (equal(y, 0.5) & (x > 0))
        return scalar.rarely(
            ~is_easy, scalar.apply("pow", x, y), select(equal(y, 2), x * x, scalar.apply("sqrt", x))
        )
    k, f = _reduce(abs(x))
    wide = scalar.cast(f, FLOAT64)
    s = wide / (wide + 2)
    natural = s * fma(s * s, polynomial(s * s, fit(_atanh_tail, 0, 0.0295, 3)), 2)
    octaves = fma(natural, 1 / math.log(2), scalar.cast(_with_limits(abs(x), k), FLOAT64))
    size = scalar.cast(exp2(octaves * scalar.cast(y, FLOAT64)), FLOAT32)
    size = select(equal(y, 0) | equal(x, 1) | (equal(x, -1) & equal(y, y)), 1, size)
    whole = equal(scalar.apply("floor", y), y)
    odd = whole & (scalar.apply("floor", y * 0.5) < y * 0.5)
    return select(
        (x < 0) & (x > -math.inf) & ~whole, math.nan, select(odd, scalar.apply("copysign", size, x), size)
    )
