"""A concatenation is traced as a choice, by position, between padded pieces. This finds the pieces again."""

from __future__ import annotations

import numpy as np

from jitcore.serialize.assembler import Assembler, Operand


def as_concatenation(assembler: Assembler, condition: Operand, x: Operand, y: Operand) -> Operand | None:
    """`where(condition, x, y)`, if it takes `x` up to some position along one axis and `y` from there."""
    mask = condition.compact.data
    if mask is None or not {x.builtin, y.builtin} & {"PAD", "CONCATENATION"} or x.extents != y.extents:
        return None
    cut, axis = int(mask.sum()), len(x.shape) - mask.ndim
    if not x.is_static or not 0 < cut < mask.size == len(mask) or not mask[:cut].all():
        return None
    pieces = _pieces(assembler, x, axis, 0, cut) + _pieces(assembler, y, axis, cut, mask.size)
    return assembler.emit("CONCATENATION", pieces, x.extents, axis=axis)


def _pieces(assembler: Assembler, tensor: Operand, axis: int, start: int, stop: int) -> list[Operand]:
    """Tensors that together are the positions from `start` to `stop` along `axis`."""
    if start >= stop:
        return []
    parts: list[Operand] = []
    if tensor.builtin == "CONCATENATION" and tensor.sources[0].shape[axis] != tensor.shape[axis]:
        parts = list(tensor.sources)
    elif tensor.builtin == "PAD" and not np.delete(widths := tensor.sources[1].data, axis, 0).any():
        zero = assembler.constant(0, tensor.dtype)
        before, after = (assembler.broadcast(zero, _resized(tensor, axis, int(n))) for n in widths[axis])
        parts = [before, tensor.sources[0], after]
    elif tensor.compact.extents == ():
        return [assembler.broadcast(tensor.compact, _resized(tensor, axis, stop - start))]
    else:
        ranges = [range(start, stop) if k == axis else range(n) for k, n in enumerate(tensor.shape)]
        return [assembler.sliced(tensor, ranges)]
    pieces = []
    for part in parts:
        pieces += _pieces(assembler, part, axis, max(start, 0), min(stop, part.shape[axis]))
        start, stop = start - part.shape[axis], stop - part.shape[axis]
    return pieces


def _resized(tensor: Operand, axis: int, extent: int) -> tuple[int, ...]:
    return (*tensor.shape[:axis], extent, *tensor.shape[axis + 1 :])
