"""New arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitcore.ir import index, scalar
from jitcore.ir.dtypes import dtype_of
from jitcore.ir.expr import Index
from jitcore.ops.library import implements
from jitcore.ops.shapes import as_extents
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, Kind


def new_shape(shape: Any) -> list[Index]:
    extents = as_extents(shape)
    primitives.check(
        scalar.all_of(n >= 0 for n in extents), ValueError, "negative dimensions are not allowed"
    )
    return [index.plain(index.maximum(extent, 0)) for extent in extents]


@implements(np.empty, creates=True)
def empty(shape: Any, dtype: Any = float) -> Array:
    return primitives.empty(new_shape(shape), dtype_of(dtype))


@implements(np.zeros, creates=True)
def zeros(shape: Any, dtype: Any = float) -> Array:
    return primitives.iota(new_shape(shape), lambda *_: scalar.constant(dtype_of(dtype), 0), Kind.ARRAY)
