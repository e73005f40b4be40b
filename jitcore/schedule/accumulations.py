"""Histograms and other scattered sums: a table for each task, and their arithmetic in vectors."""

from __future__ import annotations

import functools
from dataclasses import replace

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer
from jitcore.ir.dtypes import INDEX, INT32, INT64
from jitcore.ir.expr import TRUE, Expr, Index, Load, as_expr
from jitcore.ir.index import Axis
from jitcore.ir.stage import Stage
from jitcore.ir.statement import Allocate, Block, For, Order, Statement, Store, nest, relocate, repeat
from jitcore.lower.recurrences import Accumulation
from jitcore.schedule.reductions import slice_stage

# Points whose addresses are worked out before any of them is used.
_CHUNK = 256
# Tables start on cache lines of their own, whatever their type.
_ALIGNMENT = 64


def as_stage(tally: Accumulation) -> Stage:
    """For estimating and for slicing only, since the points of a stage may not meet."""
    return Stage(tally.axes, (*tally.before, *(update.store for update in tally.updates)))


def split_accumulation(tally: Accumulation, pieces: Index) -> Block:
    """Each piece fills a table of its own, and the tables are merged in their order."""
    piece, part = slice_stage(as_stage(tally), pieces)
    tables: list[Statement] = []
    clearing: list[Statement] = []
    merging: list[Statement] = []
    moves = {}
    for buffer, combiner in {update.store.buffer: update.combiner for update in tally.updates}.items():
        pitch = index.ceil_divide(buffer.size, _ALIGNMENT) * _ALIGNMENT
        table = Buffer.dense("tables", buffer.dtype, [piece.extent * pitch])
        moves[buffer] = functools.partial(_element, table, piece.var * pitch)
        slot, again = Axis.over(buffer.size), Axis.over(piece.extent, "k")
        (merged,) = combiner([Load(buffer, [slot.var])], [Load(table, [again.var * pitch + slot.var])])
        tables.append(Allocate(table))
        clearing.append(
            Stage((slot,), (Store.at(table, [piece.var * pitch + slot.var], combiner.identity[0]),))
        )
        merging.append(Stage((slot,), (For(again, (Store.at(buffer, [slot.var], merged),)),)))
    (loop,) = nest(part.axes, relocate(part.body, moves))
    assert isinstance(loop, For)
    return (
        *tables,
        Stage((piece,), (*clearing, replace(loop, order=Order.ACCUMULATION)), coarse=True),
        *merging,
    )


def _element(table: Buffer, start: Index, indices: tuple[Expr, ...]) -> Load:
    return Load(table, [start + indices[0]])


def in_chunks(tally: Accumulation) -> Block:
    """A stage works out the addresses and terms of a chunk of points, and a plain loop then applies them."""
    *outer, last = tally.axes
    buffers: list[Buffer] = []
    point = Axis.over(_CHUNK, last.var.name)

    def chunk(number: Index) -> Block:
        part = Axis(point.var, index.plain(index.minimum(_CHUNK, last.extent - number * _CHUNK)))
        noting, applying = list(tally.before), list[Statement]()

        def noted(value: Expr) -> Expr:
            if value.variables.isdisjoint(as_stage(tally).writes) and not value.buffers:
                return value
            buffers.append(Buffer.dense("chunk", value.dtype, [_CHUNK]))
            noting.append(Store.at(buffers[-1], [part.var], value))
            return Load(buffers[-1], [part.var])

        for update in tally.updates:
            store = update.store
            narrow = INT32 if index.interval(store.buffer.size)[1] <= INT32.limits[1] else INT64
            at = noted(scalar.select(store.guard, scalar.cast(store.indices[0], narrow), -1))
            guard, offset = TRUE if store.guard is TRUE else at >= 0, [scalar.cast(at, INDEX)]
            (merged,) = update.combiner([Load(store.buffer, offset, guard)], [noted(update.term)])
            applying.append(Store.at(store.buffer, offset, merged, guard))
        stage = Stage((last,), tuple(noting)).reindexed([part], [as_expr(number * _CHUNK + part.var)])
        return stage, For(part, tuple(applying))

    loops = nest(outer, repeat(index.ceil_divide(last.extent, _CHUNK), chunk, "chunk"))
    return (*map(Allocate, buffers), *loops)
