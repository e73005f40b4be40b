"""Exponentials, logarithms, and circular and hyperbolic functions."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from jitcore.ir import scalar
from jitcore.ir.expr import Expr
from jitcore.ir.scalar import apply
from jitcore.ops import complex_math
from jitcore.ops.complex_math import rotated
from jitcore.ops.library import implements
from jitcore.ops.ufunc import Element, Ufunc, ufunc
from jitcore.tracing import primitives


def _function(original: np.ufunc, on_complex: Element | None = None, **circle: Any) -> Ufunc:
    """A ufunc that is one operation of the IR, whose name is C's."""
    operation = original.__name__.replace("arc", "a")
    return Ufunc(original, functools.partial(apply, operation), on_complex, **circle)


exp = _function(np.exp, complex_math.exp, builtin="EXP", options_table="ExpOptions")
exp2 = _function(np.exp2, complex_math.exp2)
expm1 = _function(np.expm1, complex_math.expm1)
log = _function(np.log, complex_math.log, builtin="LOG")
log2 = _function(np.log2, complex_math.logarithm(2))
log10 = _function(np.log10, complex_math.logarithm(10))
log1p = _function(np.log1p, complex_math.log1p)

sin = _function(np.sin, rotated(complex_math.sinh), builtin="SIN")
cos = _function(
    np.cos, lambda z: complex_math.cosh(complex_math.times_i(z)), builtin="COS", options_table="CosOptions"
)
tan = _function(np.tan, rotated(complex_math.tanh))
arcsin = _function(np.arcsin, rotated(complex_math.asinh))
arccos = _function(np.arccos, complex_math.acos)
arctan = _function(np.arctan, rotated(complex_math.atanh))
arctan2 = _function(np.arctan2)
hypot = _function(np.hypot)
cbrt = _function(np.cbrt)

sinh = _function(np.sinh, complex_math.sinh)
cosh = _function(np.cosh, complex_math.cosh)
tanh = _function(np.tanh, complex_math.tanh, builtin="TANH")
arcsinh = _function(np.arcsinh, complex_math.asinh)
arccosh = _function(np.arccosh, complex_math.acosh)
arctanh = _function(np.arctanh, complex_math.atanh)


def _to_radians(x: Expr) -> Expr:
    return x * (scalar.constant(x.dtype, math.pi) / 180)


def _to_degrees(x: Expr) -> Expr:
    return x * (180 / scalar.constant(x.dtype, math.pi))


radians, deg2rad = Ufunc(np.radians, _to_radians), Ufunc(np.deg2rad, _to_radians)
degrees, rad2deg = Ufunc(np.degrees, _to_degrees), Ufunc(np.rad2deg, _to_degrees)


def _larger_and_gap(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    """The gap is negative, and zero between equal infinities. At a tie the two kinks cancel."""
    larger, smaller = scalar.select(x > y, x, y), scalar.select(x > y, y, x)
    return larger, scalar.select(scalar.equal(x, y) & ~scalar.is_finite(x), 0, smaller - larger)


@ufunc(np.logaddexp)
def logaddexp(x: Expr, y: Expr) -> Expr:
    larger, gap = _larger_and_gap(x, y)
    return larger + apply("log1p", apply("exp", gap))


@ufunc(np.logaddexp2)
def logaddexp2(x: Expr, y: Expr) -> Expr:
    larger, gap = _larger_and_gap(x, y)
    return larger + apply("log1p", apply("exp2", gap)) * (1 / math.log(2))


@implements(np.sinc)
def sinc(x: Any) -> Any:
    angle = np.pi * primitives.as_array(x)
    angle = np.where(angle, angle, np.finfo(angle.dtype).eps)
    return np.sin(angle) / angle
