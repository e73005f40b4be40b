"""Arrays made from other arrays and from sequences: copies, casts and reinterpreted bits."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError, error_like
from jitcore.ir import scalar
from jitcore.ir.dtypes import DType, dtype_of
from jitcore.ops.joining import joined, require_cast, same_shapes
from jitcore.ops.layout import (
    copy_in_order,
    is_column_major,
    is_row_major,
    order_letter,
    order_like,
)
from jitcore.ops.library import implements, is_traced
from jitcore.ops.shapes import insert_axes, with_rank
from jitcore.ops.ufunc import as_type, result_type, store_result, weak_type
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.primitives import as_array


def require_cpu(device: Any) -> None:
    """NumPy knows one device. Where compiled code runs is decided outside the function."""
    if device not in (None, "cpu"):
        raise error_like(ValueError, f'Device not understood. Only "cpu" is allowed, but received: {device}')


def _discovered_type(item: Any) -> np.dtype[Any]:
    """The type of `np.array(item)`, in which Python scalars are not weak."""
    if isinstance(item, list | tuple) and is_traced(item):
        return functools.reduce(np.promote_types, map(_discovered_type, item))
    return item.dtype if isinstance(item, Array) else np.asarray(item).dtype


def _gathered(item: Any, dtype: DType) -> Array:
    """Nested sequences of arrays and scalars as one array."""
    if isinstance(item, Array):
        return as_type(item, dtype)
    if not is_traced(item):
        return primitives.constant(np.array(item, dtype.numpy))
    if not isinstance(item, list | tuple):
        raise UnsupportedError(f"a {type(item).__name__} is used as an array")
    members = [_gathered(member, dtype) for member in item]
    primitives.check(
        same_shapes([member.extents for member in members]),
        ValueError,
        "setting an array element with a sequence. The requested array has an inhomogeneous shape",
    )
    return joined([insert_axes(member, [0]) for member in members], 0)


def _has_layout(array: Array, letter: str) -> bool:
    return (
        letter == "K" or (letter != "F" and is_row_major(array)) or (letter != "C" and is_column_major(array))
    )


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
    is_array = isinstance(object, Array) and object.kind is Kind.ARRAY
    if is_array and not copy and object.element_type is element_type:
        if letter == "A" or _has_layout(object, letter):
            return with_rank(object, ndmin)
    if copy is not None and not copy:
        raise error_like(ValueError, "Unable to avoid copy while creating an array as requested.")
    result = _gathered(object, element_type)
    layout = order_like(object if is_array else result, letter)
    if isinstance(object, Array) or layout is not None:
        result = copy_in_order(result, layout)
    return with_rank(result, ndmin)


@implements(np.asarray, np.asanyarray)
def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: bool | None = None
) -> Array:
    require_cpu(device)
    return array(a, dtype, copy=copy, order=order)


@implements(np.from_dlpack)
def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    result = asarray(x, device=device, copy=copy)
    return result.viewed(result.extents, lambda *at: at)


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
    return array(
        source, element_type, copy=bool(copy) or not _has_layout(source, letter) or None, order=letter
    )


@implements(np.astype)
def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Array:
    require_cpu(device)
    if isinstance(x, list | tuple) or as_array(x).kind is Kind.PYTHON_SCALAR:
        raise error_like(TypeError, "Input should be a NumPy array or scalar.")
    return astype_method(as_array(x), dtype, copy=copy)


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
    if isinstance(value, list | tuple) or getattr(value, "ndim", 0):
        raise error_like(ValueError, "setting an array element with a sequence.")
    target[...] = value
