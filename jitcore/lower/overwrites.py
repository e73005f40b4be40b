"""What fills an array leaves out the box that the next statement to use it overwrites.

So `out = np.zeros_like(u); out[1:-1, 1:-1] = ...` clears only the borders.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from jitcore.ir import index
from jitcore.ir.buffer import Buffer
from jitcore.ir.expr import TRUE, Index, variables_of
from jitcore.ir.index import Axis
from jitcore.ir.stage import Stage, StageProgram, make_stage
from jitcore.ir.statement import Block, Statement, Store, map_blocks, writes_of

# Smaller arrays are filled in less time than their borders take to compile.
_FEWEST_BYTES = 128 << 10
_WINDOW = 16

Box = list[tuple[Index, Index]]  # the start and the count along each axis


def around(box: Box, shape: Sequence[Index]) -> Iterator[Box]:
    """The slabs that make up the rest of an array.

    The box may stick out, since an empty slice can start beyond the end and a check may be yet to come.
    """
    starts = [index.clamp(start, 0, extent) for (start, _), extent in zip(box, shape, strict=True)]
    box = [
        (start, index.clamp(count, 0, extent - start))
        for start, (_, count), extent in zip(starts, box, shape, strict=True)
    ]
    for axis, ((start, count), extent) in enumerate(zip(box, shape, strict=True)):
        for part in ((0, start), (start + count, index.plain(extent - start - count))):
            yield [*box[:axis], part, *((0, whole) for whole in shape[axis + 1 :])]


def trim_overwritten(program: StageProgram) -> StageProgram:
    def visit(block: Block) -> Block:
        result: list[Statement] = []
        for position, statement in enumerate(block):
            if isinstance(statement, Stage):
                result += _trimmed(statement, block[position + 1 : position + _WINDOW])
            else:
                result.append(map_blocks(statement, visit))
        return tuple(result)

    return StageProgram(program.signature, visit(program.body))


def _box(stage: Stage, store: Store) -> Box | None:
    """The elements that the store is certain to write, if they are a box."""
    box: Box = []
    free = dict(stage.axes)
    for at in store.indices:
        moving = [var for var in free if var in at.variables]
        start = at - moving[0] if moving else at
        if start.buffers or not start.variables.isdisjoint(stage.writes):
            return None
        box.append((index.plain(start), free.pop(moving[0]) if moving else 1))
    return box if store.guard is TRUE and not free else None


def _trimmed(fill: Stage, later: Block) -> Block:
    """Merging may have put several fills in one stage."""
    stores = [item for item in fill.body if isinstance(item, Store)]
    if fill.reduction or len(stores) != len(fill.body) or not fill.reads.isdisjoint(s.buffer for s in stores):
        return (fill,)
    kept: list[Statement] = []
    borders: list[Statement] = []
    for store in stores:
        buffer = store.buffer
        is_whole = _box(fill, store) == [(0, extent) for extent in buffer.shape]
        is_alone = sum(other.buffer is buffer for other in stores) == 1
        box = _overwritten(buffer, later) if is_whole and is_alone else None
        if box is None:
            kept.append(store)
            continue
        for slab in around(box, buffer.shape):
            parts = {at: (start, Axis.over(n)) for at, (start, n) in zip(store.indices, slab, strict=True)}
            if not any(index.proves(n <= 0) for _, n in slab):
                part = Stage(fill.axes, (store,)).reindexed(
                    [parts[var][1] for var in fill.positions],
                    [parts[var][0] + parts[var][1].var for var in fill.positions],
                )
                borders += make_stage(part.axes, part.body, label=fill.label)
    if len(kept) == len(stores):
        return (fill,)
    return (*(make_stage(fill.axes, kept, label=fill.label) if kept else ()), *borders)


def _overwritten(buffer: Buffer, later: Block) -> Box | None:
    if index.typical(buffer.size) * buffer.dtype.size < _FEWEST_BYTES or 1 in buffer.shape:
        return None
    position = next((n for n, item in enumerate(later) if buffer in item.reads | item.writes), None)
    if position is None or not isinstance(stage := later[position], Stage) or buffer in stage.reads:
        return None
    for store in stage.body:
        if isinstance(store, Store) and store.buffer is buffer and (box := _box(stage, store)):
            is_known = variables_of(n for pair in box for n in pair).isdisjoint(writes_of(later[:position]))
            is_most = index.typical(stage.points) * 2 > index.typical(buffer.size)
            if is_known and is_most:
                return box
    return None
