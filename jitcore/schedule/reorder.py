"""Reorders the loops of a stage on one thread, so that what it loads is used more than once."""

from __future__ import annotations

import functools
from dataclasses import replace

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer
from jitcore.ir.combiner import Combiner
from jitcore.ir.expr import Index, Load, Var, loads_in, variables_of
from jitcore.ir.index import Axis
from jitcore.ir.stage import Reduction, Stage, leading_reduction
from jitcore.ir.statement import (
    Allocate,
    Assign,
    Block,
    For,
    Statement,
    Store,
    While,
    all_expressions,
    contains,
    nest,
    substitute,
    when,
    writes_of,
)
from jitcore.lower.dependence import accesses
from jitcore.schedule.access import dependents, stride_along
from jitcore.schedule.lanes import lane_axis
from jitcore.schedule.packing import NEAR_STRIDE

# Fewer rows or columns than this stay in the cache, and their state in registers.
_LONG = 32
# Rows and columns. Lines that lie a large power of two apart compete for a few sets of the cache.
_TILE, _ALIASED_TILE = (128, 512), (256, 32)
# Rows that are reduced at once, and the most operations that a row may have.
_JAMMED, _JAMMED_COST = 4, 60


def sweep_rows(stage: Stage) -> Block | None:
    """A loop down each column becomes one loop down all of them, with what each carries kept in a row."""
    loops = [item for item in stage.body if isinstance(item, For)]
    if len(loops) != 1 or stage.reduction or not stage.axes or contains(stage.body, Stage, While, Allocate):
        return None
    (loop,), (*outer, across) = loops, stage.axes
    sizes = variables_of([loop.axis.extent])
    if min(index.typical(loop.axis.extent), index.typical(across.extent)) < _LONG or sizes & stage.writes:
        return None
    if not any(_goes_down(access.indices[0], loop.axis.var, stage) for access in accesses([loop])):
        return None
    position = stage.body.index(loop)
    before, after = stage.body[:position], stage.body[position + 1 :]
    kept = tuple(dict.fromkeys(var for item in before for var in item.targets if isinstance(var, Var)))
    rows = [Buffer.dense(var.name, var.dtype, [across.extent]) for var in kept]
    loading = (Assign(kept, tuple(Load(row, [across.var]) for row in rows)),) if kept else ()

    def saving(block: Block) -> Stage:
        stores = (
            Store.at(row, [across.var], var)
            for row, var in zip(rows, kept, strict=True)
            if var in writes_of(block)
        )
        return Stage((across,), (*(() if block is before else loading), *block, *stores))

    start, finish = [saving(before)] * bool(before), [Stage((across,), (*loading, *after))] * bool(after)
    return nest(outer, (*map(Allocate, rows), *start, For(loop.axis, (saving(loop.body),)), *finish))


def _goes_down(offset: Index, step: Var, stage: Stage) -> bool:
    slopes = [index.linear_in(offset, var) for var in (step, *stage.positions)]
    down, *others, across = [abs(index.typical(slope[0])) if slope else 0 for slope in slopes]
    return 1 <= across <= 2 and down >= _LONG and all(others)


def tile_transposes(stage: Stage) -> Block | None:
    """Goes in tiles where an array is crossed against its layout, so that each line is fetched once."""
    if len(stage.axes) < 2 or not stage.is_innermost or stage.reduction or not (across := lane_axis(stage)):
        return None
    derived = dependents([stage], across.var)
    crossings = (
        (axis, stride, access.buffer)
        for access in accesses([stage])
        for axis in stage.axes
        if stride_along(access.indices[0], axis.var, derived) in (1, 2)
        if (stride := stride_along(access.indices[0], across.var, derived)) is None or stride > NEAR_STRIDE
    )
    down, stride, buffer = next(crossings, (None, None, None))
    if down is None or buffer is None or index.typical(down.extent) < _LONG:
        return None
    height, width = _ALIASED_TILE if stride and stride * buffer.dtype.size % 1024 == 0 else _TILE
    if index.typical(across.extent) < 2 * width:
        return None
    sizes = {down: height, across: width}
    tiles = {axis: Axis.over(index.ceil_divide(axis.extent, size), "tile") for axis, size in sizes.items()}
    parts = {
        axis: Axis.over(index.minimum(size, axis.extent - tiles[axis].var * size), axis.var.name)
        for axis, size in sizes.items()
    }
    positions = [tiles[a].var * sizes[a] + parts[a].var if a in sizes else a.var for a in stage.axes]
    outer = [axis for axis in stage.axes if axis not in sizes]
    return nest([*outer, *tiles.values()], (stage.reindexed(parts.values(), positions),))


def jam_rows(stage: Stage) -> Block | None:
    """Reduces a few rows side by side, so that they share the loads that they have in common."""
    inner = leading_reduction(stage)
    if inner is None or inner.reduction is None or inner.body or len(inner.reduction.values) > 1:
        return None
    *outer, down = stage.axes
    loads = loads_in(inner.reduced_values)
    is_shared = any(
        down.var not in load.variables and inner.positions[-1] in load.variables for load in loads
    )
    if (
        not is_shared
        or index.typical(down.extent) < 4 * _JAMMED
        or contains(stage.body, For, While, Allocate)
    ):
        return None
    if lane_axis(stage) or scalar.cost(all_expressions([stage])) > _JAMMED_COST:
        return None
    group, (total,) = (
        Axis.over(index.ceil_divide(down.extent, _JAMMED), down.var.name),
        inner.reduction.results,
    )
    # A row beyond the last repeats it, and is dropped.
    rows = [index.minimum(group.var * _JAMMED + number, down.extent - 1) for number in range(_JAMMED)]
    totals = tuple(Var(total.name, total.dtype) for _ in rows)
    together = Reduction(
        functools.reduce(Combiner.beside, [inner.reduction.combiner] * _JAMMED),
        tuple(scalar.substitution({down.var: row})(inner.reduced_values[0]) for row in rows),
        totals,
    )
    body: list[Statement] = [replace(inner, reduction=together)]
    for number, (row, own) in enumerate(zip(rows, totals, strict=True)):
        finish = substitute(stage.body[1:], {down.var: row, total: own})
        body += when(number == 0 or group.var * _JAMMED + number < down.extent, finish)
    return nest([*outer, group], tuple(body))
