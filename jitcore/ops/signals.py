"""Differences, convolution and polynomials."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError, error_like
from jitcore.ir import index, scalar
from jitcore.ir.dtypes import BOOL, FLOAT64, dtype_of
from jitcore.ir.expr import Index
from jitcore.ops.folds import fold, widened
from jitcore.ops.library import NOT_GIVEN, implements
from jitcore.ops.masking import flattened
from jitcore.ops.searching import as_vector
from jitcore.ops.shapes import normalize_axes, normalize_axis, subscripted
from jitcore.tracing import control, primitives
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.primitives import as_array, check, converted


def _part(array: Array, axis: int, start: Any, stop: Any) -> Array:
    return subscripted(array, axis, slice(start, stop))


@implements(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = NOT_GIVEN, append: Any = NOT_GIVEN) -> Any:
    order = operator.index(n)
    array: Any = as_array(a)
    if order == 0:
        return a
    if order < 0:
        raise error_like(ValueError, f"order must be non-negative but got {order}")
    if not array.ndim:
        raise error_like(ValueError, "diff requires input that is at least one dimensional")
    axis = normalize_axis(axis, array.ndim)
    border = [1 if other == axis else extent for other, extent in enumerate(array.extents)]
    pieces = [as_array(item) for item in (prepend, array, append) if item is not NOT_GIVEN]
    if len(pieces) > 1:
        array = np.concatenate(
            [item if item.ndim else primitives.broadcast(item, border) for item in pieces], axis
        )
    for _ in range(order):
        later, earlier = _part(array, axis, 1, None), _part(array, axis, None, -1)
        array = later != earlier if array.element_type is BOOL else later - earlier
    return array


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    flat = flattened(as_array(ary))
    pieces = [
        flattened(as_array(item)) for item in (to_begin, flat[1:] - flat[:-1], to_end) if item is not None
    ]
    if not all(np.can_cast(piece.dtype, flat.dtype, "same_kind") for piece in pieces):
        raise error_like(
            TypeError, "`to_begin` and `to_end` must be compatible with `ary` under the `same_kind` rule."
        )
    return np.concatenate([converted(piece, flat.element_type) for piece in pieces])


def _spacing(given: Any, values: Array, axis: int) -> Any:
    """A scalar step as it is, or the steps between coordinates, shaped to broadcast along `axis`."""
    coordinates = as_array(given)
    if not coordinates.ndim:
        return given
    if coordinates.ndim != 1:
        raise error_like(ValueError, "distances must be either scalars or 1d")
    message = "when 1d, distances must match the length of the corresponding dimension"
    check(scalar.equal(coordinates.extents[0], values.extents[axis]), ValueError, message)
    shape = [extent if other == axis else 1 for other, extent in enumerate(values.extents)]
    coordinates = converted(coordinates, FLOAT64) if coordinates.element_type.is_integer else coordinates
    return diff(coordinates.viewed(shape, lambda *at: [at[axis]]), axis=axis)


def _derivative(values: Array, axis: int, spacing: Any, edge_order: int) -> Array:
    result = primitives.empty(values.extents, values.element_type, values.order)

    def f(start: Any, stop: Any) -> Array:
        return _part(values, axis, start, stop)

    def h(start: Any, stop: Any) -> Any:
        return _part(spacing, axis, start, stop) if getattr(spacing, "ndim", 0) else spacing

    def store(start: Any, stop: Any, part: Array) -> None:
        _part(result, axis, start, stop)[...] = part

    def evenly(step: Any) -> control.State:
        store(1, -1, (f(2, None) - f(None, -2)) / (2.0 * step))
        if edge_order == 2:
            store(0, 1, -1.5 / step * f(0, 1) + 2.0 / step * f(1, 2) + -0.5 / step * f(2, 3))
            store(-1, None, 0.5 / step * f(-3, -2) + -2.0 / step * f(-2, -1) + 1.5 / step * f(-1, None))
        return []

    def unevenly() -> control.State:
        """The slope of the parabola through three neighbours that are `p` and `q` apart."""
        p, q = h(None, -1), h(1, None)
        store(
            1,
            -1,
            -q / (p * (p + q)) * f(None, -2) + (q - p) / (p * q) * f(1, -1) + p / (q * (p + q)) * f(2, None),
        )
        if edge_order == 2:
            p, q = h(0, 1), h(1, 2)
            weights = -(2.0 * p + q) / (p * (p + q)), (p + q) / (p * q), -p / (q * (p + q))
            store(0, 1, weights[0] * f(0, 1) + weights[1] * f(1, 2) + weights[2] * f(2, 3))
            p, q = h(-2, -1), h(-1, None)
            weights = q / (p * (p + q)), -(p + q) / (p * q), (2.0 * q + p) / (q * (p + q))
            store(-1, None, weights[0] * f(-3, -2) + weights[1] * f(-2, -1) + weights[2] * f(-1, None))
        return []

    if getattr(spacing, "ndim", 0):
        control.branch((spacing == h(0, 1)).all(), lambda: evenly(h(0, 1)), unevenly)
    else:
        evenly(spacing)
    if edge_order == 1:
        store(0, 1, (f(1, 2) - f(0, 1)) / h(0, 1))
        store(-1, None, (f(-1, None) - f(-2, -1)) / h(-1, None))
    return result


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Array | tuple[Array, ...]:
    values, edge_order = as_array(f), operator.index(edge_order)
    axes = normalize_axes(axis, values.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and not as_array(spacings[0]).ndim:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise error_like(TypeError, "invalid number of arguments")
    if edge_order not in (1, 2):
        raise UnsupportedError(f"gradient with edge_order={edge_order}")
    values = converted(values, FLOAT64) if values.element_type.is_integer else values
    message = "a numerical gradient needs at least (edge_order + 1) elements along each axis"
    check(scalar.all_of(values.extents[number] > edge_order for number in axes), ValueError, message)
    results = tuple(
        _derivative(values, number, _spacing(given, values, number), edge_order)
        for number, given in zip(axes, spacings, strict=True)
    )
    return results[0] if len(results) == 1 else results


def _convolution_part(long: Array, short: Array, start: Index, length: Index, overhangs: bool) -> Array:
    """`length` elements of the full convolution, from `start`."""
    (size,), (taps,) = long.extents, short.extents

    def source(at: Index, tap: Index) -> Index:
        return start + at + tap - (taps - 1)

    def is_inside(at: Index, tap: Index) -> Any:
        return not overhangs or scalar.all_of([source(at, tap) >= 0, source(at, tap) < size])

    # Both factors are zero past the ends, or else an infinite one would make NaN of a term that NumPy omits.
    windows = primitives.reindex(widened(long), [length, taps], lambda *at: [source(*at)], is_inside)
    weights = primitives.reindex(widened(short), [length, taps], lambda _, tap: [taps - 1 - tap], is_inside)
    return converted(fold(np.add, windows * weights, [1]), long.element_type)


def _convolved(first: Array, second: Array, mode: str, same_start: Index) -> Array:
    sizes = first.extents[0], second.extents[0]
    check(scalar.all_of(size > 0 for size in sizes), ValueError, "the arguments cannot be empty")
    dtype = dtype_of(np.result_type(first.dtype, second.dtype))
    first, second = converted(first, dtype), converted(second, dtype)
    taps, size = index.maximum(index.minimum(*sizes), 1), index.maximum(*sizes)
    spans = {"full": (0, size + taps - 1), "same": (same_start, size), "valid": (taps - 1, size - taps + 1)}
    if mode not in spans:
        raise UnsupportedError(f"the convolution mode {mode!r}")
    start, length = spans[mode]
    result = primitives.empty([index.maximum(length, 0)], dtype)

    def fill(long: Array, short: Array) -> control.State:
        # The bulk of the windows lie inside the signal, and get a kernel without guards.
        parts = [(taps - 1, size, False), (start, taps - 1, True), (size, start + length, True)]
        for begin, end, overhangs in parts[: 1 if mode == "valid" else 3]:
            count = index.plain(index.maximum(end - begin, 0))
            target = result.viewed([count], lambda at, offset=begin - start: [offset + at])
            target.assign(_convolution_part(long, short, begin, count, overhangs))
        return []

    is_ordered = primitives.from_expr(scalar.truth(sizes[0] >= sizes[1]))
    control.branch(is_ordered, lambda: fill(first, second), lambda: fill(second, first))
    return result


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Array:
    first, second = (as_vector(item if item.ndim else flattened(item)) for item in map(as_array, (a, v)))
    return _convolved(first, second, mode, (index.minimum(first.extents[0], second.extents[0]) - 1) // 2)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Array:
    first, second = as_vector(a), as_vector(v)
    (size,), (taps,) = first.extents, second.extents
    second = second.conj() if second.element_type.is_complex else second
    # NumPy swaps the operands to put the longer one first and reverses the result, which moves the centre.
    return _convolved(first, second[::-1], mode, scalar.select(size >= taps, (taps - 1) // 2, size // 2))


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    coefficients, points = as_array(p), as_array(x)
    if not coefficients.ndim:
        raise error_like(TypeError, "iteration over a 0-d array")
    points = points.copied(Kind.ARRAY) if points.kind is Kind.PYTHON_SCALAR else points
    count = coefficients.extents[0]

    def horner(position: Index, state: control.State) -> control.State:
        return [state[0] * points + coefficients[position]]

    # A loop needs the type and shape of the result from the start.
    dtype = dtype_of(np.result_type(points.dtype, coefficients.dtype)) if count != 0 else points.element_type
    shape = primitives.broadcast_shapes(points.extents, coefficients.extents[1:])
    state = [primitives.iota(shape, lambda *_: scalar.constant(dtype, 0))]
    if not isinstance(count, int) or count > control.SHORT_LOOP:
        return control.for_loop(count, horner, state, "k")[0]
    for position in range(count):
        state = horner(position, state)
    return state[0]


@implements(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * np.pi) -> Any:
    angles: Any = as_array(p)
    if not angles.element_type.is_float:
        raise UnsupportedError("np.unwrap is only compiled for floats")
    steps, half = diff(angles, axis=axis), period / 2
    nearest = np.mod(steps + half, period) - half
    # A step of exactly half a period keeps its direction.
    nearest = np.where((nearest == -half) & (steps > 0), half, nearest)
    jumps = np.where(abs(steps) < (half if discont is None else discont), 0, nearest - steps)
    result = angles.astype(jumps.dtype)
    _part(result, normalize_axis(axis, angles.ndim), 1, None).__iadd__(jumps.cumsum(axis))
    return result
