"""Rounding, and the functions that take a float's representation apart."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError
from jitcore.ir import index, scalar
from jitcore.ir.dtypes import FLOAT16, FLOAT64, INT32, DType, same_size
from jitcore.ir.expr import Const, Expr
from jitcore.ir.scalar import apply, equal, select
from jitcore.ops.complex_math import partwise
from jitcore.ops.library import implements
from jitcore.ops.ufunc import Ufunc, store_result, ufunc, widened
from jitcore.tracing import primitives
from jitcore.tracing.array import Kind

# As NumPy makes them: by one multiplication after another, up to infinity.
_POWERS_OF_TEN = np.array(list(itertools.accumulate([10.0] * 309, operator.mul, initial=1.0)))


def _rounded(operation: str, x: Expr) -> Expr:
    return apply(operation, x) if x.dtype.is_float else x


floor = Ufunc(np.floor, functools.partial(_rounded, "floor"), builtin="FLOOR")
ceil = Ufunc(np.ceil, functools.partial(_rounded, "ceil"), builtin="CEIL")
trunc = Ufunc(np.trunc, functools.partial(_rounded, "trunc"))
rint = Ufunc(np.rint, partwise(functools.partial(_rounded, "rint")), builtin="ROUND")
copysign = Ufunc(np.copysign, functools.partial(apply, "copysign"))


@implements(np.fix)
def fix(x: Any, out: Any = None) -> Any:
    return trunc(x, out=out)


@implements(np.round, np.around, np.ndarray.round)
def around(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    array, digits = primitives.as_array(a), primitives.as_index(decimals)
    dtype = array.element_type
    if isinstance(digits, Expr):
        if dtype.kind not in "fc":
            raise UnsupportedError(
                "integers are rounded to a number of decimals that is only known at run time"
            )
    elif digits == 0 and not dtype.is_integer:
        return rint(array, out=out)
    elif digits >= 0 and dtype.is_integer:
        return store_result(array.copied(Kind.ARRAY if array.ndim else Kind.NUMPY_SCALAR), out)
    elif dtype.kind == "b":
        raise UnsupportedError("booleans are rounded to decimals")

    def to_digits(x: Expr, factor: Expr) -> Expr:
        # Every step rounds to the array's type, as in NumPy, which makes float16 overflow early.
        def step(value: Expr) -> Expr:
            return widened(scalar.cast(value, x.dtype if x.dtype.is_float else FLOAT64))

        value, factor, fine = step(x), step(factor), digits >= 0
        whole = apply("rint", step(select(fine, value * factor, value / factor)))
        return scalar.cast(select(fine, whole / factor, whole * factor), x.dtype)

    def element(x: Expr, factor: Expr) -> Expr:
        return partwise(lambda part: to_digits(part, factor))(x) if dtype.is_complex else to_digits(x, factor)

    position = primitives.from_expr(index.minimum(index.maximum(digits, -digits), len(_POWERS_OF_TEN) - 1))
    if isinstance(known := position.known, Const):
        return store_result(primitives.elementwise(element, array, _POWERS_OF_TEN[known.value]), out)
    factor = primitives.gather(primitives.constant(_POWERS_OF_TEN), [position])
    return store_result(primitives.elementwise(element, array, factor), out)


@ufunc(np.modf)
def modf(x: Expr) -> tuple[Expr, Expr]:
    whole = apply("trunc", x)
    return apply("copysign", select(equal(x, whole), 0, x - whole), x), whole


def _format(dtype: DType) -> tuple[int, int]:
    """The number of fraction bits, and the exponent's bias."""
    limits = np.finfo(dtype.numpy)
    return int(limits.nmant), int(limits.maxexp) - 1


@ufunc(np.frexp)
def frexp(x: Expr) -> tuple[Expr, Expr]:
    fraction_bits, bias = _format(x.dtype)
    subnormal = abs(x) < 2.0 ** (1 - bias)
    bits = scalar.bitcast(select(subnormal, x * 2.0**fraction_bits, x), same_size(x.dtype, "u"))
    field = (2 * bias + 1) << fraction_bits
    fraction = scalar.bitcast(bits & ~field | (bias - 1) << fraction_bits, x.dtype)
    exponent = scalar.cast((bits & field) >> fraction_bits, INT32) - (bias - 1)
    ordinary = scalar.is_finite(x) & ~equal(x, 0)
    return select(ordinary, fraction, x), select(
        ordinary, select(subnormal, exponent - fraction_bits, exponent), 0
    )


@ufunc(np.ldexp)
def ldexp(x: Expr, exponent: Expr) -> Expr:
    fraction_bits, bias = _format(x.dtype)

    def clamped(n: Expr, low: int, high: int) -> Expr:
        return apply("minimum", apply("maximum", n, low), high)

    def power_of_two(n: Expr) -> Expr:
        return scalar.bitcast(scalar.cast(n + bias, same_size(x.dtype, "u")) << fraction_bits, x.dtype)

    # Steps down stop short of the subnormals, so that only the last one can round a result that is not zero.
    for _ in range(2):
        step = select(
            exponent < 1 - bias, fraction_bits + 2 - bias, select(exponent > bias, bias, exponent * 0)
        )
        x, exponent = x * power_of_two(step), exponent - step
    return x * power_of_two(clamped(exponent, 1 - bias, bias))


@ufunc(np.nextafter, widens=False)
def nextafter(start: Expr, goal: Expr) -> Expr:
    x, y, unsigned = widened(start), widened(goal), same_size(start.dtype, "u")
    bits = scalar.bitcast(start, unsigned)
    from_zero = scalar.bitcast(goal, unsigned) & 1 << unsigned.bits - 1 | 1
    moved = select(equal(x, 0), from_zero, select((x < y) ^ (x < 0), bits + 1, bits - 1))
    # Between equal zeros C gives the goal. In float16, some versions of NumPy give the start.
    zero = start.dtype.numpy.type(0)
    stays = scalar.is_nan(x) | (equal(x, y) & bool(np.signbit(np.nextafter(-zero, zero))))
    return select((x < y) | (x > y), scalar.bitcast(moved, start.dtype), select(stays, start, goal))


@ufunc(np.spacing, widens=False)
def spacing(start: Expr) -> Expr:
    x = widened(start)
    # NumPy steps away from zero, except that in float16 it always steps up.
    downwards = x < 0 if start.dtype is not FLOAT16 else False
    goal = select(downwards, scalar.constant(start.dtype, -math.inf), math.inf)
    return select(scalar.is_finite(x), widened(nextafter.element(start, goal)) - x, math.nan)
