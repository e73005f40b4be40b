"""Arithmetic between Python scalars. Ints stay index expressions where they can, so slices can use them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from jitcore.errors import UnsupportedError
from jitcore.ir import index, scalar
from jitcore.ir.dtypes import FLOAT64, INT64
from jitcore.ir.expr import Expr, as_expr
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, Kind

_COMPARISONS: dict[Callable[..., Any], Callable[..., Any]] = {
    **{function: function for function in (operator.lt, operator.le, operator.gt, operator.ge)},
    operator.eq: scalar.equal,
    operator.ne: scalar.not_equal,
}


def is_python_scalar(item: object) -> bool:
    return (
        item.kind is Kind.PYTHON_SCALAR
        if isinstance(item, Array)
        else type(item) in primitives.PYTHON_SCALARS
    )


def _fits(value: Expr) -> bool:
    low, high = index.interval(value)
    return INT64.limits[0] <= low and high <= INT64.limits[1]


def _ring(function: Callable[..., Any], left: Expr, right: Expr) -> Any:
    """A sum, difference or product of ints, checked for overflow unless their bounds rule it out."""
    result = function(left, right)
    if not _fits(result):
        x, y = scalar.cast(left, INT64), scalar.cast(right, INT64)
        wrapped = function(x, y)
        if function is operator.mul:
            # A product that wrapped is off by a multiple of 2**64, which even floats can see.
            error = scalar.cast(x, FLOAT64) * scalar.cast(y, FLOAT64) - scalar.cast(wrapped, FLOAT64)
            exact = abs(error) < 2.0**62
        else:
            exact = ((x ^ wrapped) & ((y if function is operator.add else ~y) ^ wrapped)) >= 0
        primitives.check(exact, OverflowError, "a Python int no longer fits in 64 bits")
        if function is operator.mul:
            return primitives.from_expr(wrapped, Kind.PYTHON_SCALAR)
    return Array.of_index(result)


def evaluate(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    arrays = [primitives.as_array(item) for item in operands]
    if all(array.element_type.kind in "bi" for array in arrays):
        values = [as_expr(primitives.as_index(array)) for array in arrays]
        if function in _COMPARISONS:
            return primitives.truth(primitives.from_expr(_COMPARISONS[function](*values)))
        if function in (operator.add, operator.sub, operator.mul):
            return _ring(function, *values)
        if function is operator.neg:
            return _ring(operator.sub, as_expr(0), *values)
        if function in (operator.floordiv, operator.mod) and index.proves(values[1] > 0):
            return Array.of_index(function(*values))
    raise UnsupportedError(f"{function.__name__} on Python scalars")
