"""Circle's operators that make, reshape, join, split and pad tensors."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitcore.errors import error_like
from jitcore.ir import index, scalar
from jitcore.ir.dtypes import INT32, INT64, UINT64
from jitcore.ir.expr import Expr, Index
from jitcore.ops import joining, padding, ranges, rearranging, shapes
from jitcore.ops.options import (
    Activation,
    Choice,
    Integers,
    TensorType,
    activated,
    integers,
    position_type,
    require_one_type,
    require_rank,
    single_axis,
    single_value,
)
from jitcore.ops.sizes import Sizes, entries, entry, natural, require_addressable, shape_from
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.operator import op


class MirrorPadMode(Choice):
    REFLECT = 0
    SYMMETRIC = 1


# Making tensors


@op(builtin="SHAPE", options_table="ShapeOptions")
def shape_of(x: Array, *, out_type: TensorType = TensorType.INT32) -> Array:
    dtype = position_type(out_type, *x.extents)

    def element(axis: Index) -> Expr:
        size: Index = 0
        for number, extent in enumerate(x.extents):
            size = scalar.select(scalar.equal(axis, number), extent, size)
        return scalar.cast(size, dtype)

    return primitives.iota([x.ndim], element)


@op(builtin="RANK", options_table="RankOptions")
def rank_of(x: Array) -> Array:
    return primitives.from_expr(scalar.constant(INT32, x.ndim))


@op(builtin="FILL", options_table="FillOptions")
def fill(shape: Sizes, value: Array) -> Array:
    return primitives.broadcast(single_value(value, "value"), shape_from(shape))


@op(builtin="ZEROS_LIKE", options_table="ZerosLikeOptions")
def zeros_like(x: Array) -> Array:
    return primitives.iota(x.extents, lambda *_: scalar.constant(x.element_type, 0))


@op(builtin="RANGE", options_table="RangeOptions")
def range_(start: Array, limit: Array, delta: Array) -> Any:
    """`delta` has to lead towards `limit`."""
    require_one_type(start, limit, delta)
    first, last, step = (single_value(item, "start, limit and delta") for item in (start, limit, delta))
    leads = ((step > 0) & (first <= last)) | ((step < 0) & (first >= last))
    primitives.check(leads, ValueError, "delta must lead from start towards limit")
    dtype = start.element_type
    if dtype.is_float:
        count = np.ceil((last - first) / step)
    else:
        # Unsigned, since the distance may not fit in an int64.
        origin, goal, stride = (primitives.converted(item, UINT64) for item in (first, last, step))
        sign = primitives.converted(primitives.as_array(np.sign(step)), UINT64)
        whole, rest = divmod((goal - origin) * sign, stride * sign)
        count = whole + (rest > 0)
    primitives.check(count <= primitives.MAX_EXTENT, ValueError, "the result would be too big")
    length = index.plain(index.maximum(entry(primitives.converted(count, INT64), "length"), 0))
    return first + primitives.converted(ranges.counting(length), dtype) * step


# Reshaping


@op(builtin="RESHAPE", options_table="ReshapeOptions")
def reshape(x: Array, shape: Sizes | None = None, *, new_shape: tuple[int, ...] = ()) -> Array:
    """Old files give `new_shape` instead of `shape`, and write [0] there for a scalar."""
    extents: list[Index] = [*map(operator.index, new_shape)]
    if shape is not None and (shape.ndim == 1 or not extents):
        extents = entries(shape, "shape")
    elif extents == [0] and index.product(x.extents) == 1:
        extents = []
    if not all(isinstance(extent, int) for extent in extents):
        require_addressable(extents)
    return shapes.reshape(x, extents)


@op(builtin="EXPAND_DIMS", options_table="ExpandDimsOptions")
def expand_dims(x: Array, axis: Integers) -> Array:
    return shapes.insert_axes(x, [single_axis(axis, x.ndim + 1)])


@op(builtin="SQUEEZE", options_table="SqueezeOptions")
def squeeze(x: Array, *, squeeze_dims: tuple[int, ...] = ()) -> Array:
    """Without `squeeze_dims`, every axis of size one goes."""
    return shapes.squeeze(x, sorted({shapes.normalize_axis(axis, x.ndim) for axis in squeeze_dims}) or None)


@op(builtin="TRANSPOSE", options_table="TransposeOptions")
def transpose(x: Array, permutation: Integers) -> Array:
    return shapes.transpose(x, integers(permutation, "permutation"))


@op(builtin="BROADCAST_TO")
def broadcast_to(x: Array, shape: Sizes) -> Array:
    return shapes.broadcast_to(x, shape_from(shape))


@op(builtin="TILE", options_table="TileOptions")
def tile(x: Array, multiples: Sizes) -> Array:
    counts = natural(entries(multiples, "multiples", x.ndim), "multiple")
    require_addressable([*x.extents, *counts])
    return rearranging.tile(x, counts)


@op(builtin="REVERSE_V2", options_table="ReverseV2Options")
def reverse_v2(x: Array, axes: Integers) -> Array:
    return rearranging.flip(x, integers(axes, "axes"))


# Joining and splitting


def _require_count(stated: int, actual: Index, option: str) -> None:
    """An option that only repeats a count may be left at zero."""
    if number := operator.index(stated):
        primitives.check(scalar.equal(number, actual), ValueError, f"{option} is {number}, not {{}}", actual)


@op(builtin="CONCATENATION", options_table="ConcatenationOptions")
def concatenation(
    *pieces: Array, axis: int = 0, fused_activation_function: Activation = Activation.NONE
) -> Any:
    require_one_type(*pieces)
    return activated(joining.concatenate(pieces, axis), fused_activation_function)


@op(builtin="PACK", options_table="PackOptions")
def pack(*pieces: Array, values_count: int = 0, axis: int = 0) -> Array:
    require_one_type(*pieces)
    _require_count(values_count, len(pieces), "values_count")
    return joining.stack(pieces, axis)


@op(builtin="UNPACK", options_table="UnpackOptions")
def unpack(x: Array, *, num: int = 0, axis: int = 0) -> tuple[Array, ...]:
    slices = shapes.moveaxis(x, axis, 0)
    _require_count(num, slices.extents[0], "num")
    return tuple(slices[number] for number in range(operator.index(num) or len(slices)))


def _sections(x: Array, axis: int, lengths: Sequence[Index]) -> tuple[Array, ...]:
    starts = itertools.accumulate(lengths, initial=0)
    return tuple(shapes.section(x, axis, *span) for span in zip(starts, lengths, strict=False))


@op(builtin="SPLIT", options_table="SplitOptions")
def split(axis: Integers, x: Array, *, num_splits: int = 1) -> tuple[Array, ...]:
    along, count = single_axis(axis, x.ndim), operator.index(num_splits)
    extent = x.extents[along]
    is_even = count > 0 and scalar.equal(extent % count, 0)
    primitives.check(is_even, ValueError, "an axis of {} cannot be split into {} equal parts", extent, count)
    return _sections(x, along, [extent // count] * count)


@op(builtin="SPLIT_V", options_table="SplitVOptions")
def split_v(x: Array, sizes: Sizes, axis: Integers, *, num_splits: int = 0) -> tuple[Array, ...]:
    """One of the sizes may be -1, for what the others leave."""
    along, given = single_axis(axis, x.ndim), entries(sizes, "sizes")
    _require_count(num_splits, len(given), "num_splits")
    extent = x.extents[along]
    rest = extent - sum(index.maximum(size, 0) for size in given)
    lengths = natural((scalar.select(scalar.equal(size, -1), rest, size) for size in given), "size")
    total = index.plain(sum(lengths))
    primitives.check(scalar.equal(total, extent), ValueError, "the sizes add up to {}, not {}", total, extent)
    return _sections(x, along, lengths)


# Padding

_Margins = list[tuple[Index, Index]]


def _margins(operand: Array, role: str, extents: Sequence[Index]) -> _Margins:
    """How much comes before and after each of `extents`."""
    numbers = natural(entries(operand, f"{role}s", len(extents), 2), role)
    margins = list(zip(numbers[::2], numbers[1::2], strict=True))
    require_addressable(extent + sum(pair) for extent, pair in zip(extents, margins, strict=True))
    return margins


def _padded(x: Array, margins: _Margins, **how: Any) -> Array:
    return padding.pad(x, margins, **how) if margins else x


@op(builtin="PAD", options_table="PadOptions")
def pad(x: Array, paddings: Sizes, value: Array | None = None) -> Array:
    """Runtimes let PAD take PADV2's value too."""
    if value is not None:
        require_one_type(x, None if value.kind is Kind.PYTHON_SCALAR else value)
        value = single_value(value, "value")
    return _padded(x, _margins(paddings, "padding", x.extents), constant_values=value)


@op(builtin="PADV2", options_table="PadV2Options")
def padv2(x: Array, paddings: Sizes, value: Array | None = None) -> Any:
    return pad.definition(x, paddings, value)


@op(builtin="MIRROR_PAD", options_table="MirrorPadOptions")
def mirror_pad(x: Array, paddings: Sizes, *, mode: MirrorPadMode = MirrorPadMode.REFLECT) -> Array:
    """The mirror image is used once, so it has to be as long as the padding."""
    mode, margins = MirrorPadMode(mode), _margins(paddings, "padding", x.extents)
    for extent, pair in zip(x.extents, margins, strict=True):
        widest, room = index.plain(index.maximum(*pair)), extent - (mode is MirrorPadMode.REFLECT)
        message = "a padding of {} cannot be mirrored from an axis of {}"
        primitives.check(widest <= index.maximum(room, 0), ValueError, message, widest, extent)
    return _padded(x, margins, mode=mode.name.lower())


# Moving blocks between space, depth and batch


def _blocks(extent: Index, size: int) -> Index:
    is_whole = size > 0 and scalar.equal(extent % size, 0)
    primitives.check(is_whole, ValueError, "an axis of {} does not consist of blocks of {}", extent, size)
    return index.plain(extent // size)


def _shuffled(x: Array, parts: Sequence[Index], order: Sequence[int], shape: Sequence[Index]) -> Array:
    """`x` with its axes cut into `parts`, which are put in `order` and merged into `shape`."""
    moved = shapes.transpose(shapes.regrouped(x, parts), order)
    return shapes.regrouped(moved, shape)


@op(builtin="SPACE_TO_DEPTH", options_table="SpaceToDepthOptions")
def space_to_depth(image: Array, *, block_size: int = 1) -> Array:
    require_rank(4, image=image)
    (batch, height, width, depth), size = image.extents, operator.index(block_size)
    rows, columns = _blocks(height, size), _blocks(width, size)
    parts = batch, rows, size, columns, size, depth
    return _shuffled(image, parts, (0, 1, 3, 2, 4, 5), (batch, rows, columns, size * size * depth))


@op(builtin="DEPTH_TO_SPACE", options_table="DepthToSpaceOptions")
def depth_to_space(image: Array, *, block_size: int = 1) -> Array:
    require_rank(4, image=image)
    (batch, height, width, channels), size = image.extents, operator.index(block_size)
    depth = _blocks(_blocks(channels, size), size)
    parts = batch, height, width, size, size, depth
    return _shuffled(image, parts, (0, 1, 3, 2, 4, 5), (batch, height * size, width * size, depth))


def _block_shape(operand: Array, x: Array) -> list[int]:
    sizes = integers(operand, "block shape")
    if len(sizes) >= x.ndim or min(sizes, default=1) < 1:
        raise error_like(ValueError, f"the block shape {sizes} does not suit {x.ndim} dimensions")
    require_addressable([*x.extents, *sizes])
    return sizes


@op(builtin="SPACE_TO_BATCH_ND", options_table="SpaceToBatchNDOptions")
def space_to_batch_nd(x: Array, block_shape: Integers, paddings: Sizes) -> Array:
    sizes = _block_shape(block_shape, x)
    end = len(sizes) + 1
    margins = [(0, 0), *_margins(paddings, "padding", x.extents[1:end]), *[(0, 0)] * (x.ndim - end)]
    require_addressable(extent + sum(pair) for extent, pair in zip(x.extents, margins, strict=True))
    padded = _padded(x, margins)
    batch, rest = x.extents[0], x.extents[end:]
    counts = [*map(_blocks, padded.extents[1:end], sizes)]

    def source(number: Index, *at: Index) -> list[Index]:
        *offsets, image = index.unravel(number, [*sizes, index.plain(index.maximum(batch, 1))])
        places = (i * size + offset for i, size, offset in zip(at, sizes, offsets, strict=False))
        return [image, *places, *at[len(sizes) :]]

    return padded.viewed([index.product([*sizes, batch]), *counts, *rest], source)


@op(builtin="BATCH_TO_SPACE_ND", options_table="BatchToSpaceNDOptions")
def batch_to_space_nd(x: Array, block_shape: Integers, crops: Sizes) -> Array:
    sizes = _block_shape(block_shape, x)
    end = len(sizes) + 1
    batch, margins = _blocks(x.extents[0], int(np.prod(sizes))), _margins(crops, "crop", x.extents[1:end])
    spans = zip(x.extents[1:end], sizes, margins, strict=True)
    cropped = natural((count * size - sum(pair) for count, size, pair in spans), "cropped size")

    def source(image: Index, *at: Index) -> list[Index]:
        number: Index = 0
        blocks = []
        for i, size, (before, _) in zip(at, sizes, margins, strict=False):
            number = number * size + (i + before) % size
            blocks.append((i + before) // size)
        return [number * batch + image, *blocks, *at[len(sizes) :]]

    return x.viewed([batch, *cropped, *x.extents[end:]], source)
