"""Powers and cube roots. Both give a result exactly if a float holds it, as `10.0 ** 3` has to."""

from __future__ import annotations

import math
from decimal import Decimal

from jitcore.ir import scalar
from jitcore.ir.expr import Expr
from jitcore.ir.scalar import equal, select
from jitcore.schedule.vecmath.exponential import exp_of_product
from jitcore.schedule.vecmath.logarithm import extended_log, octaves
from jitcore.schedule.vecmath.tools import (
    bias_of,
    bits_of,
    by_type,
    fit,
    fma,
    mantissa_of,
    polynomial,
    power_of_two,
    series,
    upper_third,
    with_sign_of,
)


def _with_special_cases(x: Expr, y: Expr, size: Expr) -> Expr:
    size = select(equal(y, 0) | equal(x, 1) | (equal(x, -1) & equal(y, y)), 1, size)
    whole = equal(scalar.apply("floor", y), y)
    odd = whole & (scalar.apply("floor", y * 0.5) < y * 0.5)
    return select((x < 0) & (x > -math.inf) & ~whole, math.nan, select(odd, with_sign_of(x, size), size))


def power(x: Expr, y: Expr) -> Expr:
    size = exp_of_product(y, *extended_log(abs(x)))
    is_plain = (x > 0) & scalar.is_finite(x + y)
    general = scalar.rarely(~is_plain, _with_special_cases(x, y, size), size)
    # NumPy, too, looks out for these exponents when it only learns them at run time.
    is_easy, easy = (
        equal(y, 2) | (equal(y, 0.5) & (x > 0)),
        select(equal(y, 2), x * x, scalar.apply("sqrt", x)),
    )
    return scalar.rarely(~is_easy, select(is_easy, easy, general), easy)


def _root_tail(e: Decimal) -> Decimal:
    """`(cbrt(1 + e) - 1) / e`."""
    return series(lambda n: -e * (3 * n - 1) / (3 * n + 3)) / 3


def _root(f: Decimal) -> Decimal:
    return 1 + f * _root_tail(f)


def cbrt(x: Expr) -> Expr:
    (k, f), shifter = octaves(abs(x)), 2.0 ** mantissa_of(x.dtype) + bias_of(x.dtype)
    shifted = fma(k, 1 / 3, shifter)
    # At most one octave is left over either way, and a parabola goes through its three factors.
    left = fma(shifted - shifter, -3, k)
    whole, third = (
        polynomial(left, [1, (up - 1 / up) / 2, (up + 1 / up) / 2 - 1]) for up in (2, math.cbrt(2))
    )
    guess = upper_third(third * polynomial(f, fit(_root, -0.293, 0.415, by_type(x, 2, 5))))
    cube, reach = guess * guess * guess, 2.0 ** -by_type(x, 6, 14)
    e = ((f + 1) * whole - cube) / cube
    root = fma(guess * e, polynomial(e, fit(_root_tail, -reach, reach, 2)), guess)
    size = root * power_of_two(bits_of(shifted), x.dtype)
    return select(scalar.is_finite(x) & scalar.not_equal(x, 0), with_sign_of(x, size), x)
