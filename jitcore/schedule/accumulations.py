"""Histograms and other scattered sums: a table for each task, and their arithmetic in vectors."""

from __future__ import annotations

from dataclasses import replace

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer
from jitcore.ir.expr import Affine, Expr, Index, Load, is_apply, walk
from jitcore.ir.index import Axis
from jitcore.ir.stage import Stage
from jitcore.ir.statement import (
    Allocate,
    Block,
    For,
    Order,
    Statement,
    Store,
    map_expressions,
    nest,
    relocate,
    repeat,
    shifted,
    substitute,
    writes_of,
)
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
        moves[buffer] = shifted(table, [piece.var * pitch])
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


def regular_parts(tally: Accumulation) -> list[Expr]:
    """The largest parts of the updates that gather nothing, and so are fast in vectors."""
    roots = [expr for item in tally.updates for expr in (*item.store.indices, item.store.guard, item.term)]
    irregular: set[Expr] = set()
    for node in walk(roots):
        if (isinstance(node, Load) and node.indices[0].buffers) or not irregular.isdisjoint(node.operands):
            irregular.add(node)
    moving = as_stage(tally).writes
    found: dict[Expr, None] = {}

    def enter(node: Expr) -> bool:
        is_widening = is_apply(node, "cast") and node.dtype.size >= node.operands[0].dtype.size
        if node in irregular or is_widening or isinstance(node, Affine):
            return True
        is_at_hand = isinstance(node, Load) or any(node is var for var, _ in tally.axes)
        if not node.variables.isdisjoint(moving) and not (
            is_at_hand and node.variables.isdisjoint(writes_of(tally.before))
        ):
            found[node] = None
        return False

    walk(roots, enter)
    return list(found)


def in_chunks(tally: Accumulation) -> Block:
    """A stage works out the regular parts for a chunk of points, and a plain loop then does the updates."""
    *outer, last = tally.axes
    notes = {part: Buffer.dense("chunk", part.dtype, [_CHUNK]) for part in regular_parts(tally)}

    def chunk(number: Index) -> Block:
        point = Axis.over(index.minimum(_CHUNK, last.extent - number * _CHUNK), last.var.name)
        noting = (Store.at(buffer, [point.var], part) for part, buffer in notes.items())
        noted = scalar.replacement({part: Load(buffer, [point.var]) for part, buffer in notes.items()})
        applying = map_expressions(tuple(update.merging for update in tally.updates), noted)
        loops = Stage((point,), (*tally.before, *noting)), For(point, applying)
        return substitute(loops, {last.var: number * _CHUNK + point.var})

    loops = nest(outer, repeat(index.ceil_divide(last.extent, _CHUNK), chunk, "chunk"))
    return (*map(Allocate, notes.values()), *loops)
