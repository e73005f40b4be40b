"""Sines, cosines and tangents."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction

from jitcore.ir import scalar
from jitcore.ir.dtypes import FLOAT32, FLOAT64, same_size
from jitcore.ir.expr import Expr
from jitcore.ir.scalar import select
from jitcore.schedule.vecmath.tools import (
    PI,
    bits_of,
    by_type,
    fit,
    fma,
    mantissa_of,
    pieces,
    polynomial,
    series,
)

# The largest square of a reduced angle.
_REACH = 0.618


def _reduce(x: Expr) -> tuple[Expr, Expr]:
    """`(bits, r)` with `|x| == n * pi / 2 + r`, and `n` in the low bits of `bits`, unless `_is_far(x)`."""
    shifter = 2.0 ** mantissa_of(x.dtype)
    shifted, r = fma(abs(x), 2 / math.pi, shifter), abs(x)
    # A float may lie so near a multiple that the subtraction cancels more than its own precision.
    for piece in pieces(Fraction(PI) / 2, by_type(x, 12, 30), 4):
        r = fma(shifted - shifter, -piece, r)
    return bits_of(shifted), r


def _is_far(x: Expr) -> Expr:
    """Whether `n` may have too many bits for its products with the pieces to be exact."""
    return abs(x) > 1.5 * (1 << by_type(x, 12, 23))


def _reduce_far(x: Expr) -> tuple[Expr, Expr]:
    """Like `_reduce`, for any float32: in float64 its product with each piece of a turn is exact."""
    turns = [scalar.cast(abs(x), FLOAT64) * piece for piece in pieces(1 / (2 * Fraction(PI)), 29, 6)]
    fractions = [turn - scalar.apply("rint", turn) for turn in turns[:-1]] + turns[-1:]
    n = scalar.apply("rint", functools.reduce(operator.add, fractions) * 4)
    r = functools.reduce(operator.add, fractions, n * -0.25) * math.tau
    return bits_of(scalar.cast(n, FLOAT32) + 1.5 * 2**23), scalar.cast(r, FLOAT32)


def _sine_tail(square: Decimal) -> Decimal:
    return -series(lambda n: -square / ((2 * n + 2) * (2 * n + 3))) / 6


def _cosine_tail(square: Decimal) -> Decimal:
    return -series(lambda n: -square / ((2 * n + 1) * (2 * n + 2))) / 2


def _sine(bits: Expr, r: Expr) -> Expr:
    """`sin(n * pi / 2 + r)`, where the low bits of `bits` hold `n`."""
    square = r * r
    sine = fma(r * square, polynomial(square, fit(_sine_tail, 0, _REACH, by_type(r, 2, 5), 1)), r)
    first, *others = fit(_cosine_tail, 0, _REACH, by_type(r, 3, 6), 1)
    cosine = fma(square, fma(square, polynomial(square, others), first), 1)
    return _flipped(select(_is_odd(bits), cosine, sine), bits << r.dtype.bits - 2)


def _is_odd(bits: Expr) -> Expr:
    return scalar.cast(bits << bits.dtype.bits - 1, same_size(bits.dtype, "i")) < 0


def _flipped(value: Expr, flip: Expr) -> Expr:
    """`value`, negated where the top bit of `flip` is set."""
    return scalar.bitcast(bits_of(value) ^ flip & 1 << value.dtype.bits - 1, value.dtype)


def _periodic(operation: str, x: Expr, of_reduced: Callable[[Expr, Expr], Expr]) -> Expr:
    far = of_reduced(*_reduce_far(x)) if x.dtype is FLOAT32 else scalar.apply(operation, x)
    return scalar.rarely(_is_far(x), far, of_reduced(*_reduce(x)))


def sin(x: Expr) -> Expr:
    return _periodic("sin", x, lambda bits, r: _flipped(_sine(bits, r), bits_of(x)))


def cos(x: Expr) -> Expr:
    return _periodic("cos", x, lambda bits, r: _sine(bits + 1, r))


def _cotangent_tail(square: Decimal) -> Decimal:
    """`(r cot(r) - 1) / r**2`."""
    sine_tail = _sine_tail(square)
    return (_cosine_tail(square) - sine_tail) / (1 + square * sine_tail)


def _tangent(bits: Expr, r: Expr) -> Expr:
    """`tan(n * pi / 2 + r)`. One polynomial gives `r cot(r)`, and a quarter turn only swaps the quotient."""
    first, *others = fit(_cotangent_tail, 0, _REACH, by_type(r, 3, 8), 1)
    ratio = fma(r * r, fma(r * r, polynomial(r * r, others), first), 1)
    return select(_is_odd(bits), -ratio, r) / select(_is_odd(bits), r, ratio)


def tan(x: Expr) -> Expr:
    return _periodic("tan", x, lambda bits, r: _flipped(_tangent(bits, r), bits_of(x)))
