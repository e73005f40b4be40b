"""Views and copies with another shape or order of axes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError, error_like
from jitcore.ir import index, scalar
from jitcore.ir.buffer import dense_strides
from jitcore.ir.expr import FALSE, Expr, Index, variables_of
from jitcore.ops.layout import is_dense, is_row_major, order_letter, order_like, row_major_copy, shared_copy
from jitcore.ops.library import implements
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.builder import Layout
from jitcore.tracing.primitives import as_array

# Arguments


def normalize_axis(axis: Any, rank: int) -> int:
    number = operator.index(Array.of_index(primitives.as_index(axis)))
    if not -rank <= number < rank:
        raise error_like(
            np.exceptions.AxisError, f"axis {number} is out of bounds for array of dimension {rank}"
        )
    return number % rank


def is_sequence(item: Any) -> bool:
    return isinstance(item, Sequence) or bool(getattr(item, "ndim", 0))


def as_list(items: Any) -> list[Any]:
    """An argument that is one number or a sequence of them."""
    return list(items) if is_sequence(items) else [items]


def normalize_axes(axes: Any, rank: int) -> tuple[int, ...]:
    """One axis, several, or None for all, as numbers from zero."""
    if axes is None:
        return tuple(range(rank))
    numbers = tuple(normalize_axis(axis, rank) for axis in as_list(axes))
    if len(set(numbers)) != len(numbers):
        raise error_like(ValueError, "duplicate value in 'axis'")
    return numbers


def as_extents(shape: Any) -> list[Index]:
    """A shape argument, which may be one integer, as index expressions."""
    return [primitives.as_index(extent) for extent in as_list(shape)]


def as_size(item: Any, message: str = "negative dimensions are not allowed") -> Index:
    """An integer argument that must not be negative."""
    size = primitives.as_index(item)
    primitives.check(size >= 0, ValueError, message)
    return index.plain(index.maximum(size, 0))


def new_shape(shape: Any) -> list[Index]:
    return [as_size(extent) for extent in as_list(shape)]


def same_shape(first: Sequence[Index], *others: Sequence[Index]) -> Expr:
    extents = (scalar.equal(*pair) for other in others for pair in zip(first, other, strict=False))
    return scalar.all_of([all(len(other) == len(first) for other in others), *extents])


def replaced(items: Sequence[Index], axis: int, item: Index) -> tuple[Index, ...]:
    """A shape or position with another entry for one axis."""
    return (*items[:axis], item, *items[axis + 1 :])


# Views that other families build on


def insert_axes(array: Array, axes: Sequence[int]) -> Array:
    """A view with an axis of extent one at each of `axes`, which count positions in the result."""
    extents = iter(array.extents)
    shape = [1 if axis in axes else next(extents) for axis in range(array.ndim + len(axes))]
    return array.viewed(shape, lambda *at: [i for axis, i in enumerate(at) if axis not in axes])


def with_rank(array: Array, rank: int) -> Array:
    """`array`, with leading axes of extent one if it has fewer than `rank`."""
    return array if array.ndim >= rank else insert_axes(array, range(rank - array.ndim))


def section(array: Array, axis: int, start: Index, length: Index) -> Array:
    """The view of `length` positions along `axis`, which the caller knows to exist."""
    shape = replaced(array.extents, axis, length)
    return array.viewed(shape, lambda *at: replaced(at, axis, at[axis] + start))


def subscripted(array: Array, axis: int, key: Any) -> Array:
    """`array[:, ..., :, key]`, with `key` at `axis`."""
    picked: Array = array[(*[slice(None)] * axis, key)]
    return picked


def laid_along(vector: Array, axis: int, rank: int) -> Array:
    """The view of `vector` that broadcasts along every axis but `axis`."""
    return insert_axes(vector, [other for other in range(rank) if other != axis])


def read_only(array: Array) -> Array:
    view = array.viewed(array.extents, lambda *at: at)
    view.writeable = False
    return view


def _like(array: Array, view: Array) -> Array:
    """The methods of a NumPy scalar return a scalar where they can."""
    return array if array.kind is Kind.NUMPY_SCALAR and not view.ndim else view


# Reshaping


def _completed(extents: list[Index], size: Index) -> list[Index]:
    """`extents` with the negative one worked out, once they are known to hold `size` elements."""
    unknown = [axis for axis, extent in enumerate(extents) if index.proves(extent < 0)]
    if len(unknown) > 1:
        raise error_like(ValueError, "can only specify one unknown dimension")
    message = f"cannot reshape array of size {{}} into shape {primitives.shape_text(extents)}"
    # An extent that is only known at run time may turn out to be the negative one.
    candidates = unknown or [axis for axis, extent in enumerate(extents) if not index.proves(extent >= 0)]
    completed = list(extents)
    for axis in candidates:
        rest = index.product(replaced(extents, axis, 1))
        primitives.check(scalar.truth(extents[axis] >= 0) | scalar.truth(rest > 0), ValueError, message, size)
        inferred = scalar.select(extents[axis] < 0, size // index.maximum(rest, 1), extents[axis])
        completed[axis] = index.plain(index.maximum(inferred, 0))
    if len(candidates) > 1:
        negatives = sum(scalar.select(extents[axis] < 0, 1, 0) for axis in candidates)
        primitives.check(negatives <= 1, ValueError, "can only specify one unknown dimension")
    primitives.check(scalar.equal(index.product(completed), size), ValueError, message, size)
    return completed


def regrouped(array: Array, extents: Sequence[Index]) -> Array:
    """The same elements in row-major order, whether or not strides could describe them."""
    strides = dense_strides(extents)
    return array.viewed(extents, lambda *at: index.unravel(index.dot(at, strides), array.extents))


@implements(np.reshape)
def reshape(a: Any, shape: Any, order: Any = "C", *, copy: bool | None = None) -> Array:
    array = as_array(a)
    extents = _completed(as_extents(shape), index.product(array.extents))
    letter = order_letter(order, "C", "CFA")
    if _reading_order(array, letter) or (letter == "F" and extents[1:]):
        result = transpose(reshape(transpose(array), extents[::-1], copy=copy))
        if result.storage is array.storage or not result.storage.derivation:
            return result
        return shared_copy(result, array, lambda real, sizes: real.reshape(sizes, order="F"))
    if not copy:
        result = regrouped(array, extents)
        # NumPy returns a view exactly when strides can describe it.
        old, new = ([n for n in sizes if n != 1] for sizes in (array.extents, extents))
        is_uncertain = array.layout and len(old) > 1 and old != new
        if not is_uncertain and (
            is_row_major(array) or result.index_map is None or result.index_map.layout(result.storage.strides)
        ):
            return _like(array, result)
        if is_uncertain or variables_of([*array.extents, *array.steps, *extents]):
            if copy is not None:
                raise UnsupportedError("whether `reshape` has to copy is only known at run time")
            return shared_copy(regrouped(row_major_copy(array), extents), array, np.reshape)
        if copy is not None:
            raise error_like(ValueError, "Unable to avoid creating a copy while reshaping.")
    return regrouped(row_major_copy(array), extents)


@implements(np.ndarray.reshape)
def reshape_method(array: Array, *shape: Any, order: Any = "C", copy: bool | None = None) -> Array:
    return reshape(array, shape[0] if len(shape) == 1 else shape, order, copy=copy)


def _reading_order(array: Array, letter: str) -> tuple[int, ...] | None:
    if letter in "AK" and array.ndim > 1:
        array.require_layout(Layout.KNOWN_ORDER if letter == "K" else Layout.KNOWN, f"order={letter!r}")
    return array.order if letter == "K" else order_like(array, letter)


def _in_reading_order(array: Array, order: Any) -> Array:
    axes = _reading_order(array, order_letter(order, "C"))
    return array if axes is None else transpose(array, axes)


@implements(np.ravel, np.ndarray.ravel)
def ravel(a: Any, order: Any = "C") -> Array:
    array = _in_reading_order(as_array(a), order)
    extents = [index.product(array.extents)]
    if is_row_major(array):
        return regrouped(array, extents)
    copy = regrouped(row_major_copy(array), extents)
    return copy if is_dense(array) is FALSE else shared_copy(copy, array, lambda real, _: real.ravel())


@implements(np.ndarray.flatten)
def flatten(array: Array, order: Any = "C") -> Array:
    return row_major_copy(regrouped(_in_reading_order(array, order), [index.product(array.extents)]))


# Moving axes


@implements(np.transpose, np.ndarray.T)
def transpose(a: Any, axes: Any = None) -> Array:
    array = as_array(a)
    if axes is not None and len(as_list(axes)) != array.ndim:
        raise error_like(ValueError, "axes don't match array")
    order = tuple(reversed(range(array.ndim))) if axes is None else normalize_axes(axes, array.ndim)
    shape = [array.extents[axis] for axis in order]
    return _like(
        array, array.viewed(shape, lambda *at: [at[order.index(axis)] for axis in range(array.ndim)])
    )


@implements(np.ndarray.transpose)
def transpose_method(array: Array, *axes: Any) -> Array:
    return transpose(array, axes[0] if len(axes) == 1 else axes or None)


@implements(np.swapaxes, np.ndarray.swapaxes)
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Array:
    array = as_array(a)
    first, second = normalize_axis(axis1, array.ndim), normalize_axis(axis2, array.ndim)
    return transpose(array, [{first: second, second: first}.get(axis, axis) for axis in range(array.ndim)])


@implements(np.matrix_transpose, np.linalg.matrix_transpose, np.ndarray.mT)
def matrix_transpose(x: Any, /) -> Array:
    array = as_array(x)
    if array.ndim < 2:
        raise error_like(ValueError, f"Input array must be at least 2-dimensional, but it is {array.ndim}")
    return swapaxes(array, -1, -2)


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Array:
    array = as_array(a)
    sources, destinations = normalize_axes(source, array.ndim), normalize_axes(destination, array.ndim)
    if len(sources) != len(destinations):
        raise error_like(
            ValueError, "`source` and `destination` arguments must have the same number of elements"
        )
    moved = dict(zip(destinations, sources, strict=True))
    staying = (axis for axis in range(array.ndim) if axis not in sources)
    return transpose(array, [moved[axis] if axis in moved else next(staying) for axis in range(array.ndim)])


@implements(np.rollaxis)
def rollaxis(a: Any, axis: Any, start: Any = 0) -> Array:
    array = as_array(a)
    source = normalize_axis(axis, array.ndim)
    before = array.ndim if operator.index(start) == array.ndim else normalize_axis(start, array.ndim)
    return moveaxis(array, source, before - (source < before))


# Axes of extent one


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Array:
    array, axes = as_array(a), as_list(axis)
    return insert_axes(array, normalize_axes(axes, array.ndim + len(axes)))


@implements(np.squeeze, np.ndarray.squeeze)
def squeeze(a: Any, axis: Any = None) -> Array:
    array = as_array(a)
    units = [scalar.equal(extent, 1) for extent in array.extents]
    if axis is None or (not array.ndim and axis in (0, -1)):
        if any(unit.variables for unit in units):
            raise UnsupportedError(
                "the rank after `squeeze` depends on a size that is only known at run time"
            )
        axes = tuple(number for number, unit in enumerate(units) if index.proves(unit))
    else:
        axes = normalize_axes(axis, array.ndim)
    message = "cannot select an axis to squeeze out which has size not equal to one"
    primitives.check(scalar.all_of(units[number] for number in axes), ValueError, message)
    kept = [number for number in range(array.ndim) if number not in axes]
    view = array.viewed(
        [array.extents[number] for number in kept],
        lambda *at: [at[kept.index(number)] if number in kept else 0 for number in range(array.ndim)],
    )
    return _like(array, view)


def one_or_all(arrays: Sequence[Array]) -> Any:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


@implements(np.atleast_1d)
def atleast_1d(*items: Any) -> Any:
    return one_or_all([with_rank(as_array(item), 1) for item in items])


@implements(np.atleast_2d)
def atleast_2d(*items: Any) -> Any:
    return one_or_all([with_rank(as_array(item), 2) for item in items])


@implements(np.atleast_3d)
def atleast_3d(*items: Any) -> Any:
    arrays = [with_rank(as_array(item), 2) for item in items]
    return one_or_all([insert_axes(array, [2]) if array.ndim == 2 else array for array in arrays])


# Broadcasting


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Array:
    source, extents = as_array(array), new_shape(shape)
    if source.ndim > len(extents):
        raise error_like(ValueError, "input operand has more dimensions than allowed by the axis remapping")
    return read_only(primitives.fitted(source, extents))


@implements(np.broadcast_arrays)
def broadcast_arrays(*items: Any, subok: bool = False) -> tuple[Array, ...]:
    arrays = [as_array(item) for item in items]
    shape = primitives.broadcast_shapes(*(array.extents for array in arrays))
    views = [primitives.broadcast(array, shape) for array in arrays]
    return tuple(view if view.kind is Kind.ARRAY else row_major_copy(view) for view in views)


@implements(np.broadcast_shapes)
def broadcast_shapes(*shapes: Any) -> tuple[Any, ...]:
    return tuple(map(Array.of_index, primitives.broadcast_shapes(*map(new_shape, shapes))))


@implements(len)
def length(array: Any) -> Any:
    return array.shape[0] if isinstance(array, Array) and array.ndim else len(array)
