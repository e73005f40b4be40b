"""Logarithms."""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import Decimal

from jitcore.ir import scalar
from jitcore.ir.dtypes import same_size
from jitcore.ir.expr import Expr
from jitcore.ir.scalar import equal, select
from jitcore.schedule.vecmath.tools import (
    LN2,
    PRECISE,
    bias_of,
    bits_of,
    by_type,
    fit,
    fma,
    mantissa_of,
    per_exponent,
    pieces,
    polynomial,
    series,
    upper_half,
    upper_third,
)

# The largest square of `f / (f + 2)`.
_REACH = 0.0295


def _normal_octaves(x: Expr) -> tuple[Expr, Expr]:
    dtype, mantissa = x.dtype, mantissa_of(x.dtype)
    one, root_half, shifter = (
        bits_of(scalar.constant(dtype, value)) for value in (1, 0.5**0.5, 2.0**mantissa)
    )
    bits = bits_of(x) + (one - root_half)
    k = scalar.bitcast(bits >> mantissa | shifter, dtype) - (2.0**mantissa + bias_of(dtype))
    return k, scalar.bitcast((bits & (1 << mantissa) - 1) + root_half, dtype) - 1


def octaves(x: Expr) -> tuple[Expr, Expr]:
    """`(k, f)` with `x == 2**k * (1 + f)`, and `1 + f` between sqrt(1/2) and sqrt(2)."""
    subnormal, mantissa = x < 2.0 ** (1 - bias_of(x.dtype)), mantissa_of(x.dtype)
    k, f = _normal_octaves(select(subnormal, x * 2.0**mantissa, x))
    return k - select(subnormal, scalar.constant(x.dtype, mantissa), 0), f


def _with_limits(x: Expr, result: Expr) -> Expr:
    special = select(equal(x, 0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, special)


def _logarithm(x: Expr, of_octaves: Callable[[Expr, Expr], Expr]) -> Expr:
    # One comparison finds all but positive normal numbers, since the exponent after infinity's is negative.
    step = 1 << mantissa_of(x.dtype)
    unusual = scalar.cast(bits_of(x) + step, same_size(x.dtype, "i")) < 2 * step
    return scalar.rarely(unusual, _with_limits(x, of_octaves(*octaves(x))), of_octaves(*_normal_octaves(x)))


def _atanh_tail(square: Decimal) -> Decimal:
    """`(2 atanh(s) - 2 s) / s**3`."""
    return series(lambda n: square * (2 * n + 1) / (2 * n + 3)) * 2 / 3


def _terms(f: Expr, rest: Expr | float) -> tuple[Expr, Expr]:
    """`(h, t)` with `log(1 + f) + rest == f - h + t`: 2 atanh(s), arranged to lead with `f` itself."""
    s, half_square = f / (f + 2), 0.5 * f * f
    tail = polynomial(s * s, fit(_atanh_tail, 0, _REACH, by_type(f, 2, 6), 1))
    return half_square, fma(s, fma(s * s, tail, half_square), rest)


def _natural(k: Expr, f: Expr, correction: Expr | None = None) -> Expr:
    head, tail = per_exponent(LN2, f.dtype)
    half_square, rest = _terms(f, k * tail if correction is None else fma(k, tail, correction))
    return fma(k, head, f - (half_square - rest))


def log(x: Expr) -> Expr:
    return _logarithm(x, _natural)


def log1p(x: Expr) -> Expr:
    # What the sum rounds away comes back as the next term of the logarithm's series.
    total = x + 1
    result = _natural(*_normal_octaves(total), (x - (total - 1)) / total)
    return select(equal(total, 1), x, _with_limits(total, result))


def _to_base(k: Expr, f: Expr, base: int) -> Expr:
    """Carries extra precision, so that a power of the base gives a whole number."""
    half_square, rest = _terms(f, 0)
    high = upper_half(f - half_square)
    low = f - high - half_square + rest
    head, tail = pieces(PRECISE.divide(1, PRECISE.ln(base)), mantissa_of(f.dtype) // 2)
    whole, fraction, small = k, high * head, fma(low, head, (low + high) * tail)
    if base != 2:
        head, tail = per_exponent(PRECISE.divide(LN2, PRECISE.ln(base)), f.dtype)
        whole, small = k * head, fma(k, tail, small)
    total = whole + fraction
    return total + (whole - total + fraction + small)


def log2(x: Expr) -> Expr:
    return _logarithm(x, lambda k, f: _to_base(k, f, 2))


def log10(x: Expr) -> Expr:
    return _logarithm(x, lambda k, f: _to_base(k, f, 10))


def _atanh_second_tail(square: Decimal) -> Decimal:
    return (_atanh_tail(square) - Decimal(2) / 3) / square


def extended_log(x: Expr) -> tuple[Expr, Expr]:
    """`log(x)` as a head of half the precision and a tail, which add as many bits as an exponent has."""
    (k, f), (head, tail) = octaves(x), per_exponent(LN2, x.dtype)
    inverse = 1 / (f + 2)
    s, f_high = f * inverse, upper_half(f)
    # The two leading terms of 2 atanh(s) are exact for a short `high`, but for the division by three.
    high = upper_third(s)
    low = fma(-high, f - f_high, fma(-high, f_high, fma(high, -2, f))) * inverse
    square, cube = s * s, high * high * high
    cubic = cube * (2 / 3)
    rest_of_cube = fma(low, fma(high, s + high, square), fma(cubic, -0.5, cube - cubic))
    series_tail = polynomial(square, fit(_atanh_second_tail, 0, _REACH, by_type(x, 2, 6), 2))
    small = fma(low, 2, fma(rest_of_cube, 2 / 3, fma(square * square * s, series_tail, k * tail)))
    whole = k * head
    total = upper_half(fma(high, 2, whole) + cubic + small)
    return _with_limits(x, total), fma(high, 2, whole - total) + cubic + small
