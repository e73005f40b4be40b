"""`ufunc.reduce`, and the functions that are one such reduction."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError, error_like
from jitcore.ir import index, scalar
from jitcore.ir.dtypes import BOOL, FLOAT64, DType, dtype_of
from jitcore.ir.expr import Index
from jitcore.ops.folds import fold, fold_in_turn, is_reorderable, neutral, widened, without_nan
from jitcore.ops.library import NOT_GIVEN, implements
from jitcore.ops.shapes import insert_axes, normalize_axes, same_shape
from jitcore.ops.ufunc import Ufunc, as_type, require_cast, store_result
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.operator import op
from jitcore.tracing.primitives import as_array, converted


def with_kept_axes(result: Array, axes: Sequence[int], keep: Any) -> Array:
    """What `keepdims` does to a result that has lost `axes`."""
    return insert_axes(result, axes) if keep and axes else result


def reduced_size(array: Array, axes: Sequence[int]) -> Index:
    return index.product(array.extents[axis] for axis in axes)


def divided(total: Array, count: Any) -> Array:
    """`total / count` in the type of `total`. Unlike in NumPy, float32 needs no float64 on the way."""
    wide = widened(total) if total.element_type.kind in "fc" else converted(total, FLOAT64)
    return converted(wide / as_type(count, wide.element_type), total.element_type)


# The operators that a saved model shows. Their operand already has the type of the result.


@op
def reduce_sum(x: Array, *, axes: tuple[int, ...], keep_dims: bool) -> Array:
    return with_kept_axes(fold(np.add, x, axes), axes, keep_dims)


@op
def reduce_prod(x: Array, *, axes: tuple[int, ...], keep_dims: bool) -> Array:
    return with_kept_axes(fold(np.multiply, x, axes), axes, keep_dims)


@op
def reduce_max(x: Array, *, axes: tuple[int, ...], keep_dims: bool) -> Array:
    return with_kept_axes(fold(np.maximum, x, axes), axes, keep_dims)


@op
def reduce_min(x: Array, *, axes: tuple[int, ...], keep_dims: bool) -> Array:
    return with_kept_axes(fold(np.minimum, x, axes), axes, keep_dims)


@op
def reduce_any(x: Array, *, axes: tuple[int, ...], keep_dims: bool) -> Array:
    return with_kept_axes(fold(np.logical_or, x, axes), axes, keep_dims)


@op
def reduce_all(x: Array, *, axes: tuple[int, ...], keep_dims: bool) -> Array:
    return with_kept_axes(fold(np.logical_and, x, axes), axes, keep_dims)


@op
def reduce_mean(x: Array, *, axes: tuple[int, ...], keep_dims: bool) -> Array:
    mean = divided(fold(np.add, widened(x), axes), Array.of_index(reduced_size(x, axes)))
    return with_kept_axes(converted(mean, x.element_type), axes, keep_dims)


_OPERATORS: dict[np.ufunc, Callable[..., Array]] = {
    np.add: reduce_sum,
    np.multiply: reduce_prod,
    np.maximum: reduce_max,
    np.minimum: reduce_min,
    np.logical_or: reduce_any,
    np.logical_and: reduce_all,
}


# The arguments that reductions share


def reduced_axes(axis: Any, rank: int) -> tuple[int, ...]:
    if isinstance(axis, list):
        raise error_like(TypeError, "'list' object cannot be interpreted as an integer")
    # NumPy lets a scalar be reduced along the one axis that it would have as a vector.
    if rank == 0 and axis is not None and not isinstance(axis, tuple) and int(axis) in (0, -1):
        return ()
    return tuple(sorted(normalize_axes(axis, rank)))


def only_output(out: Any) -> Array | None:
    """An `out` argument, which ufuncs also take as a tuple of one."""
    target = out[0] if isinstance(out, tuple) and len(out) == 1 else out
    if target is Ellipsis:
        raise UnsupportedError("`out=...` in a reduction or product")
    if target is not None and not (isinstance(target, Array) and target.kind is Kind.ARRAY):
        raise error_like(TypeError, "output must be an array")
    return target


def store_whole(result: Array, out: Any, casting: str = "unsafe") -> Array:
    """Like `store_result`, for a result that may not be broadcast."""
    if (target := only_output(out)) is None:
        return result
    shapes = primitives.shape_text(target.extents), primitives.shape_text(result.extents)
    message = "output parameter has shape {}, but the result has shape {}".format(*shapes)
    primitives.check(same_shape(result.extents, target.extents), ValueError, message)
    return store_result(result, target, casting=casting)


def binary_ufunc(ufunc: Any) -> np.ufunc:
    """NumPy's ufunc for the definition whose method is called."""
    if not isinstance(ufunc, Ufunc):
        raise UnsupportedError("a method of a generalized ufunc")
    if ufunc.original.nin != 2:
        raise error_like(ValueError, f"{ufunc.original.__name__} is not a binary function")
    return ufunc.original


def accumulating_type(function: np.ufunc, array: Array, dtype: Any, out: Any) -> DType:
    """The type that NumPy reduces or accumulates in."""
    if function.nout != 1:
        raise error_like(ValueError, f"{function.__name__} does not return a single value")
    target = only_output(out)
    types = (None if target is None else target.dtype, array.dtype, None)
    fixed: dict[str, Any] = {} if dtype is None else {"signature": (np.dtype(dtype), None, None)}
    try:
        partial, term, _ = function.resolve_dtypes(types, casting="unsafe", reduction=True, **fixed)
    except TypeError as error:
        raise error_like(TypeError, str(error)) from None
    if partial != term:
        raise UnsupportedError(f"a reduction by {function.__name__}, whose operands differ in type")
    return dtype_of(partial)


def mask_for(array: Array, where: Any) -> Array | None:
    """A `where` argument in the shape of `array`, or None if it leaves nothing out."""
    if where is True:
        return None
    mask = as_array(where)
    if isinstance(where, Array | np.ndarray) and mask.kind is Kind.ARRAY:
        require_cast(mask.dtype, BOOL.numpy, "safe")
    if mask.ndim > array.ndim:
        raise error_like(ValueError, "`where` has more dimensions than the array that is reduced")
    return primitives.fitted(converted(mask, BOOL), array.extents)


def _start(initial: Any, dtype: DType) -> Array:
    if isinstance(initial, float) and dtype.is_integer:
        if not math.isfinite(initial):
            builtin = ValueError if math.isnan(initial) else OverflowError
            raise error_like(builtin, f"cannot convert float {initial} to integer")
        initial = int(initial)
    start = as_array(initial)
    if start.ndim:
        raise error_like(ValueError, "setting an array element with a sequence.")
    if start.element_type.kind in "fc" and not np.can_cast(start.dtype, dtype.numpy, "same_kind"):
        raise UnsupportedError(f"a {start.dtype} `initial` for a reduction in {dtype}")
    return as_type(initial, dtype)


def reduce_with(
    function: np.ufunc,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NOT_GIVEN,
    where: Any = True,
) -> Array:
    """`function.reduce`, by default along every axis."""
    array, name = as_array(a), function.__name__
    working = accumulating_type(function, array, dtype, out)
    array, axes, mask = converted(array, working), reduced_axes(axis, array.ndim), mask_for(array, where)
    if initial is None and function.identity is not None:
        raise UnsupportedError("`initial=None` for a reduction that has an identity")
    start = None if initial is None or initial is NOT_GIVEN else _start(initial, working)
    if start is None and function.identity is None:
        if mask is not None:
            message = f"reduction operation '{name}' has no identity, so a where mask needs 'initial'"
            raise error_like(ValueError, message)
        message = f"zero-size array to reduction operation {name} which has no identity"
        primitives.check(reduced_size(array, axes) > 0, ValueError, message)
    if is_reorderable(function):
        return store_whole(_in_any_order(function, array, axes, bool(keepdims), start, mask), out)
    if len(axes) > 1:
        message = f"reduction operation '{name}' is not reorderable, so at most one axis may be specified"
        raise error_like(ValueError, message)
    if not axes:
        array, mask = insert_axes(array, [0]), None if mask is None else insert_axes(mask, [0])
    result = fold_in_turn(function, array, axes[0] if axes else 0, start, mask)
    return store_whole(with_kept_axes(result, axes, keepdims), out)


def _in_any_order(
    function: np.ufunc,
    array: Array,
    axes: tuple[int, ...],
    keep: bool,
    start: Array | None,
    mask: Array | None,
) -> Array:
    if mask is not None:
        filler = scalar.constant(array.element_type, neutral(function, array.element_type))
        array = primitives.elementwise(lambda x, taken: scalar.select(taken, x, filler), array, mask)
    if function in _OPERATORS:
        result = _OPERATORS[function](array, axes=axes, keep_dims=keep)
    else:
        result = with_kept_axes(fold(function, array, axes), axes, keep)
    return result if start is None else as_array(function(start, result))


@implements(np.ufunc.reduce)
def reduce_method(
    ufunc: Ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NOT_GIVEN,
    where: Any = True,
) -> Array:
    return reduce_with(binary_ufunc(ufunc), array, axis, dtype, out, keepdims, initial, where)


def _typed(function: np.ufunc, *names: object, skips_nan: bool = False) -> Callable[..., Array]:
    @implements(*names)
    def definition(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = NOT_GIVEN,
        where: Any = True,
    ) -> Array:
        terms = without_nan(as_array(a), function.identity) if skips_nan else a
        return reduce_with(function, terms, axis, dtype, out, keepdims, initial, where)

    return definition


def _extreme(function: np.ufunc, *names: object) -> Callable[..., Array]:
    @implements(*names)
    def definition(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Array:
        return reduce_with(function, a, axis, None, out, keepdims, initial, where)

    return definition


def _logical(function: np.ufunc, *names: object) -> Callable[..., Array]:
    @implements(*names)
    def definition(
        a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
    ) -> Array:
        return reduce_with(function, a, axis, bool, out, keepdims, where=where)

    return definition


total = _typed(np.add, np.sum, np.ndarray.sum)
product = _typed(np.multiply, np.prod, np.ndarray.prod)
largest = _extreme(np.maximum, np.max, np.amax, np.ndarray.max)
smallest = _extreme(np.minimum, np.min, np.amin, np.ndarray.min)
any_true = _logical(np.logical_or, np.any, np.ndarray.any)
all_true = _logical(np.logical_and, np.all, np.ndarray.all)
DEFINITIONS = [
    _typed(np.add, np.nansum, skips_nan=True),
    _typed(np.multiply, np.nanprod, skips_nan=True),
    _extreme(np.fmax, np.nanmax),
    _extreme(np.fmin, np.nanmin),
]


@implements(np.ptp)
def peak_to_peak(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Array:
    # NumPy keeps the maximum in `out`, so it has that type when the minimum is subtracted.
    highest = largest(a, axis, out, keepdims)
    return as_array(np.subtract(highest, smallest(a, axis, None, keepdims), out=out))


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Array:
    count = total(converted(as_array(a), BOOL), axis, keepdims=keepdims)
    # Before NumPy 2.3, the count of a whole array is a Python int.
    is_python = axis is None and not keepdims and not isinstance(np.count_nonzero(0), np.generic)
    return count.copied(Kind.PYTHON_SCALAR) if is_python else count


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Array | bool:
    left, right = as_array(a1), as_array(a2)
    alike = same_shape(left.extents, right.extents)
    if index.proves(~alike):
        return False
    # Sizes may only turn out to differ at run time, so compare what both have.
    shared = index.plain_all(map(index.minimum, left.extents, right.extents))
    left, right = (item.viewed(shared, lambda *at: at) for item in (left, right))
    matches = (left == right) | ((left != left) & (right != right)) if equal_nan else left == right
    return primitives.truth(all_true(matches) & primitives.from_expr(alike))
