"""What code can ask of an array without computing on its elements."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError, error_like
from jitcore.ir import index
from jitcore.ops.conversion import require_cpu
from jitcore.ops.layout import column_major, is_dense
from jitcore.ops.library import implements, is_traced
from jitcore.ops.shapes import normalize_axes
from jitcore.tracing.array import Array, Kind
from jitcore.tracing.builder import Layout
from jitcore.tracing.primitives import as_array, from_expr, truth

# Every element of a list is a node of the graph.
LONGEST_LIST = 256


@implements(np.shape)
def shape(a: Any) -> tuple[Any, ...]:
    return as_array(a).shape


@implements(np.size)
def size(a: Any, axis: Any = None) -> Any:
    array = as_array(a)
    return Array.of_index(index.product(array.extents[number] for number in normalize_axes(axis, array.ndim)))


@implements(np.ndarray.itemsize)
def itemsize(array: Array) -> int:
    return array.element_type.size


@implements(np.ndarray.nbytes)
def nbytes(array: Array) -> Any:
    return Array.of_index(index.product(array.extents) * array.element_type.size)


@implements(np.ndarray.strides)
def strides(array: Array) -> tuple[Any, ...]:
    array.require_layout(Layout.KNOWN, "`strides`")
    return tuple(Array.of_index(step * array.element_type.size) for step in array.steps)


class _Flags:
    """The flags that say whether an array is contiguous."""

    def __init__(self, array: Array) -> None:
        array.require_layout(Layout.KNOWN, "`flags`")
        self._array = array

    def __getitem__(self, name: str) -> Any:
        if name not in ("C", "F", "C_CONTIGUOUS", "F_CONTIGUOUS"):
            raise UnsupportedError(f"the flag {name} of an array cannot be compiled")
        return truth(
            from_expr(is_dense(self._array, column_major(self._array.ndim) if name[0] == "F" else None))
        )

    def __getattr__(self, name: str) -> Any:
        return self[name.upper()]


@implements(np.ndarray.flags)
def flags(array: Array) -> _Flags:
    return _Flags(array)


@implements(np.ndarray.device)
def device(array: Array) -> str:
    return "cpu"


@implements(np.ndarray.to_device)
def to_device(array: Array, device: Any, /, *, stream: Any = None) -> Array:
    if stream is not None:
        raise error_like(ValueError, "The stream argument in to_device() is not supported")
    require_cpu(device)
    return array


@implements(np.ndarray.tolist)
def tolist(array: Array) -> Any:
    count = index.product(array.extents)
    if not isinstance(count, int) or count > LONGEST_LIST:
        raise UnsupportedError(f"only arrays of a fixed size up to {LONGEST_LIST} can become lists")
    return [tolist(member) for member in array] if array.ndim else array.item()


def _stand_in(item: Any) -> Any:
    """A concrete object with the class, dtype and rank of a traced one."""
    if not is_traced(item):
        return item
    if not isinstance(item, Array):
        return type(item)([np.ones((1,) * (as_array(item).ndim - 1), as_array(item).dtype)])
    return np.ones((1,) * item.ndim, item.dtype) if item.kind is Kind.ARRAY else item.python_type(1)


def _asked_of_stand_ins(function: Callable[..., Any]) -> Callable[..., Any]:
    def definition(*arguments: Any, **keywords: Any) -> Any:
        return function(*map(_stand_in, arguments), **{name: _stand_in(x) for name, x in keywords.items()})

    return implements(function)(definition)


_TYPE_QUERIES: list[Callable[..., Any]] = [
    *(np.ndim, np.isscalar, np.iterable, np.iscomplexobj, np.isrealobj),
    *(np.result_type, np.common_type, np.can_cast, np.isdtype, np.issubdtype, np.finfo, np.iinfo),
]
DEFINITIONS = [_asked_of_stand_ins(function) for function in _TYPE_QUERIES]
