"""Circle's operators that compute element by element or reduce, where they are more than a ufunc."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jitcore.errors import error_like
from jitcore.ir import index, scalar
from jitcore.ir.dtypes import BOOL, INT64, dtype_of, same_size
from jitcore.ir.expr import Expr
from jitcore.ops import arithmetic, shapes
from jitcore.ops.folds import neutral, running_fold, widened
from jitcore.ops.options import (
    Activation,
    Integers,
    TensorType,
    activated,
    integers,
    position_type,
    require_one_type,
    require_shape,
    single_axis,
)
from jitcore.ops.rearranging import flip
from jitcore.ops.shapes import same_shape
from jitcore.tracing import primitives
from jitcore.tracing.array import Array
from jitcore.tracing.operator import Operator, op

# `pot_scale_int16` only concerns quantized operands.


@op(builtin="ADD", options_table="AddOptions")
def add(
    x: Array,
    y: Array,
    *,
    fused_activation_function: Activation = Activation.NONE,
    pot_scale_int16: bool = True,
) -> Any:
    require_one_type(x, y)
    return activated(x + y, fused_activation_function)


@op(builtin="SUB", options_table="SubOptions")
def sub(
    x: Array,
    y: Array,
    *,
    fused_activation_function: Activation = Activation.NONE,
    pot_scale_int16: bool = True,
) -> Any:
    require_one_type(x, y)
    return activated(x - y, fused_activation_function)


@op(builtin="MUL", options_table="MulOptions")
def mul(x: Array, y: Array, *, fused_activation_function: Activation = Activation.NONE) -> Any:
    require_one_type(x, y)
    return activated(x * y, fused_activation_function)


def _require_divisor(x: Array, y: Array) -> None:
    require_one_type(x, y)
    data = primitives.constant_data(y)
    if y.element_type.is_integer and (data is None or not data.all()):
        primitives.check(y != 0, ZeroDivisionError, "integer division by zero")


def _truncated(x: Array, y: Any) -> Array:
    return primitives.elementwise(lambda a, b: arithmetic.truncated_division(a, b)[0], x, y)


@op(builtin="DIV", options_table="DivOptions")
def div(x: Array, y: Array, *, fused_activation_function: Activation = Activation.NONE) -> Any:
    """A quotient of integers is rounded towards zero."""
    _require_divisor(x, y)
    return activated(_truncated(x, y) if x.element_type.is_integer else x / y, fused_activation_function)


@op(builtin="FLOOR_DIV", options_table="FloorDivOptions")
def floor_div(x: Array, y: Array) -> Any:
    _require_divisor(x, y)
    return x // y


@op(builtin="FLOOR_MOD", options_table="FloorModOptions")
def floor_mod(x: Array, y: Array) -> Any:
    _require_divisor(x, y)
    return x % y


@op(builtin="ADD_N", options_table="AddNOptions")
def add_n(first: Array, *others: Array) -> Any:
    require_one_type(first, *others)
    alike = same_shape(*[item.extents for item in (first, *others)])
    primitives.check(alike, ValueError, "the operands must have one shape")
    return sum(others, first)


@op(builtin="SQUARED_DIFFERENCE", options_table="SquaredDifferenceOptions")
def squared_difference(x: Array, y: Array) -> Any:
    require_one_type(x, y)
    difference = x - y
    return difference * difference


@op(builtin="RSQRT")
def rsqrt(x: Array) -> Any:
    require_one_type(x, floating=True)
    return 1 / np.sqrt(x)


@op(builtin="SIGN", options_table="SignOptions")
def sign(x: Array) -> Any:
    return np.sign(x)


@op(builtin="ATAN2", options_table="ATan2Options")
def atan2(y: Array, x: Array) -> Any:
    require_one_type(y, x, floating=True)
    return np.arctan2(y, x)


@op(builtin="BITWISE_XOR", options_table="BitwiseXorOptions")
def bitwise_xor(x: Array, y: Array) -> Any:
    require_one_type(x, y)
    return x ^ y


@op(builtin="RIGHT_SHIFT", options_table="RightShiftOptions")
def right_shift(x: Array, count: Array) -> Any:
    """The count is clamped to the bits that `x` has."""
    require_one_type(x, count)
    return x >> np.minimum(np.maximum(count, 0), x.element_type.bits - 1)


@op(builtin="SELECT", options_table="SelectOptions")
def select(condition: Array, x: Array, y: Array) -> Array:
    """The condition has the shape of `x` and `y`, or chooses whole rows, or is a scalar."""
    require_one_type(x, y)
    if condition.element_type is not BOOL:
        raise error_like(TypeError, f"the condition must be bool, not {condition.dtype}")
    if any(extent != 1 for item in (condition, x, y) for extent in item.extents):
        leading = x.extents[: condition.ndim] if condition.ndim < 2 else x.extents
        fits = scalar.all_of([same_shape(*[x.extents, y.extents]), same_shape(*[condition.extents, leading])])
        text = primitives.shape_text(condition.extents, x.extents, y.extents)
        primitives.check(fits, ValueError, f"cannot select with the shapes {text}")
    rows = shapes.insert_axes(condition, range(condition.ndim, x.ndim))
    return primitives.elementwise(scalar.select, rows, x, y)


@op(builtin="CAST", options_table="CastOptions")
def cast(
    x: Array, *, in_data_type: TensorType = TensorType.FLOAT32, out_data_type: TensorType = TensorType.FLOAT32
) -> Array:
    """`in_data_type` only repeats the type of `x` in files, and may be left out.

    As in LiteRT, floats saturate at the limits of an integer type, and NaN becomes the highest value.
    """
    target = dtype_of(TensorType(out_data_type).dtype)
    if not (x.element_type.is_float and target.is_integer):
        return primitives.converted(x, target)
    low, high = target.limits

    def saturated(number: Expr) -> Expr:
        raised = scalar.apply("maximum", number, float(low))
        return scalar.select(number < float(high + 1), scalar.cast(raised, target), high)

    return primitives.elementwise(saturated, widened(x))


@op(builtin="BITCAST", options_table="BitcastOptions")
def bitcast(x: Array, *, out_data_type: TensorType = TensorType.FLOAT32) -> Array:
    """A narrower type adds a last axis, lowest bits first, and a wider type takes one away.

    In files, `out_data_type` is the type of the result and not an option.
    """
    source, target = x.element_type, dtype_of(TensorType(out_data_type).dtype)
    if not {source.kind, target.kind} <= set("iuf"):
        raise error_like(TypeError, f"the bits of {source} cannot be taken for {target}")
    old, new = same_size(source, "u"), same_size(target, "u")
    bits = primitives.elementwise(lambda a: scalar.bitcast(a, old), x)
    narrow, wide = sorted((old, new), key=lambda dtype: dtype.bits)
    shifts = primitives.iota([wide.bits // narrow.bits], lambda at: scalar.cast(at * narrow.bits, wide))
    if new.bits < old.bits:
        bits = bits[..., None] >> shifts
    elif new.bits > old.bits:
        parts = require_shape(bits, (*x.extents[:-1], *shifts.extents), "x")
        bits = (primitives.converted(parts, new) << shifts).sum(-1)
    return primitives.elementwise(lambda a: scalar.bitcast(scalar.cast(a, new), target), bits)


def _reducer(builtin: str, function: Callable[..., Any]) -> Operator:
    def definition(x: Array, axes: Integers, *, keep_dims: bool = False) -> Array:
        """Axes may repeat, and a scalar ignores them. The result has the type of `x`."""
        distinct = sorted({shapes.normalize_axis(axis, x.ndim) for axis in integers(axes, "axes") if x.ndim})
        return primitives.converted(function(x, tuple(distinct), keepdims=bool(keep_dims)), x.element_type)

    return Operator(definition, builtin.lower(), builtin, "ReducerOptions")


def _mean(x: Array, axes: tuple[int, ...], keepdims: bool) -> Any:
    """A mean of integers is rounded towards zero."""
    if not x.element_type.is_integer:
        return x.mean(axes, keepdims=keepdims)
    total = primitives.converted(x, INT64).sum(axes, keepdims=keepdims)
    return _truncated(total, index.product(x.extents[axis] for axis in axes))


def _extreme(function: np.ufunc) -> Callable[..., Any]:
    """Unlike NumPy's, it accepts an empty axis."""
    return lambda x, axes, keepdims: function.reduce(
        x, axes, keepdims=keepdims, initial=neutral(function, x.element_type)
    )


def _locator(builtin: str, table: str, function: Callable[..., Any]) -> Operator:
    def definition(x: Array, axis: Integers, *, output_type: TensorType = TensorType.INT64) -> Array:
        """The position of the first extreme."""
        along = single_axis(axis, x.ndim)
        return primitives.converted(function(x, along), position_type(output_type, x.extents[along]))

    return Operator(definition, builtin.lower(), builtin, table)


DEFINITIONS = [
    _locator("ARG_MAX", "ArgMaxOptions", np.argmax),
    _locator("ARG_MIN", "ArgMinOptions", np.argmin),
    _reducer("SUM", np.sum),
    _reducer("MEAN", _mean),
    _reducer("REDUCE_PROD", np.prod),
    _reducer("REDUCE_MAX", _extreme(np.maximum)),
    _reducer("REDUCE_MIN", _extreme(np.minimum)),
    _reducer("REDUCE_ANY", np.any),
    _reducer("REDUCE_ALL", np.all),
]


@op(builtin="CUMSUM", options_table="CumsumOptions")
def cumsum(x: Array, axis: Integers, *, exclusive: bool = False, reverse: bool = False) -> Array:
    along = single_axis(axis, x.ndim)
    terms = flip(x, along) if reverse else x
    if exclusive:
        terms = primitives.reindex(
            terms, x.extents, lambda *at: shapes.replaced(at, along, at[along] - 1), lambda *at: at[along] > 0
        )
    totals = running_fold(np.add, terms, along)
    return flip(totals, along) if reverse else totals
