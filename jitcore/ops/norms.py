"""The norms of vectors and matrices that need no singular values."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError, error_like
from jitcore.ops.folds import widened
from jitcore.ops.library import implements
from jitcore.ops.reductions import largest, smallest, total, with_kept_axes
from jitcore.ops.shapes import normalize_axes
from jitcore.ops.statistics import inexact, real_type, squared_magnitude
from jitcore.ops.ufunc import as_type
from jitcore.tracing.array import Array
from jitcore.tracing.primitives import as_array, converted


def _order(given: Any) -> Any:
    return given.concrete("the order of a norm") if isinstance(given, Array) else given


def _of_vectors(array: Array, order: Any, axes: tuple[int, ...]) -> Array:
    if isinstance(order, str):
        raise error_like(ValueError, f"Invalid norm order '{order}' for vectors")
    if order is None or order == 2:
        squares = total(squared_magnitude(widened(array)), axes)
        return as_array(np.sqrt(converted(squares, real_type(array))))
    if order == 0:
        return total(converted(array != 0, real_type(array)), axes)
    magnitudes = abs(array)
    if order == math.inf:
        return largest(magnitudes, axes, initial=0)
    if order == -math.inf:
        return smallest(magnitudes, axes)
    if order == 1:
        return total(magnitudes, axes)
    return as_array(total(magnitudes ** float(order), axes) ** (1 / as_type(order, real_type(array))))


def _of_matrices(array: Array, order: Any, rows: int, columns: int) -> Array:
    if order in (None, "fro", "f"):
        return _of_vectors(array, 2, (rows, columns))
    if order in (2, -2, "nuc"):
        raise UnsupportedError(f"the matrix norm of order {order!r} needs singular values")
    if order not in (1, -1, math.inf, -math.inf):
        raise error_like(ValueError, "Invalid norm order for matrices.")
    sums = total(abs(array), rows if abs(order) == 1 else columns, keepdims=True)
    return largest(sums, (rows, columns), initial=0) if order > 0 else smallest(sums, (rows, columns))


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Array:
    array, order = inexact(as_array(x)), _order(ord)
    axes = normalize_axes(axis, array.ndim)
    if len(axes) == 1 or (axis is None and order is None):
        result = _of_vectors(array, order, axes)
    elif len(axes) == 2:
        result = _of_matrices(array, order, *axes)
    else:
        raise error_like(ValueError, "Improper number of dimensions to norm.")
    return with_kept_axes(result, axes, keepdims)


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Array:
    array = inexact(as_array(x))
    axes = normalize_axes(axis, array.ndim)
    return with_kept_axes(_of_vectors(array, _order(ord), axes), axes, keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: Any = False, ord: Any = "fro") -> Array:
    return norm(x, ord, (-2, -1), keepdims)
