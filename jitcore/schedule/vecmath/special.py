"""Error functions and gamma functions."""

from __future__ import annotations

import functools
import math
from decimal import Decimal

from jitcore.ir import scalar
from jitcore.ir.expr import Expr
from jitcore.ir.scalar import equal, select
from jitcore.schedule.vecmath.exponential import exp_of_product, exp_parts
from jitcore.schedule.vecmath.logarithm import extended_log, log
from jitcore.schedule.vecmath.tools import (
    PI,
    at_most,
    bias_of,
    by_type,
    fit,
    fma,
    polynomial,
    power_of_two,
    series,
    upper_half,
    with_sign_of,
)

# From here on, the gamma functions use Stirling's series.
_LARGE = 8.5
_STIRLING_FACTOR = math.sqrt(math.tau / math.e)


def _erf_tail(square: Decimal) -> Decimal:
    """`erf(x) / x - 1`."""
    return series(lambda n: -square * (2 * n - 1) / (n * (2 * n + 1))) * 2 / PI.sqrt() - 1


def _scaled_erfc(x: Decimal) -> Decimal:
    """`erfc(x) * exp(x**2)`, by Laplace's continued fraction where the series would cancel."""
    if x < 3:
        return (1 - x - x * _erf_tail(x * x)) * (x * x).exp()
    return 1 / (functools.reduce(lambda rest, n: x + n / (2 * rest), range(70, 0, -1), x) * PI.sqrt())


def _erf_gap(t: Decimal) -> Decimal:
    """`_scaled_erfc` at the `x` for which `t == (x - 2) / (x + 2)`. In `t` it is nearly a line."""
    return _scaled_erfc(2 * (1 + t) / (1 - t))


def erf(x: Expr) -> Expr:
    limit = by_type(x, 4, 6)  # beyond it, the result rounds to one
    size = at_most(abs(x), limit)
    first, *others = fit(_erf_tail, 0, 1, by_type(x, 6, 11))
    near = fma(size, fma(size * size, polynomial(size * size, others), first), size)
    gap = polynomial(
        (size - 2) / (size + 2), fit(_erf_gap, -1 / 3, (limit - 2) / (limit + 2), by_type(x, 5, 14))
    )
    bits, p = exp_parts(-size * size, bias_of(x.dtype), rough=True)
    scale = power_of_two(bits, x.dtype)
    return with_sign_of(x, select(size < 1, near, fma(-gap, fma(scale, p, scale), 1)))


def _erfc_excess(t: Decimal) -> Decimal:
    """`(1 + 2 x) * _scaled_erfc(x) - 1`, which is below 0.3, over `t + 1`, at `t == (x - 3) / (x + 3)`."""
    x = 3 * (1 + t) / (1 - t)
    return ((1 + 2 * x) * _scaled_erfc(x) - 1) / (t + 1)


def erfc(x: Expr) -> Expr:
    limit = by_type(x, 11, 28)  # beyond it, the result rounds to zero
    size = at_most(abs(x), limit)
    u, high = (size + size) / (size + 3), upper_half(size)
    excess = u * polynomial(u - 1, fit(_erfc_excess, -1, (limit - 3) / (limit + 3), by_type(x, 10, 23)))
    bell = exp_of_product(-size, high, size - high)
    tail = fma(bell, excess, bell) / fma(size, 2, 1)
    return select(x < 0, 2 - tail, tail)


def _log_gamma(x: Decimal) -> Decimal:
    """From the series of the incomplete gamma function, taken so far out that it is complete."""
    end = 3 * x + 60
    return x * end.ln() - end + (series(lambda n: end / (x + n)) / x).ln()


def _log_gamma_slope(z: Decimal) -> Decimal:
    return _log_gamma(2 + z) / z


def _gamma_slope(z: Decimal) -> Decimal:
    return (_log_gamma(2 + z).exp() - 1) / z


def _stirling_tail(inverse_square: Decimal) -> Decimal:
    x = 1 / inverse_square.sqrt()
    return (_log_gamma(x) - (x - Decimal("0.5")) * x.ln() + x - (2 * PI).ln() / 2) * x


def _stirling(x: Expr) -> Expr:
    """`lgamma(x) - (x - 1/2) (log(x) - 1) - log(_STIRLING_FACTOR)`, which is below 0.01."""
    inverse = 1 / x
    return inverse * polynomial(inverse * inverse, fit(_stirling_tail, 0, _LARGE**-2, by_type(x, 1, 5)))


def _towards_two(x: Expr) -> tuple[Expr, Expr]:
    """`(z, factor)`, `|z| <= 1/2`: `gamma(x)` is `gamma(2 + z)` times the factor, or below 1.5 over it."""
    factor = select(x < 0.5, x * (x + 1), select(x < 1.5, x, 1))
    for step in range(1, int(_LARGE) - 1):
        factor = factor * select(x < step + 1.5, 1, x - step)
    return x - select(x < 0.5, 0, scalar.apply("floor", x + 0.5)), factor


def lgamma(x: Expr) -> Expr:
    z, factor = _towards_two(x)
    logarithm = log(select(x < _LARGE, factor, x))
    first, *others = fit(_log_gamma_slope, -0.5, 0.5, by_type(x, 7, 17))
    near = fma(z, fma(z, polynomial(z, others), first), select(x < 1.5, 0 - logarithm, logarithm))
    far = fma(x - 0.5, logarithm - 1, _stirling(x) + math.log(_STIRLING_FACTOR))
    return scalar.rarely(x < 0, scalar.apply("lgamma", x), select(x < _LARGE, near, far))


def tgamma(x: Expr) -> Expr:
    z, factor = _towards_two(x)
    first, *others = fit(_gamma_slope, -0.5, 0.5, by_type(x, 7, 17))
    central = fma(z, fma(z, polynomial(z, others), first), 1)
    near = select(x < 1.5, central / factor, central * factor)
    high, low = extended_log(x)
    far = exp_of_product(x - 0.5, high - 1, low + _stirling(x) / (x - 0.5)) * _STIRLING_FACTOR
    # The library knows the factorials that a float holds exactly.
    unusual = (x < 0) | (equal(z, 0) & (x > _LARGE) & (x < 24))
    return scalar.rarely(unusual, scalar.apply("tgamma", x), select(x < _LARGE, near, far))
