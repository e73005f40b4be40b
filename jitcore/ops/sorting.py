"""Sorting and order statistics.

But for short sorts, these call NumPy: its SIMD sort is faster than generated code, and the order that it
leaves ties and partitions in is part of the answer.
"""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError, error_like
from jitcore.ir import index, scalar
from jitcore.ir.dtypes import INT32, INT64, DType, dtype_of, same_size
from jitcore.ir.expr import Expr, Index
from jitcore.ops.folds import fold
from jitcore.ops.indexing import positions_along
from jitcore.ops.library import display_name, implements, is_traced
from jitcore.ops.masking import flattened
from jitcore.ops.ordering import Sort, quick_median
from jitcore.ops.reductions import store_whole, with_kept_axes
from jitcore.ops.shapes import normalize_axes, normalize_axis, same_shape
from jitcore.ops.sorting_networks import of_rank
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.primitives import as_array

_SHORT_ROW, _FEW_PAIRS = 32, 1 << 14


def _call(
    function: Any, arrays: dict[str, Array], dtype: DType, shape: Sequence[Index], **options: Any
) -> Array:
    """`function(**arrays, **options)` as a library call, whose result has `dtype` and `shape`."""
    if is_traced(options):
        raise UnsupportedError(f"an option of {display_name(function)} is only known at run time")
    are_weak = {name: array.kind is Kind.PYTHON_SCALAR for name, array in arrays.items()}

    quick = quick_median if function is np.median else function

    def run(*data: Any) -> list[Any]:
        pairs = zip(are_weak.items(), data, strict=True)
        return [quick(**{name: item.item() if weak else item for (name, weak), item in pairs}, **options)]

    calls = function, lambda data: ((), dict(zip(arrays, data, strict=True)) | options)
    others = {name: value for name, value in options.items() if name != "axis"}
    routine = Sort(function, options["axis"], others) if function in (np.sort, np.argsort) else run
    return primitives.callback(
        routine, [*arrays.values()], [(dtype, shape)], display_name(function), calls=calls
    )[0]


def _sample_result(function: Any, arrays: dict[str, Array], **options: Any) -> Any:
    """What `function` gives for one element of each array, which tells its type and refuses bad options."""
    samples = {
        name: array.python_type(1)
        if array.kind is Kind.PYTHON_SCALAR
        else np.ones([1] * array.ndim, array.dtype)
        for name, array in arrays.items()
    }
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(**samples, **options)
    except (TypeError, ValueError) as error:
        raise error_like(type(error), str(error)) from None


def _rearranged(function: Any, a: Any, axis: Any, kth: Any = None, **options: Any) -> Array:
    array = as_array(a)
    if axis is None or (not array.ndim and function in (np.argsort, np.argpartition)):
        array, axis = flattened(array), -1
    axis, arrays = normalize_axis(axis, array.ndim), {"a": array}
    dtype = dtype_of(_sample_result(function, arrays, **options, **({} if kth is None else {"kth": 0})).dtype)
    if kth is not None:
        arrays["kth"] = ranks = as_array(kth)
        if not ranks.element_type.is_integer:
            raise error_like(
                ValueError if ranks.dtype == bool else TypeError, "Partition index must be integer"
            )
        ranks, extent = primitives.converted(ranks, INT64), array.extents[axis]
        inside = primitives.elementwise(lambda k, n: (k >= -n) & (k < n), ranks, extent) | (array.size == 0)
        primitives.check(inside, ValueError, "kth(={}) out of bounds ({})", ranks, extent)
    is_stable = options.get("stable") or options.get("kind") in ("stable", "mergesort")
    if (function is np.sort or (function is np.argsort and is_stable)) and _is_short(array, axis):
        sorted_items = array if function is np.sort else positions_along(array.extents, axis)
        return _by_rank(sorted_items, array, axis)
    return _call(function, arrays, dtype, array.extents, axis=axis, **options)


def _is_plain(array: Array) -> bool:
    return array.element_type.kind in "iuf" and not array.element_type.is_compound


def _is_short(array: Array, axis: int) -> bool:
    """Whether comparing all pairs beats a call: for very short rows, or if there are few pairs in all."""
    length, size = array.extents[axis], index.interval(index.product(array.extents))[1]
    return (
        _is_plain(array) and isinstance(length, int) and (length <= _SHORT_ROW or length * size <= _FEW_PAIRS)
    )


def _ordinal(x: Expr) -> Expr:
    """An integer that orders as `x` sorts: the zeros are equal, and so are the NaNs, which come last."""
    if not x.dtype.is_float:
        return x
    whole = same_size(x.dtype, "i")
    bits = scalar.bitcast(abs(x), whole)
    return scalar.select(scalar.is_nan(x), whole.limits[1], scalar.select(x < 0, -bits, bits))


def _by_rank(items: Array, array: Array, axis: int) -> Array:
    """`items`, each where a stable sort puts its element of `array`: after all that come before it."""
    keys, shape = primitives.elementwise(_ordinal, array), (*array.extents, array.extents[axis])
    counter = INT64 if keys.element_type.size == 8 else INT32
    own = keys.viewed(shape, lambda *at: at[:-1])
    other = keys.viewed(shape, lambda *at: (*at[:axis], at[-1], *at[axis + 1 : -1]))
    earlier = primitives.iota(
        shape, lambda *at: scalar.cast(at[-1], counter) < scalar.cast(at[axis], counter)
    )

    def comes_before(a: Expr, b: Expr, first: Expr) -> Expr:
        # The ordinals of floats leave out the lowest integer, so there is room to break a tie by subtracting.
        if array.element_type.is_float:
            return scalar.cast(b - scalar.cast(first, b.dtype) < a, counter)
        return scalar.cast(scalar.select(first, b <= a, b < a), counter)

    before = primitives.elementwise(comes_before, own, other, earlier)
    ranks = primitives.converted(fold(np.add, before, [array.ndim]), INT64)
    result = primitives.empty(array.extents, items.element_type)
    places = [
        ranks if number == axis else positions_along(array.extents, number) for number in range(array.ndim)
    ]
    primitives.scatter(result, places, items, unique=True)
    return result


@implements(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Array:
    return _rearranged(np.sort, a, axis, kind=kind, stable=stable)


@implements(np.argsort, np.ndarray.argsort)
def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Array:
    return _rearranged(np.argsort, a, axis, kind=kind, stable=stable)


@implements(np.partition)
def partition(a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect") -> Array:
    return _rearranged(np.partition, a, axis, kth, kind=kind)


@implements(np.argpartition, np.ndarray.argpartition)
def argpartition(a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect") -> Array:
    return _rearranged(np.argpartition, a, axis, kth, kind=kind)


@implements(np.ndarray.sort)
def sort_in_place(array: Array, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    array.assign(sort(array, normalize_axis(axis, array.ndim), kind, stable=stable))


@implements(np.ndarray.partition)
def partition_in_place(array: Array, kth: Any, axis: Any = -1, kind: Any = "introselect") -> None:
    array.assign(partition(array, kth, normalize_axis(axis, array.ndim), kind))


@implements(np.lexsort)
def lexsort(keys: Any, axis: Any = -1) -> Array:
    if not isinstance(keys, list | tuple):
        table = as_array(keys)
        if table.ndim < 2:
            raise UnsupportedError("lexsort of scalar keys")
        axis = normalize_axis(axis, table.ndim - 1)
        return _call(np.lexsort, {"keys": table}, INT64, table.extents[1:], axis=axis)
    arrays = [as_array(key) for key in keys]
    shape = arrays[0].extents
    for array in arrays[1:]:
        primitives.check(same_shape(array.extents, shape), ValueError, "all keys need to be the same shape")
    axis = normalize_axis(axis, len(shape))
    return primitives.callback(
        lambda *data: [np.lexsort(data, axis)], arrays, [(INT64, shape)], "numpy.lexsort"
    )[0]


def _short_median(array: Array, axes: Sequence[int], shape: Sequence[Index], dtype: DType) -> Array:
    def member(place: tuple[int, ...]) -> Array:
        def position(*at: Index) -> list[Index]:
            fixed, others = dict(zip(axes, place, strict=True)), iter(at)
            return [fixed[axis] if axis in fixed else next(others) for axis in range(array.ndim)]

        return array.viewed(shape, position)

    members = [*map(member, itertools.product(*(range(index.typical(array.extents[axis])) for axis in axes)))]
    low, high = (
        primitives.converted(primitives.elementwise(functools.partial(of_rank, rank), *members), dtype)
        for rank in ((len(members) - 1) // 2, len(members) // 2)
    )
    # A mean starts from zero, which turns a negative zero.
    if len(members) % 2:
        return primitives.elementwise(lambda x: x + 0, low)
    return primitives.elementwise(lambda x, y: (x + 0 + y) / 2, low, high)


def _statistic(
    function: Any, arrays: dict[str, Array], axis: Any, out: Any, keepdims: Any, **options: Any
) -> Array:
    array = arrays["a"]
    axes = normalize_axes(axis, array.ndim)
    options["axis"] = None if axis is None else axes
    leading = arrays["q"].extents if "q" in arrays else ()
    shape = [*leading, *(extent for number, extent in enumerate(array.extents) if number not in axes)]
    dtype = dtype_of(_sample_result(function, arrays, **options).dtype)
    count = index.product(array.extents[number] for number in axes)
    if function is np.median and isinstance(count, int) and 0 < count <= _SHORT_ROW and _is_plain(array):
        result = _short_median(array, axes, shape, dtype)
    else:
        result = _call(function, arrays, dtype, shape, **options)
    return store_whole(
        with_kept_axes(result, [len(leading) + number for number in axes], keepdims), out, "same_kind"
    )


# `overwrite_input` leaves the contents of the input undefined, so not touching them is one way to honour it.


def _median(function: Any) -> Callable[..., Array]:
    def median(
        a: Any, axis: Any = None, out: Any = None, overwrite_input: Any = False, keepdims: Any = False
    ) -> Array:
        return _statistic(function, {"a": as_array(a)}, axis, out, keepdims)

    return implements(function)(median)


def _quantile(function: Any, name: str, whole: int) -> Callable[..., Array]:
    def quantile(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: Any = False,
        method: str = "linear",
        keepdims: Any = False,
        *,
        weights: Any = None,
    ) -> Array:
        arrays = {"a": as_array(a), "q": as_array(q)} | (
            {} if weights is None else {"weights": as_array(weights)}
        )
        inside = (arrays["q"] >= 0) & (arrays["q"] <= whole)
        primitives.check(inside, ValueError, f"{name} must be in the range [0, {whole}]")
        return _statistic(function, arrays, axis, out, keepdims, method=method)

    return implements(function)(quantile)


DEFINITIONS = [
    *map(_median, (np.median, np.nanmedian)),
    *(_quantile(function, "Quantiles", 1) for function in (np.quantile, np.nanquantile)),
    *(_quantile(function, "Percentiles", 100) for function in (np.percentile, np.nanpercentile)),
]
