"""Functions that choose, element by element, among values or limits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitcore.errors import error_like
from jitcore.ir import index, scalar
from jitcore.ir.dtypes import BOOL, INT64, DType
from jitcore.ir.expr import Expr
from jitcore.ops import arithmetic, comparisons, complex_math
from jitcore.ops.library import NOT_GIVEN, implements
from jitcore.ops.options import require_one_type
from jitcore.ops.ufunc import Ufunc, as_type, result_type, store_result, weak_type
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.builder import current
from jitcore.tracing.operator import op


def _as_ndarray(array: Array) -> Array:
    return array if array.kind is Kind.ARRAY else array.copied(Kind.ARRAY)


@op(builtin="SELECT_V2", options_table="SelectV2Options")
def select_v2(condition: Array, x: Array, y: Array) -> Array:
    require_one_type(x, y)
    if condition.element_type is not BOOL:
        raise error_like(TypeError, f"the condition must be bool, not {condition.dtype}")
    return primitives.elementwise(scalar.select, condition, x, y)


def _wrapped(item: Any, dtype: DType) -> Array:
    """Unlike a ufunc, a selection lets a Python int wrap around."""
    if type(item) is int and not INT64.limits[0] <= item <= INT64.limits[1]:
        return as_type(item, dtype)
    return primitives.converted(primitives.as_array(item), dtype)


@implements(np.where)
def where(condition: Any, x: Any = NOT_GIVEN, y: Any = NOT_GIVEN, /) -> Any:
    if x is NOT_GIVEN:
        return current().library.call(np.nonzero, (condition,), {})
    if y is NOT_GIVEN:
        raise error_like(ValueError, "either both or neither of x and y should be given")
    dtype = result_type(x, y)
    return _as_ndarray(select_v2(_wrapped(condition, BOOL), _wrapped(x, dtype), _wrapped(y, dtype)))


@implements(np.select)
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Array:
    if len(condlist) != len(choicelist):
        raise error_like(ValueError, "list of cases must be same length as list of conditions")
    if len(condlist) == 0:
        raise error_like(ValueError, "select with an empty condition list is not possible")
    conditions = [primitives.as_array(item) for item in condlist]
    for number, condition in enumerate(conditions):
        if condition.element_type is not BOOL:
            raise error_like(TypeError, f"invalid entry {number} in condlist: should be boolean ndarray")
    dtype = result_type(*choicelist, default)
    result = _wrapped(default, dtype)
    for condition, choice in zip(conditions[::-1], list(choicelist)[::-1], strict=True):
        result = where(condition, _wrapped(choice, dtype), result)
    return result


def _clip_complex(z: Expr, low: Expr, high: Expr) -> Expr:
    def beyond(left: Expr, right: Expr) -> Expr:
        (a, b), (c, d) = scalar.parts(left), scalar.parts(right)
        return scalar.select(scalar.equal(a, c), b > d, a > c)

    z = scalar.select(complex_math.has_nan(z) | beyond(z, low), z, low)
    return scalar.select(complex_math.has_nan(z) | beyond(high, z), z, high)


clip_between = Ufunc(
    np._core.umath.clip,  # type: ignore[attr-defined]
    lambda x, low, high: arithmetic.minimum.element(arithmetic.maximum.element(x, low), high),
    _clip_complex,
)


@implements(np.clip, np.ndarray.clip)
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
    dtype: Any = None,
    casting: Any = "same_kind",
    where: Any = True,
) -> Any:
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise error_like(ValueError, "a limit of `clip` is given twice")
    array = primitives.as_array(a)
    array = array.copied(Kind.NUMPY_SCALAR) if array.kind is Kind.PYTHON_SCALAR else array
    low, high = a_min if min is None else min, a_max if max is None else max
    if array.element_type.is_integer:
        # A Python int that excludes nothing need not fit the array's type.
        lowest, highest = array.element_type.limits
        if weak_type(low) is int:
            low = Array.of_index(index.maximum(primitives.as_index(low), lowest))
        if weak_type(high) is int and (isinstance(high, int) or highest < INT64.limits[1]):
            high = Array.of_index(index.minimum(primitives.as_index(high), highest))
    options = {"out": out, "dtype": dtype, "casting": casting, "where": where}
    if low is None:
        return (
            arithmetic.positive(array, **options)
            if high is None
            else arithmetic.minimum(array, high, **options)
        )
    return (
        arithmetic.maximum(array, low, **options)
        if high is None
        else clip_between(array, low, high, **options)
    )


@implements(np.nan_to_num)
def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    array = primitives.as_array(x)
    dtype, in_place = array.element_type, not copy and array.kind is Kind.ARRAY
    if dtype.kind not in "fc":
        result = array if in_place else primitives.elementwise(lambda x: x, array)
        return result if result.ndim or not in_place else result.copied(Kind.NUMPY_SCALAR)
    part, largest = dtype.parts[0] if dtype.is_complex else dtype, float(np.finfo(dtype.numpy).max)
    given = nan, largest if posinf is None else posinf, -largest if neginf is None else neginf

    def element(x: Expr, *substitutes: Expr) -> Expr:
        if x.dtype.is_complex:
            return complex_math.partwise(lambda piece: element(piece, *substitutes))(x)
        infinite = scalar.select(comparisons.signbit.element(x), substitutes[2], substitutes[1])
        finite = scalar.select(comparisons.isinf.element(x), infinite, x)
        return scalar.select(comparisons.isnan.element(x), substitutes[0], finite)

    result = primitives.elementwise(element, array, *(as_type(item, part) for item in given))
    stored = store_result(result, array if in_place else None)
    return stored if result.ndim else result


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    x, y = primitives.as_array(a), primitives.as_array(b)
    if y.kind is not Kind.PYTHON_SCALAR or y.element_type.kind in "bi":
        y = as_type(y, result_type(y, 1.0)) if y.kind is not Kind.PYTHON_SCALAR else y * 1.0
    close = comparisons.less_equal(abs(x - y), atol + rtol * abs(y)) & comparisons.isfinite(y)
    close = close | comparisons.equal(x, y)
    if equal_nan is False:
        return close
    return close | comparisons.logical_and(comparisons.isnan(x) & comparisons.isnan(y), equal_nan)


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    return primitives.truth(np.all(isclose(a, b, rtol, atol, equal_nan)))


def _is_infinity(x: Any, infinity: float, out: Any) -> Any:
    array = primitives.as_array(x)
    if array.element_type.is_complex:
        text = f"This operation is not supported for {array.dtype} values because it would be ambiguous."
        raise error_like(TypeError, text)
    return comparisons.equal(array, infinity, out=out)


@implements(np.isposinf)
def isposinf(x: Any, out: Any = None) -> Any:
    return _is_infinity(x, math.inf, out)


@implements(np.isneginf)
def isneginf(x: Any, out: Any = None) -> Any:
    return _is_infinity(x, -math.inf, out)
