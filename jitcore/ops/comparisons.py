"""Ufuncs that give booleans: comparisons, logic, and the classes of floats."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitcore.ir import scalar
from jitcore.ir.dtypes import BOOL, UINT64, same_size
from jitcore.ir.expr import FALSE, Expr
from jitcore.ops import complex_math
from jitcore.ops.ufunc import Ufunc, ufunc


def _ordered(operation: str, x: Expr, y: Expr) -> Expr:
    if x.dtype is BOOL:
        return ~x & y if operation == "less" else ~x | y
    if x.dtype is y.dtype:
        return scalar.apply(operation, x, y)
    # An int64 and a uint64, which no one type holds.
    as_unsigned = scalar.apply(operation, scalar.cast(x, UINT64), scalar.cast(y, UINT64))
    return (y >= 0) & as_unsigned if x.dtype is UINT64 else (x < 0) | as_unsigned


@ufunc(np.less, complex_math.precedes, builtin="LESS", options_table="LessOptions")
def less(x: Expr, y: Expr) -> Expr:
    return _ordered("less", x, y)


@ufunc(
    np.less_equal,
    lambda z, w: complex_math.precedes(z, w, or_equal=True),
    builtin="LESS_EQUAL",
    options_table="LessEqualOptions",
)
def less_equal(x: Expr, y: Expr) -> Expr:
    return _ordered("less_equal", x, y)


@ufunc(np.greater, builtin="GREATER", options_table="GreaterOptions")
def greater(x: Expr, y: Expr) -> Any:
    return less.element(y, x)


@ufunc(np.greater_equal, builtin="GREATER_EQUAL", options_table="GreaterEqualOptions")
def greater_equal(x: Expr, y: Expr) -> Any:
    return less_equal.element(y, x)


@ufunc(np.equal, complex_math.is_equal, builtin="EQUAL", options_table="EqualOptions")
def equal(x: Expr, y: Expr) -> Expr:
    if x.dtype is y.dtype:
        return scalar.equal(x, y)
    return _ordered("less_equal", x, y) & _ordered("less_equal", y, x)


@ufunc(np.not_equal, builtin="NOT_EQUAL", options_table="NotEqualOptions")
def not_equal(x: Expr, y: Expr) -> Any:
    return ~equal.element(x, y)


@ufunc(np.logical_and, builtin="LOGICAL_AND", options_table="LogicalAndOptions")
def logical_and(x: Expr, y: Expr) -> Expr:
    return scalar.cast(x, BOOL) & scalar.cast(y, BOOL)


@ufunc(np.logical_or, builtin="LOGICAL_OR", options_table="LogicalOrOptions")
def logical_or(x: Expr, y: Expr) -> Expr:
    return scalar.cast(x, BOOL) | scalar.cast(y, BOOL)


@ufunc(np.logical_xor)
def logical_xor(x: Expr, y: Expr) -> Expr:
    return scalar.cast(x, BOOL) ^ scalar.cast(y, BOOL)


@ufunc(np.logical_not, builtin="LOGICAL_NOT", options_table="LogicalNotOptions")
def logical_not(x: Expr) -> Expr:
    return ~scalar.cast(x, BOOL)


isnan = Ufunc(np.isnan, complex_math.has_nan)
isinf = Ufunc(np.isinf, lambda x: complex_math.has_infinity(x) if x.dtype.kind in "fc" else FALSE)
isfinite = Ufunc(np.isfinite, lambda x: scalar.all_of(map(scalar.is_finite, scalar.parts(x))))
signbit = Ufunc(np.signbit, lambda x: scalar.bitcast(x, same_size(x.dtype, "i")) < 0)
