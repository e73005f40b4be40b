"""Reading and writing with subscripts."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from jitcore.errors import UnsupportedError, error_like
from jitcore.ir import index, scalar
from jitcore.ir.dtypes import INT64
from jitcore.ir.expr import Index
from jitcore.ops.library import implements
from jitcore.ops.ufunc import as_type
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, Kind


def checked_position(position: Index, extent: Index, axis: int) -> Index:
    """`position` counted from the start, once it is known to be in range."""
    inside = scalar.all_of([position >= -extent, position < extent])
    message = f"index {{}} is out of bounds for axis {axis} with size {{}}"
    primitives.check(inside, IndexError, message, position, extent)
    return index.plain(scalar.select(position < 0, position + extent, position))


def checked_positions(positions: Array, extent: Index, axis: int) -> Array:
    """Like `checked_position`, for an array of them."""
    positions, size = primitives.converted(positions, INT64), primitives.as_array(extent)
    inside = primitives.elementwise(lambda i, n: (i >= -n) & (i < n), positions, size)
    wrapped = primitives.elementwise(lambda i, n: scalar.select(i < 0, i + n, i), positions, size)
    message = f"index {{}} is out of bounds for axis {axis} with size {{}}"
    return primitives.checked(wrapped, inside, IndexError, message, positions, extent)


def slice_range(item: slice, extent: Index) -> tuple[Index, Index, Index]:
    """The start, step and length of a slice, clamped as Python does."""
    step = 1 if item.step is None else primitives.as_index(item.step)
    primitives.check(~scalar.equal(step, 0), ValueError, "slice step cannot be zero")

    def resolve(forward: bool) -> tuple[Index, Index]:
        lowest, highest = (0, extent) if forward else (-1, extent - 1)

        def end(given: Any, default: Index) -> Index:
            if given is None:
                return default
            position = primitives.as_index(given)
            from_end = index.maximum(position + extent, lowest)
            return index.plain(scalar.select(position < 0, from_end, index.minimum(position, highest)))

        start = end(item.start, lowest if forward else highest)
        stop = end(item.stop, highest if forward else lowest)
        distance = index.maximum(stop - start if forward else start - stop, 0)
        return start, index.ceil_divide(distance, index.maximum(step if forward else -step, 1))

    if index.proves(step >= 0) or index.proves(step < 0):
        start, length = resolve(index.proves(step >= 0))
    else:
        start, length = (
            scalar.select(step > 0, a, b) for a, b in zip(resolve(True), resolve(False), strict=True)
        )
    return index.plain(start), step, index.plain(length)


def _is_position(item: Any) -> bool:
    if isinstance(item, Array):
        return item.ndim == 0 and item.element_type.is_integer
    return hasattr(item, "__index__") and not isinstance(item, bool) and getattr(item, "ndim", 0) == 0


def basic_view(array: Array, items: Sequence[Any]) -> Array:
    """The view for subscripts that are integers, slices, None or an ellipsis."""
    used = sum(item is not None and item is not Ellipsis for item in items)
    if used > array.ndim:
        raise error_like(
            IndexError,
            f"too many indices for array: array is {array.ndim}-dimensional, but {used} were indexed",
        )
    ellipses = [number for number, item in enumerate(items) if item is Ellipsis]
    if len(ellipses) > 1:
        raise error_like(IndexError, "an index can only have a single ellipsis ('...')")
    cut = ellipses[0] if ellipses else len(items)
    shape: list[Index] = []
    coordinates: list[Callable[[Sequence[Index]], Index]] = []

    def moving(start: Index, step: Index, position: int) -> Callable[[Sequence[Index]], Index]:
        return lambda at: start + at[position] * step if step != 0 else start

    for item in (*items[:cut], *[slice(None)] * (array.ndim - used), *items[cut + 1 :]):
        axis = len(coordinates)
        if item is None:
            shape.append(1)
        elif isinstance(item, slice):
            start, step, length = slice_range(item, array.extents[axis])
            coordinates.append(moving(start, step, len(shape)))
            shape.append(length)
        else:
            coordinates.append(
                moving(checked_position(primitives.as_index(item), array.extents[axis], axis), 0, 0)
            )
    return array.viewed(shape, lambda *at: [coordinate(at) for coordinate in coordinates])


def _is_basic(item: Any) -> bool:
    return item is None or item is Ellipsis or isinstance(item, slice) or _is_position(item)


@implements(operator.getitem)
def getitem(array: Array, key: Any) -> Array:
    items = key if isinstance(key, tuple) else (key,)
    if not all(map(_is_basic, items)):
        if len(items) == array.ndim == 1:
            return primitives.gather(
                array, [checked_positions(primitives.as_array(items[0]), array.extents[0], 0)]
            )
        raise UnsupportedError("advanced indexing")
    view = basic_view(array, items)
    is_element = view.ndim == 0 and not any(item is Ellipsis for item in items)
    return view.copied(Kind.NUMPY_SCALAR) if is_element else view


@implements(operator.setitem)
def setitem(array: Array, key: Any, value: Any) -> None:
    array.require_writeable()
    items = key if isinstance(key, tuple) else (key,)
    if not all(map(_is_basic, items)):
        raise UnsupportedError("advanced indexing")
    view = basic_view(array, items)
    view.assign(primitives.fitted(as_type(value, view.element_type), view.extents))
