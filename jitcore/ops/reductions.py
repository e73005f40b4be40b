"""Reductions along axes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jitcore.ir import index, scalar
from jitcore.ops.library import implements
from jitcore.ops.shapes import insert_axes, normalize_axes
from jitcore.tracing import primitives
from jitcore.tracing.array import Array


@implements(np.sum, np.ndarray.sum)
def total(a: Any, axis: Any = None, keepdims: bool = False) -> Array:
    array = primitives.as_array(a)
    axes = normalize_axes(axis, array.ndim)
    (result,) = primitives.reduce([array], axes, [0], lambda left, right: [left[0] + right[0]])
    return insert_axes(result, axes) if keepdims else result


@implements(np.max, np.ndarray.max)
def largest(a: Any, axis: Any = None, keepdims: bool = False) -> Array:
    array = primitives.as_array(a)
    axes = normalize_axes(axis, array.ndim)
    message = "zero-size array to reduction operation maximum which has no identity"
    primitives.check(index.product(array.extents[axis] for axis in axes) > 0, ValueError, message)
    (result,) = primitives.reduce(
        [array], axes, [-math.inf], lambda a, b: [scalar.apply("maximum", b[0], a[0])]
    )
    return insert_axes(result, axes) if keepdims else result
