"""Products of every element with every other, and the cross product."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError, error_like
from jitcore.ir import index, scalar
from jitcore.ir.expr import Index
from jitcore.ops.folds import slice_at
from jitcore.ops.library import implements
from jitcore.ops.products import promoted, require_ranks
from jitcore.ops.reductions import binary_ufunc
from jitcore.ops.shapes import insert_axes, moveaxis, reshape, with_rank
from jitcore.ops.ufunc import Ufunc
from jitcore.tracing import primitives
from jitcore.tracing.array import Array
from jitcore.tracing.primitives import as_array


@implements(np.ufunc.outer)
def outer_method(ufunc: Ufunc, a: Any, b: Any, /, **keywords: Any) -> Any:
    binary_ufunc(ufunc)
    left, right = as_array(a), as_array(b)
    # As views, Python scalars become arrays, which are not weak.
    left, right = insert_axes(left, range(left.ndim, left.ndim + right.ndim)), insert_axes(right, [])
    return ufunc(left, right, **keywords)


@implements(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Array:
    return as_array(np.multiply(insert_axes(reshape(a, -1), [1]), reshape(b, -1), out=out))


@implements(np.linalg.outer)
def vector_outer(x1: Any, x2: Any, /) -> Array:
    if as_array(x1).ndim != 1 or as_array(x2).ndim != 1:
        raise error_like(ValueError, "Input arrays must be one-dimensional")
    return outer(x1, x2)


@implements(np.kron)
def kron(a: Any, b: Any) -> Array:
    left, right = promoted((a, b))
    if not left.ndim or not right.ndim:
        return as_array(left * right)
    rank = max(left.ndim, right.ndim)
    left, right = with_rank(left, rank), with_rank(right, rank)
    blocks = insert_axes(left, range(1, 2 * rank, 2)) * insert_axes(right, range(0, 2 * rank, 2))
    return reshape(blocks, [index.product(pair) for pair in zip(left.extents, right.extents, strict=True)])


def _components(vectors: Array) -> list[Array]:
    count: Index = vectors.extents[-1]
    if count != 3 and (count == 2 or not isinstance(count, int)):
        raise UnsupportedError(
            "a cross product of vectors that may have two components, which NumPy deprecates"
        )
    if count != 3:
        raise error_like(ValueError, "incompatible dimensions for cross product (dimension must be 3)")
    return [slice_at(vectors, vectors.ndim - 1, position) for position in range(3)]


@implements(np.cross)
def cross(a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    left, right = promoted((a, b))
    require_ranks("cross", (left, right), (1, 1))
    u, v = _components(moveaxis(left, axisa, -1)), _components(moveaxis(right, axisb, -1))
    result = np.stack([u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))], -1)
    return moveaxis(result, -1, axisc)


@implements(np.linalg.cross)
def vector_cross(x1: Any, x2: Any, /, *, axis: Any = -1) -> Array:
    for array in map(as_array, (x1, x2)):
        message = "Both input arrays must be (arrays of) 3-dimensional vectors"
        primitives.check(scalar.equal(moveaxis(array, axis, -1).extents[-1], 3), ValueError, message)
    return cross(x1, x2, axis=axis)
