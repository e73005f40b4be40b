"""Arrays made from other arrays and from sequences: copies, casts and reinterpreted bits."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError, error_like
from jitcore.ir import scalar
from jitcore.ir.dtypes import BOOL, DType, dtype_of
from jitcore.ir.expr import FALSE, TRUE, Expr
from jitcore.ops.indexing import assigned_value
from jitcore.ops.joining import joined, unstack
from jitcore.ops.layout import (
    column_major,
    copy_in_order,
    in_order,
    is_dense,
    order_letter,
    order_like,
    shared_copy,
)
from jitcore.ops.library import implements, is_traced
from jitcore.ops.shapes import insert_axes, is_sequence, reshape, same_shape, with_rank
from jitcore.ops.ufunc import as_type, require_cast, result_type, store_result, weak_type
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.builder import Layout
from jitcore.tracing.places import layout_of
from jitcore.tracing.primitives import as_array


def require_cpu(device: Any) -> None:
    """NumPy knows one device. Where compiled code runs is decided outside the function."""
    if device not in (None, "cpu"):
        raise error_like(ValueError, f'Device not understood. Only "cpu" is allowed, but received: {device}')


def _is_bare(item: Any) -> bool:
    """Whether `item` is sequences without a single element in them, which have no type."""
    return isinstance(item, list | tuple) and all(map(_is_bare, item))


def _discovered_type(item: Any) -> np.dtype[Any]:
    """The type of `np.array(item)`, in which Python scalars are not weak."""
    if isinstance(item, list | tuple) and is_traced(item):
        return functools.reduce(np.promote_types, (_discovered_type(m) for m in item if not _is_bare(m)))
    return item.dtype if isinstance(item, Array) else np.asarray(item).dtype


def _gathered(item: Any, dtype: DType) -> Array:
    """Nested sequences of arrays and scalars as one array."""
    if isinstance(item, Array):
        return assigned_value(item, dtype)
    if not is_traced(item):
        return primitives.constant(np.array(item, dtype.numpy))
    if not isinstance(item, list | tuple):
        raise UnsupportedError(f"a {type(item).__name__} is used as an array")
    members = [_gathered(member, dtype) for member in item]
    primitives.check(
        same_shape(*[member.extents for member in members]),
        ValueError,
        "setting an array element with a sequence. The requested array has an inhomogeneous shape",
    )
    return joined([insert_axes(member, [0]) for member in members], 0)


def _has_layout(array: Array, letter: str) -> Expr:
    rows, columns = is_dense(array), is_dense(array, column_major(array.ndim))
    return {"C": rows, "F": columns, "A": rows | columns, "K": TRUE}[letter]


def _converted(source: Array, dtype: DType, letter: str, reusable: Expr) -> Array:
    """`source` itself where it has type `dtype` and `reusable` holds, or else a copy."""
    if source.kind is not Kind.ARRAY or source.element_type is not dtype:
        reusable = FALSE
    if reusable is TRUE:
        return source
    result = copy_in_order(_gathered(source, dtype), order_like(source, letter))
    if letter in "CF":
        result.storage.layout = Layout.KNOWN
    if reusable is FALSE:
        return result
    order: Any = letter
    return shared_copy(result, source, lambda real, _: real.astype(real.dtype, order, copy=False))


@implements(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Array:
    letter = order_letter(order, "K")
    element_type = dtype_of(_discovered_type(object) if dtype is None else dtype)
    if isinstance(object, Array):
        reusable = FALSE if copy else TRUE if letter == "A" else _has_layout(object, letter)
        # NumPy takes "A" for "K" when it casts.
        letter = "K" if letter == "A" and object.element_type is not element_type else letter
        result = _converted(object, element_type, letter, reusable)
    else:
        result = _gathered(object, element_type)
        result = copy_in_order(result, column_major(result.ndim)) if letter == "F" else result
    if copy is not None and not copy and result is not object:
        if result.storage.twins:
            raise UnsupportedError("whether the array has to be copied depends on run-time sizes")
        raise error_like(ValueError, "Unable to avoid copy while creating an array as requested.")
    return with_rank(result, ndmin)


@implements(np.asarray, np.asanyarray)
def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: bool | None = None
) -> Array:
    require_cpu(device)
    return array(a, dtype, copy=copy, order=order)


@implements(np.from_dlpack)
def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    return view(asarray(x, device=device, copy=copy))


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None) -> Array:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None) -> Array:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.copy)
def copy(a: Any, order: Any = "K", subok: bool = False) -> Array:
    return array(a, order=order)


@implements(np.ndarray.copy)
def copy_method(source: Array, order: Any = "C") -> Array:
    return array(source, order=order_letter(order, "C")) if source.kind is Kind.ARRAY else source


@implements(np.ndarray.astype)
def astype_method(
    source: Array,
    dtype: Any,
    order: Any = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Array:
    element_type, letter = dtype_of(dtype), order_letter(order, "K")
    if casting == "same_value":
        raise UnsupportedError("casting='same_value' cannot be compiled")
    require_cast(source.dtype, element_type.numpy, casting)
    if source.kind is not Kind.ARRAY:
        return primitives.converted(source, element_type)
    return _converted(source, element_type, letter, FALSE if copy else _has_layout(source, letter))


@implements(np.astype)
def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Array:
    require_cpu(device)
    if isinstance(x, list | tuple) or as_array(x).kind is Kind.PYTHON_SCALAR:
        raise error_like(TypeError, "Input should be a NumPy array or scalar.")
    return astype_method(as_array(x), dtype, copy=copy)


def _reinterpreted(source: Array, dtype: DType) -> Array:
    own = source.element_type
    if own is BOOL and dtype.size == 1:
        return primitives.converted(source, dtype)
    if own.size == dtype.size and own.kind in "iuf" and dtype.kind in "iuf":
        result = primitives.elementwise(lambda x: scalar.bitcast(x, dtype), source)
        return result if source.kind is not Kind.ARRAY else in_order(result, source.order)
    source.require_layout(Layout.KNOWN, "a view with another item size")
    if source.ndim and source.steps[-1] == 1:
        *outer, length = source.extents
        if own.is_complex and own.parts[0] is dtype:
            pairs = [insert_axes(part, [source.ndim]) for part in (source.real, source.imag)]
            return reshape(joined(pairs, source.ndim), [*outer, 2 * length])
        if dtype.is_complex and dtype.parts[0] is own:
            message = "the size of the last axis must be a multiple of the larger dtype's"
            primitives.check(scalar.equal(length % 2, 0), ValueError, message)
            pairs = list(unstack(reshape(source, [*outer, length // 2, 2]), axis=-1))
            return primitives.elementwise(lambda *parts: scalar.assemble(dtype, parts), *pairs)
    raise UnsupportedError(f"an array of {own} cannot be viewed as {dtype}")


@implements(np.ndarray.view)
def view(source: Array, dtype: Any = None) -> Array:
    if dtype is None or dtype is np.ndarray or dtype_of(dtype) is source.element_type:
        return source.viewed(source.extents, lambda *at: at) if source.kind is Kind.ARRAY else source
    result = _reinterpreted(source, dtype_of(dtype))
    if source.kind is not Kind.ARRAY:
        return result
    result.storage.layout, result.writeable = layout_of(source), source.writeable
    result.storage.writeable = source.storage.writeable
    return shared_copy(result, source, lambda real, _: real.view(dtype))


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if not isinstance(dst, Array) or dst.kind is not Kind.ARRAY:
        raise error_like(TypeError, "copyto() argument 1 must be numpy.ndarray")
    source = as_type(src, result_type(src, dst)) if weak_type(src) else as_array(src)
    require_cast(source.dtype, dst.dtype, casting)
    if where is not True:
        where = primitives.fitted(as_array(where), dst.extents)
        require_cast(where.dtype, np.dtype(bool), "safe")
    store_result(primitives.fitted(source, dst.extents), dst, where, "unsafe")


@implements(np.ndarray.fill)
def fill(target: Array, value: Any) -> None:
    if is_sequence(value):
        raise error_like(ValueError, "setting an array element with a sequence.")
    target[...] = value
