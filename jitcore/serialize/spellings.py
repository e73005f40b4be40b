"""Scalar operations that Circle has no operator for, written with those that it has."""

from __future__ import annotations

import math
from collections.abc import Callable

from jitcore.ir.expr import Apply, Const, Expr
from jitcore.ir.scalar import apply, cast, equal, not_equal, select


def _floored(operation: str, x: Expr, y: Expr) -> Expr:
    """FLOOR_DIV or FLOOR_MOD. `apply` keeps these for indices."""
    return Apply(operation, x.dtype, (x, y))


def _was_rounded_down(x: Expr, y: Expr) -> Expr:
    return not_equal(_floored("mod", x, y), 0) & ((x < 0) ^ (y < 0))


def _copysign(x: Expr, y: Expr) -> Expr:
    return select((y < 0) | (1 / y < 0), -abs(x), abs(x))


def _expm1(x: Expr) -> Expr:
    # Kahan's way: the logarithm undoes the rounding of the exponential.
    power = apply("exp", x)
    corrected = select(equal(power, 1), x, (power - 1) * x / apply("log", power))
    return select(abs(x) < 1, corrected, power - 1)


def _log1p(x: Expr) -> Expr:
    rounded = x + 1
    logarithm = apply("log", rounded)
    return select(abs(x) < 1, select(equal(rounded, 1), x, logarithm * (x / (rounded - 1))), logarithm)


def _half_exp(x: Expr) -> Expr:
    """Half of `exp(abs(x))`, which does not overflow before the result does."""
    root = apply("exp", abs(x) * 0.5)
    return root * 0.5 * root


def _sinh(x: Expr) -> Expr:
    excess = _expm1(abs(x))
    return _copysign(select(abs(x) < 20, (excess + excess / (excess + 1)) * 0.5, _half_exp(x)), x)


def _hypot(x: Expr, y: Expr) -> Expr:
    large, small = select(abs(x) < abs(y), abs(y), abs(x)), select(abs(x) < abs(y), abs(x), abs(y))
    ratio = select(equal(large, small), 1, small / large)
    return large * apply("sqrt", ratio * ratio + 1)


def _far_logarithm(x: Expr, near: Expr) -> Expr:
    """`log(2 * x)` where that is all that is left of asinh and acosh, and `x * x` could overflow."""
    return select(x > 1e9, apply("log", x) + math.log(2), _log1p(near))


def _cosine_of_sine(x: Expr) -> Expr:
    return apply("sqrt", (1 - x) * (1 + x))


def _cbrt(x: Expr) -> Expr:
    # A third is not exact, so one step of Newton's method follows.
    root = apply("pow", abs(x), 1 / 3)
    better = root - (root - abs(x) / (root * root)) / 3
    return _copysign(select((root > 0) & (root < math.inf), better, root), x)


def _power_of_two(x: Expr, count: Expr) -> Expr | None:
    if isinstance(count, Const) and count.value < x.dtype.limits[1].bit_length():
        return Const(x.dtype, 1 << count.value)
    return None


def _and(x: Expr, y: Expr) -> Expr:
    for value, mask in ((x, y), (y, x)):
        if (
            isinstance(mask, Const)
            and 0 <= mask.value < x.dtype.limits[1]
            and not mask.value & mask.value + 1
        ):
            return _floored("mod", value, mask + 1)
    # A sum exceeds the exclusive or by twice the common bits. Halving the operands keeps it from wrapping.
    a, b = (_floored("floordiv", item, Const(x.dtype, 2)) for item in (x, y))
    return a + b - (a ^ b) + (x - a * 2) * (y - b * 2)


def _shift_left(x: Expr, count: Expr) -> Expr | None:
    return None if (scale := _power_of_two(x, count)) is None else x * scale


def _shift_right(x: Expr, count: Expr) -> Expr | None:
    return None if (scale := _power_of_two(x, count)) is None else _floored("floordiv", x, scale)


# Each gives None for operands that it has no spelling for.
SPELLINGS: dict[str, Callable[..., Expr | None]] = {
    "abs": lambda x: apply("maximum", x, -x),
    "multiply_add": lambda a, b, c: a * b + c,
    "quotient": lambda x, y: _floored("floordiv", x, y) + cast(_was_rounded_down(x, y), x.dtype),
    "remainder": lambda x, y: _floored("mod", x, y) - select(_was_rounded_down(x, y), y, 0),
    "fmod": lambda x, y: _copysign(_floored("mod", abs(x), abs(y)), x),
    "not": lambda x: x ^ -1 if x.dtype.kind == "u" else -1 - x,
    "and": _and,
    "or": lambda x, y: (x ^ y) + _and(x, y),
    "shift_left": _shift_left,
    "shift_right": _shift_right,
    "trunc": lambda x: select(x < 0, -apply("floor", -x), apply("floor", x)),
    "copysign": _copysign,
    "exp2": lambda x: apply("pow", 2, x),
    "expm1": _expm1,
    "log2": lambda x: apply("log", x) / math.log(2),
    "log10": lambda x: apply("log", x) / math.log(10),
    "log1p": _log1p,
    "cbrt": _cbrt,
    "hypot": _hypot,
    "tan": lambda x: apply("sin", x) / apply("cos", x),
    "asin": lambda x: apply("atan2", x, _cosine_of_sine(x)),
    "acos": lambda x: apply("atan2", _cosine_of_sine(x), x),
    "atan": lambda x: apply("atan2", x, 1),
    "sinh": _sinh,
    "cosh": lambda x: _half_exp(x) + 0.25 / _half_exp(x),
    "asinh": lambda x: _copysign(_far_logarithm(abs(x), abs(x) + x * x / (1 + apply("sqrt", 1 + x * x))), x),
    "acosh": lambda x: _far_logarithm(x, x - 1 + apply("sqrt", x - 1) * apply("sqrt", x + 1)),
    "atanh": lambda x: _copysign(_log1p(2 * abs(x) / (1 - abs(x))) * 0.5, x),
}
