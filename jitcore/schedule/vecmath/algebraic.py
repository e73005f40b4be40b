"""Functions that need no polynomial, only care at the ends of the range."""

from __future__ import annotations

import math

from jitcore.ir import scalar
from jitcore.ir.dtypes import FLOAT64
from jitcore.ir.expr import Expr
from jitcore.ir.scalar import equal, select
from jitcore.schedule.vecmath.tools import bias_of, fma, upper_half


def hypot(x: Expr, y: Expr) -> Expr:
    bias, square = bias_of(x.dtype), x * x + y * y
    overflows = ~scalar.is_finite(square)
    underflows = (square < 2.0 ** (3 - bias)) & (abs(x) + abs(y) > 0)
    step = scalar.constant(x.dtype, 2.0 ** (bias * 3 // 4))
    scale = select(overflows, 1 / step, select(underflows, step, 1))
    general = scalar.apply("sqrt", (x * scale) * (x * scale) + (y * scale) * (y * scale)) / scale
    general = select(equal(abs(x), math.inf) | equal(abs(y), math.inf), math.inf, general)
    return scalar.rarely(underflows | overflows, general, scalar.apply("sqrt", square))


def fmod(x: Expr, y: Expr) -> Expr:
    """Exact, since a short quotient times half a divisor is, and so are the differences."""
    dividend, divisor = (scalar.cast(abs(item), FLOAT64) for item in (x, y))
    quotient, head = scalar.apply("floor", dividend / divisor), upper_half(divisor)
    rest = fma(-quotient, divisor - head, fma(-quotient, head, dividend))
    # The division may have rounded up to a whole number.
    result = scalar.cast(select(rest < 0, rest + divisor, rest), x.dtype)
    usual = (quotient < 2.0**24) & scalar.is_finite(rest)
    return scalar.rarely(~usual, scalar.apply("fmod", x, y), scalar.apply("copysign", result, x))
