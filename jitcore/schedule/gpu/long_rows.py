"""Spreads a row that is too long for one group's registers over several groups, so that it is still read
once."""

from __future__ import annotations

from dataclasses import replace

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer
from jitcore.ir.expr import Load, Var
from jitcore.ir.index import Axis
from jitcore.ir.stage import Stage
from jitcore.ir.statement import (
    Allocate,
    Assign,
    Block,
    Check,
    Statement,
    Store,
    contains,
    relocate,
    when,
)
from jitcore.lower.dependence import accesses
from jitcore.schedule.access import pattern
from jitcore.schedule.gpu.frame import TeamStage, flat_position
from jitcore.schedule.gpu.mailboxes import Mailbox
from jitcore.target import GpuTarget

_ITEMS, _PIECE_BYTES = 128, 16 << 10
# Up to this many pieces' worth, one larger group holds the row.
_SHORT_PIECES = 4


def spread_rows(stage: Stage, target: GpuTarget) -> Block | None:
    passes = [item for item in stage.body if isinstance(item, Stage)]
    if not target.orders_groups or stage.reduction or not any(item.reduction for item in passes[:-1]):
        return None
    length, rows = passes[0].points, [item.buffer for item in stage.body if isinstance(item, Allocate)]
    if not isinstance(length, int) or contains(stage.body, Check) or not _is_divisible(stage, passes, rows):
        return None
    size = max([4, *(access.buffer.dtype.size for access in accesses(passes))])
    count = -(-length * size // _PIECE_BYTES)
    # All pieces of a row have to run at the same time.
    if not _SHORT_PIECES < count <= target.compute_units // 2:
        return None
    share = -(-length // (count * 32)) * 32
    piece = Axis.over(-(-length // share), "piece")
    first, start = flat_position(stage) * piece.extent, piece.var * share
    parts = {row: Buffer.dense(row.name, row.dtype, [share]) for row in rows}
    opening: Block = ()

    def divided(statement: Statement) -> Block:
        nonlocal opening
        if isinstance(statement, Allocate):
            return (Allocate(parts[statement.buffer]),)
        if isinstance(statement, Store):
            return when(scalar.equal(piece.var, 0), [statement])
        if not isinstance(statement, Stage):
            return (statement,)
        own = Axis.over(index.minimum(share, length - start), "k")
        moves = {row: lambda _, part=part: Load(part, [own.var]) for row, part in parts.items()}
        (moved,) = relocate((statement.reindexed([own], [start + own.var]),), moves)
        assert isinstance(moved, Stage)
        if moved.reduction is None:
            return (moved,)
        results, mailbox = (
            moved.reduction.results,
            Mailbox(stage.points * piece.extent, moved.reduction.combiner),
        )
        partials = tuple(Var(var.name, var.dtype) for var in results)
        opening += mailbox.opened(stage.label)
        return (
            replace(moved, reduction=replace(moved.reduction, results=partials)),
            *mailbox.post(first + piece.var, partials),
            mailbox.collect(piece.extent, lambda sender: first + sender, results),
        )

    body = tuple(item for statement in stage.body for item in divided(statement))
    opening = tuple(sorted(opening, key=lambda item: isinstance(item, Stage)))
    return (*opening, TeamStage((*stage.axes, piece), body, label=stage.label, family="rows", size=_ITEMS))


def _is_divisible(stage: Stage, passes: list[Stage], rows: list[Buffer]) -> bool:
    """Whether the passes run along one contiguous row, and hand each other nothing but their own elements."""
    if not all(isinstance(item, Allocate | Assign | Store | Stage) for item in stage.body):
        return False
    along = Var("k")
    touched = {*accesses(item for item in stage.body if not isinstance(item, Stage))}
    for item in passes:
        if item.extents != (passes[0].points,) or not item.is_innermost or contains(item.body, Allocate):
            return False
        if pattern(item, item.positions[0]).scattered:
            return False
        touched |= {*accesses([item.reindexed(item.axes, [along])])}
    for buffer in {access.buffer for access in touched if access.writes}:
        offsets = {access.indices[0] for access in touched if access.buffer is buffer}
        is_own = len(offsets) == 1 and (offsets == {along} or buffer not in rows)
        if not is_own or (buffer in stage.reads and along not in offsets.pop().variables):
            return False
    return True
