"""`ufunc.reduceat`: one reduction for each stretch of an axis."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError
from jitcore.ir import index, scalar
from jitcore.ir.dtypes import INT64
from jitcore.ir.expr import Index
from jitcore.ops.folds import fold, fold_in_turn, is_reorderable, slice_at
from jitcore.ops.library import implements
from jitcore.ops.reductions import accumulating_type, binary_ufunc
from jitcore.ops.shapes import normalize_axis
from jitcore.ops.ufunc import Ufunc
from jitcore.tracing import control, primitives
from jitcore.tracing.array import Array


@implements(np.ufunc.reduceat)
def reduceat(ufunc: Ufunc, array: Any, indices: Any, axis: Any = 0, dtype: Any = None) -> Array:
    function, source, starts = binary_ufunc(ufunc), primitives.as_array(array), primitives.as_array(indices)
    if not source.ndim or starts.ndim != 1 or not np.can_cast(starts.dtype, np.intp):
        raise UnsupportedError("reduceat needs an array, and a vector of integers")
    axis, starts = normalize_axis(axis, source.ndim), primitives.converted(starts, INT64)
    source = primitives.converted(source, accumulating_type(function, source, dtype, None))
    before, (length, *after), (count,) = source.extents[:axis], source.extents[axis:], starts.extents
    inside = primitives.elementwise(lambda at, end: (at >= 0) & (at < end), starts, Array.of_index(length))
    message = f"index {{}} out-of-bounds in {function.__name__}.reduceat"
    starts = primitives.checked(starts, inside, IndexError, message, starts)
    result = primitives.empty((*before, count, *after), source.element_type)

    def start_of(position: Index) -> Index:
        return primitives.symbol(slice_at(starts, 0, position), 0, index.plain(length - 1))

    def segment(position: Index, state: control.State) -> control.State:
        start, following = start_of(position), start_of(index.minimum(position + 1, count - 1))
        stop = scalar.select(position + 1 < count, following, length)
        # A stretch that is empty, or runs backwards, stands for its first element.
        shape = (*before, index.maximum(stop - start, 1), *after)
        terms = source.viewed(shape, lambda *at: (*at[:axis], start + at[axis], *at[axis + 1 :]))
        in_any_order = is_reorderable(function)
        total = (
            fold(function, terms, [axis]) if in_any_order else fold_in_turn(function, terms, axis, None, None)
        )
        slice_at(result, axis, position).assign(total)
        return state

    control.for_loop(count, segment, [])
    return result
