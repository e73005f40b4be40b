"""Exponentials, and the functions that are made of them."""

from __future__ import annotations

import itertools
import math
from decimal import Decimal

from jitcore.ir import scalar
from jitcore.ir.dtypes import FLOAT32, DType
from jitcore.ir.expr import Expr
from jitcore.schedule.vecmath.tools import (
    LN2,
    PI,
    at_least,
    at_most,
    bias_of,
    bits_of,
    fit,
    fma,
    mantissa_of,
    per_exponent,
    polynomial,
    series,
)


def _exp_tail(r: Decimal) -> Decimal:
    return series(r, lambda n: math.factorial(n + 2))


def _growth_terms(dtype: DType) -> list[float]:
    return fit(_exp_tail, -0.347, 0.347, 4 if dtype is FLOAT32 else 9)


def _growth(r: Expr) -> Expr:
    """`exp(r) - 1`, where `|r|` is at most half of ln 2."""
    return fma(r * r, polynomial(r, _growth_terms(r.dtype)), r)


def _reduce(x: Expr, offset: int) -> tuple[Expr, Expr]:
    """`(bits, p)` with `exp(x) == 2**n * (1 + p)`, where the low bits of `bits` hold `n + offset`."""
    # Adding a number with no fraction bits rounds to an integer, and leaves that in the low bits.
    shifter = 2.0 ** mantissa_of(x.dtype) + offset
    shifted = fma(x, 1 / math.log(2), shifter)
    n, (head, tail) = shifted - shifter, per_exponent(LN2, x.dtype)
    return bits_of(shifted), _growth(fma(n, -tail, fma(n, -head, x)))


def _clamped(x: Expr, doubling: float) -> Expr:
    """`x` held to just beyond where a function that doubles every `doubling` overflows and underflows."""
    bias = bias_of(x.dtype)
    return at_least(at_most(x, (bias + 2) * doubling), -(bias + mantissa_of(x.dtype) + 2) * doubling)


def _scaled(bits: Expr, p: Expr) -> Expr:
    # Two halves of the exponent reach both the subnormals and overflow, with one rounding.
    half = bits >> 1
    first, second = (scalar.bitcast(part << mantissa_of(p.dtype), p.dtype) for part in (half, bits - half))
    return fma(p, first, first) * second


def exp(x: Expr) -> Expr:
    return _scaled(*_reduce(_clamped(x, math.log(2)), 2 * bias_of(x.dtype)))


def exp2(x: Expr) -> Expr:
    x, shifter = _clamped(x, 1), 2.0 ** mantissa_of(x.dtype) + 2 * bias_of(x.dtype)
    shifted = x + shifter
    return _scaled(bits_of(shifted), _growth((x - (shifted - shifter)) * math.log(2)))


def expm1(x: Expr) -> Expr:
    mantissa, bias = mantissa_of(x.dtype), bias_of(x.dtype)
    # Half the result is computed, since the power of two may overflow where the result does not.
    bits, p = _reduce(
        at_least(at_most(x, (bias + 1.25) * math.log(2)), -(mantissa + 3) * math.log(2)), bias - 1
    )
    scale = scalar.bitcast(bits << mantissa, x.dtype)
    return scalar.select(abs(x) < 2.0 ** -(mantissa + 2), x, fma(scale, p, scale - 0.5) * 2)


def _unless_overflowing(operation: str, x: Expr, usual: Expr) -> Expr:
    return scalar.rarely(abs(x) > bias_of(x.dtype) * math.log(2), scalar.apply(operation, x), usual)


def sinh(x: Expr) -> Expr:
    grown = expm1(abs(x))
    return _unless_overflowing("sinh", x, scalar.apply("copysign", (grown + grown / (grown + 1)) * 0.5, x))


def cosh(x: Expr) -> Expr:
    grown = exp(abs(x))
    return _unless_overflowing("cosh", x, fma(grown, 0.5, 0.5 / grown))


def tanh(x: Expr) -> Expr:
    """`(exp(2 |x|) - 1) / (exp(2 |x|) + 1)`, with the doubling folded into the constants."""
    dtype, mantissa = x.dtype, mantissa_of(x.dtype)
    sign = bits_of(x) & 1 << dtype.bits - 1
    magnitude = at_most(scalar.bitcast(bits_of(x) ^ sign, dtype), (mantissa + 4) * math.log(2) / 2)
    shifter = 2.0**mantissa + bias_of(dtype)
    shifted = fma(magnitude, 2 / math.log(2), shifter)
    # One step of reduction is enough: its error grows with the exponent, but matters less twice as fast.
    r = fma(shifted - shifter, -math.log(2) / 2, magnitude)
    terms = [term * 2 ** (power + 1) for power, term in enumerate(_growth_terms(dtype))]
    scale = scalar.bitcast(bits_of(shifted) << mantissa, dtype)
    half_grown = fma(scale, fma(r * r, polynomial(r, terms), r), fma(scale, 0.5, -0.5))
    return scalar.bitcast(bits_of(half_grown / (half_grown + 1)) | sign, dtype)


def _erf_tail(square: Decimal) -> Decimal:
    """`erf(x) / x - 1`. The series' terms grow a long way before they fall, which the precision absorbs."""
    terms = itertools.accumulate(range(1, 250), lambda term, n: -term * square / n, initial=Decimal(1))
    return sum(term / (2 * n + 1) for n, term in enumerate(terms)) * 2 / PI.sqrt() - 1


def _scaled_erfc(t: Decimal) -> Decimal:
    """`erfc(x) * exp(x**2)`, at the `x` for which `t == (x - 2) / (x + 2)`. In `t` it is nearly a line."""
    x = 2 * (1 + t) / (1 - t)
    return (1 - x - x * _erf_tail(x * x)) * (x * x).exp()


def erf(x: Expr) -> Expr:
    # Beyond the limit, the result rounds to one.
    limit, near_degree, far_degree = (4, 6, 5) if x.dtype is FLOAT32 else (6, 11, 14)
    size = at_most(abs(x), limit)
    near = fma(size, polynomial(size * size, fit(_erf_tail, 0, 1, near_degree)), size)
    scaled = polynomial(
        (size - 2) / (size + 2), fit(_scaled_erfc, -1 / 3, (limit - 2) / (limit + 2), far_degree)
    )
    bits, p = _reduce(-size * size, bias_of(x.dtype))
    scale = scalar.bitcast(bits << mantissa_of(x.dtype), x.dtype)
    return scalar.apply("copysign", scalar.select(size < 1, near, fma(-scaled, fma(scale, p, scale), 1)), x)
