"""Arithmetic ufuncs."""

from __future__ import annotations

import numpy as np

from jitcore.ir import scalar
from jitcore.ir.dtypes import BOOL
from jitcore.ir.expr import Const, Expr
from jitcore.ops.ufunc import ufunc


@ufunc(np.add, builtin="ADD", options_table="AddOptions")
def add(x: Expr, y: Expr) -> Expr:
    return x | y if x.dtype is BOOL else x + y


@ufunc(np.subtract, builtin="SUB", options_table="SubOptions")
def subtract(x: Expr, y: Expr) -> Expr:
    return x - y


@ufunc(np.multiply, builtin="MUL", options_table="MulOptions")
def multiply(x: Expr, y: Expr) -> Expr:
    return x & y if x.dtype is BOOL else x * y


@ufunc(np.divide, builtin="DIV", options_table="DivOptions")
def divide(x: Expr, y: Expr) -> Expr:
    return x / y


@ufunc(np.negative, builtin="NEG", options_table="NegOptions")
def negative(x: Expr) -> Expr:
    return -x


@ufunc(np.absolute, builtin="ABS", options_table="AbsOptions")
def absolute(x: Expr) -> Expr:
    return x if x.dtype.kind in "bu" else abs(x)


@ufunc(np.maximum, builtin="MAXIMUM", options_table="MaximumMinimumOptions")
def maximum(x: Expr, y: Expr) -> Expr:
    return x | y if x.dtype is BOOL else scalar.apply("maximum", x, y)


@ufunc(np.minimum, builtin="MINIMUM", options_table="MaximumMinimumOptions")
def minimum(x: Expr, y: Expr) -> Expr:
    return x & y if x.dtype is BOOL else scalar.apply("minimum", x, y)


@ufunc(np.power, builtin="POW", options_table="PowOptions")
def power(x: Expr, y: Expr) -> Expr:
    # Each product adds half a unit in the last place at most, so these stay well inside pow's allowance.
    if isinstance(y, Const) and y.value in range(1, 9):
        result = x
        for bit in bin(int(y.value))[3:]:
            result = result * result * x if bit == "1" else result * result
        return result
    return scalar.apply("pow", x, y)


@ufunc(np.sqrt, builtin="SQRT")
def sqrt(x: Expr) -> Expr:
    return scalar.apply("sqrt", x)


@ufunc(np.exp, builtin="EXP", options_table="ExpOptions")
def exp(x: Expr) -> Expr:
    return scalar.apply("exp", x)


@ufunc(np.log, builtin="LOG")
def log(x: Expr) -> Expr:
    return scalar.apply("log", x)


@ufunc(np.tanh, builtin="TANH")
def tanh(x: Expr) -> Expr:
    return scalar.apply("tanh", x)


@ufunc(np.less, builtin="LESS", options_table="LessOptions")
def less(x: Expr, y: Expr) -> Expr:
    return x < y


@ufunc(np.greater, builtin="GREATER", options_table="GreaterOptions")
def greater(x: Expr, y: Expr) -> Expr:
    return x > y


@ufunc(np.less_equal)
def less_equal(x: Expr, y: Expr) -> Expr:
    return x <= y


@ufunc(np.greater_equal)
def greater_equal(x: Expr, y: Expr) -> Expr:
    return x >= y


@ufunc(np.equal)
def equal(x: Expr, y: Expr) -> Expr:
    return scalar.equal(x, y)


@ufunc(np.not_equal)
def not_equal(x: Expr, y: Expr) -> Expr:
    return scalar.not_equal(x, y)
