"""Elementary functions as plain arithmetic, so that they run in vector lanes and fuse with their users.

Each keeps NaN, infinities, signed zeros and subnormals, and is within 4 ULP over its whole range.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from jitcore.ir import scalar
from jitcore.ir.dtypes import FLOAT32, DType, same_size
from jitcore.ir.expr import Apply, Expr, Operand

# ln 2 to 110 bits.
_LN2 = Fraction(0x2C5C85FDF473DE6AF278ECE600FC, 1 << 110)


def expand(node: Expr) -> Expr:
    """`node` as arithmetic if it is a function defined here, or else unchanged."""
    if isinstance(node, Apply) and node.operation in _FUNCTIONS:
        return _FUNCTIONS[node.operation](*node.operands)
    return node


def _fma(a: Operand, b: Operand, c: Operand) -> Expr:
    return scalar.apply("multiply_add", a, b, c)


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    result = scalar.constant(x.dtype, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = _fma(result, x, coefficient)
    return result


@functools.cache
def _economized(term: Callable[[int], Fraction], radius: float, degree: int) -> list[float]:
    """A near-minimax polynomial on `[-radius, radius]` for the power series with coefficients `term(n)`.

    Each power above `degree` is traded for the lower ones of its Chebyshev polynomial, in exact arithmetic.
    """
    scale = Fraction(radius).limit_denominator(1000)
    series = [term(power) * scale**power for power in range(degree + 7)]
    chebyshev = [[1], [0, 1]]
    while len(chebyshev) < len(series):
        chebyshev.append(
            [2 * a - b for a, b in zip([0, *chebyshev[-1]], [*chebyshev[-2], 0, 0], strict=True)]
        )
    while len(series) > degree + 1:
        weights = chebyshev[len(series) - 1]
        share = series.pop() / weights[-1]
        series = [value - share * weight for value, weight in zip(series, weights, strict=False)]
    return [float(value / scale**power) for power, value in enumerate(series)]


def _mantissa(dtype: DType) -> int:
    return int(np.finfo(dtype.numpy).nmant)


def _bias(dtype: DType) -> int:
    return int(np.finfo(dtype.numpy).maxexp) - 1


def _bits(x: Expr) -> Expr:
    return scalar.bitcast(x, same_size(x.dtype, "u"))


def _ln2(dtype: DType) -> tuple[float, float]:
    """ln 2 as a head short enough that its product with any exponent is exact, and a tail."""
    kept = 1 << _mantissa(dtype) - _bias(dtype).bit_length() - 1
    head = Fraction(round(_LN2 * kept), kept)
    return float(head), float(_LN2 - head)


def _at_most(x: Expr, limit: float) -> Expr:
    return scalar.select(x > limit, limit, x)


def _at_least(x: Expr, limit: float) -> Expr:
    return scalar.select(x < limit, limit, x)


def _exp_series(power: int) -> Fraction:
    return Fraction(1, math.factorial(power + 2))


def _reduce_exp(x: Expr, offset: int) -> tuple[Expr, Expr]:
    """`(bits, p)` with `exp(x) == 2**n * (1 + p)`, where the low bits of `bits` hold `n + offset`."""
    # Adding a number with no fraction bits rounds to an integer, and leaves that in the low bits.
    shifter = 2.0 ** _mantissa(x.dtype) + offset
    shifted = _fma(x, 1 / math.log(2), shifter)
    n, (head, tail) = shifted - shifter, _ln2(x.dtype)
    r = _fma(n, -tail, _fma(n, -head, x))
    series = _polynomial(r, _economized(_exp_series, 0.347, 4 if x.dtype is FLOAT32 else 9))
    return _bits(shifted), _fma(r * r, series, r)


def _exp(x: Expr) -> Expr:
    mantissa, bias = _mantissa(x.dtype), _bias(x.dtype)
    bits, p = _reduce_exp(
        _at_least(_at_most(x, (bias + 2) * math.log(2)), -(bias + mantissa + 2) * math.log(2)), 2 * bias
    )
    # Two halves of the exponent reach both the subnormals and overflow, with one rounding.
    half = bits >> 1
    first, second = (scalar.bitcast(part << mantissa, x.dtype) for part in (half, bits - half))
    return _fma(p, first, first) * second


def _tanh(x: Expr) -> Expr:
    mantissa = _mantissa(x.dtype)
    magnitude = _at_most(abs(x), (mantissa + 4) * math.log(2) / 2)
    bits, p = _reduce_exp(magnitude + magnitude, _bias(x.dtype))
    scale = scalar.bitcast(bits << mantissa, x.dtype)
    grown = _fma(scale, p, scale - 1)  # exp(2 |x|) - 1, accurate near zero
    return scalar.apply("copysign", grown / (grown + 2), x)


def _log_series(power: int) -> Fraction:
    return Fraction(0) if power % 2 else Fraction(2, power + 3)


def _log(x: Expr) -> Expr:
    dtype, mantissa = x.dtype, _mantissa(x.dtype)
    subnormal = x < float(np.finfo(dtype.numpy).tiny)
    one, root_half, shifter = (_bits(scalar.constant(dtype, value)) for value in (1, 0.5**0.5, 2.0**mantissa))
    # x = 2**k * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
    bits = _bits(scalar.select(subnormal, x * 2.0**mantissa, x)) + (one - root_half)
    f = scalar.bitcast((bits & (1 << mantissa) - 1) + root_half, dtype) - 1
    zero = scalar.constant(dtype, 2.0**mantissa + _bias(dtype))
    k = scalar.bitcast(bits >> mantissa | shifter, dtype) - scalar.select(subnormal, zero + mantissa, zero)
    # log(1 + f) = 2 atanh(s), arranged so that the leading term f is exact.
    s, half_square = f / (f + 2), 0.5 * f * f
    series = _polynomial(s * s, _economized(_log_series, 0.172, 4 if dtype is FLOAT32 else 12)[::2])
    head, tail = _ln2(dtype)
    result = _fma(k, head, f - (half_square - _fma(s, _fma(s * s, series, half_square), k * tail)))
    special = scalar.select(scalar.equal(x, 0), -math.inf, scalar.select(x < 0, math.nan, x))
    return scalar.select((x > 0) & (x < math.inf), result, special)


_FUNCTIONS: dict[str, Callable[..., Expr]] = {"exp": _exp, "log": _log, "tanh": _tanh}
