"""Binary search, and the functions that look values up in a sorted table."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError, error_like
from jitcore.ir import index, scalar
from jitcore.ir.dtypes import BOOL, COMPLEX128, FLOAT64, INT64, UINT8, dtype_of
from jitcore.ir.expr import Expr
from jitcore.ops.folds import fold, join_complex, split_complex, widened
from jitcore.ops.library import implements
from jitcore.ops.sorting import argsort
from jitcore.ops.taking import cast_by_rule, clipped, padded
from jitcore.tracing import control, primitives
from jitcore.tracing.array import Array
from jitcore.tracing.primitives import as_array, check, converted, elementwise


def as_vector(item: Any) -> Array:
    array = as_array(item)
    if array.ndim != 1:
        problem = "too deep" if array.ndim else "of too small depth"
        raise error_like(ValueError, f"object {problem} for desired array")
    return array


def _sorts_before(left: Expr, right: Expr) -> Expr:
    """The order that NumPy sorts in: NaN comes last, in each part of a complex number too."""
    if left.dtype.is_complex:
        (a, b), (c, d) = scalar.parts(left), scalar.parts(right)
        keys = [
            (scalar.cast(scalar.is_nan(x), UINT8), scalar.cast(scalar.is_nan(y), UINT8))
            for x, y in ((a, c), (b, d))
        ]
        result = _sorts_before(b, d)
        for first, second in ((a, c), *keys[::-1]):
            result = _sorts_before(first, second) | (~_sorts_before(second, first) & result)
        return result
    if left.dtype is BOOL:
        return ~left & right
    return (left < right) | (scalar.is_nan(right) & ~scalar.is_nan(left))


def search(table: Array, keys: Array, side: str) -> Array:
    """How many elements of the sorted `table` come before each key.

    Every key takes the same number of steps and no branch, so the search runs across vector lanes.
    """
    dtype, (count,) = dtype_of(np.result_type(table.dtype, keys.dtype)), table.extents
    table, keys = padded(widened(converted(table, dtype))), widened(converted(keys, dtype))

    def is_passed(entry: Expr, key: Expr) -> Expr:
        return _sorts_before(entry, key) if side == "left" else ~_sorts_before(key, entry)

    def advanced(base: Array, probe: Array, step: Any) -> Array:
        return elementwise(
            lambda at, entry, key, size: scalar.select(is_passed(entry, key), at + size, at),
            *(base, primitives.gather(table, [probe]), keys, step),
        )

    def halved(state: control.State) -> control.State:
        _, length, base = state
        half = length >> 1
        return [primitives.truth(length - half > 1), length - half, advanced(base, base + half, half)]

    length = table.shape[0]
    state = [primitives.truth(length > 1), length, primitives.iota(keys.extents, lambda *_: 0)]
    # A known number of steps is unrolled, so that they fuse into one pass over the keys.
    while isinstance(length, int) and state[0]:
        state = halved(state)
    base = control.while_loop(halved, state)[2]
    return advanced(base, base, index.minimum(count, 1))


@implements(np.searchsorted, np.ndarray.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Array:
    if side not in ("left", "right"):
        raise error_like(ValueError, f"search side must be 'left' or 'right' (got {side!r})")
    table = as_vector(a)
    if sorter is not None:
        order, (count,) = as_vector(sorter), table.extents
        if not order.element_type.is_integer:
            raise error_like(TypeError, "sorter must only contain integers")
        check(scalar.equal(order.extents[0], count), ValueError, "sorter.size must equal a.size")
        order = converted(order, INT64)
        inside = elementwise(lambda at, n: (at >= 0) & (at < n), order, count)
        table = primitives.gather(
            table, [primitives.checked(order, inside, ValueError, "Sorter index out of range.")]
        )
    return search(table, as_array(v), side)


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: Any = False) -> Array:
    keys, edges = as_array(x), as_vector(bins)
    if keys.element_type.is_complex:
        raise error_like(TypeError, "x may not be complex")
    rises, falls = (
        fold(np.logical_or, steps, [0]) for steps in (edges[:-1] < edges[1:], edges[:-1] > edges[1:])
    )
    check(~(rises & falls), ValueError, "bins must be monotonically increasing or decreasing")
    found = search(elementwise(scalar.select, falls, edges[::-1], edges), keys, "left" if right else "right")
    return elementwise(lambda flips, n, at: scalar.select(flips, n - at, at), falls, edges.extents[0], found)


def _on_segment(x: Expr, x0: Expr, x1: Expr, y0: Expr, y1: Expr) -> Expr:
    slope = (y1 - y0) / (x1 - x0)
    from_left, from_right = slope * (x - x0) + y0, slope * (x - x1) + y1
    # An infinite end makes NaN of the line through it, but the line from the other end may be fine.
    second_try = scalar.select(scalar.is_nan(from_right) & scalar.equal(y0, y1), y0, from_right)
    return scalar.select(
        scalar.equal(x, x0), y0, scalar.select(scalar.is_nan(from_left), second_try, from_left)
    )


def _one_period(knots: Array, values: Array, period: Any) -> tuple[Array, Array]:
    """The samples sorted within a period, with the neighbour from the next period at each end."""
    knots, (count,) = knots % period, knots.extents
    around = primitives.iota([count + 2], lambda at: (at + count - 1) % index.maximum(count, 1))
    order = primitives.gather(argsort(knots), [around])
    knots = primitives.gather(knots, [order])
    knots[0] -= period
    knots[-1] += period
    return knots, primitives.gather(values, [order])


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Array:
    points, knots = (cast_by_rule(item, FLOAT64, "safe") for item in (as_array(x), as_vector(xp)))
    values, (count,) = as_vector(fp), knots.extents
    dtype = COMPLEX128 if values.element_type.is_complex else FLOAT64
    check(scalar.equal(count, values.extents[0]), ValueError, "fp and xp are not of the same length.")
    check(count > 0, ValueError, "array of sample points is empty")
    values = converted(values, dtype).viewed([count], lambda at: [at])
    if period is not None:
        check(as_array(period) != 0, ValueError, "period must be a non-zero value")
        points, left, right = points % abs(period), None, None
        knots, values = _one_period(knots, values, abs(period))
        (count,) = knots.extents
    passed = search(knots, points, "right")
    ends = elementwise(clipped, passed - 1, count), elementwise(clipped, passed, count)
    x0, x1 = (primitives.gather(knots, [end]) for end in ends)

    def at_point(x: Expr, x0: Expr, x1: Expr, y0: Expr, y1: Expr, low: Expr, high: Expr, n: Expr) -> Expr:
        inside = scalar.select(scalar.is_nan(x), scalar.select(n > 1, x, y0), _on_segment(x, x0, x1, y0, y1))
        return scalar.select(x < x0, low, scalar.select(x > x1, high, inside))

    def curve(samples: Array, low: Array, high: Array) -> Array:
        y0, y1 = (primitives.gather(samples, [end]) for end in ends)
        return elementwise(at_point, points, x0, x1, y0, y1, low, high, count)

    low, high = (
        converted(as_array(values[end] if item is None else item), dtype)
        for end, item in ((0, left), (-1, right))
    )
    if low.ndim or high.ndim:
        raise UnsupportedError("interp with arrays for `left` or `right`")
    if dtype is FLOAT64:
        return curve(values, low, high)
    real, imaginary = map(curve, *map(split_complex, (values, low, high)))
    return join_complex(
        real, elementwise(lambda x, y: scalar.select(scalar.is_nan(x), 0.0, y), points, imaginary)
    )
