"""A loop down each column of an array that is stored by rows becomes one loop down all of them."""

from __future__ import annotations

from jitcore.ir import index
from jitcore.ir.buffer import Buffer
from jitcore.ir.expr import Index, Load, Var, variables_of
from jitcore.ir.stage import Stage
from jitcore.ir.statement import Allocate, Assign, Block, For, Store, While, contains, nest, writes_of
from jitcore.lower.dependence import accesses

# Fewer rows or columns than this stay in the cache, and their state in registers.
_LONG = 32


def sweep_rows(stage: Stage) -> Block | None:
    """What each column carries down is kept in a row of its own."""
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
