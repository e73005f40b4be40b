"""The `math` and `cmath` modules: Python numbers out, and errors where NumPy would give NaN or infinity."""

from __future__ import annotations

import cmath
import contextlib
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from jitcore.ir import scalar
from jitcore.ir.dtypes import COMPLEX128, FLOAT64, DType
from jitcore.ir.expr import Expr
from jitcore.ops import arithmetic, comparisons, complex_math, divisors, elementary, floats, special
from jitcore.ops.complex_math import has_infinity
from jitcore.ops.library import implements
from jitcore.ops.python_builtins import as_number, to_index
from jitcore.ops.python_scalars import (
    TOO_LARGE,
    compute,
    is_all_finite,
    refuse_overflow,
    require,
    to_inexact,
    to_int,
)
from jitcore.ops.ufunc import as_type
from jitcore.tracing import primitives
from jitcore.tracing.array import Array

Function = Callable[..., Any]

# All the factorials that an int64 holds.
_FACTORIALS = np.array([math.factorial(number) for number in range(21)])


def _converted(arguments: tuple[Any, ...], dtype: DType = FLOAT64) -> list[Array]:
    return [as_type(as_number(item, dtype.is_complex), dtype) for item in arguments]


def _define(
    function: Function,
    element: Function,
    outside: Callable[..., Expr] | None = None,
    overflows: bool = False,
) -> Function:
    """`outside` tells the arguments that are not in the domain. Only some functions can overflow."""
    dtype = COMPLEX128 if function.__module__ == "cmath" else FLOAT64

    def definition(*arguments: Any) -> Any:
        _require_arity(function, arguments)
        operands = _converted(arguments, dtype)
        if outside:
            require(lambda *given: ~outside(*given), operands, ValueError, "math domain error")
        result = compute(element, *operands)
        if overflows:
            refuse_overflow(result, operands, "math range error")
        return result

    return implements(function)(definition)


def _require_arity(function: Function, arguments: tuple[Any, ...]) -> None:
    """Python raises its own TypeError for a wrong number of arguments."""
    with contextlib.suppress(ValueError):
        function(*[0.5] * len(arguments))


def _is_gamma_pole(x: Expr) -> Expr:
    return (x <= 0) & scalar.equal(x, scalar.apply("floor", x))


def _has_no_real_power(x: Expr, y: Expr) -> Expr:
    undefined = (scalar.equal(x, 0) & (y < 0)) | ((x < 0) & (scalar.apply("floor", y) < y))
    return undefined & is_all_finite(x, y)


def _is_zero(z: Expr) -> Expr:
    return complex_math.is_equal(z, scalar.constant(z.dtype, 0))


def _endless(part: int) -> Callable[[Expr], Expr]:
    """Whether one part is an infinite angle, while the other gives a size that it would have to turn."""
    return lambda z: has_infinity(scalar.parts(z)[part]) & ~complex_math.has_nan(z)


def _hypot(*sides: Expr) -> Any:
    return functools.reduce(elementary.hypot.element, sides[1:], abs(sides[0]))


def _with_base(function: Function, element: Function, outside: Callable[..., Expr]) -> Function:
    natural = _define(function, element, outside)

    def logarithm(x: Any, base: Any = None, /) -> Any:
        return natural(x) if base is None else natural(x) / natural(base)

    return implements(function)(logarithm)


DEFINITIONS = [
    _with_base(math.log, elementary.log.element, lambda x: x <= 0),
    _with_base(cmath.log, complex_math.log, _is_zero),
    _define(math.sqrt, arithmetic.sqrt.element, lambda x: x < 0),
    _define(math.pow, arithmetic.real_power, _has_no_real_power, overflows=True),
    _define(math.fabs, abs),
    _define(
        math.fmod,
        arithmetic.fmod.element,
        lambda x, y: (has_infinity(x) | scalar.equal(y, 0)) & ~scalar.is_nan(x) & ~scalar.is_nan(y),
    ),
    _define(math.copysign, floats.copysign.element),
    _define(math.nextafter, floats.nextafter.element),
    _define(math.hypot, _hypot),
    _define(math.cbrt, elementary.cbrt.element),
    _define(math.exp, elementary.exp.element, overflows=True),
    _define(math.exp2, elementary.exp2.element, overflows=True),
    _define(math.expm1, elementary.expm1.element, overflows=True),
    _define(math.log2, elementary.log2.element, lambda x: x <= 0),
    _define(math.log10, elementary.log10.element, lambda x: x <= 0),
    _define(math.log1p, elementary.log1p.element, lambda x: x <= -1),
    _define(math.sin, elementary.sin.element, has_infinity),
    _define(math.cos, elementary.cos.element, has_infinity),
    _define(math.tan, elementary.tan.element, has_infinity),
    _define(math.asin, elementary.arcsin.element, lambda x: abs(x) > 1),
    _define(math.acos, elementary.arccos.element, lambda x: abs(x) > 1),
    _define(math.atan, elementary.arctan.element),
    _define(math.atan2, elementary.arctan2.element),
    _define(math.sinh, elementary.sinh.element, overflows=True),
    _define(math.cosh, elementary.cosh.element, overflows=True),
    _define(math.tanh, elementary.tanh.element),
    _define(math.asinh, elementary.arcsinh.element),
    _define(math.acosh, elementary.arccosh.element, lambda x: x < 1),
    _define(math.atanh, elementary.arctanh.element, lambda x: abs(x) >= 1),
    _define(math.degrees, elementary.degrees.element),
    _define(math.radians, elementary.radians.element),
    _define(math.erf, special.erf.element),
    _define(math.erfc, special.erfc.element),
    _define(math.gamma, special.gamma.element, _is_gamma_pole, overflows=True),
    _define(
        math.lgamma,
        lambda x: scalar.apply("lgamma", x),
        lambda x: _is_gamma_pole(x) & scalar.is_finite(x),
        overflows=True,
    ),
    *(
        _define(getattr(module, name), getattr(comparisons, name).element)
        for module in (math, cmath)
        for name in ("isnan", "isinf", "isfinite")
    ),
    _define(cmath.sqrt, complex_math.sqrt),
    _define(cmath.phase, complex_math.phase),
    _define(cmath.log10, elementary.log10.element, _is_zero),
    _define(
        cmath.exp,
        complex_math.exp,
        lambda z: _endless(1)(z) & (scalar.parts(z)[0] > -math.inf),
        overflows=True,
    ),
    _define(cmath.sin, elementary.sin.element, _endless(0), overflows=True),
    _define(cmath.cos, elementary.cos.element, _endless(0), overflows=True),
    _define(
        cmath.tan, elementary.tan.element, lambda z: _endless(0)(z) & scalar.is_finite(scalar.parts(z)[1])
    ),
    _define(cmath.sinh, complex_math.sinh, _endless(1), overflows=True),
    _define(cmath.cosh, complex_math.cosh, _endless(1), overflows=True),
    _define(cmath.tanh, complex_math.tanh, lambda z: _endless(1)(z) & scalar.is_finite(scalar.parts(z)[0])),
]


@implements(cmath.polar)
def polar(z: Any, /) -> tuple[Any, Any]:
    (number,) = _converted((z,), COMPLEX128)
    return abs(to_inexact(number, COMPLEX128)), compute(complex_math.phase, number)


@implements(cmath.rect)
def rect(r: Any, phi: Any, /) -> Any:
    operands = _converted((r, phi))
    require(
        lambda size, angle: ~(has_infinity(angle) & (abs(size) > 0)),
        operands,
        ValueError,
        "math domain error",
    )
    return compute(complex_math.from_polar, *operands)


def _rounding(function: Function) -> Function:
    def definition(x: Array, /) -> Any:
        # Of NumPy's integers `math.floor` and `math.ceil` see only the conversion to float.
        number = as_number(x)
        return to_int(
            number if number.python_type in (int, bool) else as_type(number, FLOAT64), function.__name__
        )

    return implements(function)(definition)


floor, ceil, trunc = _rounding(math.floor), _rounding(math.ceil), _rounding(math.trunc)


@implements(math.modf)
def modf(x: Any, /) -> tuple[Any, ...]:
    return tuple(to_inexact(part, FLOAT64) for part in floats.modf(*_converted((x,))))


@implements(math.frexp)
def frexp(x: Any, /) -> tuple[Any, Any]:
    fraction, exponent = floats.frexp(*_converted((x,)))
    return to_inexact(fraction, FLOAT64), to_int(exponent)


@implements(math.ldexp)
def ldexp(x: Any, i: Any, /) -> Any:
    (number,) = _converted((x,))
    result = compute(floats.ldexp.element, number, _whole(i))
    refuse_overflow(result, [number], "math range error")
    return result


@implements(math.isclose)
def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    def element(x: Expr, y: Expr, relative: Expr, absolute: Expr) -> Expr:
        gap = abs(x - y)
        within = (gap <= abs(relative * x)) | (gap <= abs(relative * y)) | (gap <= absolute)
        return scalar.equal(x, y) | (within & is_all_finite(x, y))

    operands = _converted((a, b, rel_tol, abs_tol))
    require(lambda p, q: ~((p < 0) | (q < 0)), operands[2:], ValueError, "tolerances must be non-negative")
    return compute(element, *operands)


@implements(math.prod)
def prod(iterable: Any, /, *, start: Any = 1) -> Any:
    return functools.reduce(operator.mul, iterable, start)


def _whole(item: Any) -> Any:
    return to_index(item) if isinstance(item, Array) else operator.index(item)


@implements(math.gcd)
def gcd(*integers: Any) -> Any:
    return abs(to_int(functools.reduce(divisors.gcd, map(_whole, integers), primitives.as_array(0))))


@implements(math.factorial)
def factorial(n: Array, /) -> Any:
    number = _whole(n)
    require(lambda x: x >= 0, [number], ValueError, "factorial() not defined for negative values")
    position = primitives.as_array(number)
    fits = primitives.as_array(position < len(_FACTORIALS))
    position = primitives.checked(position, fits & (position >= 0), OverflowError, TOO_LARGE)
    return to_int(primitives.gather(primitives.constant(_FACTORIALS), [position]))


@implements(math.isqrt)
def isqrt(n: Array, /) -> Any:
    def element(x: Expr) -> Expr:
        # Converting a large int may round it up to a square, but never down below one.
        root = scalar.cast(scalar.apply("sqrt", abs(scalar.cast(x, FLOAT64))), x.dtype)
        return scalar.select(root * root > x, root - 1, root)

    number = _whole(n)
    require(lambda x: x >= 0, [number], ValueError, "isqrt() argument must be nonnegative")
    return compute(element, number)
