"""Evenly spaced numbers, rounded step by step as NumPy rounds them."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError, error_like
from jitcore.ir import index, scalar
from jitcore.ir.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT64, DType, dtype_of
from jitcore.ir.expr import Expr, Index
from jitcore.ops.conversion import asarray, astype_method, require_cpu
from jitcore.ops.library import implements
from jitcore.ops.shapes import as_size, expand_dims, laid_along, moveaxis, with_rank
from jitcore.ops.ufunc import as_type, require_in_bounds, result_type
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.primitives import MAX_EXTENT, as_array, as_index, elementwise


def counting(extent: Index) -> Array:
    return primitives.iota([extent], lambda position: position)


def _bounded(length: Index) -> Index:
    primitives.check(length <= MAX_EXTENT, ValueError, "Maximum allowed size exceeded")
    return index.clamp(length, 0, MAX_EXTENT)


def _integer_length(distance: Index, step: Index) -> Index:
    forward = scalar.select(step > 0, distance, -distance)
    return index.ceil_divide(index.maximum(forward, 0), index.maximum(scalar.apply("abs", step), 1))


def _float_length(distance: Any, step: Any) -> Index:
    with np.errstate(all="ignore"):
        ratio = as_type(distance / step, FLOAT64)
    primitives.check(elementwise(scalar.equal, ratio, ratio), ValueError, "arange: cannot compute length")

    def length(ratio: Expr, distance: Expr) -> Expr:
        # A ratio that underflowed to +0 still means one element.
        tiny = scalar.equal(scalar.bitcast(ratio, INT64), 0) & scalar.not_equal(distance, 0)
        count = scalar.select(abs(ratio) < 2.0**63, scalar.apply("ceil", ratio), 2.0 * MAX_EXTENT)
        return scalar.cast(scalar.select(tiny, 1.0, count), INT64)

    return _bounded(as_index(elementwise(length, ratio, as_type(distance, FLOAT64))))


def _progression(first: Array, second: Array, length: Index, dtype: DType) -> Array:
    """NumPy stores two elements, and extends them by their difference in the array's own precision."""
    stored = dtype.parts[0] if dtype.is_complex else dtype
    working = FLOAT32 if dtype is FLOAT16 else stored

    def element(position: Expr, *ends: Expr) -> Expr:
        start, following = (scalar.cast(scalar.cast(end, stored), working) for end in ends)
        value = start + scalar.cast(position, working) * (following - start)
        if working.is_float:
            value = scalar.select(position < 2, scalar.select(position < 1, start, following), value)
        return scalar.cast(value, dtype)

    return elementwise(element, counting(length), first, second)


@implements(np.arange, creates=True)
def arange(
    start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None, *, device: Any = None
) -> Array:
    require_cpu(device)
    if stop is None:
        start, stop = None, start
    if stop is None:
        raise error_like(TypeError, "arange() requires stop to be specified.")
    start, step = 0 if start is None else start, 1 if step is None else step
    bounds = [as_array(item) for item in (start, stop, step)]
    element_type = dtype_of(np.result_type(np.intp, *(b.dtype for b in bounds)) if dtype is None else dtype)
    if element_type is BOOL or any(bound.ndim or bound.element_type.is_complex for bound in bounds):
        raise UnsupportedError("arange of booleans, or with bounds that are not real scalars")
    if any(bound.element_type.is_float for bound in bounds):
        return _progression(
            bounds[0], as_array(start + step), _float_length(stop - start, step), element_type
        )
    first, stride = as_index(start), as_index(step)
    # Narrow integers wrap when NumPy subtracts them.
    distance = as_index(stop) - first if result_type(start, stop) is INT64 else as_index(stop - start)
    is_python = all(bound.kind is Kind.PYTHON_SCALAR for bound in bounds)
    primitives.check(
        ~scalar.equal(stride, 0), ZeroDivisionError if is_python else ValueError, "division by zero"
    )
    length = index.plain(_integer_length(distance, stride))
    if element_type.is_integer and element_type is not INT64:
        for number, value in enumerate([first, first + stride]):
            require_in_bounds(value, element_type, length <= number)
    if element_type.is_integer or (first, stride) == (0, 1):
        return primitives.iota(
            [length], lambda position: scalar.cast(first + position * stride, element_type)
        )
    return _progression(as_array(first), as_array(first + stride), length, element_type)


def _where(condition: Any, chosen: Any, otherwise: Array) -> Array:
    return elementwise(scalar.select, condition, as_type(chosen, otherwise.element_type), otherwise)


def _is_sample(number: Index, count: Index, rank: int) -> Array:
    return primitives.iota([count, *[1] * rank], lambda position, *_: scalar.equal(position, number))


def _finished(samples: Array, axis: Any, dtype: Any) -> Array:
    result = samples if axis == 0 else moveaxis(samples, 0, axis)
    return result if dtype is None else astype_method(result, dtype, copy=False)


@implements(np.linspace, creates=True)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: Any = 0,
    *,
    device: Any = None,
) -> Any:
    require_cpu(device)
    count = as_size(num, "Number of samples must be non-negative.")
    working = result_type(start, stop, 0.0)
    start, stop = (asarray(as_type(end, working)) for end in (start, stop))
    intervals = count - 1 if endpoint else count
    divisor = Array.of_index(index.maximum(intervals, 1))
    delta = stop - start
    step = delta / divisor
    positions = laid_along(arange(count, dtype=working), 0, delta.ndim + 1)
    # A step that underflows is applied in two parts.
    vanishes = np.any(step == 0) if step.ndim else step == 0
    samples = _where(vanishes, positions / divisor * delta, positions * step) + start
    if endpoint:
        samples = _where(_is_sample(index.maximum(count - 1, 1), count, delta.ndim), stop, samples)
    if dtype is not None and dtype_of(dtype).is_integer:
        samples = np.floor(samples)
    result = _finished(samples, axis, dtype)
    if not retstep:
        return result
    if index.proves(intervals > 0):
        return result, step
    if isinstance(intervals, int):
        return result, np.nan
    raise UnsupportedError("the type of linspace's step depends on a count that is only known at run time")


@implements(np.logspace)
def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: Any = 0,
) -> Array:
    if as_array(base).ndim:
        rank = max(as_array(item).ndim for item in (start, stop, base))
        start, stop, base = (with_rank(asarray(item), rank) for item in (start, stop, base))
        base = expand_dims(base, axis)
    return _finished(np.power(as_array(base), linspace(start, stop, num, endpoint, axis=axis)), 0, dtype)


@implements(np.geomspace)
def geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None, axis: Any = 0
) -> Array:
    start, stop, count = (
        asarray(start),
        asarray(stop),
        as_size(num, "Number of samples must be non-negative."),
    )
    primitives.check((start != 0) & (stop != 0), ValueError, "Geometric sequence cannot include zero")
    working = dtype_of(np.result_type(start.dtype, stop.dtype, 0.0, np.dtype(dtype)))
    # Turned so that it starts on the positive real axis, the sequence has logarithms.
    direction = np.sign(as_type(start, working))
    start, stop = as_type(start, working) / direction, as_type(stop, working) / direction
    samples = logspace(np.log10(start), np.log10(stop), count, endpoint)
    if endpoint:
        samples = _where(_is_sample(count - 1, count, samples.ndim - 1), stop, samples)
    samples = _where(_is_sample(0, count, samples.ndim - 1), start, samples)
    return _finished(samples * direction, axis, dtype)
