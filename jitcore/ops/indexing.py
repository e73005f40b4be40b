"""Reading and writing with subscripts."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitcore.errors import error_like
from jitcore.ir import graph, index, scalar
from jitcore.ir.dtypes import BOOL, FLOAT64, INDEX, INT64, DType
from jitcore.ir.expr import Expr, Index
from jitcore.ops.library import implements, is_traced
from jitcore.ops.masking import Selection
from jitcore.ops.ufunc import as_type
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.builder import current


def out_of_bounds(axis: int) -> str:
    """NumPy's message, with places for the index and the extent."""
    return f"index {{}} is out of bounds for axis {axis} with size {{}}"


def checked_position(position: Index, extent: Index, axis: int) -> Index:
    """`position` counted from the start, once it is known to be in range."""
    inside = scalar.all_of([position >= -extent, position < extent])
    primitives.check(inside, IndexError, out_of_bounds(axis), position, extent)
    return index.plain(scalar.select(position < 0, position + extent, position))


def checked_positions(positions: Array, extent: Index, axis: int) -> Array:
    """Like `checked_position`, for an array of them."""
    data = primitives.constant_data(positions)
    if data is not None and data.size and data.min() >= 0 and index.proves(int(data.max()) < extent):
        return primitives.converted(positions, INT64)
    positions, size = primitives.converted(positions, INT64), primitives.as_array(extent)
    inside = primitives.elementwise(lambda i, n: (i >= -n) & (i < n), positions, size)
    wrapped = primitives.elementwise(lambda i, n: scalar.select(i < 0, i + n, i), positions, size)
    return primitives.checked(wrapped, inside, IndexError, out_of_bounds(axis), positions, extent)


def slice_range(item: slice, extent: Index) -> tuple[Index, Index, Index]:
    """The start, step and length of a slice, clamped as Python does."""
    step = 1 if item.step is None else primitives.as_index(item.step)
    primitives.check(~scalar.equal(step, 0), ValueError, "slice step cannot be zero")

    def resolve(forward: bool) -> tuple[Index, Index]:
        lowest, highest = (0, extent) if forward else (-1, extent - 1)

        def end(given: Any, is_low: bool) -> tuple[Index, Index]:
            """An end, and the same with only the clamp that matters unless the slice is empty.

            Without the other, `u[2:]`, `u[1:-1]` and `u[:-2]` are plain shifts, of visibly equal length.
            """
            if given is None:
                return (lowest, lowest) if is_low else (highest, highest)
            position = primitives.as_index(given)
            from_end, from_start = index.maximum(position + extent, lowest), index.minimum(position, highest)
            exact = scalar.select(position < 0, from_end, from_start)
            if max(map(abs, index.interval(position))) > primitives.MAX_EXTENT:
                return exact, exact
            arms = (from_end, position) if is_low else (position + extent, from_start)
            return exact, scalar.select(position < 0, *arms)

        (start, near), (_, far) = end(item.start, forward), end(item.stop, not forward)
        distance = index.maximum(far - near if forward else near - far, 0)
        length = index.ceil_divide(distance, index.maximum(step if forward else -step, 1))
        return near if isinstance(item.start, int) and not isinstance(extent, int) else start, length

    if index.proves(step >= 0) or index.proves(step < 0):
        start, length = resolve(index.proves(step >= 0))
    else:
        start, length = (
            scalar.select(step > 0, a, b) for a, b in zip(resolve(True), resolve(False), strict=True)
        )
    return index.plain(start), step, index.plain(length)


def _subscript(item: Any) -> Any:
    """One subscript as None, an ellipsis, a slice, an integer, or an array of integers or booleans."""
    if item is None or item is Ellipsis or isinstance(item, slice | Expr):
        return item
    if isinstance(item, list | tuple | range) and not is_traced(item):
        data = np.asarray(item)
        item = data if data.size else data.astype(np.intp)
    if isinstance(item, list | tuple):
        item = primitives.as_array(item)
    if isinstance(item, Array | np.ndarray | np.bool_ | bool):
        if getattr(item, "dtype", np.dtype(bool)).kind in "biu":
            return primitives.as_array(item)
        if np.ndim(item) if not isinstance(item, Array) else item.kind is Kind.ARRAY:
            raise error_like(IndexError, "arrays used as indices must be of integer (or boolean) type")
    elif hasattr(item, "__index__"):
        return operator.index(item)
    raise error_like(
        IndexError,
        "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) "
        "and integer or boolean arrays are valid indices",
    )


def subscripts(key: Any) -> list[Any]:
    return [_subscript(item) for item in (key if isinstance(key, tuple) else (key,))]


def _is_mask(item: Any) -> bool:
    return isinstance(item, Array) and item.element_type is BOOL


def _is_advanced(item: Any) -> bool:
    return _is_mask(item) or (isinstance(item, Array) and item.ndim > 0)


def _width(item: Any) -> int:
    """How many axes of the array a subscript stands for."""
    return item.ndim if _is_mask(item) else int(item is not None and item is not Ellipsis)


def without_ellipsis(items: Sequence[Any], rank: int) -> list[Any]:
    used = sum(map(_width, items))
    if used > rank:
        raise error_like(
            IndexError, f"too many indices for array: array is {rank}-dimensional, but {used} were indexed"
        )
    ellipses = [number for number, item in enumerate(items) if item is Ellipsis]
    if len(ellipses) > 1:
        raise error_like(IndexError, "an index can only have a single ellipsis ('...')")
    cut = ellipses[0] if ellipses else len(items)
    return [*items[:cut], *[slice(None)] * (rank - used), *items[cut + 1 :]]


def basic_view(array: Array, items: Sequence[Any]) -> Array:
    """The view for subscripts that are integers, slices, None or an ellipsis."""
    shape: list[Index] = []
    coordinates: list[Callable[[Sequence[Index]], Index]] = []

    def moving(start: Index, step: Index, position: int) -> Callable[[Sequence[Index]], Index]:
        return lambda at: start + at[position] * step if step != 0 else start

    for item in without_ellipsis(items, array.ndim):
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


class Lookup:
    """The elements that subscripts pick, as a view for the basic ones and index arrays into that view."""

    def __init__(self, array: Array, items: Sequence[Any]) -> None:
        basic: list[Any] = []
        # Each advanced subscript, with its first axis in the view and in `array`.
        self.picks: list[tuple[Array, int, int]] = []
        inner = outer = 0
        for item in without_ellipsis(items, array.ndim):
            if not _is_advanced(item):
                basic.append(item)
                inner += item is None or isinstance(item, slice)
            else:
                # A boolean scalar masks a new axis.
                basic += [slice(None)] * _width(item) or [None]
                pick = _fitted_mask(item, array.extents[outer:], outer) if _is_mask(item) else item
                self.picks.append((pick, inner, outer))
                inner += _width(pick)
            outer += _width(item)
        self.view = basic_view(array, basic)
        picked = {first + axis for pick, first, _ in self.picks for axis in range(_width(pick))}
        self.sliced = [axis for axis in range(self.view.ndim) if axis not in picked]
        # The axes of the index arrays replace those they index, or come first if anything separates them.
        places = [n for n, item in enumerate(items) if isinstance(item, Array | int | Expr)]
        self.place = min(picked) if picked and places[-1] - places[0] < len(places) else 0

    @functools.cached_property
    def mask(self) -> Array | None:
        """The only advanced subscript, if it is a mask that acts in place."""
        if len(self.picks) != 1:
            return None
        pick, first, _ = self.picks[0]
        fits = pick.extents == self.view.extents[first : first + pick.ndim]
        return pick if _is_mask(pick) and first == self.place and fits else None

    def shape_around(self, middle: Sequence[Index]) -> list[Index]:
        extents = [self.view.extents[axis] for axis in self.sliced]
        return [*extents[: self.place], *middle, *extents[self.place :]]

    def indices(self) -> tuple[list[Array], list[Index]]:
        """Checked positions along each axis of the view, and the shape that they all have."""
        arrays = [_coordinates(pick) if _is_mask(pick) else [pick] for pick, _, _ in self.picks]
        shapes = [array.extents for group in arrays for array in group]
        middle = _broadcast_indices(shapes)
        shape, end = self.shape_around(middle), self.place + len(middle)
        found: dict[int, Array] = {}
        for (pick, first, outer), group in zip(self.picks, arrays, strict=True):
            for axis, array in enumerate(group, first):
                if not index.proves(index.product(middle) > 0):
                    array = primitives.broadcast(array, middle)  # an index that is never used is not checked
                if not _is_mask(pick):
                    array = checked_positions(array, self.view.extents[axis], outer)
                found[axis] = primitives.broadcast(array, middle).viewed(
                    shape, lambda *at: at[self.place : end]
                )
        for number, axis in enumerate(self.sliced):
            found[axis] = positions_along(shape, number if number < self.place else number + len(middle))
        return [found[axis] for axis in range(self.view.ndim)], shape

    def is_unique(self) -> bool:
        """Whether no element can be picked twice."""
        arrays = [pick for pick, _, _ in self.picks if not _is_mask(pick)]
        if not arrays or len(arrays) < len(self.picks):
            return not arrays
        if any(map(_counts_up, arrays)) and len({array.extents for array in arrays}) == 1:
            return True
        columns = map(primitives.constant_data, arrays)
        known = [column for column in columns if column is not None and column.min(initial=0) >= 0]
        if len(known) < len(arrays):
            return False
        rows = np.stack([column.ravel() for column in np.broadcast_arrays(*known)], axis=1)
        return len(np.unique(rows, axis=0)) == len(rows)

    def read(self) -> Array:
        result = primitives.gather(self.view, self.indices()[0])
        if self.mask is not None and primitives.constant_data(self.mask) is None:
            Selection.of(self.mask).origins[result.read()] = self.view.read(), self.place
        return result

    def write(self, value: Array) -> None:
        if self.mask is not None and (whole := self._over_mask(self.mask, value)) is not None:
            end = self.place + self.mask.ndim
            mask = self.mask.viewed(self.view.extents, lambda *at: at[self.place : end])
            self.view.assign(primitives.elementwise(scalar.select, mask, whole, self.view))
            return
        indices, shape = self.indices()
        primitives.scatter(self.view, indices, primitives.fitted(value, shape), unique=self.is_unique())

    def _over_mask(self, mask: Array, value: Array) -> Array | None:
        """`value` in the shape of the view, if that can be had without counting off the true elements."""
        place, shape = self.place, self.shape_around([1])
        from_end = len(shape) - place
        if value.ndim < from_end or value.extents[-from_end] == 1:
            return primitives.fitted(value, shape).viewed(
                self.view.extents, lambda *at: (*at[:place], 0, *at[place + mask.ndim :])
            )
        selection = Selection.of(mask)
        if value.extents[-from_end] is not selection.count:
            return None
        return selection.expanded(primitives.fitted(value, self.shape_around([selection.count])), place)


def positions_along(shape: Sequence[Index], axis: int) -> Array:
    return primitives.iota(shape, lambda *at: at[axis])


def _fitted_mask(mask: Array, extents: Sequence[Index], first_axis: int) -> Array:
    """`mask` with the leading `extents`, which it has to match unless it is empty."""
    if not mask.ndim:
        return mask.viewed([1], lambda _: ())
    shape = [0 if own == 0 else extent for own, extent in zip(mask.extents, extents, strict=False)]
    for axis, (own, extent) in enumerate(zip(mask.extents, shape, strict=True), first_axis):
        message = (
            f"boolean index did not match indexed array along axis {axis}; "
            "size of axis is {} but size of corresponding boolean axis is {}"
        )
        primitives.check(scalar.equal(own, extent), IndexError, message, extent, own)
    return mask.viewed(shape, lambda *at: at)


def _counts_up(positions: Array) -> bool:
    """Whether `positions` is certain to be `arange(n)`."""
    node = positions.storage.value.producer
    is_current = positions.index_map is None and positions.storage.scope is current().scope
    return (
        is_current
        and not positions.storage.twins
        and isinstance(node, graph.Iota)
        and node.positions == (scalar.cast(node.element, INDEX),)
    )


def _coordinates(mask: Array) -> list[Array]:
    data = primitives.constant_data(mask)
    return Selection.of(mask).coordinates() if data is None else [*map(primitives.constant, data.nonzero())]


def _broadcast_indices(shapes: Sequence[Sequence[Index]]) -> Sequence[Index]:
    message = (
        "shape mismatch: indexing arrays could not be broadcast together with shapes "
        + primitives.shape_text(*shapes)
    )
    result: Sequence[Index] = ()
    for shape in shapes:
        for one, other in zip(result[::-1], shape[::-1], strict=False):
            fits = scalar.equal(one, other) | scalar.equal(one, 1) | scalar.equal(other, 1)
            primitives.check(fits, IndexError, message)
        result = primitives.broadcast_shapes(result, shape)
    return result


def assigned_value(value: Any, dtype: DType, is_basic: bool = False) -> Array:
    """The right side of an assignment as `dtype`.

    Arrays are cast. Python scalars go through `int()` or `float()`, which can fail, and so do NumPy
    scalars that a basic subscript stores as signed integers.
    """
    if isinstance(value, np.generic) and not is_basic:
        value = np.asarray(value)
    if not is_traced(value) and not isinstance(value, Expr):
        data = np.empty(np.shape(value), dtype.numpy)
        try:
            data[...] = value
        except (TypeError, ValueError, OverflowError) as error:
            raise error_like(type(error), str(error)) from None
        return primitives.constant(data)
    if isinstance(value, list | tuple):
        return current().library.call(np.array, (value, dtype.numpy), {})  # type: ignore[no-any-return]
    array = primitives.as_array(value)
    source, is_python = array.element_type, array.kind is Kind.PYTHON_SCALAR
    if is_python and source.is_complex and dtype.kind in "iuf":
        raise error_like(TypeError, f"a Python complex cannot be stored as {dtype}")
    if dtype.is_integer and (
        is_python or (is_basic and array.kind is Kind.NUMPY_SCALAR and dtype.kind == "i")
    ):
        _require_fit(array, dtype)
    return as_type(array, dtype)


def _require_fit(number: Array, dtype: DType) -> None:
    source, (low, high) = number.element_type, dtype.limits
    if source.is_float:
        number = primitives.elementwise(lambda x: scalar.apply("trunc", scalar.cast(x, FLOAT64)), number)
        is_number = primitives.elementwise(lambda x: ~scalar.is_nan(x), number)
        primitives.check(is_number, ValueError, "cannot convert float NaN to integer")
        fits = primitives.elementwise(lambda x: (x >= float(low)) & (x < float(high + 1)), number)
    elif source.is_integer and not np.can_cast(source.numpy, dtype.numpy):
        low, high = max(low, source.limits[0]), min(high, source.limits[1])
        fits = primitives.elementwise(lambda x: (x >= low) & (x <= high), number)
    else:
        return
    primitives.check(fits, OverflowError, f"Python integer out of bounds for {dtype}")


def _is_element(view: Array, items: Sequence[Any]) -> bool:
    return view.ndim == 0 and not any(item is Ellipsis for item in items)


@implements(operator.getitem, np.ndarray.__getitem__)
def getitem(array: Any, key: Any) -> Array:
    array, items = primitives.as_array(array), subscripts(key)
    if array.kind is Kind.PYTHON_SCALAR:
        raise error_like(TypeError, f"'{array.python_type.__name__}' object is not subscriptable")
    if any(map(_is_advanced, items)):
        return Lookup(array, items).read()
    view = basic_view(array, items)
    if _is_element(view, items):
        return view.copied(Kind.NUMPY_SCALAR)
    # An index array of rank zero acts as an integer, but still makes a copy.
    return view.copied() if any(isinstance(i, Array) and i.kind is Kind.ARRAY for i in items) else view


@implements(operator.setitem, np.ndarray.__setitem__)
def setitem(array: Array, key: Any, value: Any) -> None:
    array.require_writeable()
    items = subscripts(key)
    if any(map(_is_advanced, items)):
        lookup, source = Lookup(array, items), assigned_value(value, array.element_type)
        if len(items) == 1 and _is_mask(items[0]) and items[0].ndim == array.ndim and source.ndim > 1:
            raise error_like(
                TypeError,
                "NumPy boolean array indexing assignment requires a 0 or 1-dimensional input, "
                f"input has {source.ndim} dimensions",
            )
        lookup.write(source)
        return
    view = basic_view(array, items)
    source = assigned_value(value, view.element_type, is_basic=True)
    if source.ndim and _is_element(view, items) and view.element_type is not BOOL:
        raise error_like(ValueError, "setting an array element with a sequence.")
    view.assign(primitives.fitted(source, view.extents))
