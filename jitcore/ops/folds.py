"""Combining the elements along an axis with a binary ufunc: in any order if allowed, or else in turn."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitcore.ir import index, scalar
from jitcore.ir.combiner import Merge
from jitcore.ir.dtypes import FLOAT16, FLOAT32, DType, dtype_of
from jitcore.ir.expr import Index
from jitcore.ops.library import definition_of
from jitcore.ops.ufunc import Ufunc
from jitcore.tracing import control, primitives
from jitcore.tracing.array import Array, Kind

_EXTREMES = (np.maximum, np.minimum, np.fmax, np.fmin)


def is_reorderable(function: np.ufunc) -> bool:
    """Whether NumPy takes `function` for associative and commutative."""
    return function.identity is not None or function in _EXTREMES


def neutral(function: np.ufunc, dtype: DType) -> Any:
    """The number that a reorderable `function` may start from, even if NumPy gives it no identity."""
    if function not in _EXTREMES:
        return function.identity
    wants_largest = function in (np.maximum, np.fmax)
    if dtype.kind in "biu":
        return dtype.limits[0 if wants_largest else 1]
    value = math.nan if function in (np.fmax, np.fmin) else -math.inf if wants_largest else math.inf
    return complex(value, value) if dtype.is_complex else value


def widened(array: Array) -> Array:
    """`array` in the type that partial results are kept in."""
    return primitives.converted(array, FLOAT32) if array.element_type is FLOAT16 else array


def complex_part(array: Array, number: int) -> Array:
    return primitives.elementwise(lambda z: scalar.parts(z)[number], array)


def split_complex(array: Array) -> tuple[Array, Array]:
    return complex_part(array, 0), complex_part(array, 1)


def join_complex(real: Array, imaginary: Array) -> Array:
    dtype = dtype_of(np.result_type(real.dtype, np.complex64))
    return primitives.elementwise(lambda *parts: scalar.assemble(dtype, parts), real, imaginary)


def without_nan(array: Array, replacement: Any) -> Array:
    if array.element_type.kind not in "fc":
        return array
    return primitives.elementwise(
        lambda x, is_number: scalar.select(is_number, x, replacement), array, array == array
    )


def _merge(function: np.ufunc) -> Merge:
    ufunc = definition_of(function)
    assert isinstance(ufunc, Ufunc)
    return lambda left, right: [
        ufunc.compute(pair, [pair[0].dtype])[0] for pair in zip(left, right, strict=True)
    ]


def fold(function: np.ufunc, array: Array, axes: Sequence[int]) -> Array:
    """The reduction by a reorderable `function`, which has a loop for the type of `array`."""
    dtype, merge = array.element_type, _merge(function)
    if function is np.gcd:
        # It takes a loop, which a combiner cannot hold.
        array = primitives.as_array(function(array, 0))
        for axis in sorted(axes, reverse=True):
            array = fold_in_turn(function, array, axis, primitives.as_array(dtype.numpy.type(0)), None)
        return array
    if function is np.add and dtype.is_complex:
        # The schedules only know how to keep plain real sums accurate.
        return join_complex(*primitives.reduce(split_complex(array), axes, [0, 0], merge))

    def term_first(partial: Sequence[Any], term: Sequence[Any]) -> Sequence[Any]:
        # The first operand is tested for NaN, which this way stays off the accumulator's critical path.
        return merge(term, partial)

    chosen = term_first if function in (np.maximum, np.minimum) and dtype.is_float else merge
    (result,) = primitives.reduce([widened(array)], axes, [neutral(function, dtype)], chosen)
    return primitives.converted(result, dtype)


def running_fold(function: np.ufunc, array: Array, axis: int) -> Array:
    """Every partial result along `axis`, starting with the first element as it is."""
    dtype = array.element_type
    # These change a value that meets their identity: its sign, or the other part of a complex infinity.
    is_inexact = function in (np.hypot, np.gcd) or (dtype.is_complex and function is not np.add)
    if is_inexact or not is_reorderable(function):
        return _running_in_turn(function, array, axis)
    start = neutral(function, dtype)
    if function is np.add and dtype.kind in "fc":
        start = complex(-0.0, -0.0) if dtype.is_complex else -0.0
    (result,) = primitives.scan([widened(array)], axis, [start], _merge(function))
    return primitives.converted(result, dtype)


def slice_at(array: Array, axis: int, position: Index) -> Array:
    """The view without `axis` at a `position` that is known to be in range."""
    shape = array.extents[:axis] + array.extents[axis + 1 :]
    return array.viewed(shape, lambda *at: (*at[:axis], position, *at[axis:]))


def fold_in_turn(function: Any, array: Array, axis: int, start: Array | None, mask: Array | None) -> Array:
    """The reduction from left to right, from `start` or else from the first element, which has to exist."""
    skipped = int(start is None)
    first = slice_at(array, axis, 0)
    first = first if start is None else primitives.broadcast(start, first.extents)

    def step(position: Index, state: control.State) -> control.State:
        term = slice_at(array, axis, position + skipped)
        if mask is None:
            return [function(state[0], term)]
        taken = slice_at(mask, axis, position)
        # A term that is left out must not raise, as a negative integer exponent would.
        term = primitives.elementwise(lambda x, keep: scalar.select(keep, x, 1), term, taken)
        return [primitives.elementwise(scalar.select, taken, function(state[0], term), state[0])]

    partial = first.copied(Kind.ARRAY if first.ndim else Kind.NUMPY_SCALAR)
    result: Array = control.for_loop(index.plain(array.extents[axis] - skipped), step, [partial], "k")[0]
    return result


def _running_in_turn(function: Any, array: Array, axis: int) -> Array:
    result = array.copied()

    def step(position: Index, state: control.State) -> control.State:
        later = slice_at(result, axis, position + 1)
        later.assign(function(slice_at(result, axis, position), later))
        return state

    control.for_loop(index.plain(array.extents[axis] - 1), step, [], "k")
    return result
