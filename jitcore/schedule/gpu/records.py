"""Stages whose points each have a short row of an array: a group moves its rows through local memory.

Items that went for their own rows would each touch a part of many lines of the cache with every access.
"""

from __future__ import annotations

import functools

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer, Space
from jitcore.ir.expr import Expr, Index, Load, Var
from jitcore.ir.index import Axis
from jitcore.ir.stage import Stage
from jitcore.ir.statement import Allocate, Assign, Block, Statement, Store, relocate, substitute, when
from jitcore.schedule.gpu.batches import item_loops
from jitcore.schedule.gpu.frame import LOCAL_BARRIER, ItemStage
from jitcore.schedule.gpu.vectors import VECTOR_BYTES, streams_of
from jitcore.target import GpuTarget

_ITEMS, _FEW_POINTS = 128, 1 << 12


def tile_records(stage: Stage, target: GpuTarget) -> Block | None:
    if len(stage.axes) != 1 or stage.reduction or index.typical(stage.points) < _FEW_POINTS:
        return None
    (position, extent), body = stage.axes[0], item_loops(stage.body)
    streams = [
        item for item in streams_of(body, position) if item.fields * item.buffer.dtype.size > VECTOR_BYTES
    ]
    # An odd pitch puts neighbouring items in different memory banks.
    held = [Buffer.dense("rows", s.buffer.dtype, [_ITEMS * (s.fields | 1)], Space.GROUP) for s in streams]
    size = sum(index.typical(buffer.size) * buffer.dtype.size for buffer in held)
    if not 0 < size <= target.local_bytes // 2 or target.max_group_size < _ITEMS or not target.nests_barriers:
        return None
    tile, item = Axis.over(index.ceil_divide(extent, _ITEMS), "tile"), Axis.over(_ITEMS, "item")
    first, left = tile.var * _ITEMS, extent - tile.var * _ITEMS
    loads, fills, stores, places = dict[Var, Expr](), list[Statement](), list[Statement](), dict[Load, Load]()
    for stream, rows in zip(streams, held, strict=True):
        buffer, fields = stream.buffer, stream.fields
        start = scalar.substitution({position: first})(stream.offset)
        for k in range(fields):
            places[Load(buffer, [stream.offset + k])] = Load(rows, [item.var * (fields | 1) + k])
            at = k * _ITEMS + item.var
            slot: Index = at if fields % 2 else at + at // fields
            if stream.is_read:
                loads[name := Var("element", buffer.dtype)] = Load(buffer, [start + at], at < left * fields)
                fills.append(Store.at(rows, [slot], name))
            if stream.is_written:
                stores.append(Store.at(buffer, [start + at], Load(rows, [slot]), at < left * fields))

    def place(buffer: Buffer, indices: tuple[Expr, ...]) -> Load:
        return places.get(Load(buffer, indices), Load(buffer, indices))

    moved = relocate(body, {stream.buffer: functools.partial(place, stream.buffer) for stream in streams})
    work = when(item.var < left, substitute(moved, {position: first + item.var}))
    before = (Assign(tuple(loads), tuple(loads.values())), *fills, LOCAL_BARRIER) if loads else ()
    body = (*map(Allocate, held), *before, *work, *([LOCAL_BARRIER] if stores else ()), *stores)
    return (ItemStage((tile, item), body, label=stage.label, family="records", size=_ITEMS),)
