"""Rearranges the user's sequential loops, each step of which would be a launch, or one item's work."""

from __future__ import annotations

import itertools
from dataclasses import replace

from jitcore.ir import index, scalar
from jitcore.ir.expr import TRUE, Load, Var, as_expr, variables_of
from jitcore.ir.stage import Stage, StageProgram, as_product
from jitcore.ir.statement import (
    Allocate,
    Assign,
    Block,
    For,
    Order,
    Place,
    Statement,
    Store,
    While,
    all_expressions,
    contains,
    map_blocks,
    reads_of,
    writes_of,
)
from jitcore.lower import dependence
from jitcore.lower.forward import outcome
from jitcore.lower.registers import carry_stores
from jitcore.lower.short_axes import is_short
from jitcore.schedule.gpu.fronts import by_fronts
from jitcore.schedule.gpu.lookahead import loading_ahead
from jitcore.schedule.gpu.pivots import with_pivot_repeated
from jitcore.target import GpuTarget

_CHEAP_SETUP, _AHEAD = 12, 4


def rearrange_loops(program: StageProgram, target: GpuTarget) -> StageProgram:
    defined: set[Place] = set(program.signature.variables)

    def visit(block: Block) -> Block:
        result: list[Statement] = []
        for statement in block:
            carries = any(isinstance(place, Var) for place in statement.writes & defined)
            loop = _perfected(statement) if isinstance(statement, Stage) else map_blocks(statement, visit)
            found = None
            if isinstance(loop, For) and loop.order is Order.STRICT and not carries:
                found = _deepened(loop) or _sunk(loop)
                found = found or (
                    by_fronts(loop) or with_pivot_repeated(loop) if target.nests_barriers else None
                )
            result += found or [loop]
            defined.update(statement.targets)
        return tuple(result)

    return StageProgram(program.signature, visit(program.body))


def _perfected(stage: Stage) -> Stage:
    """Every item repeats the little that its row has in common, rather than a group's taking the row."""
    *setup, inner = stage.body or (stage,)
    if inner is stage or not isinstance(inner, Stage) or inner.reduction or stage.reduction:
        return stage
    is_cheap = (
        all(isinstance(item, Assign) for item in setup)
        and scalar.cost(all_expressions(setup)) <= _CHEAP_SETUP
    )
    if not is_cheap or not inner.is_innermost or not reads_of(setup).isdisjoint(inner.writes):
        return stage
    if not variables_of(inner.extents).isdisjoint(stage.writes) or is_short(inner.points):
        return stage
    return replace(stage, axes=stage.axes + inner.axes, body=(*setup, *inner.body))


def _deepened(loop: For) -> Block | None:
    """A loop that adds up matrix products, as a convolution by shifts does, is one product of a greater
    depth."""
    parts = as_product(stage := loop.body[0]) if len(loop.body) == 1 else None
    if parts is None or not parts.epilogue or not index.proves(as_expr(loop.axis.extent) > 0):
        return None
    (*copies, store), inner = parts.epilogue, stage.blocks[0][0]
    assert isinstance(stage, Stage) and isinstance(inner, Stage)
    values = outcome(tuple(copies))
    if values is None or not isinstance(store, Store) or store.guard is not TRUE:
        return None
    old, totals = (
        Load(store.buffer, store.indices),
        [parts.total, *(v for v in values if values[v] is parts.total)],
    )
    if not any(store.value in (old + total, total + old) for total in totals) or store.buffer in inner.reads:
        return None
    if loop.axis.var in variables_of([*store.indices, *stage.extents, *inner.extents]) | reads_of(copies):
        return None
    return (replace(stage, body=(replace(inner, axes=(loop.axis, *inner.axes)), *parts.epilogue)),)


def _sunk(loop: For) -> Block | None:
    """A sweep through an array, in which no point depends on another's past, is a loop for each item."""
    *setup, stage = loop.body or (loop,)
    if type(stage) is not Stage or stage.reduction or contains(stage.body, Stage, Allocate, While):
        return None
    if not all(isinstance(item, Assign) for item in setup) or not reads_of(setup).isdisjoint(stage.writes):
        return None
    used, moving = {*dependence.accesses([stage])}, {loop.axis.var, *writes_of(setup)}
    # The array bounds the loop, and with it the time that the launch takes.
    sweeps = any(not moving.isdisjoint(variables_of(access.indices)) for access in used)
    if not sweeps or not variables_of(stage.extents).isdisjoint(loop.writes):
        return None
    if not dependence.independent(stage.positions, itertools.product(used, used), loop.writes):
        return None
    first, loop = carry_stores(replace(loop, body=(*setup, *stage.body)))
    return (replace(stage, body=(*first, *loading_ahead(loop, _AHEAD))),)
