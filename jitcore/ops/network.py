"""Circle's layers: convolutions, pools and dense products. Images are NHWC.

`quantized_bias_type` and `asymmetric_quantize_inputs` change nothing here: quantized operands arrive widened.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitcore.errors import error_like
from jitcore.ir import index, scalar
from jitcore.ir.dtypes import INT32, INT64
from jitcore.ir.expr import Index
from jitcore.ops import shapes
from jitcore.ops.options import (
    Activation,
    Padding,
    TensorType,
    WeightsFormat,
    activated,
    require_one_type,
    require_rank,
)
from jitcore.ops.products import contract
from jitcore.tracing import primitives
from jitcore.tracing.array import Array
from jitcore.tracing.operator import op


@dataclass(frozen=True)
class Sweep:
    """How a window of `size` taps moves along one axis of an image, and stops at `count` places."""

    extent: Index
    size: Index
    stride: int
    dilation: int
    count: Index
    before: Index
    padded: Index

    @staticmethod
    def of(extent: Index, size: Index, padding: Padding, stride: int, dilation: int = 1) -> Sweep:
        stride, dilation = operator.index(stride), operator.index(dilation)
        positive = scalar.all_of([size > 0, stride > 0, dilation > 0])
        primitives.check(positive, ValueError, "window sizes, strides and dilations must be positive")
        span = (size - 1) * dilation + 1
        if Padding(padding) is Padding.VALID:
            message = "a window of {} does not fit in an image of {}"
            primitives.check(span <= extent, ValueError, message, span, extent)
            count = index.ceil_divide(index.maximum(extent - span + 1, 0), stride)
            return Sweep(extent, size, stride, dilation, count, 0, extent)
        count = index.ceil_divide(extent, stride)
        extra = index.plain(index.maximum((count - 1) * stride + span - extent, 0))
        return Sweep(extent, size, stride, dilation, count, extra // 2, extent + extra)

    def at(self, place: Index, tap: Index) -> Index:
        """A position in the padded image."""
        return place * self.stride + tap * self.dilation

    def nearest(self, place: Index, tap: Index) -> Index:
        """The position in the image itself that is closest to a tap."""
        return index.clamp(self.at(place, tap) - self.before, 0, self.extent - 1)

    def taps_inside(self, place: Index) -> Index:
        start = self.at(place, 0) - self.before
        return index.minimum(start + self.size, self.extent) - index.maximum(start, 0)


def _padded(image: Array, rows: Sweep, columns: Sweep) -> Array:
    batch, height, width, channels = image.extents
    if (rows.padded, columns.padded) == (height, width):
        return image
    top, left = rows.before, columns.before
    return primitives.reindex(
        image,
        (batch, rows.padded, columns.padded, channels),
        lambda n, y, x, c: (n, y - top, x - left, c),
        lambda n, y, x, c: scalar.all_of([y >= top, y < top + height, x >= left, x < left + width]),
    )


def require_summable(first: Array, *others: Array | None) -> None:
    """Products are summed in the operands' type: a float, or an integer that quantized ones widen to."""
    require_one_type(first, *others, floating=first.element_type not in (INT32, INT64))


def finished(total: Array, bias: Array | None, activation: Activation) -> Any:
    if bias is not None:
        require_rank(1, bias=bias)
        sizes = bias.extents[0], total.extents[-1]
        primitives.check(scalar.equal(*sizes), ValueError, "the bias has {} values for {} channels", *sizes)
        total = total + bias
    return activated(total, activation)


def exact_quotient(whole: Index, part: Index, message: str) -> Index:
    divisor = index.plain(index.maximum(part, 1))
    fits = scalar.all_of([whole > 0, part > 0, scalar.equal(whole % divisor, 0)])
    primitives.check(fits, ValueError, message, whole, part)
    return index.plain(index.maximum(whole // divisor, 1))


@op(builtin="CONV_2D", options_table="Conv2DOptions")
def conv_2d(
    image: Array,
    filters: Array,
    bias: Array | None = None,
    *,
    padding: Padding = Padding.SAME,
    stride_w: int = 1,
    stride_h: int = 1,
    fused_activation_function: Activation = Activation.NONE,
    dilation_w_factor: int = 1,
    dilation_h_factor: int = 1,
    quantized_bias_type: TensorType = TensorType.FLOAT32,
) -> Any:
    """`filters` is [out, height, width, in]. With fewer `in` than the image has channels, it is grouped."""
    require_rank(4, image=image, filters=filters)
    require_summable(image, filters, bias)
    batch, height, width, channels = image.extents
    outputs, filter_height, filter_width, depth = filters.extents
    groups = exact_quotient(channels, depth, "the image has {} channels, but the filters take {}")
    per_group = exact_quotient(outputs, groups, "{} filters cannot be split into {} groups")
    rows = Sweep.of(height, filter_height, padding, stride_h, dilation_h_factor)
    columns = Sweep.of(width, filter_width, padding, stride_w, dilation_w_factor)
    shape = (batch, rows.count, columns.count, outputs, filter_height, filter_width, depth)
    windows = _padded(image, rows, columns).viewed(
        shape, lambda n, y, x, o, i, j, c: (n, rows.at(y, i), columns.at(x, j), o // per_group * depth + c)
    )
    total = contract(windows, filters.viewed(shape, lambda *at: at[3:]), (4, 5, 6))
    return finished(total, bias, fused_activation_function)


@op(builtin="DEPTHWISE_CONV_2D", options_table="DepthwiseConv2DOptions")
def depthwise_conv_2d(
    image: Array,
    filters: Array,
    bias: Array | None = None,
    *,
    padding: Padding = Padding.SAME,
    stride_w: int = 1,
    stride_h: int = 1,
    depth_multiplier: int = 1,
    fused_activation_function: Activation = Activation.NONE,
    dilation_w_factor: int = 1,
    dilation_h_factor: int = 1,
) -> Any:
    """`filters` is [1, height, width, channels * depth_multiplier]. A multiplier of 0 is worked out."""
    require_rank(4, image=image, filters=filters)
    require_summable(image, filters, bias)
    batch, height, width, channels = image.extents
    one, filter_height, filter_width, outputs = filters.extents
    primitives.check(scalar.equal(one, 1), ValueError, "the filters' first dimension is {}, not 1", one)
    multiplier = exact_quotient(outputs, channels, "{} filters cannot be shared among {} channels")
    if stated := operator.index(depth_multiplier):
        message = "depth_multiplier is {}, but there are {} filters for each channel"
        primitives.check(scalar.equal(stated, multiplier), ValueError, message, stated, multiplier)
    rows = Sweep.of(height, filter_height, padding, stride_h, dilation_h_factor)
    columns = Sweep.of(width, filter_width, padding, stride_w, dilation_w_factor)
    shape = (batch, rows.count, columns.count, outputs, filter_height, filter_width)
    windows = _padded(image, rows, columns).viewed(
        shape, lambda n, y, x, o, i, j: (n, rows.at(y, i), columns.at(x, j), o // multiplier)
    )
    total = contract(windows, filters.viewed(shape, lambda n, y, x, o, i, j: (0, i, j, o)), (4, 5))
    return finished(total, bias, fused_activation_function)


def _pool(
    image: Array, padding: Padding, sizes: Sequence[int], strides: Sequence[int]
) -> tuple[Sweep, Sweep, tuple[Index, ...]]:
    """The sweeps down and across, and the shape of all windows together."""
    require_rank(4, image=image)

    def sweep(extent: Index, size: int, stride: int) -> Sweep:
        # A window of this size covers the whole axis wherever it stands. A larger one only adds padding.
        if isinstance(extent, int) and Padding(padding) is Padding.SAME:
            size = min(size, max(2 * extent - 1, 1))
        return Sweep.of(extent, size, padding, stride)

    rows, columns = map(sweep, image.extents[1:3], map(operator.index, sizes), strides)
    batch, _, _, channels = image.extents
    return rows, columns, (batch, rows.count, columns.count, channels, rows.size, columns.size)


@op(builtin="AVERAGE_POOL_2D", options_table="Pool2DOptions")
def average_pool_2d(
    image: Array,
    *,
    padding: Padding = Padding.VALID,
    stride_w: int = 1,
    stride_h: int = 1,
    filter_width: int = 1,
    filter_height: int = 1,
    fused_activation_function: Activation = Activation.NONE,
) -> Any:
    """Padding does not count towards the average."""
    require_one_type(image, floating=True)
    rows, columns, shape = _pool(image, padding, (filter_height, filter_width), (stride_h, stride_w))
    windows: Any = _padded(image, rows, columns).viewed(
        shape, lambda n, y, x, c, i, j: (n, rows.at(y, i), columns.at(x, j), c)
    )
    counts = primitives.iota(
        shape[:4],
        lambda n, y, x, c: scalar.cast(rows.taps_inside(y) * columns.taps_inside(x), image.element_type),
    )
    return activated(windows.sum((4, 5)) / counts, fused_activation_function)


@op(builtin="L2_POOL_2D", options_table="Pool2DOptions")
def l2_pool_2d(
    image: Array,
    *,
    padding: Padding = Padding.VALID,
    stride_w: int = 1,
    stride_h: int = 1,
    filter_width: int = 1,
    filter_height: int = 1,
    fused_activation_function: Activation = Activation.NONE,
) -> Any:
    """The root of the mean square of each window."""
    window = {"filter_width": filter_width, "filter_height": filter_height}
    mean = average_pool_2d(image * image, padding=padding, stride_w=stride_w, stride_h=stride_h, **window)
    return activated(np.sqrt(mean), fused_activation_function)


@op(builtin="MAX_POOL_2D", options_table="Pool2DOptions")
def max_pool_2d(
    image: Array,
    *,
    padding: Padding = Padding.VALID,
    stride_w: int = 1,
    stride_h: int = 1,
    filter_width: int = 1,
    filter_height: int = 1,
    fused_activation_function: Activation = Activation.NONE,
) -> Any:
    rows, columns, shape = _pool(image, padding, (filter_height, filter_width), (stride_h, stride_w))
    # A tap outside the image repeats one inside the same window, which leaves the maximum as it is.
    windows = image.viewed(shape, lambda n, y, x, c, i, j: (n, rows.nearest(y, i), columns.nearest(x, j), c))
    return activated(windows.max((4, 5)), fused_activation_function)


def _unshuffled(weights: Array) -> Array:
    """The matrix whose elements are stored in the order [rows / 16, columns, 16]."""
    exact_quotient(weights.extents[0], 16, "shuffled weights have {} rows, which is not a multiple of {}")
    blocks = shapes.reshape(weights, (-1, weights.extents[1], 16))
    return blocks.viewed(weights.extents, lambda row, column: (row // 16, column, row % 16))


@op(builtin="FULLY_CONNECTED", options_table="FullyConnectedOptions")
def fully_connected(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    *,
    fused_activation_function: Activation = Activation.NONE,
    weights_format: WeightsFormat = WeightsFormat.DEFAULT,
    keep_num_dims: bool = False,
    asymmetric_quantize_inputs: bool = False,
    quantized_bias_type: TensorType = TensorType.FLOAT32,
) -> Any:
    """`x @ weights.T + bias`. Without `keep_num_dims`, `x` is first reshaped to rows of the right length."""
    require_rank(2, weights=weights)
    require_summable(x, weights, bias)
    if WeightsFormat(weights_format) is WeightsFormat.SHUFFLED16X1FLOAT32:
        weights = _unshuffled(weights)
    rows = x if keep_num_dims else shapes.reshape(x, (-1, weights.extents[1]))
    return finished(rows @ shapes.transpose(weights), bias, fused_activation_function)


@op(builtin="BATCH_MATMUL", options_table="BatchMatMulOptions")
def batch_matmul(
    left: Array,
    right: Array,
    *,
    adjoint_lhs: bool = False,
    adjoint_rhs: bool = False,
    asymmetric_quantize_inputs: bool = False,
) -> Any:
    def matrices(array: Array, adjoint: bool) -> Array:
        if array.ndim < 2:
            raise error_like(ValueError, f"the operands must have 2 dimensions or more, not {array.ndim}")
        return shapes.transpose(array, [*range(array.ndim - 2), -1, -2]) if adjoint else array

    require_summable(left, right)
    return matrices(left, adjoint_lhs) @ matrices(right, adjoint_rhs)
