"""A loop that computes a field anew and copies it back goes to and fro between two buffers instead.

That is `u[1:-1] = f(u)` as well as `u = f(u)`. The loop takes two steps per iteration, and what the update
leaves alone is copied to the second buffer once, beforehand.
"""

from __future__ import annotations

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer, Space, memory_order
from jitcore.ir.expr import TRUE, Expr, Index, Load, variables_of
from jitcore.ir.index import Axis
from jitcore.ir.stage import Stage, StageProgram, make_stage
from jitcore.ir.statement import (
    Allocate,
    Block,
    Callback,
    For,
    Order,
    Statement,
    Store,
    allocation_sizes,
    contains,
    map_blocks,
    relocate,
    repeat,
    shifted,
    substitute,
    when,
    writes_of,
)
from jitcore.lower.overwrites import Box, around

# Smaller fields are copied in less time than the longer code takes to compile.
_FEWEST_ELEMENTS = 4096
_MAX_STATEMENTS = 12


def alternate_buffers(program: StageProgram) -> StageProgram:
    def visit(block: Block) -> Block:
        result: list[Statement] = []
        for statement in block:
            statement = statement if isinstance(statement, Stage) else map_blocks(statement, visit)
            result += _alternating(statement) if isinstance(statement, For) else (statement,)
        return tuple(result)

    return StageProgram(program.signature, visit(program.body))


def _copy_back(loop: For, position: int) -> tuple[Buffer, Buffer, tuple[Index, ...]] | None:
    """The field, the temporary and its place in the field, if that statement is the field's only update."""
    match loop.body[position]:
        case (
            Stage(
                body=(Store(buffer=field, value=Load(buffer=source) as load) as store,), reduction=None
            ) as stage
        ):
            extents = dict[Expr, Index](stage.axes)
        case _:
            return None
    if [extents.get(at) for at in load.indices] != list(source.shape) or len(field.shape) != len(
        source.shape
    ):
        return None
    corner = index.plain_all(to - at for to, at in zip(store.indices, load.indices, strict=True))
    earlier, later = loop.body[:position], loop.body[position + 1 :]
    is_own = any(isinstance(item, Allocate) and item.buffer is source and not item.resize for item in earlier)
    is_steady = variables_of([*corner, *source.shape]).isdisjoint(loop.writes) and not any(
        isinstance(item, Expr) and item.buffers for item in corner
    )
    is_alone = field not in writes_of((*earlier, *later)) and source not in writes_of(later)
    is_most = index.typical(source.size) >= max(index.typical(field.size) // 2, _FEWEST_ELEMENTS)
    is_plain = store.guard is TRUE and load.guard is TRUE and source.space is Space.TEMPORARY
    return (field, source, corner) if is_own and is_steady and is_alone and is_most and is_plain else None


def _copy(target: Buffer, source: Buffer, box: Box) -> Block:
    axes = [Axis.over(count) for _, count in box]
    at = [start + axis.var for (start, _), axis in zip(box, axes, strict=True)]
    return make_stage(
        (axes[n] for n in memory_order(target.strides)), [Store.at(target, at, Load(source, at))]
    )


def _alternating(loop: For) -> Block:
    is_simple = len(loop.body) <= _MAX_STATEMENTS and not contains(loop.body, Callback, For)
    if loop.order is not Order.STRICT or not is_simple or index.typical(loop.axis.extent) < 4:
        return (loop,)
    copies = {number: found for number in range(len(loop.body)) if (found := _copy_back(loop, number))}
    fields, sources = ({found[part] for found in copies.values()} for part in (0, 1))
    if not copies or len(sources) < len(copies) or not fields.isdisjoint(sources):
        return (loop,)
    spares = {
        field: Buffer.dense(field.name, field.dtype, field.shape, order=memory_order(field.strides))
        for field, _, _ in copies.values()
    }

    def step(position: Index, is_back: bool) -> Block:
        body: list[Statement] = []
        for number, statement in enumerate(loop.body):
            moves = {}
            for copied_at, (field, source, corner) in copies.items():
                old, new = (spares[field], field) if is_back else (field, spares[field])
                moves[source] = shifted(new, corner)
                moves[field] = shifted(new if number > copied_at else old, [0] * len(corner))
            if number not in copies and not (isinstance(statement, Allocate) and statement.buffer in sources):
                body += relocate((statement,), moves)
        return substitute(tuple(body), {loop.axis.var: position})

    def pair(number: Index) -> Block:
        second = step(2 * number + 1, True)
        return (*step(2 * number, False), *(item for item in second if not isinstance(item, Allocate)))

    steps = index.maximum(loop.axis.extent, 0)
    if not allocation_sizes(loop.body).isdisjoint(loop.writes):
        return (loop,)
    borders = (
        item
        for field, source, corner in copies.values()
        for slab in around([*zip(corner, source.shape, strict=True)], field.shape)
        for item in _copy(spares[field], field, slab)
    )
    start = (*map(Allocate, spares.values()), *borders)
    last = when(scalar.equal(steps % 2, 1), substitute(loop.body, {loop.axis.var: steps - 1}))
    return when(steps > 0, (*start, *repeat(index.plain(steps // 2), pair, loop.axis.var.name), *last))
