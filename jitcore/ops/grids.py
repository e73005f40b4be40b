"""Coordinate grids, and the objects that build arrays from subscripts: `np.mgrid`, `np.r_` and their kin."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError, error_like
from jitcore.ir import index, scalar
from jitcore.ir.dtypes import BOOL, FLOAT64, INT64, dtype_of
from jitcore.ir.expr import Index
from jitcore.ops.joining import concatenate, stack
from jitcore.ops.layout import row_major_copy
from jitcore.ops.library import implements
from jitcore.ops.ranges import arange, linspace
from jitcore.ops.shapes import (
    as_size,
    broadcast_arrays,
    laid_along,
    moveaxis,
    new_shape,
    reshape,
    with_rank,
)
from jitcore.ops.ufunc import as_type, result_type
from jitcore.tracing import primitives
from jitcore.tracing.array import Array
from jitcore.tracing.primitives import as_array


@implements(np.meshgrid)
def meshgrid(*vectors: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise error_like(ValueError, "Valid values for `indexing` are 'xy' and 'ij'.")
    rank = len(vectors)
    axes = [1, 0, *range(2, rank)] if indexing == "xy" and rank > 1 else range(rank)
    lines = [laid_along(reshape(vector, -1), axis, rank) for vector, axis in zip(vectors, axes, strict=True)]
    grids = lines if sparse else broadcast_arrays(*lines)
    return tuple(map(row_major_copy, grids)) if copy else grids


@implements(np.indices, creates=True)
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    shape = new_shape(tuple(dimensions))
    if sparse:
        return tuple(
            laid_along(arange(extent, dtype=dtype), axis, len(shape)) for axis, extent in enumerate(shape)
        )

    def coordinate(axis: Index, *at: Index) -> Index:
        chosen = sum(scalar.select(scalar.equal(axis, number), i, 0) for number, i in enumerate(at))
        return scalar.cast(chosen, dtype_of(dtype))

    return primitives.iota([len(shape), *shape], coordinate)


@implements(np.fromfunction, creates=True)
def fromfunction(function: Callable[..., Any], shape: Any, *, dtype: Any = float, **keywords: Any) -> Any:
    return function(*indices(shape, dtype), **keywords)


@implements(np.ix_)
def ix_(*sequences: Any) -> tuple[Array, ...]:
    def positions(sequence: Any) -> Any:
        array = as_array(sequence)
        if array.ndim != 1:
            raise error_like(ValueError, "Cross index must be 1 dimensional")
        if array.extents == (0,) and isinstance(sequence, list | tuple):
            return primitives.converted(array, INT64)
        return np.nonzero(array)[0] if array.element_type is BOOL else array

    return tuple(laid_along(positions(item), axis, len(sequences)) for axis, item in enumerate(sequences))


def _bounds(item: slice) -> tuple[Any, Any, Any, Index | None]:
    """The start, stop and step of a slice, and the number of points if an imaginary step gives that."""
    start, step = 0 if item.start is None else item.start, 1 if item.step is None else item.step
    if not as_array(step).element_type.is_complex:
        return start, item.stop, step, None
    return start, item.stop, abs(step), as_size(as_type(abs(step), INT64))


@implements(type(np.mgrid).__getitem__, creates=True)
def grid(maker: Any, key: Any) -> Any:
    if isinstance(key, slice) and _bounds(key)[3] is None:
        return arange(key.start, key.stop, key.step)
    ranges = [_bounds(item) for item in ([key] if isinstance(key, slice) else key)]
    dtype = result_type(0, *(bound for bounds in ranges for bound in bounds[:3]))

    def line(start: Any, stop: Any, step: Any, count: Index | None) -> Array:
        if count is None:
            steps = primitives.as_index(as_type(np.ceil(as_type((stop - start) / step, FLOAT64)), INT64))
            count = index.maximum(steps, 0) if maker.sparse else as_size(steps)
        else:
            # A single point is `start` whatever the step.
            step = (stop - start) / (Array.of_index(index.maximum(count - 1, 1)) * 1.0)
        return as_type(arange(count, dtype=dtype) * step + start, dtype)

    lines = tuple(laid_along(line(*bounds), axis, len(ranges)) for axis, bounds in enumerate(ranges))
    if isinstance(key, slice):
        return lines[0]
    return lines if maker.sparse else row_major_copy(stack(broadcast_arrays(*lines)))


@implements(type(np.r_).__getitem__)
def concatenated(maker: Any, key: Any) -> Array:
    items = list(key) if isinstance(key, tuple) else [key]
    if any(isinstance(item, str) for item in items):
        raise UnsupportedError("np.r_ and np.c_ cannot be compiled with a directive")

    def expanded(item: slice) -> Any:
        start, stop, step, count = _bounds(item)
        return arange(item.start, stop, step) if count is None else linspace(start, stop, count)

    items = [expanded(item) if isinstance(item, slice) else item for item in items]
    dtype = result_type(*items)
    pieces = [as_type(item, dtype) for item in items]
    if maker.ndmin == 2:
        pieces = [piece if piece.ndim > 1 else moveaxis(with_rank(piece, 2), 0, 1) for piece in pieces]
    return concatenate([with_rank(piece, 1) for piece in pieces], maker.axis)
