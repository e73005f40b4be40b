"""The order of an array's axes in memory, and copies that choose it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jitcore.errors import error_like
from jitcore.ir import index, scalar
from jitcore.ir.buffer import dense_strides
from jitcore.ir.dtypes import BOOL
from jitcore.ir.expr import Expr, Var
from jitcore.tracing.array import Array, Kind, copy_value
from jitcore.tracing.builder import Derivation, Layout
from jitcore.tracing.merging import link_twins

# The axes from outermost to innermost, or None for row-major.
Order = tuple[int, ...] | None


def as_order(axes: Sequence[int]) -> Order:
    return None if list(axes) == sorted(axes) else tuple(axes)


def column_major(rank: int) -> Order:
    return as_order(range(rank)[::-1])


def order_letter(order: Any, default: str, allowed: str = "CFAK") -> str:
    """An `order` argument as one capital letter."""
    letter = default if order is None else str(order).upper()
    if letter not in list(allowed):
        raise error_like(ValueError, f"order must be one of {', '.join(map(repr, allowed))} (got {order!r})")
    return letter


def is_dense(array: Array, order: Order = None) -> Expr:
    """The condition for NumPy's contiguity flag. It is only for proofs, since nothing may bind it."""
    if array.layout:
        return Var("is_dense", BOOL)
    axes = zip(array.extents, array.steps, dense_strides(array.extents, order), strict=True)
    gapless = scalar.all_of(scalar.equal(n, 1) | scalar.equal(step, dense) for n, step, dense in axes)
    return gapless | scalar.equal(index.product(array.extents), 0)


def is_row_major(array: Array) -> bool:
    return index.proves(is_dense(array))


def is_column_major(array: Array) -> bool:
    return index.proves(is_dense(array, column_major(array.ndim)))


def _stride_sizes(array: Array) -> list[int]:
    return [abs(index.typical(step)) for step in array.steps]


def order_like(prototype: Array, letter: str) -> Order:
    """The order that "C", "F", "A" or "K" gives to a new array modelled on `prototype`."""
    if letter == "C" or (letter != "F" and is_row_major(prototype)):
        return None
    if letter == "F" or is_column_major(prototype):
        return column_major(prototype.ndim)
    sizes = _stride_sizes(prototype)
    return None if letter == "A" else as_order(sorted(range(prototype.ndim), key=lambda axis: -sizes[axis]))


def common_order(arrays: Sequence[Array]) -> Order:
    """The order of a concatenation: an axis moves outwards past another if every array has it there."""
    layouts = [(array.extents, _stride_sizes(array)) for array in arrays]
    axes: list[int] = []
    for axis in range(arrays[0].ndim):
        place = len(axes)
        for position, other in reversed(list(enumerate(axes))):
            votes = [
                size[axis] > size[other] for shape, size in layouts if 1 not in (shape[axis], shape[other])
            ]
            if not all(votes):
                break
            place = position if votes else place
        axes.insert(place, axis)
    return as_order(axes)


def copy_in_order(array: Array, order: Order) -> Array:
    if array.known is not None and array.order == order:
        return array.copied(Kind.ARRAY)
    return Array.holding(copy_value(array.read(), order), Kind.ARRAY)


def row_major_copy(array: Array) -> Array:
    copy = copy_in_order(array, None)
    copy.storage.layout = Layout.KNOWN
    return copy


def shared_copy(copy: Array, original: Array, function: Callable[[Any, tuple[int, ...]], Any]) -> Array:
    """`copy`, where NumPy may give a view of `original`. Code that could tell by writing is not compiled.

    A caller gets NumPy's own `function(original, copy.shape)`.
    """
    copy.storage.derivation = Derivation(function, original, copy.index_map)
    link_twins([copy], [[original]])
    return copy


def in_order(result: Array, order: Order) -> Array:
    """A result that nothing else refers to, as an array laid out in `order`."""
    is_ready = result.index_map is None and result.kind is Kind.ARRAY and result.storage.value.order == order
    return result if is_ready else copy_in_order(result, order)
