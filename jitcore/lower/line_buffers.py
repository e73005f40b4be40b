"""Fuses stages that read each other's neighbouring rows, as those of an image pipeline do.

A task goes down its range of rows once, and each stage computes one row per step, far enough ahead of its
readers. What passes between them shrinks to the few rows in flight. Neighbouring tasks both compute the rows
that they both need.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Sequence

from jitcore.ir import index
from jitcore.ir.buffer import Buffer, Space, memory_order
from jitcore.ir.expr import Expr, Index, Load
from jitcore.ir.index import Axis
from jitcore.ir.origin import Label
from jitcore.ir.stage import Stage, StageProgram, as_contraction, make_stage, reduces_columns
from jitcore.ir.statement import (
    Allocate,
    Assign,
    Block,
    Check,
    For,
    Place,
    Statement,
    all_statements,
    contains,
    map_blocks,
    relocate,
    when,
    writes_of,
)
from jitcore.lower.rows import Rows, as_rows, estimated, row_dimension
from jitcore.target import CpuTarget

_MAX_STAGES = 24
# Shorter rows do not pay for starting each stage's loop.
_SHORTEST_ROW = 48
# A task has at least this many rows for each that it shares with its neighbour.
_ROWS_PER_OVERLAP = 12


def fold_pipelines(program: StageProgram, target: CpuTarget) -> StageProgram:
    def visit(block: Block) -> Block:
        block = tuple(item if isinstance(item, Stage) else map_blocks(item, visit) for item in block)
        sizes = [_bytes(item.buffer) for item in block if isinstance(item, Allocate)]
        return _fold_block(block, target) if sum(sizes) > target.cache_bytes else block

    return StageProgram(program.signature, visit(program.body))


def _bytes(buffer: Buffer) -> int:
    return index.typical(buffer.size) * buffer.dtype.size if buffer.space is Space.TEMPORARY else 0


def _may_join(statement: Statement) -> bool:
    if not isinstance(statement, Stage):
        return isinstance(statement, Allocate) and not statement.resize
    is_special = any(map(as_contraction, all_statements([statement]))) or reduces_columns(statement)
    return not statement.reduction and not is_special


def _fold_block(block: Block, target: CpuTarget) -> Block:
    users: dict[Place, list[int]] = collections.defaultdict(list)
    for position, statement in enumerate(block):
        for place in () if isinstance(statement, Allocate) else statement.reads | statement.writes:
            users[place].append(position)
    temporaries = [item.buffer for item in block if isinstance(item, Allocate) and _bytes(item.buffer)]
    result: list[Statement] = []
    folded: set[Buffer] = set()
    start = 0
    while start < len(block):
        limit = start
        while limit < min(len(block), start + 2 * _MAX_STAGES) and _may_join(block[limit]):
            limit += 1
        born = [buffer for buffer in temporaries if users[buffer] and start <= users[buffer][0] < limit]
        ends = {users[buffer][-1] + 1 for buffer in born if users[buffer][-1] < limit}
        replacement, following = block[start : start + 1], start + 1
        for end in sorted(ends, reverse=True) if any(users[buffer][0] == start for buffer in born) else ():
            local = [buffer for buffer in born if users[buffer][-1] < end]
            stages = [item for item in block[start:end] if isinstance(item, Stage)]
            if sum(map(_bytes, local)) > target.cache_bytes // 2 and (fused := _fused(stages, local, target)):
                replacement = (*(item for item in block[start:end] if isinstance(item, Allocate)), *fused)
                following = end
                folded.update(local)
                break
        result += replacement
        start = following
    return tuple(item for item in result if not (isinstance(item, Allocate) and item.buffer in folded))


def _fused(stages: list[Stage], local: list[Buffer], target: CpuTarget) -> Block | None:
    for buffer in (place for place in writes_of(stages) if isinstance(place, Buffer)):
        touching = [stage for stage in stages if buffer in stage.reads | stage.writes]
        writers = [stage for stage in touching if buffer in stage.writes]
        if (writers != touching[:1]) if buffer in local else len(touching) > 1:
            return None
    linked = [stage for stage in stages if not {*local}.isdisjoint(stage.reads | stage.writes)]
    grid = as_rows(stages, local, 0) if linked == stages else None
    if grid is None or not all(rows.axis for rows in grid):
        return None
    if any(
        index.typical(b.size) < _SHORTEST_ROW * index.typical(b.shape[row_dimension(b, 0)]) for b in local
    ):
        return None
    # The first and the last row that each stage computes, counted from those of the task.
    first: dict[Rows, int] = {}
    lead: dict[Rows, int] = {}
    for number, rows in reversed(list(enumerate(grid))):
        gaps = [(later, gap) for later in grid[number + 1 :] for gap in later.distances(rows)]
        first[rows] = min([first[later] + gap for later, gap in gaps], default=0)
        if contains([rows.statement], Check):  # which can fail in rows that nothing reads
            first[rows] = min(first[rows], 0)
        lead[rows] = max([lead[later] + gap for later, gap in gaps], default=0)
        private = {item.buffer for item in all_statements([rows.statement]) if isinstance(item, Allocate)}
        is_seen = any(isinstance(p, Buffer) and p not in (*local, *private) for p in rows.statement.writes)
        offsets = {
            (touch.buffer, touch.offset) for touch in rows.touches if touch.buffer in rows.statement.writes
        }
        if (is_seen and (first[rows] or lead[rows])) or len(offsets) != len(dict(offsets)):
            return None
    return _pipeline(grid, local, first, lead, target)


def _pipeline(
    grid: Sequence[Rows],
    local: list[Buffer],
    first: dict[Rows, int],
    lead: dict[Rows, int],
    target: CpuTarget,
) -> Block | None:
    total: Index = 0
    for rows in grid:
        assert rows.axis is not None
        total = index.plain(index.maximum(total, rows.axis.extent - lead[rows]))
    overlap = max(lead[rows] - first[rows] for rows in grid)
    if index.typical(total) < target.threads * _ROWS_PER_OVERLAP * overlap // 2:
        return None
    most = 2 * target.threads if target.threads > 1 else 1
    pieces = index.clamp(total // max(_ROWS_PER_OVERLAP * overlap, 1), min(most, target.threads), most)
    task, share = Axis.over(pieces, "band"), index.ceil_divide(total, pieces)
    step, start = Axis.over(share + overlap, "step"), task.var * share
    moves, lines = {}, []
    for buffer in local:
        reach = [
            lead[rows] + touch.offset for rows in grid for touch in rows.touches if touch.buffer is buffer
        ]
        dimension, shape = row_dimension(buffer, 0), list(buffer.shape)
        shape[dimension] = max(reach) - min(reach) + 1
        lines.append(Buffer.dense(buffer.name, buffer.dtype, shape, order=memory_order(buffer.strides)))
        moves[buffer] = functools.partial(_in_line, lines[-1], dimension)
    body: list[Statement] = []
    for rows in grid:
        assert rows.axis is not None
        at, row = step.var - overlap + lead[rows], estimated("row", 0, 0, rows.axis.extent - 1)
        one = rows.between(row, 1)
        is_due = (at >= first[rows]) & (start + at >= 0) & (start + at < rows.axis.extent)
        body += when(is_due, (Assign.one(row, start + at), *make_stage(one.axes, one.body, label=one.label)))
    label = Label.joined(*(rows.statement.label for rows in grid[::-1] if isinstance(rows.statement, Stage)))
    return (
        Stage(
            (task,),
            (*map(Allocate, lines), For(step, relocate(tuple(body), moves))),
            label=label,
            coarse=True,
        ),
    )


def _in_line(line: Buffer, dimension: int, indices: tuple[Expr, ...]) -> Load:
    return Load(line, [at % line.shape[axis] if axis == dimension else at for axis, at in enumerate(indices)])
