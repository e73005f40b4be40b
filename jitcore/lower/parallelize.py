"""Turns a loop whose iterations are independent into a stage, so that schedules may spread it out."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

from jitcore.ir import index
from jitcore.ir.expr import Var, variables_of
from jitcore.ir.stage import Stage, StageProgram, as_contraction
from jitcore.ir.statement import (
    Allocate,
    Block,
    Callback,
    For,
    Place,
    Statement,
    all_statements,
    contains,
    map_blocks,
    writes_of,
)
from jitcore.lower import dependence
from jitcore.lower.buffers import close_bound


def parallelize_loops(program: StageProgram, parallelism: int) -> StageProgram:
    known = program.signature.variables

    def visit(block: Block, defined: frozenset[Place]) -> Block:
        result = []
        for statement in block:
            statement = map_blocks(statement, lambda inner, outer=defined: visit(inner, outer))  # type: ignore[misc]
            if isinstance(statement, For) and _is_parallel(statement, defined, known, parallelism):
                statement = _as_stage(statement)
            defined |= {place for place in statement.targets if isinstance(place, Var)}
            result.append(statement)
        return tuple(result)

    return StageProgram(program.signature, visit(program.body, known))


def _as_stage(loop: For) -> Stage:
    inner = loop.body[0] if len(loop.body) == 1 else None
    if isinstance(inner, Stage) and not inner.reduction and loop.axis.var not in variables_of(inner.extents):
        return Stage((loop.axis, *inner.axes), inner.body, label=inner.label)
    labels = (item.label for item in all_statements(loop.body) if isinstance(item, Stage))
    return Stage((loop.axis,), loop.body, label=next(labels, ""))


def _stages(block: Iterable[Statement]) -> list[Stage]:
    return [item for item in all_statements(block) if isinstance(item, Stage)]


def _is_parallel(loop: For, defined: frozenset[Place], known: frozenset[Var], parallelism: int) -> bool:
    if contains(loop.body, Callback) or not defined.isdisjoint(writes_of(loop.body)):
        return False
    allocations = [item for item in all_statements(loop.body) if isinstance(item, Allocate)]
    if any(item.resize or close_bound(item.buffer, known) is None for item in allocations):
        return False
    # Better left to the stages inside, when they have the schedule or the parallelism that this lacks.
    iterations = index.typical(loop.axis.extent)
    for stage in _stages(loop.body):
        points = index.typical(stage.points)
        if (as_contraction(stage) and points > 256) or iterations < min(parallelism, points):
            return False
    private = {item.buffer for item in allocations}
    shared = {access for access in dependence.accesses(loop.body) if access.buffer not in private}
    pairs = itertools.product([access for access in shared if access.writes], shared)
    return dependence.independent([loop.axis.var], pairs, loop.writes)
