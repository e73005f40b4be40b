"""Writes an index map as the simplest operators that can say it, and at worst as a GATHER."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jitcore.ir import index, scalar
from jitcore.ir.buffer import dense_strides
from jitcore.ir.expr import TRUE, Expr, Index, Var, as_expr
from jitcore.ir.graph import Shape
from jitcore.serialize.assembler import Assembler, Operand
from jitcore.serialize.elements import evaluate
from jitcore.tracing.view import View


class Run(NamedTuple):
    """The indices along one axis of a base: they follow one `axis` of the view, or stand still.

    `start` is None unless they are consecutive.
    """

    axis: int | None
    start: Index | None
    extent: Index


def simplified(view: View) -> View:
    """`view` without the positions that can only be zero."""
    at = [0 if extent == 1 else var for var, extent in zip(view.positions, view.shape, strict=True)]
    return View(view.shape, view.positions, view.at(at))


def runs_of(view: View) -> list[Run] | None:
    """A run for each axis of the base, unless axes of the view are merged or repeated."""
    runs: list[Run] = []
    for item in map(as_expr, view.indices):
        axes = [axis for axis, var in enumerate(view.positions) if var in item.variables]
        if len(axes) > 1 or any(run.axis in axes for run in runs):
            return None
        if axes:
            line = index.linear_in(item, view.positions[axes[0]])
            runs.append(Run(axes[0], line[1] if line and line[0] == 1 else None, view.shape[axes[0]]))
        else:
            runs.append(Run(None, index.plain(item), 1))
    return runs


def over_positions(assembler: Assembler, element: Index, positions: Sequence[Var], shape: Shape) -> Operand:
    """`element` at each position, with extent one on the axes that it does not depend on."""
    element, grids = as_expr(element), {}
    for axis, (var, extent) in enumerate(zip(positions, shape, strict=True)):
        if var in element.variables:
            grids[var] = assembler.reshaped(assembler.ramp(extent), [extent, *[1] * (len(shape) - axis - 1)])
    return evaluate(assembler, element, grids)


def export_view(
    assembler: Assembler,
    source: Operand,
    view: View,
    valid: Expr = TRUE,
    order: tuple[int, ...] | None = None,
) -> Operand:
    """`order` is that of the source in NumPy's memory."""
    view = simplified(view)
    if valid is not TRUE:
        return _padded(assembler, source, view, valid) or _gathered(assembler, source, view, valid)
    return (
        _as_strided(assembler, source, view, order)
        or _as_reshaped(assembler, source, view)
        or _by_axes(assembler, source, view)
        or _gathered(assembler, source, view, valid)
    )


def _padded(assembler: Assembler, source: Operand, view: View, valid: Expr) -> Operand | None:
    """The view, if it is valid inside one fixed box."""
    if not valid.variables <= set(view.positions):
        return None
    mask = over_positions(assembler, valid, view.positions, view.shape).data
    if mask is None or not mask.any():
        return None
    mask = mask.reshape((1,) * (len(view.shape) - mask.ndim) + mask.shape)
    box = [slice(int(found.min()), int(found.max()) + 1) for found in mask.nonzero()]
    if not mask[tuple(box)].all():
        return None
    widths = [(side.start, extent - side.stop) for side, extent in zip(box, mask.shape, strict=True)]
    shape = [extent - sum(pair) for extent, pair in zip(view.shape, widths, strict=True)]
    inner = View.of(shape, lambda *at: view.at([i + side.start for i, side in zip(at, box, strict=True)]))
    return assembler.padded(export_view(assembler, source, inner), widths)


def _as_reshaped(assembler: Assembler, source: Operand, view: View) -> Operand | None:
    flat = index.dot(view.indices, dense_strides(source.extents))
    steps = [0 if n == 1 else step for n, step in zip(view.shape, dense_strides(view.shape), strict=True)]
    if index.product(view.shape) == index.product(source.extents) and flat == index.dot(
        view.positions, steps
    ):
        return assembler.reshaped(source, view.shape)
    return None


def _by_axes(assembler: Assembler, source: Operand, view: View) -> Operand | None:
    """One SLICE for the consecutive runs, and a GATHER for each of the others."""
    if (runs := runs_of(view)) is None:
        return None
    starts, extents = [], []
    for run, whole in zip(runs, source.extents, strict=True):
        # An empty run may start anywhere, which SLICE does not allow.
        start = 0 if run.start is None else run.start
        starts.append(start if index.proves(run.extent > 0) else index.clamp(start, 0, whole))
        extents.append(whole if run.start is None else run.extent)
    result = assembler.block(source, starts, extents)
    for number, (run, item) in enumerate(zip(runs, view.indices, strict=True)):
        if run.start is None and run.axis is not None:
            taken = over_positions(assembler, item, [view.positions[run.axis]], (run.extent,))
            result = assembler.gathered(result, assembler.broadcast(taken, [run.extent]), number)
    homes = {run.axis: number for number, run in enumerate(runs) if run.axis is not None}
    if [*homes] != sorted(homes):
        still = [number for number, run in enumerate(runs) if run.axis is None]
        result = assembler.transposed(result, [*(homes[axis] for axis in sorted(homes)), *still])
    moved = [extent if axis in homes else 1 for axis, extent in enumerate(view.shape)]
    return assembler.broadcast(assembler.reshaped(result, moved), view.shape)


def _gathered(assembler: Assembler, source: Operand, view: View, valid: Expr) -> Operand:
    table, flat = assembler.flattened(source), index.dot(view.indices, dense_strides(source.extents))
    if valid is not TRUE:
        table, flat = assembler.padded(table, [(1, 0)]), scalar.select(valid, flat + 1, 0)
    taken = over_positions(assembler, flat, view.positions, view.shape)
    return assembler.broadcast(assembler.gathered(table, taken), view.shape)


def _as_strided(
    assembler: Assembler, source: Operand, view: View, memory_order: tuple[int, ...] | None
) -> Operand | None:
    shape = tuple(extent for extent in view.shape if isinstance(extent, int))
    if not source.is_static or shape != view.shape:
        return None
    # A reshape of an array that NumPy keeps in another order has strides only in that order.
    for order in (None, memory_order):
        terms, offset = index.split(index.dot(view.indices, dense_strides(source.shape, order)))
        if terms.keys() <= set(view.positions) and 0 <= offset < math.prod(source.shape):
            whole = assembler.transposed(source, order) if order else source
            strides = [terms.get(var, 0) for var in view.positions]
            for frame in (whole.shape, _frame_for(math.prod(whole.shape), strides)):
                if (result := _strided(assembler, whole, frame, offset, shape, strides)) is not None:
                    return result
    return None


def _frame_for(size: int, strides: Sequence[int]) -> tuple[int, ...]:
    """A shape with `size` elements in which each stride has the best chance of an axis of its own."""
    steps = sorted((abs(stride) for stride in strides if stride), reverse=True)
    blocks = [*itertools.accumulate([size, *steps, 1], math.gcd)]
    return tuple(outer // inner for outer, inner in itertools.pairwise(blocks) if outer > inner)


def _strided(
    assembler: Assembler,
    source: Operand,
    frame: tuple[int, ...],
    offset: int,
    shape: tuple[int, ...],
    strides: Sequence[int],
) -> Operand | None:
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
