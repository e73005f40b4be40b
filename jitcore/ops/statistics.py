"""Means, variances, covariances and integrals."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError, error_like
from jitcore.ir import index, scalar
from jitcore.ir.dtypes import FLOAT16, FLOAT32, FLOAT64, DType, dtype_of
from jitcore.ops.folds import split_complex, widened
from jitcore.ops.library import NOT_GIVEN, implements
from jitcore.ops.reductions import (
    divided,
    mask_for,
    only_output,
    reduce_mean,
    reduced_axes,
    reduced_size,
    store_whole,
    total,
)
from jitcore.ops.shapes import (
    laid_along,
    normalize_axes,
    normalize_axis,
    same_shape,
    subscripted,
    transpose,
    with_rank,
)
from jitcore.ops.ufunc import result_type
from jitcore.tracing import primitives
from jitcore.tracing.array import Array
from jitcore.tracing.primitives import as_array, converted


def inexact(array: Array) -> Array:
    """`array`, as float64 if it holds integers or booleans."""
    return array if array.element_type.kind in "fc" else converted(array, FLOAT64)


def real_type(array: Array) -> DType:
    return array.element_type.parts[0] if array.element_type.is_complex else array.element_type


def squared_magnitude(array: Array) -> Array:
    if not array.element_type.is_complex:
        return as_array(array * array)
    real, imaginary = split_complex(array)
    return as_array(real * real + imaginary * imaginary)


def _axes(axis: Any, array: Array) -> tuple[int, ...]:
    # Counting the terms, which NumPy does first, has no exception for scalars as summing them does.
    return reduced_axes(axis, array.ndim) if array.ndim else normalize_axes(axis, 0)


def _count(array: Array, axes: tuple[int, ...], keepdims: Any, where: Any) -> Any:
    mask = mask_for(array, where)
    return Array.of_index(reduced_size(array, axes)) if mask is None else total(mask, axes, keepdims=keepdims)


@implements(np.mean, np.ndarray.mean)
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Array:
    array = as_array(a)
    axes = _axes(axis, array)
    array = inexact(array) if dtype is None else converted(array, dtype_of(dtype))
    if where is True and out is None:
        return as_array(reduce_mean(array, axes=axes, keep_dims=bool(keepdims)))
    count = _count(array, axes, keepdims, where)
    if out is None:
        sums = total(widened(array), axes, widened(array).dtype, keepdims=keepdims, where=where)
        return converted(divided(sums, count), array.element_type)
    # NumPy sums into `out`, whose type counts unless one was given or chosen for integers or float16.
    is_chosen = dtype is not None or widened(array).element_type is not as_array(a).element_type
    sums = total(array, axes, widened(array).dtype if is_chosen else None, out, keepdims, where=where)
    return store_whole(divided(sums, count), out)


def _mean_square(
    squares: Array, axes: tuple[int, ...], keepdims: Any, ddof: Any, where: Any, least: float
) -> Array:
    """The sum of `squares` over their count less `ddof`, or over `least` if that leaves nothing."""
    if where is True and isinstance(ddof, int) and ddof == 0:
        return mean(squares, axes, keepdims=keepdims)
    real = real_type(squares)
    divisor = primitives.elementwise(
        lambda n: scalar.select(n > 0, scalar.cast(n, real), least),
        _count(squares, axes, keepdims, where) - ddof,
    )
    return divided(total(squares, axes, keepdims=keepdims, where=where), divisor)


def _deviations(array: Array, axes: tuple[int, ...], dtype: Any, where: Any, centre: Any) -> Array:
    """Finding the mean in a pass of its own keeps a variance accurate far from zero."""
    return as_array(
        array - (mean(array, axes, dtype, keepdims=True, where=where) if centre is None else centre)
    )


def _numbers_only(array: Array, where: Any, dtype: Any, out: Any) -> Any:
    """`where`, further leaving out NaN, for a statistic that is computed in `dtype` and stored to `out`."""
    if array.element_type.kind not in "fc":
        return where
    target = only_output(out)
    for name, given in (("dtype", dtype), ("out", None if target is None else target.dtype)):
        if given is not None and np.dtype(given).kind not in "fc":
            raise error_like(TypeError, f"If a is inexact, then {name} must be inexact")
    mask = mask_for(array, where)
    return array == array if mask is None else (array == array) & mask


@implements(np.nanmean)
def mean_of_numbers(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Array:
    array = as_array(a)
    axis = reduced_axes(axis, array.ndim) if array.element_type.kind in "fc" else axis
    return mean(array, axis, dtype, out, keepdims, where=_numbers_only(array, where, dtype, out))


def _spread(*names: object, root: bool, skips_nan: bool) -> Callable[..., Array]:
    @implements(*names)
    def definition(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: Any = False,
        *,
        where: Any = True,
        mean: Any = None,
        correction: Any = NOT_GIVEN,
    ) -> Array:
        if correction is not NOT_GIVEN:
            if ddof != 0:
                raise error_like(ValueError, "ddof and correction can't be provided simultaneously.")
            ddof = correction
        array, target = as_array(a), only_output(out)
        skips = skips_nan and array.element_type.kind in "fc"
        axes = reduced_axes(axis, array.ndim) if skips else _axes(axis, array)
        where = _numbers_only(array, where, dtype, out) if skips else where
        deviations = _deviations(array, axes, dtype, where, mean)
        # NumPy subtracts in place when it skips NaN, so the mean cannot widen the result.
        final = real_type(array if skips else deviations) if dtype is None else dtype_of(dtype)
        if final.kind not in "fc" or (target is not None and target.element_type.kind not in "fc"):
            raise UnsupportedError("a variance that is summed in integers")
        if target is not None and dtype is None:
            final = dtype_of(np.result_type(final.numpy, target.dtype))
        squares = converted(squared_magnitude(widened(deviations)), FLOAT32 if final is FLOAT16 else final)
        result = _mean_square(squares, axes, keepdims, ddof, where, np.nan if skips else 0.0)
        return store_whole(converted(as_array(np.sqrt(result)) if root else result, final), out)

    return definition


variance = _spread(np.var, np.ndarray.var, root=False, skips_nan=False)
deviation = _spread(np.std, np.ndarray.std, root=True, skips_nan=False)
variance_of_numbers = _spread(np.nanvar, root=False, skips_nan=True)
deviation_of_numbers = _spread(np.nanstd, root=True, skips_nan=True)


def _aligned_weights(weights: Array, array: Array, axes: tuple[int, ...] | None) -> Array:
    """`weights` as a view with the axes of `array`."""
    if axes is None:
        message = "Axis must be specified when shapes of a and weights differ."
        primitives.check(same_shape(weights.extents, array.extents), TypeError, message)
        return weights.viewed(array.extents, lambda *at: at)
    if weights.ndim == array.ndim:
        if len(axes) < array.ndim or index.proves(same_shape(weights.extents, array.extents)):
            axes = tuple(range(array.ndim))
        elif list(axes) != sorted(axes) and not index.proves(~same_shape(weights.extents, array.extents)):
            raise UnsupportedError("run-time sizes decide which axes the weights belong to")
    message = "Shape of weights must be consistent with shape of a along specified axis."
    primitives.check(same_shape(weights.extents, [array.extents[axis] for axis in axes]), ValueError, message)
    shape = [extent if axis in axes else 1 for axis, extent in enumerate(array.extents)]
    return weights.viewed(shape, lambda *at: [at[axis] for axis in axes])


@implements(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    array = as_array(a)
    axes = normalize_axes(axis, array.ndim)
    if weights is None:
        result = mean(array, axes, keepdims=keepdims)
        scale = as_array(reduced_size(array, axes))
        primitives.check(index.product(result.extents) > 0, ZeroDivisionError, "division by zero")
    else:
        aligned = _aligned_weights(as_array(weights), array, None if axis is None else axes)
        dtype = result_type(inexact(array), aligned)
        scale = total(aligned, axes, dtype.numpy, keepdims=keepdims)
        primitives.check(scale != 0, ZeroDivisionError, "Weights sum to zero, can't be normalized")
        result = total(converted(array, dtype) * converted(aligned, dtype), axes, keepdims=keepdims) / scale
    if not returned:
        return result
    return result, primitives.broadcast(converted(scale, result.element_type), result.extents).copied(
        result.kind
    )


def _variables(item: Any, name: str, dtype: DType) -> Array:
    array = converted(as_array(item), dtype)
    if array.ndim > 2:
        raise error_like(ValueError, f"{name} has more than 2 dimensions")
    return with_rank(array, 2)


def _sample_weights(item: Any, name: str, samples: Array) -> Array:
    weights = converted(as_array(item), FLOAT64)
    if name == "fweights":
        primitives.check(weights == np.rint(weights), TypeError, "fweights must be integer")
    message = f"incompatible numbers of samples and {name}"
    primitives.check(same_shape(weights.extents, samples.extents[1:]), RuntimeError, message)
    weights = weights.viewed(samples.extents[1:], lambda at: [at])
    primitives.check(~(weights < 0), ValueError, f"{name} cannot be negative")
    return weights


def _is_single(extent: Any, what: str) -> bool:
    """Whether `extent` is one, where the rank or arrangement of a result depends on that."""
    if extent != 1 and not index.proves(extent > 1):
        raise UnsupportedError(f"{what} may be zero or one, which changes the shape of a covariance")
    return bool(extent == 1)


@implements(np.cov)
def covariance(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Array:
    if ddof is not None:
        primitives.check(ddof % 1 == 0, ValueError, "ddof must be integer")
    ddof = int(not bias) if ddof is None else ddof
    given = [as_array(item).dtype for item in (m, y) if item is not None]
    working = dtype_of(np.result_type(*given, np.float64) if dtype is None else dtype)
    if working.kind not in "fc":
        raise error_like(TypeError, f"a covariance cannot be computed in {working}")
    samples = _variables(m, "m", working)
    samples = samples if rowvar or as_array(m).ndim == 1 else transpose(samples)
    if y is not None:
        more = _variables(y, "y", working)
        more = more if rowvar or _is_single(more.extents[0], "the length of y") else transpose(more)
        samples = as_array(np.concatenate((samples, more)))
    is_scalar = _is_single(samples.extents[0], "a count of variables")
    frequencies = None if fweights is None else _sample_weights(fweights, "fweights", samples)
    importances = None if aweights is None else _sample_weights(aweights, "aweights", samples)
    weights = (
        importances if frequencies is None else frequencies * (1 if importances is None else importances)
    )
    count = samples.shape[1] if weights is None else total(weights)
    freedom = count - (ddof if importances is None else ddof * total(weights * importances) / count)
    centred = converted(samples - average(samples, 1, weights, keepdims=True), samples.element_type)
    products = centred @ np.conjugate(centred if weights is None else centred * weights).T
    result = divided(products, np.maximum(as_array(freedom), 0))
    return result.viewed((), lambda: (0, 0)) if is_scalar else result


@implements(np.corrcoef)
def correlation(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Array:
    matrix = covariance(x, y, rowvar, dtype=dtype)
    if not matrix.ndim:
        return as_array(matrix / matrix)
    scales = np.sqrt(np.real(matrix.viewed(matrix.extents[:1], lambda at: (at, at))))
    ratios = widened(matrix / scales[:, None] / scales)

    def clipped(ratio: Any) -> Any:
        parts = [
            scalar.apply("minimum", scalar.apply("maximum", part, -1), 1) for part in scalar.parts(ratio)
        ]
        return scalar.cast(scalar.assemble(ratio.dtype, parts), matrix.element_type)

    return primitives.elementwise(clipped, ratios)


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Array:
    values = as_array(y)
    if not -values.ndim <= int(axis) < values.ndim:
        raise error_like(
            IndexError, f"axis {int(axis)} is out of bounds for array of dimension {values.ndim}"
        )
    number = normalize_axis(axis, values.ndim)
    if x is not None and as_array(x).ndim == 1:
        dx = laid_along(as_array(np.diff(as_array(x))), number, values.ndim)
    elif x is not None:
        dx = np.diff(as_array(x), axis=axis)
    later, earlier = (subscripted(values, number, part) for part in (slice(1, None), slice(-1)))
    return total(dx * (later + earlier) / 2.0, axis)
