"""Circle's arithmetic, reductions and rearrangements, where they differ from NumPy's in form."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError, error_like
from jitcore.ir import scalar
from jitcore.ir.dtypes import dtype_of
from jitcore.ops import shapes
from jitcore.ops.options import Activation, Integers, TensorType, activated, integers, require_one_type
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


@op(builtin="DIV", options_table="DivOptions")
def div(x: Array, y: Array, *, fused_activation_function: Activation = Activation.NONE) -> Any:
    require_one_type(x, y, floating=True)
    return activated(x / y, fused_activation_function)


@op(builtin="SQUARED_DIFFERENCE", options_table="SquaredDifferenceOptions")
def squared_difference(x: Array, y: Array) -> Any:
    require_one_type(x, y)
    difference = x - y
    return difference * difference


@op(builtin="RSQRT")
def rsqrt(x: Array) -> Any:
    require_one_type(x, floating=True)
    return 1 / np.sqrt(x)


@op(builtin="CAST", options_table="CastOptions")
def cast(
    x: Array, *, in_data_type: TensorType = TensorType.FLOAT32, out_data_type: TensorType = TensorType.FLOAT32
) -> Array:
    """`in_data_type` only repeats the type of `x` in files, and may be left out."""
    return primitives.converted(x, dtype_of(TensorType(out_data_type).dtype))


def _reducer(builtin: str, function: Callable[..., Any], floating: bool = False) -> Operator:
    def definition(x: Array, axes: Integers, *, keep_dims: bool = False) -> Array:
        """An axis may be listed more than once. The result has the type of `x`."""
        require_one_type(x, floating=floating)
        distinct = sorted({shapes.normalize_axis(axis, x.ndim) for axis in integers(axes, "axes")})
        return primitives.converted(function(x, tuple(distinct), keepdims=bool(keep_dims)), x.element_type)

    return Operator(definition, builtin.lower(), builtin, "ReducerOptions")


DEFINITIONS = [
    _reducer("SUM", np.sum),
    _reducer("MEAN", np.mean, floating=True),
    _reducer("REDUCE_PROD", np.prod),
    _reducer("REDUCE_MAX", np.max),
    _reducer("REDUCE_MIN", np.min),
    _reducer("REDUCE_ANY", np.any),
    _reducer("REDUCE_ALL", np.all),
]


@op(builtin="RESHAPE", options_table="ReshapeOptions")
def reshape(x: Array, shape: Integers | None = None, *, new_shape: tuple[int, ...] = ()) -> Array:
    """Old files give `new_shape` instead of `shape`."""
    extents = [*map(operator.index, new_shape)] if shape is None else integers(shape, "shape")
    return shapes.reshape(x, extents)


@op(builtin="TRANSPOSE", options_table="TransposeOptions")
def transpose(x: Array, permutation: Integers) -> Array:
    return shapes.transpose(x, integers(permutation, "permutation"))


@op(builtin="BROADCAST_TO")
def broadcast_to(x: Array, shape: Integers) -> Any:
    function: Callable[..., Any] = np.broadcast_to
    return function(x, tuple(integers(shape, "shape")))


@op(builtin="SLICE", options_table="SliceOptions")
def slice_(x: Array, begin: Integers, size: Integers) -> Any:
    """A size of -1 takes the rest of its axis."""
    starts, sizes = integers(begin, "begin"), integers(size, "size")
    if not len(starts) == len(sizes) == x.ndim:
        raise error_like(ValueError, f"begin and size must have {x.ndim} entries each")
    for start, count, extent in zip(starts, sizes, x.extents, strict=True):
        inside = scalar.all_of([start >= 0, count >= -1, start + max(count, 0) <= extent])
        message = "a slice from {} of size {} does not fit in an axis of {}"
        primitives.check(inside, ValueError, message, start, count, extent)
    return x[tuple(slice(a, None if n < 0 else a + n) for a, n in zip(starts, sizes, strict=True))]


@op(builtin="STRIDED_SLICE", options_table="StridedSliceOptions")
def strided_slice(
    x: Array,
    begin: Integers,
    end: Integers,
    strides: Integers,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Any:
    """A NumPy subscript. A mask's bit leaves out an end of its entry, or makes it `...`, None or an int."""
    if offset:
        raise UnsupportedError("STRIDED_SLICE with `offset` is not supported")
    vectors = integers(begin, "begin"), integers(end, "end"), integers(strides, "strides")
    if len({len(vector) for vector in vectors}) > 1:
        raise error_like(ValueError, "begin, end and strides must have the same length")

    def subscript(number: int, start: int, stop: int, step: int) -> Any:
        def has(mask: int) -> bool:
            return bool(operator.index(mask) >> number & 1)

        if has(ellipsis_mask):
            return ...
        if has(new_axis_mask):
            return None
        if has(shrink_axis_mask):
            return 0 if has(begin_mask) else start
        return slice(None if has(begin_mask) else start, None if has(end_mask) else stop, step)

    return x[tuple(subscript(number, *entry) for number, entry in enumerate(zip(*vectors, strict=True)))]
