"""`ufunc.accumulate`, and running sums and products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jitcore.errors import error_like
from jitcore.ir import scalar
from jitcore.ops.folds import running_fold, without_nan
from jitcore.ops.library import implements
from jitcore.ops.reductions import accumulating_type, binary_ufunc, store_whole
from jitcore.ops.shapes import normalize_axes
from jitcore.ops.taking import along
from jitcore.ops.ufunc import Ufunc
from jitcore.tracing import primitives
from jitcore.tracing.array import Array
from jitcore.tracing.primitives import as_array, converted


def _accumulated(function: np.ufunc, array: Array, axis: int, dtype: Any, out: Any) -> Array:
    return running_fold(function, converted(array, accumulating_type(function, array, dtype, out)), axis)


@implements(np.ufunc.accumulate)
def accumulate_method(ufunc: Ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Array:
    source = as_array(array)
    if not source.ndim:
        raise error_like(TypeError, "cannot accumulate on a scalar")
    axes = normalize_axes(axis, source.ndim)
    if len(axes) != 1:
        raise error_like(ValueError, "accumulate does not allow multiple axes")
    return store_whole(_accumulated(binary_ufunc(ufunc), source, axes[0], dtype, out), out)


def _cumulative(function: np.ufunc, *names: object, skips_nan: bool = False) -> Callable[..., Array]:
    @implements(*names)
    def definition(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Array:
        array, number = along(a, axis)
        array = without_nan(array, function.identity) if skips_nan else array
        return store_whole(_accumulated(function, array, number, dtype, out), out)

    return definition


def _cumulative_from_identity(function: np.ufunc, name: object) -> Callable[..., Array]:
    @implements(name)
    def definition(
        x: Any, /, *, axis: Any = None, dtype: Any = None, out: Any = None, include_initial: Any = False
    ) -> Array:
        if axis is None and as_array(x).ndim > 1:
            message = "For arrays which have more than one dimension ``axis`` argument is required."
            raise error_like(ValueError, message)
        array, number = along(x, axis)
        result = _accumulated(function, array, number, dtype, out)
        if include_initial:
            shape = [1 if k == number else extent for k, extent in enumerate(result.extents)]
            identity = scalar.constant(result.element_type, function.identity)
            result = as_array(np.concatenate((primitives.iota(shape, lambda *_: identity), result), number))
        return store_whole(result, out)

    return definition


DEFINITIONS = [
    _cumulative(np.add, np.cumsum, np.ndarray.cumsum),
    _cumulative(np.multiply, np.cumprod, np.ndarray.cumprod),
    _cumulative(np.add, np.nancumsum, skips_nan=True),
    _cumulative(np.multiply, np.nancumprod, skips_nan=True),
    _cumulative_from_identity(np.add, np.cumulative_sum),
    _cumulative_from_identity(np.multiply, np.cumulative_prod),
]
