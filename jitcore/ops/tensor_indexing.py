"""Circle's operators that pick or place elements by position. A position out of range is an `IndexError`."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from jitcore.errors import error_like
from jitcore.ir import index, scalar
from jitcore.ir.dtypes import INT64
from jitcore.ir.expr import Index
from jitcore.ops import arithmetic, creation, masking, sets, shapes, sorting
from jitcore.ops.indexing import basic_view, positions_along, slice_range, without_ellipsis
from jitcore.ops.options import (
    TensorType,
    position_type,
    require_one_type,
    require_rank,
    require_shape,
    single_value,
)
from jitcore.ops.sizes import Sizes, entries, entry, natural, require_addressable, shape_from
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.operator import op


def _as_positions(operand: Array) -> Array:
    if not operand.element_type.is_integer:
        raise error_like(TypeError, f"indices must be integers, not {operand.dtype}")
    return primitives.converted(operand, INT64)


def _inside(operand: Array, extent: Index) -> Array:
    """The positions in `operand`, checked. Unlike NumPy's, they do not count from the end."""
    positions, data = _as_positions(operand), primitives.constant_data(operand)
    if data is not None and data.min(initial=0) >= 0 and index.proves(extent > int(data.max(initial=0))):
        return positions
    fits = primitives.elementwise(lambda i, n: (i >= 0) & (i < n), positions, extent)
    message = "index {} is out of bounds for an axis of {}"
    return primitives.checked(positions, fits, IndexError, message, positions, extent)


def _copy(x: Array) -> Array:
    return x.copied(Kind.ARRAY)


# Slices


@op(builtin="SLICE", options_table="SliceOptions")
def slice_(x: Array, begin: Sizes, size: Sizes) -> Array:
    """A size of -1 takes the rest of its axis."""
    spans = zip(entries(begin, "begin", x.ndim), entries(size, "size", x.ndim), x.extents, strict=True)
    for axis, (start, count, extent) in enumerate(spans):
        inside = scalar.all_of([start >= 0, count >= -1, start + index.maximum(count, 0) <= extent])
        message = "a slice from {} of size {} does not fit in an axis of {}"
        primitives.check(inside, ValueError, message, start, count, extent)
        length = index.clamp(scalar.select(count < 0, extent - start, count), 0, extent)
        x = shapes.section(x, axis, start, index.plain(length))
    return x


@op(builtin="STRIDED_SLICE", options_table="StridedSliceOptions")
def strided_slice(
    x: Array,
    begin: Sizes,
    end: Sizes,
    strides: Sizes,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Array:
    """A NumPy subscript. A mask's bit leaves out an end of its entry, or makes it `...`, None or an int.

    With `offset`, each end counts from where its slice starts.
    """
    starts = entries(begin, "begin")
    vectors = starts, entries(end, "end", len(starts)), entries(strides, "strides", len(starts))

    def subscript(number: int, start: Index, stop: Index, step: Index) -> Any:
        def has(mask: int) -> bool:
            return bool(operator.index(mask) >> number & 1)

        if has(ellipsis_mask):
            return ...
        if has(new_axis_mask):
            return None
        if has(shrink_axis_mask):
            return 0 if has(begin_mask) else start
        return slice(None if has(begin_mask) else start, None if has(end_mask) else stop, step)

    items = [subscript(number, *numbers) for number, numbers in enumerate(zip(*vectors, strict=True))]
    if offset:
        items = without_ellipsis(items, x.ndim)
        taking = [number for number, item in enumerate(items) if item is not None]
        for number, extent in zip(taking, x.extents, strict=True):
            if isinstance(item := items[number], slice) and item.stop is not None:
                items[number] = slice(item.start, slice_range(item, extent)[0] + item.stop, item.step)
    return basic_view(x, items)


@op(builtin="DYNAMIC_UPDATE_SLICE", options_table="DynamicUpdateSliceOptions")
def dynamic_update_slice(x: Array, update: Array, start: Sizes) -> Array:
    """`x` with `update` at `start`, or as near to there as it fits."""
    require_one_type(x, update)
    require_rank(x.ndim, update=update)
    target = result = _copy(x)
    for axis, wanted in enumerate(entries(start, "start", x.ndim)):
        length, extent = update.extents[axis], x.extents[axis]
        message = "an update of {} does not fit in an axis of {}"
        primitives.check(length <= extent, ValueError, message, length, extent)
        target = shapes.section(target, axis, index.clamp(wanted, 0, extent - length), length)
    target.assign(update)
    return result


# Gathering


@op(builtin="GATHER", options_table="GatherOptions")
def gather(x: Array, indices: Array, *, axis: int = 0, batch_dims: int = 0) -> Array:
    """`np.take`, separately for each position along the first `batch_dims` axes of both operands."""
    axis, shared = shapes.normalize_axis(axis, x.ndim), operator.index(batch_dims)
    shared += indices.ndim * (shared < 0)
    if not 0 <= shared <= min(axis, indices.ndim):
        raise error_like(ValueError, f"batch_dims {shared} does not suit axis {axis} and the indices' rank")
    picked = indices.extents[shared:]
    indices = require_shape(indices, (*x.extents[:shared], *picked), "indices")
    shape, end = (*x.extents[:axis], *picked, *x.extents[axis + 1 :]), axis + len(picked)
    spread = _inside(indices, x.extents[axis]).viewed(shape, lambda *at: at[:shared] + at[axis:end])
    others = [positions_along(shape, other) for other in (*range(axis), *range(end, len(shape)))]
    return primitives.gather(x, [*others[:axis], spread, *others[axis:]])


def _addressed(indices: Array, extents: Sequence[Index]) -> tuple[list[Array], tuple[Index, ...]]:
    """For rows of leading coordinates: each coordinate of every element that they address, and its shape."""
    depth = indices.extents[-1] if indices.ndim else None
    if not isinstance(depth, int) or depth > len(extents):
        raise error_like(
            ValueError, f"the last axis of the indices must have a size of at most {len(extents)}"
        )
    outer = indices.ndim - 1
    shape = (*indices.extents[:-1], *extents[depth:])
    given = [
        _inside(indices[..., axis], extents[axis]).viewed(shape, lambda *at: at[:outer])
        for axis in range(depth)
    ]
    return [*given, *(positions_along(shape, axis) for axis in range(outer, len(shape)))], shape


@op(builtin="GATHER_ND", options_table="GatherNdOptions")
def gather_nd(x: Array, indices: Array) -> Array:
    """The last axis of `indices` holds leading coordinates in `x`."""
    coordinates, shape = _addressed(indices, x.extents)
    return primitives.gather(x, coordinates) if coordinates else primitives.broadcast(x, shape)


@op(builtin="REVERSE_SEQUENCE", options_table="ReverseSequenceOptions")
def reverse_sequence(x: Array, lengths: Array, *, seq_dim: int = 1, batch_dim: int = 0) -> Array:
    """Reverses the first `lengths[i]` elements along `seq_dim`, for each `i` along `batch_dim`."""
    along, across = shapes.normalize_axes((seq_dim, batch_dim), x.ndim)
    require_shape(lengths, [x.extents[across]], "lengths")
    ends = _inside(lengths, x.extents[along] + 1).viewed(x.extents, lambda *at: [at[across]])
    coordinates = [positions_along(x.extents, axis) for axis in range(x.ndim)]
    coordinates[along] = primitives.elementwise(
        lambda i, end: scalar.select(i < end, end - 1 - i, i), coordinates[along], ends
    )
    return primitives.gather(x, coordinates)


@op(builtin="TOPK_V2", options_table="TopKV2Options")
def topk_v2(x: Array, k: Sizes) -> tuple[Array, Array]:
    """The `k` largest along the last axis and their int32 positions. Of equal ones, the first comes first."""
    last, count = shapes.normalize_axis(-1, x.ndim), entry(k, "k")
    extent = x.extents[last]
    fits = scalar.all_of([count >= 0, count <= extent])
    primitives.check(fits, ValueError, "cannot take the top {} of {} elements", count, extent)
    order = sorting.argsort(-x if x.element_type.is_float else ~x, stable=True)
    best = shapes.section(order, last, 0, index.plain(index.clamp(count, 0, extent)))
    values = primitives.gather(x, [*(positions_along(best.extents, axis) for axis in range(last)), best])
    return values, primitives.converted(best, position_type(TensorType.INT32, extent))


# Scattering


def _summed(shape: Sequence[Index], indices: Array, updates: Array) -> Array:
    if not shape:
        raise error_like(ValueError, "the result must have at least one dimension")
    coordinates, addressed = _addressed(indices, shape)
    updates = require_shape(updates, addressed, "updates")
    result = creation.zeros(shape, updates.dtype)
    primitives.scatter(result, coordinates, updates, lambda old, new: arithmetic.add.element(old, new))
    return result


@op(builtin="SCATTER_ND", options_table="ScatterNdOptions")
def scatter_nd(indices: Array, updates: Array, shape: Sizes) -> Array:
    """Adds `updates` to zeros, at the places that GATHER_ND would read."""
    return _summed(shape_from(shape), indices, updates)


@op(builtin="SEGMENT_SUM", options_table="SegmentSumOptions")
def segment_sum(x: Array, segments: Array) -> Array:
    """Adds up the rows that have the same number in `segments`, which is sorted."""
    require_rank(1, segments=segments)
    numbers = _as_positions(segments)
    primitives.check(numbers[:-1] <= numbers[1:], ValueError, "the segment numbers must be sorted")
    data = primitives.constant_data(segments)
    last = entry(numbers.max(initial=-1), "segment number") if data is None else int(data.max(initial=-1))
    shape = [index.plain(index.maximum(last + 1, 0)), *x.extents[1:]]
    require_addressable(shape)
    return _summed(shape, shapes.insert_axes(numbers, [1]), x)


@op(builtin="SPARSE_TO_DENSE", options_table="SparseToDenseOptions")
def sparse_to_dense(
    indices: Array, shape: Sizes, values: Array, default: Array, *, validate_indices: bool = False
) -> Array:
    """Each row of `indices` places a value, and the last one wins. Only their range is ever validated."""
    require_one_type(values, default)
    extents = shape_from(shape)
    rows = indices if indices.ndim > 1 else shapes.reshape(indices, (-1, 1))
    require_shape(rows, (rows.extents[0], max(len(extents), 1)), "indices")
    coordinates, addressed = _addressed(rows, extents)
    if values.ndim:
        values = require_shape(values, addressed, "values")
    result = _copy(primitives.broadcast(single_value(default, "default"), extents))
    primitives.scatter(result, coordinates, values)
    return result


@op(builtin="ONE_HOT", options_table="OneHotOptions")
def one_hot(indices: Array, depth: Sizes, on: Array, off: Array, *, axis: int = -1) -> Array:
    """An index that is out of range leaves its whole line `off`."""
    require_one_type(on, off)
    axis, (length,) = shapes.normalize_axis(axis, indices.ndim + 1), natural([entry(depth, "depth")], "depth")
    hot = shapes.insert_axes(_as_positions(indices), [axis])
    shape = shapes.replaced(hot.extents, axis, length)
    require_addressable(shape)
    is_hot = primitives.broadcast(hot, shape) == positions_along(shape, axis)
    return primitives.elementwise(scalar.select, is_hot, single_value(on, "on"), single_value(off, "off"))


# Diagonals


@op(builtin="MATRIX_DIAG", options_table="MatrixDiagOptions")
def matrix_diag(diagonal: Array) -> Array:
    shape = (*diagonal.extents, diagonal.extents[shapes.normalize_axis(-1, diagonal.ndim)])
    return primitives.reindex(diagonal, shape, lambda *at: at[:-1], lambda *at: scalar.equal(*at[-2:]))


@op(builtin="MATRIX_SET_DIAG", options_table="MatrixSetDiagOptions")
def matrix_set_diag(x: Array, diagonal: Array) -> Array:
    require_one_type(x, diagonal)
    rows = shapes.normalize_axis(-2, x.ndim)
    shape = (*x.extents[:rows], index.plain(index.minimum(*x.extents[rows:])))
    result = _copy(x)
    result.viewed(shape, lambda *at: (*at, at[-1])).assign(require_shape(diagonal, shape, "diagonal"))
    return result


# Sizes from data


@op(builtin="WHERE", options_table="WhereOptions")
def where(condition: Array) -> Array:
    """The coordinates of the elements that are not zero, one row for each."""
    return masking.argwhere(condition)


@op(builtin="UNIQUE", options_table="UniqueOptions")
def unique(x: Array, *, idx_out_type: TensorType = TensorType.INT32) -> tuple[Array, Array]:
    """The distinct values in order of first appearance, and where each element is among them."""
    require_rank(1, x=x)
    dtype = position_type(idx_out_type, *x.extents)
    _, firsts, inverse = sets.unique(x, return_index=True, return_inverse=True, equal_nan=False)
    origins = primitives.gather(firsts, [inverse])
    is_first = origins == positions_along(x.extents, 0)
    return x[is_first], primitives.converted(
        primitives.gather(masking.running_count(is_first), [origins]), dtype
    )
