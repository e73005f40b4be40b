"""Reads and writes of chosen elements. Circle has no scatter into an array, only one that sums into zeros."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jitcore.ir import dtypes, graph, index, scalar
from jitcore.ir.buffer import dense_strides
from jitcore.ir.dtypes import BOOL, INDEX
from jitcore.ir.expr import Index, Var, is_apply
from jitcore.serialize import regions
from jitcore.serialize.assembler import INT32, Assembler, Operand
from jitcore.serialize.elements import evaluate
from jitcore.serialize.views import over_positions, runs_of, simplified
from jitcore.tracing.view import View


def _position() -> Var:
    return Var("position", INDEX, 0, dtypes.INT32.limits[1] - 1)


def _flat_positions(assembler: Assembler, base: Operand, indices: Sequence[Operand]) -> Operand:
    """Row-major positions in `base`. They are in range, so int32 holds every step."""
    variables = {Var("index", dtypes.INT32): assembler.converted(i.compact, INT32) for i in indices}
    flat = scalar.constant(dtypes.INT32, 0)
    for var, stride in zip(variables, dense_strides(base.extents), strict=True):
        flat = flat + var * scalar.cast(stride, var.dtype)
    return evaluate(assembler, flat, variables)


def export_gather(assembler: Assembler, source: Operand, indices: Sequence[Operand]) -> Operand:
    extents = indices[0].extents
    for axis, chosen in enumerate(indices):
        stop = len(extents) - (len(indices) - axis - 1)
        others = [*enumerate(indices[:axis]), *enumerate(indices[axis + 1 :], stop)]
        own = (1,) * (len(extents) - len(chosen.compact.extents)) + chosen.compact.extents
        if (
            axis <= stop
            and (*source.extents[:axis], *extents[axis:stop], *source.extents[axis + 1 :]) == extents
            and all(own[place] == 1 and _counts_along(item, place) for place, item in others)
        ):
            taken = assembler.broadcast(
                assembler.reshaped(chosen.compact, own[axis:stop]), extents[axis:stop]
            )
            return assembler.gathered(
                source, taken if taken.dtype == np.int64 else assembler.converted(taken, INT32), axis
            )
    taken = _flat_positions(assembler, source, indices)
    return assembler.broadcast(assembler.gathered(assembler.flattened(source), taken), extents)


def _counts_along(tensor: Operand, axis: int) -> bool:
    """Whether each element is its own position along `axis`."""
    data, shape = tensor.compact.data, tensor.shape[axis:]
    if data is None or axis in tensor.open_axes:
        return False
    return bool(np.all(data == np.arange(shape[0]).reshape(-1, *[1] * (len(shape) - 1))))


def export_update(assembler: Assembler, base: Operand, source: Operand, view: View) -> Operand:
    view = simplified(view)
    runs = runs_of(view) or []
    starts = [run.start for run in runs if run.start is not None]
    if len(starts) == len(base.extents):
        moving = [run.axis for run in runs if run.axis is not None]
        still = [axis for axis in range(len(view.shape)) if axis not in moving]
        if all(view.shape[axis] == 1 for axis in still):
            block = source if moving == sorted(moving) else assembler.transposed(source, moving + still)
            return assembler.updated(base, assembler.reshaped(block, [run.extent for run in runs]), starts)
    flat = index.dot(view.indices, dense_strides(base.extents))
    slots = assembler.converted(over_positions(assembler, flat + 1, view.positions, view.shape), INT32)
    return _written(assembler, base, assembler.flattened(assembler.broadcast(slots, view.shape)), source)


def export_scatter(assembler: Assembler, node: graph.Scatter, inputs: Sequence[Operand]) -> Operand:
    """Works with *slots*: row-major positions plus one, so that zero is free for what the mask leaves out."""
    base, source, mask, *indices = inputs
    old, new = node.operands
    flat, keep = Var("flat", dtypes.INT32), Var("keep", BOOL)
    variables = {flat: _flat_positions(assembler, base, indices), keep: mask}
    is_masked = mask.compact.data is None or not mask.compact.data.all()
    slots = evaluate(assembler, scalar.select(keep, flat + 1, 0) if is_masked else flat + 1, variables)
    slots, source = (
        assembler.flattened(assembler.broadcast(slots, source.extents)),
        assembler.flattened(source),
    )
    if node.element is new and (node.unique or slots.known is not None):
        return _written(assembler, base, slots, source)
    if is_apply(node.element, "add") and set(node.element.operands) == {old, new}:
        sums = _summed(assembler, base, slots, assembler.widened("ADD", source))
        return assembler.elementwise("ADD", base, assembler.converted(sums, base.dtype))
    table = assembler.padded(assembler.flattened(base), [(1, 0)])
    if node.unique:
        merged = evaluate(assembler, node.element, {old: assembler.gathered(table, slots), new: source})
        return _written(assembler, base, slots, assembler.broadcast(merged, slots.extents))
    turn, slot = _position(), _position()

    def step(inner: Assembler, carried: Sequence[Operand]) -> list[Operand]:
        inner.symbols[slot] = inner.gathered(slots, inner.integer(turn))
        operands = {old: inner.block(carried[0], [slot], [1]), new: inner.block(source, [turn], [1])}
        return [
            inner.updated(carried[0], inner.broadcast(evaluate(inner, node.element, operands), [1]), [slot])
        ]

    (table,) = regions.repeat(assembler, index.Axis(turn, slots.extents[0]), [table], step)
    return _without_spare_slot(assembler, table, base)


def _without_spare_slot(assembler: Assembler, table: Operand, base: Operand) -> Operand:
    return assembler.reshaped(assembler.block(table, [1], [index.product(base.extents)]), base.extents)


def _summed(assembler: Assembler, base: Operand, slots: Operand, values: Operand) -> Operand:
    """For each element of `base`, the sum of the `values` that are sent to it."""
    size: Index = index.product(base.extents) + 1
    inputs = [assembler.reshaped(slots, [*slots.extents, 1]), values, assembler.integers([size])]
    return _without_spare_slot(assembler, assembler.emit("SCATTER_ND", inputs, [size], values.dtype), base)


def _written(assembler: Assembler, base: Operand, slots: Operand, source: Operand) -> Operand:
    """Each element of `base` looks up which element of `source` replaces it, if one does."""
    if slots.known is not None and base.is_static:
        owners = np.zeros(np.prod(base.shape, dtype=int) + 1, INT32)
        np.maximum.at(owners, np.clip(slots.known, 0, len(owners) - 1), np.arange(1, slots.shape[0] + 1))
        writers = assembler.constant(owners[1:].reshape(base.shape))
    else:
        numbers = over_positions(assembler, (at := _position()) + 1, [at], slots.extents)
        writers = _summed(assembler, base, slots, assembler.converted(numbers, INT32))
    values = source.compact
    if values.extents:
        values = assembler.gathered(assembler.padded(assembler.flattened(source), [(1, 0)]), writers)
    is_written = evaluate(assembler, (writer := _position()) > 0, {writer: writers})
    return assembler.broadcast(assembler.elementwise("SELECT_V2", is_written, values, base), base.extents)
