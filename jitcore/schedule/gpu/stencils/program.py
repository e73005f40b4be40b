"""Finds a program's time loops and pipelines, and replaces those that gain by tiles."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Set

from jitcore.ir import index
from jitcore.ir.buffer import Buffer, Space, memory_order
from jitcore.ir.expr import Index, Var, as_expr, variables_of
from jitcore.ir.index import Axis
from jitcore.ir.origin import Label
from jitcore.ir.stage import Stage, StageProgram
from jitcore.ir.statement import (
    Allocate,
    Assign,
    Block,
    Check,
    For,
    Order,
    Place,
    Statement,
    all_statements,
    map_blocks,
    reads_of,
    repeat,
    substitute,
    when,
    writes_of,
)
from jitcore.schedule.gpu.stencils.grid import Grid, as_grid
from jitcore.schedule.gpu.stencils.kernel import StencilKernel
from jitcore.schedule.gpu.stencils.tiling import Tiling, choose_tiling, exchanges
from jitcore.target import GpuTarget

# One group runs a smaller grid's whole loop, and a smaller pipeline is not worth the time to compile.
_LOOP_POINTS, _PIPELINE_POINTS = 1 << 12, 1 << 18
_MAX_STATEMENTS = 48


def tile_stencils(program: StageProgram, target: GpuTarget) -> StageProgram:
    defined: set[Place] = set(program.signature.variables)

    def visit(block: Block) -> Block:
        result: list[Statement] = []
        for statement in block:
            tiled = _time_loop(statement, defined, target) if isinstance(statement, For) else None
            result += tiled or [statement if isinstance(statement, Stage) else map_blocks(statement, visit)]
            defined.update(statement.targets)
        return tuple(_pipelines(tuple(result), target))

    return StageProgram(program.signature, visit(program.body)) if target.nests_barriers else program


def _buffers(places: Set[Place]) -> set[Buffer]:
    return {place for place in places if isinstance(place, Buffer)}


def _largest(block: Block) -> int:
    return max((index.typical(buffer.size) for buffer in _buffers(writes_of(block))), default=0)


def _traffic(block: Block) -> list[int]:
    """The bytes that each stage moves as a launch of its own. A thin one touches little of its arrays."""
    traffic = []
    for stage in (item for item in block if isinstance(item, Stage)):
        inner = (index.typical(item.points) for item in stage.body if isinstance(item, Stage))
        points = index.typical(stage.points) * max(inner, default=1)
        touched = [*_buffers(stage.reads), *_buffers(stage.writes)]
        traffic.append(sum(min(index.typical(item.size), points) * item.dtype.size for item in touched))
    return traffic


def _label(block: Block) -> str:
    return Label.joined(*(item.label for item in reversed(block) if isinstance(item, Stage)))


def _allocated(block: Block) -> set[Buffer]:
    return {item.buffer for item in block if isinstance(item, Allocate)}


def _without_scalars(body: Block, written: Set[Place]) -> Block:
    """Puts what the body computes from the time alone where it is used."""
    result: list[Statement] = []
    while body:
        statement, body = body[0], body[1:]
        is_steady = statement.reads.isdisjoint(written) and statement.writes.isdisjoint(writes_of(body))
        if isinstance(statement, Assign) and is_steady:
            body = substitute(body, dict(zip(statement.variables, statement.values, strict=True)))
        else:
            result.append(statement)
    return tuple(result)


def _time_loop(loop: For, defined: Set[Place], target: GpuTarget) -> Block | None:
    written, steps = writes_of(loop.body), index.typical(loop.axis.extent)
    if loop.order is not Order.STRICT or steps < 2 or len(loop.body) > _MAX_STATEMENTS:
        return None
    if _largest(loop.body) < _LOOP_POINTS or any(isinstance(place, Var) for place in written & defined):
        return None
    body = _without_scalars(loop.body, written)
    checks = [item for item in body if isinstance(item, Check) and item.reads.isdisjoint(written)]
    body = tuple(item for item in body if item not in checks)
    grid = as_grid(body, _buffers(written) - _allocated(tuple(all_statements(body))), is_repeated=True)
    if grid is None or not exchanges(grid):
        return None
    edges = (edge for update in grid.updates for span in update.box for edge in span)
    if not variables_of(edges).isdisjoint(loop.writes):
        return None
    if (tiling := choose_tiling(grid, steps, _traffic(body), target)) is None:
        return None
    # After an exception it is open which writes have happened, so every step's checks may come first.
    first = [For(loop.axis, tuple(checks))] if loop.axis.var in reads_of(checks) else checks
    return when(as_expr(loop.axis.extent) > 0, (*first, *_launches(loop.axis, grid, tiling, _label(body))))


def _launches(time: Axis, grid: Grid, tiling: Tiling, label: str) -> Block:
    """Groups read what their neighbours own, so pairs of launches go to and fro between two copies of each
    field."""
    total, together = time.extent, 1 if len(grid.order) == 1 else 2
    longest = together * tiling.steps
    rounds = index.plain(index.maximum(index.ceil_divide(total - longest // 2, longest), 1))
    spares = {
        field: Buffer.dense(field.name, field.dtype, field.shape, order=memory_order(field.strides))
        for field in (grid.stored if together == 2 else ())
    }

    def launch(number: Index, is_back: bool) -> Block:
        first, count = Var("first", lower=0), Var("count", lower=0, upper=tiling.most_steps)
        each, longer = total // (together * rounds), total % (together * rounds)
        share = number * each + index.minimum(number, longer), each + index.clamp(longer - number, 0, 1)
        kernel = StencilKernel(grid, tiling, count)
        saved = () if spares else kernel.saved_margins(label)
        places = (spares, {}) if is_back else ({}, spares)
        return (
            Assign((first, count), tuple(map(as_expr, share))),
            *saved,
            kernel.stage(*places, time.var, first, label),
        )

    def one_round(number: Index) -> Block:
        return tuple(item for k in range(together) for item in launch(together * number + k, is_back=k == 1))

    return (*map(Allocate, spares.values()), *repeat(rounds, one_round, "round"))


def _pipelines(block: Block, target: GpuTarget) -> Iterator[Statement]:
    users: dict[Place, list[int]] = collections.defaultdict(list)
    for position, statement in enumerate(block):
        for place in () if isinstance(statement, Allocate) else statement.reads | statement.writes:
            users[place].append(position)
    temporaries = {buffer for buffer in _allocated(block) if buffer.space is Space.TEMPORARY}
    result, start, folded = list[Statement](), 0, set[Buffer]()
    while start < len(block):
        limit = start
        while limit < min(len(block), start + _MAX_STATEMENTS) and _may_join(block[limit]):
            limit += 1
        replacement, following = block[start : start + 1], start + 1
        is_large = isinstance(block[start], Stage) and _largest(replacement) >= _PIPELINE_POINTS
        for end in range(limit, start, -1) if is_large else ():
            run = block[start:end]
            local = {
                b
                for b in temporaries & writes_of(run)
                if users[b] and start <= users[b][0] <= users[b][-1] < end
            }
            if isinstance(run[-1], Stage) and (fused := _pipeline(run, local, target)):
                replacement, following = (*(item for item in run if isinstance(item, Allocate)), fused), end
                folded |= local
                break
        result += replacement
        start = following
    return (item for item in result if not (isinstance(item, Allocate) and item.buffer in folded))


def _may_join(statement: Statement) -> bool:
    inside = all_statements([statement])
    if not isinstance(statement, Stage):
        return isinstance(statement, Allocate) and not statement.resize
    return all(type(item) is Stage and not item.reduction for item in inside if item.blocks)


def _pipeline(run: Block, local: Set[Buffer], target: GpuTarget) -> Stage | None:
    stages = tuple(item for item in run if isinstance(item, Stage))
    kept = _buffers(writes_of(stages)) - local - _allocated(tuple(all_statements(stages)))
    grid = as_grid(stages, kept, is_repeated=False) if local else None
    if grid is None or all(field in grid.loaded for fields in exchanges(grid).values() for field in fields):
        return None
    tiling = choose_tiling(grid, None, _traffic(stages), target)
    return StencilKernel(grid, tiling, None).stage({}, {}, Var("step"), 0, _label(stages)) if tiling else None
