"""The same elements in other places: flipped, rolled, repeated, inserted and deleted."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError, error_like
from jitcore.ir import index, scalar
from jitcore.ir.dtypes import BOOL, INT64
from jitcore.ir.expr import Index
from jitcore.ops import conversion
from jitcore.ops.creation import ones
from jitcore.ops.indexing import checked_position, out_of_bounds, slice_range
from jitcore.ops.joining import joined
from jitcore.ops.layout import copy_in_order, in_order, order_like, row_major_copy
from jitcore.ops.library import implements, is_traced
from jitcore.ops.ranges import counting
from jitcore.ops.shapes import (
    as_extents,
    as_list,
    as_size,
    is_sequence,
    moveaxis,
    new_shape,
    normalize_axes,
    normalize_axis,
    ravel,
    read_only,
    replaced,
    reshape,
    section,
    subscripted,
    swapaxes,
    with_rank,
)
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.primitives import MAX_EXTENT, as_array, as_index

# Views


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Array:
    array = as_array(m)
    axes = normalize_axes(axis, array.ndim)
    if not array.ndim:
        return array.copied(Kind.NUMPY_SCALAR)
    return array.viewed(
        array.extents, lambda *at: [array.extents[n] - 1 - i if n in axes else i for n, i in enumerate(at)]
    )


@implements(np.flipud)
def flipud(m: Any) -> Array:
    return flip(m, 0)


@implements(np.fliplr)
def fliplr(m: Any) -> Array:
    return flip(m, 1)


@implements(np.rot90)
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Array:
    array, turns = as_array(m), operator.index(k) % 4
    if len(axes) != 2:
        raise error_like(ValueError, "len(axes) must be 2.")
    first, second = normalize_axes(axes, array.ndim)
    flipped = flip(array, [[], [second], [first, second], [first]][turns])
    return swapaxes(flipped, first, second) if turns % 2 else flipped


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Array:
    if writeable:
        raise UnsupportedError("the windows of a writeable view overlap one another")
    array, window = as_array(x), new_shape(window_shape)
    axes = range(array.ndim) if axis is None else [normalize_axis(n, array.ndim) for n in as_list(axis)]
    if len(axes) != len(window):
        raise error_like(ValueError, "Must provide matching length window_shape and axis")
    shape = list(array.extents)
    for number, width in zip(axes, window, strict=True):
        primitives.check(
            width <= shape[number], ValueError, "window shape cannot be larger than input array shape"
        )
        shape[number] = index.maximum(shape[number] - width + 1, 0)

    def source(*at: Index) -> list[Index]:
        offsets = list(zip(axes, at[array.ndim :], strict=True))
        return [at[number] + sum(i for n, i in offsets if n == number) for number in range(array.ndim)]

    return read_only(array.viewed([*shape, *window], source))


# Copies


def _with_axis(item: Any, axis: Any) -> tuple[Array, int]:
    """An array and one of its axes. No axis stands for the only one of the flattened array."""
    array = as_array(item)
    return (ravel(array), 0) if axis is None else (array, normalize_axis(axis, array.ndim))


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Array:
    result = array = as_array(a)
    if axis is None:
        return reshape(roll(ravel(array), shift, 0), array.extents)
    if any(as_array(item).element_type.is_float for item in as_list(shift)):
        raise UnsupportedError("the shift of a roll is a float")
    shifts, axes = as_extents(shift), [normalize_axis(number, array.ndim) for number in as_list(axis)]
    totals: dict[int, Index] = {}
    for pair in range(np.broadcast_shapes((len(shifts),), (len(axes),))[0]):
        number = axes[pair % len(axes)]
        totals[number] = totals.get(number, 0) + shifts[pair % len(shifts)]
    for number, total in totals.items():
        extent = array.extents[number]
        moved = (total + extent if index.proves(total < 0) else total) % index.maximum(extent, 1)
        # Two shifted reads keep neighbouring elements adjacent, which a modulo of the position would hide.
        pieces = section(result, number, extent - moved, moved), section(result, number, 0, extent - moved)
        result = joined(pieces, number)
    return (in_order if totals else copy_in_order)(result, order_like(array, "K"))


@implements(np.tile)
def tile(A: Any, reps: Any) -> Array:
    counts = new_shape(reps)
    array = with_rank(as_array(A), len(counts))
    if all(count == 1 for count in counts):
        return conversion.array(array)
    counts = [*[1] * (array.ndim - len(counts)), *counts]
    tiled = array.viewed(
        [extent * count for extent, count in zip(array.extents, counts, strict=True)],
        lambda *at: [i % index.maximum(extent, 1) for i, extent in zip(at, array.extents, strict=True)],
    )
    return row_major_copy(tiled)


@implements(np.resize)
def resize(a: Any, new_shape: Any) -> Array:
    flat, shape = ravel(a), [as_size(extent) for extent in as_list(new_shape)]
    (size,) = flat.extents
    repeated = primitives.reindex(
        flat, [index.product(shape)], lambda i: [i % index.maximum(size, 1)], lambda _: size > 0
    )
    return reshape(repeated, shape)


@implements(np.repeat, np.ndarray.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Array:
    (array, axis), counts = _with_axis(with_rank(as_array(a), 1), axis), as_array(repeats)
    extent, negative = array.extents[axis], "repeats may not contain negative values."
    if not np.can_cast(counts.dtype, np.intp):
        raise UnsupportedError(f"the counts of a repeat are {counts.dtype}")
    if counts.ndim > 1:
        raise error_like(ValueError, "object too deep for desired array")
    if counts.extents in ((), (1,)):
        count = as_size(counts[0] if counts.ndim else counts, negative)
        shape = replaced(array.extents, axis, extent * count)
        return row_major_copy(
            array.viewed(shape, lambda *at: replaced(at, axis, at[axis] // index.maximum(count, 1)))
        )
    counts = primitives.fitted(primitives.converted(counts, INT64), [extent])
    if (data := primitives.constant_data(counts)) is not None:
        primitives.check(bool((data >= 0).all()), ValueError, negative)
        sources: Any = np.repeat(np.arange(len(data)), data)
    else:
        primitives.check(counts >= 0, ValueError, negative)
        total = as_index(np.sum(counts))
        primitives.check(scalar.all_of([total >= 0, total <= MAX_EXTENT]), ValueError, "array is too big")
        # An element's source is the number of runs that end at or before it.
        ends: Any = np.zeros_like(counting(index.clamp(total, 0, MAX_EXTENT) + 1))
        np.add.at(ends, np.cumsum(counts), 1)
        sources = np.cumsum(ends[:-1])
    return in_order(subscripted(array, axis, sources), None)


def _is_one_position(item: Any) -> bool:
    return not isinstance(item, slice) and not is_sequence(item) and as_array(item).element_type.is_integer


def _concrete(key: Any) -> Any:
    """An index argument as NumPy takes it, or None if it is only known at run time."""
    if isinstance(key, Array):
        return primitives.constant_data(key)
    return None if is_traced(key) else key


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Array:
    array, axis = _with_axis(arr, axis)
    extent, order = array.extents[axis], order_like(array, "A")

    def without(start: Index, length: Index) -> Array:
        pieces = section(array, axis, 0, start), section(array, axis, start + length, extent - start - length)
        return joined(pieces, axis, order)

    if _is_one_position(obj):
        return without(checked_position(as_index(obj), extent, axis), 1)
    if isinstance(obj, slice) and obj.step is None:
        return without(*slice_range(obj, extent)[::2])
    if isinstance(extent, int) and (key := _concrete(obj)) is not None:
        kept: Any = np.delete(np.arange(extent), key)
    elif not isinstance(obj, slice) and (mask := as_array(obj)).element_type is BOOL:
        fits = mask.ndim == 1 and scalar.equal(mask.extents[0], extent)
        primitives.check(fits, ValueError, "a boolean argument of delete must match the length of the axis")
        kept = ~mask
    else:
        kept = ones(extent, bool)
        kept[(obj,)] = False
    result = subscripted(array, axis, kept)
    return in_order(result, order) if isinstance(obj, slice) else result


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Array:
    array, axis = _with_axis(arr, axis)
    extent, order = array.extents[axis], order_like(array, "A")
    added = conversion.array(values, array.dtype, copy=None, ndmin=array.ndim)
    if _is_one_position(obj):
        added, obj = moveaxis(added, 0, axis), [obj]
    if is_sequence(obj) and len(obj) == 1 and _is_one_position(obj[0]):
        place = as_index(obj[0])
        primitives.check(abs(place) <= extent, IndexError, out_of_bounds(axis), place, extent)
        place = scalar.select(place < 0, place + extent, place)
        added = primitives.fitted(added, replaced(array.extents, axis, added.extents[axis]))
        pieces = section(array, axis, 0, place), added, section(array, axis, place, extent - place)
        return joined(pieces, axis, order)
    if not isinstance(extent, int) or (key := _concrete(obj)) is None:
        raise UnsupportedError("elements are inserted at several places that are only known at run time")
    count = len(np.insert(np.arange(extent), key, 0)) - extent
    sources = np.insert(np.arange(extent), key, np.arange(extent, extent + count))
    both = joined([array, primitives.fitted(added, replaced(array.extents, axis, count))], axis)
    return in_order(subscripted(both, axis, sources), order)
