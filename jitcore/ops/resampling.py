"""Circle's operators that change the size of an NHWC image: resizing and transposed convolution."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from jitcore.errors import error_like
from jitcore.ir import index, scalar
from jitcore.ir.dtypes import FLOAT32
from jitcore.ir.expr import Index
from jitcore.ops.activations import round_half_up
from jitcore.ops.network import Sweep, finished, require_summable
from jitcore.ops.options import (
    Activation,
    Padding,
    TensorType,
    require_one_type,
    require_rank,
)
from jitcore.ops.products import contract
from jitcore.ops.ranges import counting
from jitcore.ops.sizes import Sizes, entries, natural, require_addressable
from jitcore.tracing import primitives
from jitcore.tracing.array import Array
from jitcore.tracing.operator import op


def _sources(image: Array, size: Array, align_corners: bool, half_pixel_centers: bool) -> list[Any]:
    """Where the new rows and the new columns lie in the image, measured from its edge.

    This is float32 whatever the image is, since its rounding decides which pixel the runtimes pick.
    """
    require_rank(4, image=image)
    counts = natural(entries(size, "size", 2), "size")
    require_addressable([*counts, *image.extents[::3]])

    def along(extent: Index, count: Index) -> Any:
        primitives.check(
            scalar.all_of([extent > 0, count > 0]), ValueError, "cannot resize {} pixels to {}", extent, count
        )
        ends = scalar.select(count > 1, int(bool(align_corners)), 0)
        scale = scalar.cast(extent - ends, FLOAT32) / scalar.cast(count - ends, FLOAT32)
        offset = 0.5 if half_pixel_centers else 0.0
        return primitives.iota([count], lambda at: (scalar.cast(at, FLOAT32) + offset) * scale)

    return [along(extent, count) for extent, count in zip(image.extents[1:3], counts, strict=True)]


def _pixels(image: Array, rows: Any, columns: Any) -> Any:
    """The image at whole-numbered `rows` and `columns`. Those outside it stand for its edge."""
    batch, _, _, channels = image.extents
    rows, columns = (
        np.clip(places.astype(np.int64), 0, extent - 1)
        for places, extent in zip((rows, columns), image.shape[1:3], strict=True)
    )
    grid = counting(batch)[:, None, None, None], rows[:, None, None], columns[:, None], counting(channels)
    return primitives.gather(image, grid)


@op(builtin="RESIZE_NEAREST_NEIGHBOR", options_table="ResizeNearestNeighborOptions")
def resize_nearest_neighbor(
    image: Array, size: Sizes, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Any:
    """`size` is the new height and width."""
    rows, columns = _sources(image, size, align_corners, half_pixel_centers)
    nearest = round_half_up if align_corners else np.floor
    return _pixels(image, nearest(rows), nearest(columns))


@op(builtin="RESIZE_BILINEAR", options_table="ResizeBilinearOptions")
def resize_bilinear(
    image: Array, size: Sizes, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Any:
    """`size` is the new height and width."""
    require_one_type(image, floating=True)
    if align_corners and half_pixel_centers:
        raise error_like(ValueError, "align_corners and half_pixel_centers exclude each other")
    rows, columns = _sources(image, size, align_corners, half_pixel_centers)
    if half_pixel_centers:
        rows, columns = rows - 0.5, columns - 0.5
    down, across = ((places - np.floor(places)).astype(image.dtype) for places in (rows, columns))

    def along_row(row: Any) -> Any:
        left, right = (_pixels(image, row, side(columns)) for side in (np.floor, np.ceil))
        return left * (1 - across[:, None]) + right * across[:, None]

    down = down[:, None, None]
    return along_row(np.floor(rows)) * (1 - down) + along_row(np.ceil(rows)) * down


def spread(image: Array, filters: Array, rows: Sweep, columns: Sweep) -> Array:
    """The transpose of the convolution that moves as `rows` and `columns` say, without a scatter.

    Output pixels with the same remainder by the stride meet the same taps. So each remainder is a small dense
    convolution, and one contraction computes them all without multiplying by zeros between the pixels.
    The filters are padded to a multiple of the stride, so an infinite pixel gives NaN under that padding.
    """
    batch, height, width, channels = image.extents
    outputs, _, _, depth = filters.extents
    message = "the image has {} channels, but the filters take {}"
    primitives.check(scalar.equal(channels, depth), ValueError, message, channels, depth)
    for sweep, extent in ((rows, height), (columns, width)):
        message = "an output of {} convolves to {} pixels, but the image has {}"
        fits = scalar.equal(sweep.count, extent)
        primitives.check(fits, ValueError, message, sweep.extent, sweep.count, extent)
    down, across = rows.stride, columns.stride
    tall, wide = (index.ceil_divide(sweep.size, sweep.stride) for sweep in (rows, columns))
    blocks = [index.ceil_divide(sweep.before + sweep.extent, sweep.stride) for sweep in (rows, columns)]
    top, left = tall - 1, wide - 1
    padded = primitives.reindex(
        image,
        (batch, blocks[0] + top, blocks[1] + left, channels),
        lambda n, y, x, c: (n, y - top, x - left, c),
        lambda n, y, x, c: scalar.all_of([y >= top, y < top + height, x >= left, x < left + width]),
    )
    phases = primitives.reindex(
        filters,
        (down, across, outputs, tall, wide, channels),
        lambda r, s, o, i, j, c: (o, r + (top - i) * down, s + (left - j) * across, c),
        lambda r, s, o, i, j, c: scalar.all_of(
            [r + (top - i) * down < rows.size, s + (left - j) * across < columns.size]
        ),
    )
    shape = (batch, *blocks, *phases.extents)
    windows = padded.viewed(shape, lambda n, y, x, r, s, o, i, j, c: (n, y + i, x + j, c))
    total = contract(windows, phases.viewed(shape, lambda *at: at[3:]), (6, 7, 8))

    def woven(n: Index, y: Index, x: Index, o: Index) -> tuple[Index, ...]:
        y, x = y + rows.before, x + columns.before
        return n, y // down, x // across, y % down, x % across, o

    return primitives.reindex(total, (batch, rows.extent, columns.extent, outputs), woven)


@op(builtin="TRANSPOSE_CONV", options_table="TransposeConvOptions")
def transpose_conv(
    output_shape: Sizes,
    filters: Array,
    image: Array,
    bias: Array | None = None,
    *,
    padding: Padding = Padding.SAME,
    stride_w: int = 1,
    stride_h: int = 1,
    fused_activation_function: Activation = Activation.NONE,
    quantized_bias_type: TensorType = TensorType.FLOAT32,
) -> Any:
    """The transpose of a convolution of an image of `output_shape`. `filters` is [out, height, width, in]."""
    require_rank(4, image=image, filters=filters)
    require_summable(image, filters, bias)
    batch, height, width, channels = natural(entries(output_shape, "output shape", 4), "output shape")
    outputs, filter_height, filter_width, _ = filters.extents
    fits = [scalar.equal(batch, image.extents[0]), scalar.equal(channels, outputs)]
    message = "the output shape must have a batch of {} and {} channels"
    primitives.check(scalar.all_of(fits), ValueError, message, image.extents[0], outputs)
    rows = Sweep.of(height, filter_height, padding, stride_h)
    columns = Sweep.of(width, filter_width, padding, stride_w)
    return finished(spread(image, filters, rows, columns), bias, fused_activation_function)


@op(custom="Convolution2DTransposeBias")
def convolution_2d_transpose_bias(image: Array, filters: Array, bias: Array, *, custom_options: bytes) -> Any:
    """MediaPipe's TRANSPOSE_CONV. The options are int32: 1 for SAME or 2 for VALID, stride_w, stride_h."""
    require_rank(4, image=image, filters=filters)
    code, stride_w, stride_h = struct.unpack_from("<3i", custom_options.ljust(12, b"\0"))
    if code not in (1, 2) or min(stride_w, stride_h) < 1:
        raise error_like(ValueError, "the options must be a padding of 1 or 2 and two positive strides")
    require_one_type(image, filters, bias, floating=True)
    padding = Padding(code - 1)

    def sweep(axis: int, stride: int) -> Sweep:
        last, size = index.maximum(image.extents[axis] - 1, 0), filters.extents[axis]
        # MediaPipe's own rule: with SAME, the new size is not always the stride times the old one.
        overhang = index.minimum(size, last % stride + 1) if padding is Padding.SAME else size
        return Sweep.of(index.plain(last * stride + overhang), size, padding, stride)

    return finished(spread(image, filters, sweep(1, stride_h), sweep(2, stride_w)), bias, Activation.NONE)
