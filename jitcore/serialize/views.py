"""Writes an index map as RESHAPE, STRIDED_SLICE, TRANSPOSE and BROADCAST_TO, leaving out those it can."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from jitcore.errors import UnsupportedError
from jitcore.ir import graph, index, scalar
from jitcore.ir.buffer import dense_strides
from jitcore.ir.expr import TRUE
from jitcore.serialize.assembler import Assembler
from jitcore.serialize.subgraph import Tensor


def export_view(assembler: Assembler, node: graph.Reindex, source: Tensor, shape: tuple[int, ...]) -> Tensor:
    if node.valid is not TRUE:
        raise UnsupportedError("padding")
    still = scalar.substitution({var: 0 for var, n in zip(node.positions, shape, strict=True) if n == 1})
    # A reshape of an array that NumPy keeps in another order has strides only in that order.
    for order in (None, node.inputs[0].order):
        terms, offset = index.split(still(index.dot(node.indices, dense_strides(source.shape, order))))
        if terms.keys() <= set(node.positions):
            whole = assembler.transposed(source, order) if order else source
            strides = [terms.get(var, 0) for var in node.positions]
            for frame in (whole.shape, _frame_for(math.prod(whole.shape), strides)):
                if (result := _strided(assembler, whole, frame, offset, shape, strides)) is not None:
                    return result
    raise UnsupportedError("a rearrangement that is not a slice, transposition, reshape or broadcast")


def _frame_for(size: int, strides: Sequence[int]) -> tuple[int, ...]:
    """A shape with `size` elements in which each stride has the best chance of an axis of its own."""
    steps = sorted((abs(stride) for stride in strides if stride), reverse=True)
    blocks = [*itertools.accumulate([size, *steps, 1], math.gcd)]
    return tuple(outer // inner for outer, inner in itertools.pairwise(blocks) if outer > inner)


def _strided(
    assembler: Assembler,
    source: Tensor,
    frame: tuple[int, ...],
    offset: int,
    shape: tuple[int, ...],
    strides: Sequence[int],
) -> Tensor | None:
    """The view with this layout, if each of its axes runs along one axis of `source` shaped as `frame`."""
    blocks = [math.prod(frame[axis + 1 :]) for axis in range(len(frame))]
    ranges = [range(start, start + 1) for start in map(int, np.unravel_index(offset, frame))]
    homes: dict[int, int] = {}
    for axis, stride in enumerate(strides):
        if stride:
            home = next(n for n, block in enumerate(blocks) if stride % block == 0 and frame[n] > 1)
            start, step = ranges[home].start, stride // blocks[home]
            last = start + (shape[axis] - 1) * step
            if home in homes.values() or not 0 <= last < frame[home]:
                return None
            homes[axis], ranges[home] = home, range(start, last + (1 if step > 0 else -1), step)
    # Axes of extent one fill the places that stand still, which often saves a RESHAPE afterwards.
    spare = [axis for axis in range(len(frame)) if axis not in homes.values()]
    order = [homes[n] if n in homes else spare.pop(0) for n in range(len(shape)) if n in homes or spare]
    moved = [extent if stride else 1 for extent, stride in zip(shape, strides, strict=True)]
    is_reordered = [*homes.values()] != sorted(homes.values())
    if is_reordered or math.prod(moved) < math.prod(frame) or min(strides, default=0) < 0:
        source = assembler.sliced(assembler.reshaped(source, frame), ranges)
        source = assembler.transposed(source, order + spare) if is_reordered else source
    # Broadcasting adds leading axes by itself.
    if moved == list(shape) or moved != [1] * (len(shape) - len(source.shape)) + list(source.shape):
        source = assembler.reshaped(source, moved)
    return assembler.broadcast(source, shape)
