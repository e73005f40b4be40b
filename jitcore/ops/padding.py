"""`np.pad`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError, error_like
from jitcore.ir import index, scalar
from jitcore.ir.expr import Index
from jitcore.ops.indexing import assigned_value
from jitcore.ops.joining import joined
from jitcore.ops.layout import copy_in_order, order_like
from jitcore.ops.library import implements
from jitcore.ops.shapes import as_list, as_size, is_sequence, normalize_axis, replaced
from jitcore.tracing import primitives
from jitcore.tracing.array import Array
from jitcore.tracing.primitives import as_array

Inward = Callable[[Index, Index], Index]


def _bounced(distance: Index, period: Index, turn: Index) -> Index:
    phase = distance % index.maximum(period, 1)
    return index.minimum(phase, turn - phase)


# How far inside an edge the source of an element lies, given how far outside it is and the extent.
_MODES: dict[str, Inward] = {
    "edge": lambda outward, extent: 0,
    "wrap": lambda outward, extent: extent - 1 - outward % index.maximum(extent, 1),
    "symmetric": lambda outward, extent: _bounced(outward, 2 * extent, 2 * extent - 1),
    "reflect": lambda outward, extent: _bounced(outward + 1, 2 * extent - 2, 2 * extent - 2),
}


def _pairs(given: Any, rank: int) -> list[list[Any]]:
    """An argument broadcast to one (before, after) pair for each axis."""
    items = as_list(given)
    rows = [as_list(row) for row in items] if any(map(is_sequence, items)) else [items]
    if len(rows) not in (1, rank) or {len(row) for row in rows} not in ({1}, {2}):
        raise error_like(ValueError, f"operands could not be broadcast together to shape ({rank},2)")
    return [[row[0], row[-1]] for row in (rows * rank)[:rank]]


def _with_constants(array: Array, widths: Sequence[Sequence[Index]], values: Any) -> Array:
    dtype = array.element_type
    fills = [[assigned_value(value, dtype, True) for value in pair] for pair in _pairs(values, array.ndim)]
    if all(fill.known is scalar.constant(dtype, 0) for pair in fills for fill in pair):
        spans = [(before, extent) for (before, _), extent in zip(widths, array.extents, strict=True)]
        return primitives.reindex(
            array,
            [extent + sum(pair) for extent, pair in zip(array.extents, widths, strict=True)],
            lambda *at: [i - start for i, (start, _) in zip(at, spans, strict=True)],
            lambda *at: scalar.all_of(
                (i >= start) & (i < start + extent) for i, (start, extent) in zip(at, spans, strict=True)
            ),
        )
    for axis, sides in enumerate(map(zip, fills, widths)):
        before, after = (primitives.broadcast(fill, replaced(array.extents, axis, n)) for fill, n in sides)
        array = joined([before, array, after], axis)
    return array


def _extended(array: Array, axis: int, before: Index, after: Index, inward: Inward) -> Array:
    extent = array.extents[axis]
    message = f"can't extend empty axis {axis} using modes other than 'constant' or 'empty'"
    primitives.check(scalar.truth(extent > 0) | scalar.equal(before + after, 0), ValueError, message)

    def view(length: Index, source: Callable[[Index], Index]) -> Array:
        shape = replaced(array.extents, axis, length)
        return array.viewed(shape, lambda *at: replaced(at, axis, source(at[axis])))

    def leading(position: Index) -> Index:
        return inward(before - 1 - position, extent)

    def trailing(position: Index) -> Index:
        return extent - 1 - inward(position, extent)

    def anywhere(position: Index) -> Index:
        inside = position - before
        rest = scalar.select(inside < extent, inside, trailing(inside - extent))
        return scalar.select(inside < 0, leading(position), rest)

    # Along the last axis, separate pieces keep neighbouring elements adjacent in memory.
    if axis == array.ndim - 1:
        return joined([view(before, leading), array, view(after, trailing)], axis)
    return view(before + extent + after, anywhere)


@implements(np.pad)
def pad(
    array: Any,
    pad_width: Any,
    mode: Any = "constant",
    *,
    constant_values: Any = None,
    reflect_type: Any = None,
) -> Array:
    result = source = as_array(array)
    if mode not in ("constant", "empty", *_MODES) or reflect_type not in (None, "even"):
        raise UnsupportedError(f"padding in mode {mode!r} with these options cannot be compiled")
    if (constant_values is not None and mode != "constant") or (
        reflect_type is not None and mode not in ("reflect", "symmetric")
    ):
        raise error_like(ValueError, f"unsupported keyword arguments for mode '{mode}'")
    if isinstance(pad_width, dict):
        by_axis = {
            normalize_axis(axis, source.ndim): _pairs(width, 1)[0] for axis, width in pad_width.items()
        }
        pad_width = [by_axis.get(axis, (0, 0)) for axis in range(source.ndim)]
    message = "index can't contain negative values"
    widths = [[as_size(width, message) for width in pair] for pair in _pairs(pad_width, source.ndim)]
    if mode in _MODES:
        for axis, (before, after) in enumerate(widths):
            result = _extended(result, axis, before, after, _MODES[mode])
    else:
        result = _with_constants(source, widths, 0 if constant_values is None else constant_values)
    return copy_in_order(result, order_like(source, "A"))
