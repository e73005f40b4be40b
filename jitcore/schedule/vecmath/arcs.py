"""The inverses of the circular functions."""

from __future__ import annotations

import math
from decimal import Decimal
from fractions import Fraction

from jitcore.ir import scalar
from jitcore.ir.dtypes import same_size
from jitcore.ir.expr import Expr
from jitcore.ir.scalar import equal, select
from jitcore.schedule.vecmath.tools import (
    PI,
    by_type,
    fit,
    fma,
    mantissa_of,
    pieces,
    polynomial,
    series,
    with_sign_of,
)


def _asin_tail(square: Decimal) -> Decimal:
    return series(lambda n: square * (2 * n + 1) ** 2 / ((2 * n + 2) * (2 * n + 3))) / 6


def _arc(x: Expr) -> tuple[Expr, Expr]:
    """`(steep, angle)`, where the angle is `acos(|x|) / 2` if steep, and otherwise `asin(|x|)`."""
    steep = abs(x) > 0.5
    square = select(steep, fma(abs(x), -0.5, 0.5), x * x)
    sine = select(steep, scalar.apply("sqrt", square), abs(x))
    return steep, fma(sine, square * polynomial(square, fit(_asin_tail, 0, 0.25, by_type(x, 4, 11), 1)), sine)


def asin(x: Expr) -> Expr:
    steep, angle = _arc(x)
    return with_sign_of(x, select(steep, fma(angle, -2, math.pi / 2), angle))


def acos(x: Expr) -> Expr:
    steep, angle = _arc(x)
    angle, end = with_sign_of(x, angle), select(x < 0, scalar.constant(x.dtype, math.pi), 0)
    return select(steep, fma(angle, 2, end), math.pi / 2 - angle)


def _atan_tail(square: Decimal) -> Decimal:
    return -series(lambda n: -square * (2 * n + 1) / (2 * n + 3)) / 3


def _angle(rise: Expr, run: Expr, backwards: Expr | bool) -> Expr:
    """The angle, in the upper half plane, of a direction whose parts are given without their signs."""
    steep = rise > run
    small, large = select(steep, run, rise), select(steep, rise, run)
    # The angle is a whole number of eighths of a turn, plus or minus one whose tangent is at most a half.
    diagonal = small + small > large
    t = select(diagonal, small - large, small) / select(diagonal, small + large, large)
    tail = polynomial(t * t, fit(_atan_tail, 0, 0.25, by_type(t, 4, 11), 1))
    rest, eighths = fma(t * t * t, tail, t), scalar.cast(diagonal, t.dtype)
    for mirrored, axis in ((steep, 2), (backwards, 4)):
        rest, eighths = select(mirrored, -rest, rest), select(mirrored, axis - eighths, eighths)
    head, low = pieces(Fraction(PI) / 4, mantissa_of(t.dtype) - 2)
    return fma(eighths, head, fma(eighths, low, rest))


def atan(x: Expr) -> Expr:
    return with_sign_of(x, _angle(abs(x), scalar.constant(x.dtype, 1), False))


def atan2(y: Expr, x: Expr) -> Expr:
    backwards, size = scalar.bitcast(x, same_size(x.dtype, "i")) < 0, abs(x) + abs(y)
    # Parts whose sum overflows are scaled down, and beside an infinite one a finite one is nothing.
    infinite = equal(abs(x), math.inf) | equal(abs(y), math.inf)
    scale = select(infinite, 0, select(equal(size, math.inf), scalar.constant(x.dtype, 0.25), 1))
    rise, run = (select(equal(abs(part), math.inf), 1, abs(part) * scale) for part in (y, x))
    general = _angle(rise, select(equal(size, 0), 1, run), backwards)
    usual = _angle(abs(y), select(equal(size, 0), 1, abs(x)), backwards)
    return with_sign_of(y, scalar.rarely(equal(size, math.inf), general, usual))
