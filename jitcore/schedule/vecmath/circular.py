"""Sines, cosines, tangents and arctangents."""

from __future__ import annotations

import math
from decimal import Decimal
from fractions import Fraction

from jitcore.ir import scalar
from jitcore.ir.dtypes import FLOAT32, FLOAT64, same_size
from jitcore.ir.expr import Expr
from jitcore.ir.scalar import select
from jitcore.schedule.vecmath.tools import PI, bits_of, fit, fma, mantissa_of, pieces, polynomial, series


def _sine_tail(square: Decimal) -> Decimal:
    return -series(-square, lambda n: math.factorial(2 * n + 3))


def _cosine_tail(square: Decimal) -> Decimal:
    return series(-square, lambda n: math.factorial(2 * n + 4))


def _quarter_turns(x: Expr) -> tuple[Expr, Expr, Expr]:
    """`(bits, sin(r), cos(r))` with `|x| == n * pi / 2 + r`, where the low bits of `bits` hold `n`."""
    is_single, shifter = x.dtype is FLOAT32, 2.0 ** mantissa_of(x.dtype)
    shifted = fma(abs(x), 2 / math.pi, shifter)
    # A float may lie so near a multiple that the subtraction cancels more than its own precision.
    n, r = scalar.cast(shifted - shifter, FLOAT64), scalar.cast(abs(x), FLOAT64)
    for piece in pieces(Fraction(PI) / 2, 30, 2 if is_single else 4):
        r = fma(n, -piece, r)
    r = scalar.cast(r, x.dtype)
    square = r * r
    sine = fma(
        r * square,
        polynomial(square, fit(_sine_tail, 0, 0.65 if is_single else 0.617, 2 if is_single else 5)),
        r,
    )
    tail = polynomial(square, fit(_cosine_tail, 0, 0.65 if is_single else 0.617, 2 if is_single else 5))
    return bits_of(shifted), sine, fma(square, fma(square, tail, -0.5), 1)


def _is_odd(bits: Expr) -> Expr:
    return scalar.cast(bits << bits.dtype.bits - 1, same_size(bits.dtype, "i")) < 0


def _signed(operation: str, x: Expr, value: Expr, flip: Expr) -> Expr:
    """`value`, negated where the top bit of `flip` is set, unless `x` is too large to have been reduced."""
    result = scalar.bitcast(bits_of(value) ^ flip & 1 << x.dtype.bits - 1, x.dtype)
    return scalar.rarely(
        abs(x) > 2.0 ** (17 if x.dtype is FLOAT32 else 23), scalar.apply(operation, x), result
    )


def sin(x: Expr) -> Expr:
    bits, sine, cosine = _quarter_turns(x)
    return _signed("sin", x, select(_is_odd(bits), cosine, sine), bits << x.dtype.bits - 2 ^ bits_of(x))


def cos(x: Expr) -> Expr:
    bits, sine, cosine = _quarter_turns(x)
    return _signed("cos", x, select(_is_odd(bits), sine, cosine), bits + 1 << x.dtype.bits - 2)


def tan(x: Expr) -> Expr:
    bits, sine, cosine = _quarter_turns(x)
    ratio = select(_is_odd(bits), cosine, sine) / select(_is_odd(bits), sine, cosine)
    return _signed("tan", x, ratio, bits << x.dtype.bits - 1 ^ bits_of(x))


def _atan_tail(square: Decimal) -> Decimal:
    return -series(-square, lambda n: 2 * n + 3)


def _angle(rise: Expr, run: Expr, backwards: Expr | bool) -> Expr:
    """The angle, in the upper half plane, of a direction whose parts are given without their signs."""
    steep = rise > run
    small, large = select(steep, run, rise), select(steep, rise, run)
    # The angle is a whole number of eighths of a turn, plus or minus one whose tangent is at most a half.
    diagonal = small + small > large
    t = select(diagonal, small - large, small) / select(diagonal, small + large, large)
    tail = polynomial(t * t, fit(_atan_tail, 0, 0.25, 5 if t.dtype is FLOAT32 else 12))
    rest, eighths = fma(t * t * t, tail, t), scalar.cast(diagonal, t.dtype)
    for mirrored, axis in ((steep, 2), (backwards, 4)):
        rest, eighths = select(mirrored, -rest, rest), select(mirrored, axis - eighths, eighths)
    head, low = pieces(Fraction(PI) / 4, mantissa_of(t.dtype) - 2)
    return fma(eighths, head, fma(eighths, low, rest))


def atan(x: Expr) -> Expr:
    return scalar.apply("copysign", _angle(abs(x), scalar.constant(x.dtype, 1), False), x)


def atan2(y: Expr, x: Expr) -> Expr:
    backwards = scalar.bitcast(x, same_size(x.dtype, "i")) < 0
    size = abs(x) + abs(y)
    angle = _angle(abs(y), select(scalar.equal(size, 0), 1, abs(x)), backwards)
    return scalar.rarely(
        scalar.equal(size, math.inf), scalar.apply("atan2", y, x), scalar.apply("copysign", angle, y)
    )
