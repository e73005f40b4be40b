"""Inside a user's loop, work on a few elements, like the coordinates of a point, becomes scalar code.

Then it can stay in registers, and the loop around it can have the lanes.
"""

from __future__ import annotations

import functools
import itertools

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer, Space
from jitcore.ir.expr import Const, Expr, Var
from jitcore.ir.stage import Stage, StageProgram
from jitcore.ir.statement import (
    Allocate,
    Assign,
    Block,
    For,
    Statement,
    Store,
    While,
    all_expressions,
    all_statements,
    map_blocks,
    map_statements,
    relocate,
    substitute,
)
from jitcore.lower.dependence import accesses
from jitcore.lower.short_axes import is_short

# A matrix of three by three, and the operations that writing a stage out may leave.
_MOST_ELEMENTS, _MOST_COST = 9, 200


def scalarize_small_arrays(program: StageProgram) -> StageProgram:
    def visit(block: Block) -> Block:
        return tuple(
            item
            if isinstance(item, Stage)
            else map_blocks(item, _in_loop if isinstance(item, For | While) else visit)
            for item in block
        )

    return StageProgram(program.signature, visit(program.body))


def _in_loop(block: Block) -> Block:
    parts = (
        _written_out(item) if isinstance(item, Stage) else (map_blocks(item, _in_loop),) for item in block
    )
    block = tuple(itertools.chain(*parts))
    small = {item.buffer for item in block if isinstance(item, Allocate) and _is_small(item.buffer)}
    if not small:
        return block
    small -= {use.buffer for use in accesses(block) if not all(isinstance(at, Const) for at in use.indices)}
    for item in all_statements(block):
        if isinstance(item, Stage):
            small -= item.writes
        elif not isinstance(item, Store | Allocate) or (isinstance(item, Allocate) and item.resize):
            small -= {*item.sources, *item.targets}
    names: dict[Buffer, dict[tuple[Expr, ...], Var]] = {buffer: {} for buffer in small}

    def name(buffer: Buffer, indices: tuple[Expr, ...]) -> Var:
        return names[buffer].setdefault(indices, Var(buffer.name, buffer.dtype))

    def declared(item: Statement) -> Block:
        if not isinstance(item, Allocate) or item.buffer not in small:
            return (item,)
        return tuple(Assign.one(var, scalar.constant(var.dtype, 0)) for var in names[item.buffer].values())

    return map_statements(
        relocate(block, {buffer: functools.partial(name, buffer) for buffer in small}), declared
    )


def _is_small(buffer: Buffer) -> bool:
    return buffer.space is Space.TEMPORARY and isinstance(buffer.size, int) and buffer.size <= _MOST_ELEMENTS


def _written_out(stage: Stage) -> Block:
    points = index.typical(stage.points)
    is_few = all(map(is_short, stage.extents)) and points <= _MOST_ELEMENTS
    is_plain = stage.is_innermost and not stage.reduction and Allocate not in stage.kinds
    if not is_few or not is_plain or points * scalar.cost(all_expressions([stage])) > _MOST_COST:
        return (stage,)
    places = itertools.product(*(range(index.typical(extent)) for extent in stage.extents))
    return tuple(
        item for at in places for item in substitute(stage.body, dict(zip(stage.positions, at, strict=True)))
    )
