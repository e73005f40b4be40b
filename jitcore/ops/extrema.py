"""Where the largest and smallest elements are."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitcore.ir import index, scalar
from jitcore.ir.buffer import dense_strides
from jitcore.ir.dtypes import BOOL, INT32, INT64, UINT8
from jitcore.ir.expr import Expr
from jitcore.ops.folds import neutral, split_complex, widened, without_nan
from jitcore.ops.library import implements
from jitcore.ops.reductions import any_true, only_output, reduced_size, store_whole, with_kept_axes
from jitcore.ops.shapes import normalize_axis
from jitcore.ops.ufunc import require_cast
from jitcore.tracing import primitives
from jitcore.tracing.array import Array
from jitcore.tracing.operator import op
from jitcore.tracing.primitives import as_array, converted


def _keys(array: Array) -> list[Array]:
    """Real numbers that order the elements, most significant first. Only the first one's NaN counts."""
    if not array.element_type.is_complex:
        return [converted(array, UINT8) if array.element_type is BOOL else widened(array)]
    real, imaginary = split_complex(array)
    spoiled = primitives.elementwise(lambda x, y: scalar.select(scalar.is_nan(y), y, x), real, imaginary)
    return [spoiled, imaginary]


def _position_of(function: np.ufunc, array: Array, axes: tuple[int, ...]) -> Array:
    """The row-major position among `axes` of the first NaN, or else of the first extreme element."""
    keys, strides = _keys(array), dense_strides([array.extents[axis] for axis in axes])
    # Positions as narrow as the keys share their masks.
    fits = index.interval(reduced_size(array, axes))[1] <= INT32.limits[1]
    counter = INT32 if fits and keys[0].element_type.size <= 4 else INT64
    positions = primitives.iota(
        array.extents, lambda *at: scalar.cast(index.dot([at[axis] for axis in axes], strides), counter)
    )

    def merge(left: Sequence[Expr], right: Sequence[Expr]) -> list[Expr]:
        # Ties go to the lower position and not to the left, so the order of merging does not matter.
        earlier = wins = right[-1] < left[-1]
        for old, new in zip(left[-2::-1], right[-2::-1], strict=True):
            loses = new <= old if function is np.maximum else new >= old
            wins = ~loses | (scalar.equal(new, old) & wins)
        was_nan = scalar.is_nan(left[0])
        wins = (wins & ~was_nan) | (earlier & scalar.is_nan(right[0]))
        return [scalar.select(wins, new, old) for old, new in zip(left, right, strict=True)]

    # The identity only wins if every element equals it, and then the first position is the answer.
    identity = [*(neutral(function, key.element_type) for key in keys), 0]
    return converted(primitives.reduce([*keys, positions], axes, identity, merge)[-1], INT64)


@op
def reduce_argmax(x: Array, *, axes: tuple[int, ...], keep_dims: bool) -> Array:
    return with_kept_axes(_position_of(np.maximum, x, axes), axes, keep_dims)


@op
def reduce_argmin(x: Array, *, axes: tuple[int, ...], keep_dims: bool) -> Array:
    return with_kept_axes(_position_of(np.minimum, x, axes), axes, keep_dims)


def _search(operator: Callable[..., Array], *names: Any, nan_as: float | None = None) -> Callable[..., Array]:
    @implements(*names)
    def definition(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Array:
        array = as_array(a)
        axes = tuple(range(array.ndim))
        if axis is not None:
            number = normalize_axis(axis, max(array.ndim, 1))
            axes = axes[number : number + 1]
        message = f"attempt to get {names[0].__name__.removeprefix('nan')} of an empty sequence"
        primitives.check(reduced_size(array, axes) > 0, ValueError, message)
        if nan_as is not None and array.element_type.kind in "fc":
            primitives.check(any_true(array == array, axes), ValueError, "All-NaN slice encountered")
            array = without_nan(array, nan_as)
        if (target := only_output(out)) is not None:
            require_cast(target.dtype, INT64.numpy, "safe")
        return store_whole(operator(array, axes=axes, keep_dims=bool(keepdims)), out)

    return definition


argmax = _search(reduce_argmax, np.argmax, np.ndarray.argmax)
argmin = _search(reduce_argmin, np.argmin, np.ndarray.argmin)
DEFINITIONS = [
    _search(reduce_argmax, np.nanargmax, nan_as=-math.inf),
    _search(reduce_argmin, np.nanargmin, nan_as=math.inf),
]
