"""Which memory an array is, once a branch or loop has chosen it.

The graph holds such an array as a value of its own. So that the caller still gets the argument, or the view
of it, that Python would give, a few integers travel with it. They are dropped unless a result needs them.

Its *identity* numbers the memory, and is negative for a view. Its *place* is its offset and strides there.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence
from typing import Any

from jitcore.ir import scalar
from jitcore.ir.buffer import dense_strides
from jitcore.ir.dtypes import INT64
from jitcore.ir.expr import Expr, Index
from jitcore.tracing import primitives
from jitcore.tracing.array import Array
from jitcore.tracing.builder import Layout, current


class Placing(enum.IntEnum):
    """What it takes to find an array in its memory. Where paths meet, the greatest holds."""

    WHOLE = 0
    STRIDED = 1
    LOST = 2  # no strides over that memory describe it


def layout_of(array: Array) -> Layout:
    """How far a dense copy of `array` in its order is laid out like it."""
    axes = zip(array.extents, array.steps, dense_strides(array.extents, array.order), strict=True)
    is_dense = all(extent == 1 or step == dense for extent, step, dense in axes)
    return max(array.layout, Layout.KNOWN if is_dense else Layout.KNOWN_ORDER)


def placing_of(array: Array) -> Placing:
    storage, view = array.storage, array.index_map
    if storage.derivation or storage.is_lost:
        return Placing.LOST
    if view is None:
        return Placing.STRIDED if storage.place or layout_of(array) else Placing.WHOLE
    is_strided = view.is_affine() if storage.place else view.layout(storage.strides)
    return Placing.STRIDED if is_strided else Placing.LOST


def identity_of(array: Array) -> Array | int:
    storage = array.storage
    if storage.derivation:
        return _of_view(identity_of(storage.derivation.source))
    return storage.identity if array.index_map is None else _of_view(storage.identity)


def _of_view(identity: Array | int) -> Array | int:
    return (
        -abs(identity) if isinstance(identity, int) else primitives.elementwise(lambda x: -abs(x), identity)
    )


def place_of(array: Array) -> list[Index]:
    storage, view = array.storage, array.index_map
    limit = primitives.MAX_EXTENT
    symbols: list[Index] = [primitives.symbol(number, -limit, limit) for number in storage.place]
    start, *strides = symbols or [0, *storage.strides]
    offset, steps = (0, strides) if view is None else view.layout(strides) or (0, [0] * array.ndim)
    return [start + offset, *steps]


def renumbered(identities: Sequence[Array], first: int) -> list[Array]:
    """`identities` for the next iteration of a loop, whose body makes the memory numbered from `first`.

    The body will give the same numbers to new memory, so what it passes on takes the number of its variable.
    """
    slots = [next(current().identities) for _ in identities]

    def number(own: Expr, *earlier: Expr) -> Expr:
        slot = functools.reduce(
            lambda later, pair: scalar.select(scalar.equal(abs(pair[0]), abs(own)), pair[1], later),
            reversed(list(zip(earlier, slots, strict=False))),
            scalar.constant(INT64, slots[len(earlier)]),
        )
        return scalar.select(abs(own) < first, own, scalar.select(own < 0, -slot, slot))

    return [primitives.elementwise(number, own, *identities[:k]) for k, own in enumerate(identities)]


def as_values(numbers: Sequence[Any]) -> list[Any]:
    return [primitives.as_array(number).read() for number in numbers]
