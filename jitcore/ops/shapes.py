"""Views and copies with another shape or order of axes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitcore.errors import error_like
from jitcore.ir import index, scalar
from jitcore.ir.buffer import dense_strides
from jitcore.ir.expr import Expr, Index
from jitcore.ops.library import implements
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, Kind, copy_value
from jitcore.tracing.primitives import as_array


def normalize_axis(axis: Any, rank: int) -> int:
    number = operator.index(axis)
    if not -rank <= number < rank:
        raise error_like(
            np.exceptions.AxisError, f"axis {number} is out of bounds for array of dimension {rank}"
        )
    return number % rank


def normalize_axes(axes: Any, rank: int) -> tuple[int, ...]:
    """One axis, several, or None for all, as numbers from zero."""
    if axes is None:
        return tuple(range(rank))
    numbers = tuple(
        normalize_axis(axis, rank) for axis in (axes if isinstance(axes, tuple | list) else [axes])
    )
    if len(set(numbers)) != len(numbers):
        raise error_like(ValueError, "duplicate value in 'axis'")
    return numbers


def as_extents(shape: Any) -> list[Index]:
    """A shape argument, which may be one integer, as index expressions."""
    single = isinstance(shape, Expr) or not (isinstance(shape, Sequence) or getattr(shape, "ndim", 0))
    return [primitives.as_index(extent) for extent in ([shape] if single else shape)]


def is_row_major(array: Array) -> bool:
    layouts = zip(array.extents, array.steps, dense_strides(array.extents), strict=True)
    return all(extent == 1 or step == dense for extent, step, dense in layouts)


def row_major_copy(array: Array) -> Array:
    return Array.holding(copy_value(array.read()), Kind.ARRAY)


@implements(np.reshape)
def reshape(a: Any, shape: Any) -> Array:
    array, extents = as_array(a), as_extents(shape)
    size = index.product(array.extents)
    unknown = [axis for axis, extent in enumerate(extents) if isinstance(extent, int) and extent < 0]
    if len(unknown) > 1:
        raise error_like(ValueError, "can only specify one unknown dimension")
    message = f"cannot reshape array of size {{}} into shape {primitives.shape_text(extents)}"
    if unknown:
        rest = index.product(extent for axis, extent in enumerate(extents) if axis not in unknown)
        primitives.check(rest > 0, ValueError, message, size)
        extents[unknown[0]] = index.plain(size // index.maximum(rest, 1))
    fits = scalar.all_of([scalar.equal(index.product(extents), size), *(extent >= 0 for extent in extents)])
    primitives.check(fits, ValueError, message, size)
    old, strides = array.extents, dense_strides(extents)

    def view_of(source: Array) -> Array:
        return source.viewed(extents, lambda *at: index.unravel(index.dot(at, strides), old))

    result = view_of(array)
    # NumPy returns a view exactly when strides can describe it.
    if is_row_major(array) or result.view is None or result.view.layout(result.storage.strides):
        return result
    return view_of(row_major_copy(array))


@implements(np.ndarray.reshape)
def reshape_method(array: Array, *shape: Any) -> Array:
    return reshape(array, shape[0] if len(shape) == 1 else shape)


@implements(np.transpose, np.ndarray.T)
def transpose(a: Any, axes: Any = None) -> Array:
    array = as_array(a)
    order = tuple(reversed(range(array.ndim))) if axes is None else normalize_axes(axes, array.ndim)
    if len(order) != array.ndim:
        raise error_like(ValueError, "axes don't match array")
    shape = [array.extents[axis] for axis in order]
    return array.viewed(shape, lambda *at: [at[order.index(axis)] for axis in range(array.ndim)])


def insert_axes(array: Array, axes: Sequence[int]) -> Array:
    """A view with an axis of extent one at each of `axes`, which count positions in the result."""
    extents = iter(array.extents)
    shape = [1 if axis in axes else next(extents) for axis in range(array.ndim + len(axes))]
    return array.viewed(shape, lambda *at: [i for axis, i in enumerate(at) if axis not in axes])


@implements(np.ndarray.copy)
def copy_method(array: Array) -> Array:
    return row_major_copy(array) if array.kind is Kind.ARRAY else array


@implements(len)
def length(array: Any) -> Any:
    return array.shape[0] if isinstance(array, Array) and array.ndim else len(array)
