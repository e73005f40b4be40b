"""Matrix products, and the sums of products that are one."""

from __future__ import annotations

import math
from collections.abc import Sequence

from jitcore.ir import index
from jitcore.serialize.assembler import Assembler, Operand, common_extents


def product(assembler: Assembler, left: Operand, right: Operand) -> Operand:
    left = assembler.reshaped(left, (1, *left.extents)) if len(left.shape) == 1 else left
    right = assembler.reshaped(right, (*right.extents, 1)) if len(right.shape) == 1 else right
    full = (*common_extents([left, right])[:-2], left.extents[-2], right.extents[-1])
    if not index.proves(left.extents[-1] > 0):
        # XNNPACK, which LiteRT uses by default, fails on a sum of no terms. A zero term does no harm.
        left = assembler.padded(left, [*[(0, 0)] * (len(left.shape) - 1), (0, 1)])
        right = assembler.padded(right, [*[(0, 0)] * (len(right.shape) - 2), (0, 1), (0, 0)])
    # FULLY_CONNECTED needs a bias of fixed size, and divides by the depth.
    if len(right.shape) > 2 or not right.is_static or not index.product(right.extents):
        return assembler.emit("BATCH_MATMUL", [left, right], full)
    inputs = [left, assembler.transposed(right, (1, 0)), None]
    return assembler.emit("FULLY_CONNECTED", inputs, full, keep_num_dims=len(full) > 2)


def contracted(assembler: Assembler, terms: Operand, axes: Sequence[int]) -> Operand | None:
    """The sum of `terms` over `axes` as a matrix product, if they are a product of two smaller tensors.

    `einsum` and derivatives come in this form, for which a runtime would store every term.
    """
    if terms.builtin != "MUL" or terms.dtype.name != "float32" or not terms.is_static:
        return None
    shape = terms.shape
    left, right = (
        assembler.reshaped(item, (1,) * (len(shape) - len(item.shape)) + item.shape) for item in terms.sources
    )
    rows = [axis for axis, extent in enumerate(shape) if right.shape[axis] != extent]
    columns = [axis for axis, extent in enumerate(shape) if left.shape[axis] != extent]
    if not rows or not columns or not set(axes).isdisjoint(rows + columns):
        return None
    batch = [axis for axis in range(len(shape)) if axis not in (*axes, *rows, *columns)]

    def matrices(tensor: Operand, down: Sequence[int], across: Sequence[int], unit: Sequence[int]) -> Operand:
        count, *sides = (math.prod(shape[axis] for axis in group) for group in (batch, down, across))
        ordered = assembler.transposed(tensor, [*batch, *down, *across, *unit])
        return assembler.reshaped(ordered, sides if count == 1 else [count, *sides])

    total = product(assembler, matrices(left, rows, axes, columns), matrices(right, axes, columns, rows))
    kept = [*batch, *rows, *columns]
    total = assembler.reshaped(total, [shape[axis] for axis in kept])
    return assembler.transposed(total, [kept.index(axis) for axis in sorted(kept)])
