"""Distinct values and membership, on top of a sort."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError
from jitcore.ir import index, scalar
from jitcore.ir.dtypes import INT64
from jitcore.ops.folds import fold
from jitcore.ops.indexing import positions_along
from jitcore.ops.library import implements
from jitcore.ops.masking import Selection, flattened, running_count
from jitcore.ops.searching import search
from jitcore.ops.shapes import normalize_axis, reshape, subscripted
from jitcore.ops.sorting import argsort, sort
from jitcore.ops.taking import clipped, padded
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.primitives import as_array, elementwise

# Comparing with this many candidates costs no more than sorting and searching them.
_FEW_CANDIDATES = 32


def _from_sort(array: Array, wanted: list[bool], equal_nan: bool) -> list[Array]:
    """The distinct values, their first positions, the inverse and the counts."""
    flat = flattened(array)
    (size,) = flat.extents
    order = argsort(flat, kind="stable" if wanted[0] else None)
    ordered = primitives.gather(flat, [order]) if wanted[0] or wanted[1] else sort(flat)
    earlier = ordered.viewed([size], lambda at: [index.maximum(at - 1, 0)])
    differs = ordered != earlier
    if equal_nan and flat.element_type.kind in "fc":
        differs &= ~np.isnan(earlier)
    is_first = differs | (positions_along([size], 0) == 0)
    selection = Selection.of(is_first)
    starts, count = selection.positions, selection.count
    inverse = primitives.empty([size], INT64)
    primitives.scatter(inverse, [order], running_count(is_first), unique=True)
    following = starts.viewed([count], lambda at: [index.minimum(at + 1, count - 1)])
    counts = elementwise(
        lambda start, stop, n: scalar.select(stop > start, stop, n) - start, starts, following, size
    )
    return [
        primitives.gather(ordered, [starts]),
        primitives.gather(order, [starts]),
        reshape(inverse, array.extents),
        counts,
    ]


def _from_numpy(array: Array, axis: int, wanted: list[bool], **options: Any) -> list[Array]:
    """The same along `axis`, from a library call whose results are padded to the length of the axis."""
    size = array.extents[axis]

    def run(data: Any) -> list[Any]:
        found = np.unique(data, *wanted, axis=axis, **options)  # type: ignore[call-overload]
        values, *rest = found if any(wanted) else [found]
        count, supply = values.shape[axis], iter(rest)
        missing = data.shape[axis] - count
        values = np.pad(values, [(0, missing * (other == axis)) for other in range(data.ndim)])
        return [count, values, *(np.resize(next(supply), count + missing) if flag else 0 for flag in wanted)]

    results = [(INT64, ()), (array.element_type, array.extents), *[(INT64, [size])] * 3]
    total, values, firsts, inverse, counts = primitives.callback(run, [array], results, "numpy.unique")
    first = slice(primitives.symbol(total, 0, size, "count"))
    return [
        subscripted(values, axis, first).copy(),
        firsts[first].copy(),
        inverse,
        counts[first].copy(),
    ]


@implements(np.unique)
def unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
    sorted: Any = True,
) -> Any:
    array, wanted = as_array(ar), [bool(return_index), bool(return_inverse), bool(return_counts)]
    if axis is not None:
        options = {"equal_nan": bool(equal_nan)} | ({} if sorted else {"sorted": False})
        values, *rest = _from_numpy(array, normalize_axis(axis, array.ndim), wanted, **options)
    elif not sorted and not any(wanted):
        # The order is that of NumPy's hash table.
        values, *rest = _from_numpy(flattened(array), 0, wanted, equal_nan=bool(equal_nan), sorted=False)
    else:
        values, *rest = _from_sort(array, wanted, equal_nan)
    return (
        (values, *(item for item, flag in zip(rest, wanted, strict=True) if flag)) if any(wanted) else values
    )


@implements(np.unique_values)
def unique_values(x: Any, /) -> Any:
    return unique(x, equal_nan=False, sorted=np.lib.NumpyVersion(np.__version__) < "2.3.0")


def _named_unique(function: Any) -> Any:
    result = type(function([]))
    wanted = [field in result._fields for field in ("indices", "inverse_indices", "counts")]
    return implements(function)(lambda x, /: result(*unique(x, *wanted, equal_nan=False)))


DEFINITIONS = [*map(_named_unique, (np.unique_all, np.unique_counts, np.unique_inverse))]


@implements(np.isin)
def isin(
    element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False, *, kind: Any = None
) -> Array:
    """`assume_unique` and `kind` only choose among algorithms that have one answer."""
    keys, table = as_array(element), flattened(as_array(test_elements))
    (count,), kinds = table.extents, {keys.element_type.kind, table.element_type.kind}
    if kind not in (None, "sort") and (kind != "table" or not kinds <= set("biu")):
        raise UnsupportedError(f"isin with kind={kind!r} for these types")
    # Signed and unsigned 64-bit integers are equal exactly, but would be ordered as floats.
    is_inexact = kinds == {"i", "u"} and np.result_type(keys.dtype, table.dtype).kind == "f"
    if isinstance(count, int) and count <= _FEW_CANDIDATES:
        found = primitives.iota(keys.extents, lambda *_: scalar.truth(False))
        for position in range(count):
            found = found | (keys == table[position])
    elif is_inexact:
        found = fold(np.logical_or, keys[..., None] == table, [keys.ndim])
    else:
        data = primitives.constant_data(as_array(test_elements))
        table = sort(table) if data is None else primitives.constant(np.sort(data, axis=None))
        passed = search(table, keys, "left")
        nearest = primitives.gather(padded(table), [elementwise(clipped, passed, count)])
        found = (passed < Array.of_index(count)) & (nearest == keys)
    result: Array = (~found if invert else found).copied(Kind.ARRAY)
    return result


@implements(np.union1d)
def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(np.concatenate([flattened(as_array(ar1)), flattened(as_array(ar2))]))


@implements(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    values = flattened(as_array(ar1)) if assume_unique else unique(ar1)
    return values[isin(values, ar2, invert=True)]


@implements(np.intersect1d)
def intersect1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    both = sort(
        np.concatenate([flattened(as_array(item)) if assume_unique else unique(item) for item in (ar1, ar2)])
    )
    return both[:-1][both[1:] == both[:-1]]
