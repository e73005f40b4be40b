"""The functions that read and write at given positions or under a mask."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from jitcore.errors import UnsupportedError, error_like
from jitcore.ir import index, scalar
from jitcore.ir.dtypes import INT64, DType
from jitcore.ir.expr import Expr, Index
from jitcore.ops.indexing import (
    Lookup,
    assigned_value,
    checked_positions,
    getitem,
    positions_along,
    setitem,
    subscripts,
)
from jitcore.ops.library import implements
from jitcore.ops.masking import Selection, as_mask, flatnonzero, flattened, running_count, unraveled
from jitcore.ops.reductions import store_whole
from jitcore.ops.shapes import as_extents, normalize_axis
from jitcore.ops.ufunc import Ufunc, as_type, require_cast, result_type
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.primitives import as_array, check, elementwise


def cast_by_rule(item: Any, dtype: DType, rule: Any) -> Array:
    """`item` as `dtype`, which NumPy only allows under `rule` if it is an array already."""
    if not isinstance(item, Array | np.ndarray) or getattr(item, "kind", Kind.ARRAY) is not Kind.ARRAY:
        return assigned_value(item, dtype)
    require_cast(item.dtype, dtype.numpy, rule)
    return primitives.converted(as_array(item), dtype)


def _wrapped(position: Expr, extent: Expr) -> Expr:
    rest = scalar.apply("remainder", position, scalar.apply("maximum", extent, 1))
    return scalar.select(rest < 0, rest + extent, rest)


def clipped(position: Expr, extent: Expr) -> Expr:
    return scalar.apply("maximum", scalar.apply("minimum", position, extent - 1), 0)


def _brought_inside(positions: Array, extent: Index, mode: str) -> Array:
    if mode not in ("wrap", "clip"):
        raise error_like(ValueError, f"clipmode must be one of 'clip', 'raise', or 'wrap' (got {mode!r})")
    return elementwise(_wrapped if mode == "wrap" else clipped, positions, extent)


def _positions(indices: Any, extent: Index, axis: int, mode: str) -> Array:
    positions = cast_by_rule(indices, INT64, "same_kind")
    if mode == "raise":
        return checked_positions(positions, extent, axis)
    is_possible = scalar.truth(extent > 0) | scalar.equal(index.product(positions.extents), 0)
    check(is_possible, IndexError, "cannot do a non-empty take from an empty axes.")
    return _brought_inside(positions, extent, mode)


def _counted_from_start(positions: Array, extent: Index, mode: str, message: str) -> Array:
    """Like `_positions`, for the functions to which a negative position is an error."""
    if mode != "raise":
        return _brought_inside(positions, extent, mode)
    inside = elementwise(lambda i, n: (i >= 0) & (i < n), positions, extent)
    return primitives.checked(positions, inside, ValueError, message)


def gather_along(array: Array, positions: Array, axis: int) -> Array:
    """`take` for positions that are known to be in range."""
    shape = (*array.extents[:axis], *positions.extents, *array.extents[axis + 1 :])
    end = axis + positions.ndim
    others = [positions_along(shape, other) for other in (*range(axis), *range(end, len(shape)))]
    spread = positions.viewed(shape, lambda *at: at[axis:end])
    return primitives.gather(array, [*others[:axis], spread, *others[axis:]])


def along(a: Any, axis: Any) -> tuple[Array, int]:
    """An array and one of its axes, where None stands for the flattened array."""
    array = as_array(a)
    if axis is None or not array.ndim:
        array = flattened(array)
    return array, normalize_axis(0 if axis is None else axis, array.ndim)


@implements(np.take, np.ndarray.take)
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Array:
    array, axis = along(a, axis)
    result = gather_along(array, _positions(indices, array.extents[axis], axis, mode), axis)
    return _stored(result, out)


def _stored(result: Array, out: Any) -> Array:
    if out is not None and out.dtype != result.dtype:
        raise UnsupportedError("`out` has another dtype than the array that is selected from")
    return store_whole(result, out)


def _key_along(array: Array, indices: Any, axis: int) -> tuple[Array, ...]:
    positions = as_array(indices)
    if not positions.element_type.is_integer:
        raise error_like(IndexError, "`indices` must be an integer array")
    if positions.ndim != array.ndim:
        raise error_like(ValueError, "`indices` and `arr` must have the same number of dimensions")

    def every(other: int) -> Array:
        return positions_along([n if k == other else 1 for k, n in enumerate(array.extents)], other)

    return tuple(positions if other == axis else every(other) for other in range(array.ndim))


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Array:
    array, axis = along(arr, axis)
    return getitem(array, _key_along(array, indices, axis))


def _target(item: Any) -> Array:
    if isinstance(item, np.ndarray):
        raise UnsupportedError("a value that is only known at run time is written to an untraced array")
    if not isinstance(item, Array) or item.kind is not Kind.ARRAY:
        raise error_like(TypeError, "the first argument must be an array")
    item.require_writeable()
    return item


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if axis is None:
        raise UnsupportedError("put_along_axis with axis=None writes to a copy in some versions of NumPy")
    array = _target(arr)
    setitem(array, _key_along(array, indices, normalize_axis(axis, array.ndim)), values)


def _repeated(values: Array, positions: Array) -> Array:
    """The flat `values` at `positions`, starting over at their end. Zeros if there are none."""
    (count,) = values.extents
    return primitives.gather(padded(values), [elementwise(_wrapped, positions, index.maximum(count, 1))])


def padded(table: Array) -> Array:
    """A flat `table` that has a zero if it is empty, so that reading at position zero is always safe."""
    (count,) = table.extents
    if index.proves(count > 0):
        return table
    return primitives.reindex(table, [index.maximum(count, 1)], lambda at: [at], lambda at: at < count)


def _has_elements(array: Array) -> Array:
    return primitives.from_expr(scalar.truth(index.product(array.extents) > 0))


@implements(np.put, np.ndarray.put)
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    target = flattened(_target(a))
    values = flattened(assigned_value(v, target.element_type))
    if values.extents != (0,):
        positions = flattened(_positions(cast_by_rule(ind, INT64, "safe"), target.extents[0], 0, mode))
        source = _repeated(values, positions_along(positions.extents, 0))
        primitives.scatter(target, [positions], source, mask=_has_elements(values))


class FlatAccess:
    """`array.flat` as something to subscript. Reading copies; writing repeats its values as `put` does."""

    def __init__(self, array: Array) -> None:
        self._array = array

    def _picked(self, flat: Array, key: Any) -> Array:
        if key is None or isinstance(key, tuple | bool):
            raise UnsupportedError(f"`flat` with a subscript of type {type(key).__name__}")
        return getitem(flat, key)

    def __getitem__(self, key: Any) -> Array:
        return self._picked(flattened(self._array), key).copied()

    def __setitem__(self, key: Any, values: Any) -> None:
        positions = self._picked(positions_along([index.product(self._array.extents)], 0), key)
        if not positions.ndim:
            setitem(flattened(self._array), key, values)
        else:
            put(self._array, positions, values)

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise UnsupportedError("`flat` is used other than with a subscript")

    __array__ = __iter__ = __len__ = __next__ = __eq__ = __ne__ = _refuse


@implements(np.ndarray.flat)
def flat_access(a: Any) -> FlatAccess:
    return FlatAccess(as_array(a))


def _masked_write(name: str, item: Any, mask: Any, values: Any) -> tuple[Array, Array, Array]:
    target, chosen = flattened(_target(item)), flattened(as_mask(mask))
    fits = scalar.equal(target.extents[0], chosen.extents[0])
    check(fits, ValueError, f"{name}: mask and data must be the same size")
    source = flattened(cast_by_rule(values, target.element_type, "safe"))
    return target, chosen.viewed(target.extents, lambda at: [at]), source


@implements(np.putmask)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    target, chosen, source = _masked_write("putmask", a, mask, values)
    repeated = _repeated(source, positions_along(target.extents, 0))
    target.assign(elementwise(scalar.select, chosen & _has_elements(source), repeated, target))


@implements(np.place)
def place(arr: Any, mask: Any, vals: Any) -> None:
    target, chosen, source = _masked_write("place", arr, mask, vals)
    check(~chosen | _has_elements(source), ValueError, "Cannot insert from an empty array!")
    target.assign(elementwise(scalar.select, chosen, _repeated(source, running_count(chosen)), target))


@implements(np.choose, np.ndarray.choose)
def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Array:
    picks, invalid = cast_by_rule(as_array(a), INT64, "safe"), "invalid entry in choice array"
    count = len(choices) if isinstance(choices, list | tuple) else as_array(choices).extents[0]
    check(count > 0, ValueError, "0-length sequence.")
    picks = _counted_from_start(picks, count, mode, invalid)
    if not isinstance(choices, list | tuple):
        table = as_array(choices)
        shape = table.extents[1:]
        others = [positions_along(shape, axis) for axis in range(len(shape))]
        return _stored(primitives.gather(table, [picks, *others]), out)

    def pick(number: Expr, result: Expr, *rest: Expr) -> Expr:
        for position, option in enumerate(rest, 1):
            result = scalar.select(scalar.equal(number, position), option, result)
        return result

    dtype = result_type(*choices)
    return _stored(elementwise(pick, picks, *(as_type(choice, dtype) for choice in choices)), out)


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Array:
    mask = as_mask(condition)
    if mask.ndim != 1:
        raise error_like(ValueError, "condition must be a 1-d array")
    array, axis = along(a, axis)
    if (data := primitives.constant_data(mask)) is not None:
        return take(array, np.flatnonzero(data), axis, out)
    if index.proves(mask.extents[0] <= array.extents[axis]):
        return _stored(gather_along(array, Selection.of(mask).positions, axis), out)
    return take(array, flatnonzero(mask), axis, out)


@implements(np.ndarray.compress)
def compress_method(array: Array, condition: Any, axis: Any = None, out: Any = None) -> Array:
    return compress(condition, array, axis, out)


@implements(np.extract)
def extract(condition: Any, arr: Any) -> Array:
    return compress(flattened(as_mask(condition)), arr)


@implements(np.ufunc.at)
def at(function: Ufunc, a: Any, indices: Any, b: Any = None, /) -> None:
    target, operands = _target(a), [] if b is None else [as_array(b)]
    if not isinstance(function, Ufunc) or function.original.nout != 1 or function.original.nin > 2:
        raise UnsupportedError("`at` of this ufunc")
    if function.original.nin != 1 + len(operands):
        problem = (
            "second operand provided when ufunc is unary" if operands else "second operand needed for ufunc"
        )
        raise error_like(ValueError, problem)
    lookup = Lookup(target, subscripts(indices))
    positions, shape = lookup.indices()
    # The second operand is never weak here: NumPy makes an array of it first.
    *types, result = function.resolve(
        [target, *(item.copied(Kind.ARRAY) for item in operands)], None, "unsafe"
    )
    source = primitives.fitted(
        primitives.converted(operands[0], types[1]) if operands else as_array(0), shape
    )
    if function.validate:
        function.validate(
            primitives.converted(primitives.gather(lookup.view, positions), types[0]), source, where=True
        )

    def combine(old: Expr, new: Expr) -> Expr:
        (value,) = function.compute([scalar.cast(old, types[0]), new][: len(types)], [result])
        return scalar.cast(value, old.dtype)

    if positions:
        primitives.scatter(lookup.view, positions, source, combine, unique=lookup.is_unique())
    else:
        lookup.view.assign(elementwise(combine, lookup.view, source))


def _in_order(items: list[Any], order: str) -> list[Any]:
    if order not in ("C", "F"):
        raise error_like(ValueError, "only 'C' or 'F' order is permitted")
    return items if order == "C" else items[::-1]


def _integers(item: Any) -> Array:
    array = as_array(item)
    if array.element_type.kind not in "biu":
        raise error_like(TypeError, "only int indices permitted")
    return elementwise(lambda x: scalar.cast(x, INT64), array)


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Array, ...]:
    extents = _in_order(as_extents(shape), order)
    size = index.product(index.maximum(extent, 0) for extent in extents)
    flat = _counted_from_start(_integers(indices), size, "raise", "an index is out of bounds for the shape")
    return tuple(_in_order(unraveled(flat, extents), order))


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Array:
    extents, coordinates = as_extents(dims), [*map(_integers, multi_index)]
    modes = [mode] * len(extents) if isinstance(mode, str) else mode
    if not len(coordinates) == len(modes) == len(extents):
        raise error_like(ValueError, f"parameter multi_index must be a sequence of length {len(extents)}")
    result = primitives.from_expr(scalar.constant(INT64, 0))
    for coordinate, extent, own_mode in _in_order([*zip(coordinates, extents, modes, strict=True)], order):
        is_possible = scalar.truth(extent > 0) | scalar.equal(index.product(coordinate.extents), 0)
        check(is_possible, ValueError, "cannot unravel if shape has zero entries (is empty).")
        inside = _counted_from_start(coordinate, extent, own_mode, "invalid entry in coordinates array")
        result = elementwise(lambda outer, n, inner: outer * n + inner, result, extent, inside)
    return result
