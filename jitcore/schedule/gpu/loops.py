"""Rearranges the user's sequential loops, each step of which would be a launch, or one item's work."""

from __future__ import annotations

import itertools
from dataclasses import replace

from jitcore.ir import index, scalar
from jitcore.ir.expr import TRUE, Expr, Load, Var, as_expr, variables_of
from jitcore.ir.index import Axis
from jitcore.ir.stage import Stage, StageProgram, as_product
from jitcore.ir.statement import (
    Allocate,
    Assign,
    Block,
    Callback,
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
    when,
    writes_of,
)
from jitcore.lower import dependence
from jitcore.lower.forward import outcome
from jitcore.lower.short_axes import is_short
from jitcore.target import GpuTarget

# Fewer points than this on a front do not pay for the barrier after it.
_NARROW_FRONT = 8
_CHEAP_SETUP = 12


def rearrange_loops(program: StageProgram, target: GpuTarget) -> StageProgram:
    defined: set[Place] = set(program.signature.variables)

    def visit(block: Block) -> Block:
        result: list[Statement] = []
        for statement in block:
            carries = any(isinstance(place, Var) for place in statement.writes & defined)
            loop = _perfected(statement) if isinstance(statement, Stage) else map_blocks(statement, visit)
            found = None
            if isinstance(loop, For) and loop.order is Order.STRICT and not carries:
                found = (
                    _deepened(loop) or _sunk(loop) or (_by_fronts(loop) if target.nests_barriers else None)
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
    return (replace(stage, body=(replace(loop, body=(*setup, *stage.body)),)),)


def _distance(
    first: tuple[Expr, ...], second: tuple[Expr, ...], loop: For, inner: For
) -> tuple[int, int] | None:
    """How many iterations of each loop lie between two accesses to one element, if that is constant."""
    positions, found = (loop.axis.var, inner.axis.var), dict[Var, int]()
    for one, other in zip(first, second, strict=True):
        gap, moving = index.plain(one - other), one.variables & loop.writes
        if not isinstance(gap, int) or one.buffers or len(moving) > 1:
            return None
        for var in moving:
            slope = (index.linear_in(one, var) or (0,))[0]
            if var in found or var not in positions or slope not in (1, -1):
                return None
            found[var] = gap * index.typical(slope)
    return (found[positions[0]], found[positions[1]]) if len(found) == 2 else None


def _by_fronts(loop: For) -> Block | None:
    """A table whose entries depend on earlier neighbours is filled by diagonals, all of one at the same
    time."""
    *setup, inner = loop.body or (loop,)
    if inner is loop or not isinstance(inner, For) or contains(inner.body, Stage, Allocate, Callback):
        return None
    if not all(isinstance(item, Assign) for item in setup) or not reads_of(setup).isdisjoint(inner.writes):
        return None
    if not writes_of(setup).isdisjoint(inner.writes) or not variables_of([inner.axis.extent]).isdisjoint(
        loop.writes
    ):
        return None
    used, skew = {*dependence.accesses(inner.body)}, 1
    for first, second in itertools.product(used, used):
        if first.writes and first.buffer is second.buffer:
            if (distance := _distance(first.indices, second.indices, loop, inner)) is None:
                return None
            down, across = max(distance, (-distance[0], -distance[1]))
            skew = max(skew, -across // down + 1 if down else 0)
    (row, rows), (column, columns) = loop.axis, inner.axis
    lane = Axis.over(index.minimum(rows, index.ceil_divide(columns, skew)), "lane")
    if index.typical(lane.extent) < _NARROW_FRONT:
        return None
    front = Axis.over(skew * (rows - 1) + columns, "front")
    line = index.maximum(index.ceil_divide(front.var - columns + 1, skew), 0) + lane.var
    place = front.var - skew * line
    point = when((line < rows) & (place >= 0), (Assign((row, column), (line, place)), *setup, *inner.body))
    return when(as_expr(lane.extent) > 0, [For(front, (Stage((lane,), point),))])
