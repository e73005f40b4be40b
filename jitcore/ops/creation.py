"""New arrays of one value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitcore.ir.dtypes import DType, dtype_of
from jitcore.ir.expr import Index
from jitcore.ops.conversion import require_cpu
from jitcore.ops.layout import Order, column_major, in_order, order_letter, order_like
from jitcore.ops.library import implements
from jitcore.ops.shapes import new_shape
from jitcore.ops.ufunc import as_type, weak_type
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.primitives import as_array


def new_order(order: Any, rank: int) -> Order:
    """The `order` argument of a function that has no array to take after."""
    return column_major(rank) if order_letter(order, "C", "CF") == "F" else None


def _filled(shape: Sequence[Index], dtype: DType, order: Order, value: Any) -> Array:
    element = as_type(value, dtype)
    source = primitives.fitted(element, shape)
    if (known := element.known) is not None:
        return in_order(primitives.iota(shape, lambda *_: known, Kind.ARRAY), order)
    return in_order(source.copied(), order)


@implements(np.empty, creates=True)
def empty(shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None) -> Array:
    require_cpu(device)
    extents = new_shape(shape)
    return primitives.empty(extents, dtype_of(dtype), new_order(order, len(extents)))


@implements(np.ndarray, creates=True)
def ndarray(shape: Any, dtype: Any = None, *, order: Any = None) -> Array:
    return empty(shape, dtype, order)


@implements(np.full, creates=True)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", *, device: Any = None) -> Array:
    require_cpu(device)
    extents = new_shape(shape)
    if dtype is None:
        dtype = weak_type(fill_value) or as_array(fill_value).dtype
    return _filled(extents, dtype_of(dtype), new_order(order, len(extents)), fill_value)


@implements(np.zeros, creates=True)
def zeros(shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None) -> Array:
    return full(shape, 0, dtype_of(dtype), order, device=device)


@implements(np.ones, creates=True)
def ones(shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None) -> Array:
    return full(shape, 1, dtype_of(dtype), order, device=device)


def _modelled_on(item: Any, dtype: Any, order: Any, shape: Any) -> tuple[Sequence[Index], DType, Order]:
    prototype, letter = as_array(item), order_letter(order, "K")
    extents = prototype.extents if shape is None else new_shape(shape)
    layout = order_like(prototype, letter)
    if len(extents) != prototype.ndim:
        layout = column_major(len(extents)) if letter == "F" or (letter == "A" and layout) else None
    return extents, prototype.element_type if dtype is None else dtype_of(dtype), layout


@implements(np.empty_like)
def empty_like(
    prototype: Any,
    /,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Array:
    require_cpu(device)
    return primitives.empty(*_modelled_on(prototype, dtype, order, shape))


@implements(np.full_like)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Array:
    require_cpu(device)
    return _filled(*_modelled_on(a, dtype, order, shape), fill_value)


@implements(np.zeros_like)
def zeros_like(
    a: Any, dtype: Any = None, order: Any = "K", subok: bool = True, shape: Any = None, *, device: Any = None
) -> Array:
    return full_like(a, 0, dtype, order, subok, shape, device=device)


@implements(np.ones_like)
def ones_like(
    a: Any, dtype: Any = None, order: Any = "K", subok: bool = True, shape: Any = None, *, device: Any = None
) -> Array:
    return full_like(a, 1, dtype, order, subok, shape, device=device)
