"""Stages that read an array across its rows: a group copies a tile along the rows into local memory first."""

from __future__ import annotations

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer
from jitcore.ir.expr import TRUE, Expr, Load, Var, loads_in
from jitcore.ir.index import Axis
from jitcore.ir.stage import Stage
from jitcore.ir.statement import (
    Allocate,
    Block,
    Check,
    Store,
    all_expressions,
    contains,
    map_expressions,
    substitute,
)
from jitcore.schedule.gpu.batches import is_straight, predicated
from jitcore.schedule.gpu.frame import TeamStage
from jitcore.target import GpuTarget

_SIDES, _ITEMS = (64, 32), 256
# Fewer points than this are in the cache whichever way they are read.
_FEW_POINTS = 1 << 16


def _stride(offset: Expr, position: Var) -> int:
    parts = index.linear_in(offset, position)
    return 1 << 30 if parts is None else abs(index.typical(parts[0]))


def tile_transposes(stage: Stage, target: GpuTarget) -> Block | None:
    if stage.reduction or not is_straight(stage.body) or contains(stage.body, Check):
        return None
    stores = [item for item in stage.body if isinstance(item, Store)]
    long = [axis for axis in stage.axes if index.typical(axis.extent) >= _SIDES[-1] // 2]
    across = next(
        (axis for axis in long if stores and _stride(stores[0].indices[0], axis.var) in (1, 2)), None
    )
    if across is None or index.typical(stage.points) < _FEW_POINTS:
        return None
    own = stage.writes - {*stage.positions}
    jumping = [
        load
        for load in loads_in(all_expressions(stage.body))
        if load.guard is TRUE and own.isdisjoint(load.variables | load.buffers)
        if _stride(load.indices[0], across.var) >= _SIDES[-1] // 2 and not load.indices[0].buffers
    ]
    along = {
        axis: [load for load in jumping if _stride(load.indices[0], axis.var) in (1, 2)] for axis in long
    }
    down = max(long, key=lambda axis: len(along[axis]))
    size = sum(load.dtype.size for load in along[down])
    sides = (side for side in _SIDES if side * (side + 1) * size <= min(target.local_bytes // 2, 20 << 10))
    if not size or (side := next(sides, None)) is None:
        return None

    corners = [Axis.over(index.ceil_divide(axis.extent, side), "tile") for axis in (down, across)]
    row, column = Axis.over(side, "row"), Axis.over(side, "column")
    places = {
        axis.var: corner.var * side + at.var
        for axis, corner, at in zip((down, across), corners, (row, column), strict=True)
    }
    inside = (places[down.var] < down.extent) & (places[across.var] < across.extent)
    # A spare element in each line puts a column of the tile in different memory banks.
    held = {
        load: Load(Buffer.dense("tile", load.dtype, [side * (side + 1)]), [row.var * (side + 1) + column.var])
        for load in along[down]
    }
    copies = tuple(Store(element.buffer, element.indices, load) for load, element in held.items())
    work = map_expressions(
        stage.body, scalar.Rewriter(lambda node: held.get(node, node) if isinstance(node, Load) else node)
    )
    body = (
        *(Allocate(element.buffer) for element in held.values()),
        Stage((column, row), predicated(substitute(copies, places), inside)),
        Stage((row, column), predicated(substitute(work, places), inside)),
    )
    others = [axis for axis in stage.axes if axis not in (down, across)]
    return (TeamStage((*others, *corners), body, label=stage.label, family="transpose", size=_ITEMS),)
