"""Diagonals and triangles of matrices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError, error_like
from jitcore.ir import index, scalar
from jitcore.ir.dtypes import dtype_of
from jitcore.ir.expr import Expr, Index
from jitcore.ops.conversion import require_cpu
from jitcore.ops.creation import new_order
from jitcore.ops.layout import in_order
from jitcore.ops.library import implements
from jitcore.ops.ranges import counting
from jitcore.ops.shapes import as_size, new_shape, normalize_axis, ravel, read_only, same_shape
from jitcore.ops.ufunc import as_type
from jitcore.tracing import primitives
from jitcore.tracing.array import Array
from jitcore.tracing.primitives import as_array, as_index


def _pattern(rows: Any, columns: Any, dtype: Any, holds: Callable[[Expr], Expr]) -> Array:
    """Ones on the diagonals whose numbers `holds` accepts, and zeros elsewhere."""
    shape = new_shape([rows, rows if columns is None else columns])
    return primitives.iota(shape, lambda row, column: scalar.cast(holds(column - row), dtype_of(dtype)))


@implements(np.eye, creates=True)
def eye(
    N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C", *, device: Any = None
) -> Array:
    require_cpu(device)
    offset = as_index(k)
    return in_order(_pattern(N, M, dtype, lambda number: scalar.equal(number, offset)), new_order(order, 2))


@implements(np.identity, creates=True)
def identity(n: Any, dtype: Any = None) -> Array:
    return eye(n, dtype=dtype)


@implements(np.tri, creates=True)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Array:
    rows, columns = (index.maximum(as_index(size), 0) for size in (N, N if M is None else M))
    offset = as_index(k)
    return _pattern(rows, columns, dtype, lambda number: number <= offset)


def _masked(m: Any, keeps: Callable[[Expr], Expr]) -> Array:
    array = as_array(m)
    if not array.ndim:
        raise error_like(TypeError, "a triangle needs an array of at least one dimension")
    mask = _pattern(array.extents[-2:][0], array.extents[-1], bool, keeps)
    return primitives.elementwise(lambda kept, element: scalar.select(kept, element, 0), mask, array)


@implements(np.tril)
def tril(m: Any, k: Any = 0) -> Array:
    offset = as_index(k)
    return _masked(m, lambda number: number <= offset)


@implements(np.triu)
def triu(m: Any, k: Any = 0) -> Array:
    offset = as_index(k)
    return _masked(m, lambda number: number >= offset)


def _corner(offset: Index) -> tuple[Index, Index]:
    """The row and column where a diagonal starts."""
    return index.maximum(-offset, 0), index.maximum(offset, 0)


@implements(np.diagonal, np.ndarray.diagonal)
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Array:
    array = as_array(a)
    if array.ndim < 2:
        raise error_like(ValueError, "diag requires an array of at least two dimensions")
    axes = normalize_axis(axis1, array.ndim), normalize_axis(axis2, array.ndim)
    if axes[0] == axes[1]:
        raise error_like(ValueError, "axis1 and axis2 cannot be the same")
    starts = dict(zip(axes, _corner(as_index(offset)), strict=True))
    length = index.maximum(index.minimum(*(array.extents[axis] - starts[axis] for axis in axes)), 0)
    others = [axis for axis in range(array.ndim) if axis not in axes]

    def source(*at: Index) -> list[Index]:
        return [
            starts[axis] + at[-1] if axis in axes else at[others.index(axis)] for axis in range(array.ndim)
        ]

    return read_only(array.viewed([*(array.extents[axis] for axis in others), length], source))


@implements(np.linalg.diagonal)
def last_diagonal(x: Any, /, *, offset: Any = 0) -> Array:
    return diagonal(x, offset, -2, -1)


@implements(np.diag)
def diag(v: Any, k: Any = 0) -> Array:
    array, offset = as_array(v), as_index(k)
    if array.ndim == 2:
        return diagonal(array, offset)
    if array.ndim != 1:
        raise error_like(ValueError, "Input must be 1- or 2-d.")
    size, (_, first_column) = array.extents[0] + scalar.apply("abs", offset), _corner(offset)
    return primitives.reindex(
        array,
        [size, size],
        lambda row, column: [column - first_column],
        lambda row, column: scalar.equal(column - row, offset),
    )


@implements(np.diagflat)
def diagflat(v: Any, k: Any = 0) -> Array:
    return diag(ravel(v), k)


@implements(np.fill_diagonal)
def fill_diagonal(a: Array, val: Any, wrap: bool = False) -> None:
    if a.ndim < 2:
        raise error_like(ValueError, "array must be at least 2-d")
    if a.ndim > 2:
        cubic = same_shape(*[[extent] for extent in a.extents])
        primitives.check(cubic, ValueError, "All dimensions of input must be of equal length")
    elif wrap and not index.proves(a.extents[0] <= a.extents[1] + 1):
        raise UnsupportedError("fill_diagonal cannot wrap around a tall matrix")
    target = a.viewed([index.minimum(*a.extents[:2])], lambda position: [position] * a.ndim)
    values = ravel(as_type(val, a.element_type))
    (count,) = values.extents
    if count != 0:
        # The values repeat, and none at all leave the diagonal as it is.
        target = target.viewed([scalar.select(count > 0, target.extents[0], 0)], lambda position: [position])
        target.assign(values.viewed(target.extents, lambda position: [position % index.maximum(count, 1)]))


@implements(np.diag_indices)
def diag_indices(n: Any, ndim: int = 2) -> tuple[Array, ...]:
    return (counting(index.maximum(as_index(n), 0)),) * ndim


@implements(np.diag_indices_from)
def diag_indices_from(arr: Array) -> tuple[Array, ...]:
    if arr.ndim < 2:
        raise error_like(ValueError, "input array must be at least 2-d")
    cubic = same_shape(*[[extent] for extent in arr.extents])
    primitives.check(cubic, ValueError, "All dimensions of input must be of equal length")
    return diag_indices(arr.extents[0], arr.ndim)


@implements(np.vander)
def vander(x: Any, N: Any = None, increasing: bool = False) -> Array:
    array = as_array(x)
    if array.ndim != 1:
        raise error_like(ValueError, "x must be a one-dimensional array or sequence.")
    shape = array.extents[0], array.extents[0] if N is None else as_size(N)
    repeated = as_type(array, dtype_of(np.promote_types(array.dtype, int))).viewed(
        shape, lambda row, _: [row]
    )
    is_first = primitives.iota(shape, lambda _, column: column < 1)
    factors = primitives.elementwise(
        lambda first, factor: scalar.select(first, 1, factor), is_first, repeated
    )
    powers: Any = np.cumprod(factors, axis=1)
    return in_order(powers if increasing else powers[:, ::-1], None)
