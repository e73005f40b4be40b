"""Matrix and tensor products. Each is a broadcast product and a sum, which schedules know as a contraction."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitcore.errors import error_like
from jitcore.ir import scalar
from jitcore.ir.dtypes import FLOAT16, FLOAT32
from jitcore.ops import arithmetic
from jitcore.ops.library import implements
from jitcore.ops.shapes import insert_axes
from jitcore.ops.ufunc import result_type, store_result
from jitcore.tracing import primitives
from jitcore.tracing.array import Array
from jitcore.tracing.operator import op


def contract(left: Array, right: Array, axes: tuple[int, ...]) -> Array:
    """The sum along `axes` of the product of two arrays of one type that broadcast together."""
    dtype = left.element_type
    wide = FLOAT32 if dtype is FLOAT16 else dtype
    operands = (primitives.converted(item, wide) for item in (left, right))
    terms = primitives.elementwise(arithmetic.multiply.element, *operands)
    terms.storage.value.order = None
    terms = Array.holding(terms.storage.value)
    (result,) = primitives.reduce([terms], axes, [0], lambda a, b: [arithmetic.add.element(a[0], b[0])])
    return primitives.converted(result, dtype)


@op
def matrix_product(left: Array, right: Array) -> Array:
    """`left @ right` for operands of one type whose inner extents agree."""
    depth = left.extents[-1]
    axis = max(right.ndim - 2, 0)
    right = right.viewed([*right.extents[:axis], depth, *right.extents[axis + 1 :]], lambda *at: at)
    if right.ndim == 1:
        return contract(left, right, (left.ndim - 1,))
    if left.ndim > 1:
        right = insert_axes(right, [right.ndim - 2])
    left = insert_axes(left, [left.ndim])
    return contract(left, right, (max(left.ndim, right.ndim) - 2,))


@implements(np.matmul)
def matmul(x1: Any, x2: Any, out: Any = None) -> Array:
    left, right = primitives.as_array(x1), primitives.as_array(x2)
    if not left.ndim or not right.ndim:
        raise error_like(ValueError, "matmul: an operand is a scalar; use * to multiply by it")
    depths = left.extents[-1], right.extents[max(right.ndim - 2, 0)]
    message = (
        f"matmul: shapes {primitives.shape_text(left.extents, right.extents)} are not aligned ({{}} != {{}})"
    )
    primitives.check(scalar.equal(*depths), ValueError, message, *depths)
    dtype = result_type(left, right)
    return store_result(
        matrix_product(primitives.converted(left, dtype), primitives.converted(right, dtype)), out
    )
