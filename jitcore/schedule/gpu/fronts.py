"""A table whose entries depend on earlier neighbours is filled by diagonals, all of one at the same time."""

from __future__ import annotations

import itertools
from dataclasses import replace

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer
from jitcore.ir.expr import TRUE, Expr, Load, Var, as_expr, loads_in, variables_of
from jitcore.ir.index import Axis
from jitcore.ir.stage import Stage
from jitcore.ir.statement import (
    Allocate,
    Assign,
    Block,
    Callback,
    For,
    Store,
    all_expressions,
    contains,
    map_expressions,
    reads_of,
    when,
    writes_of,
)
from jitcore.lower import dependence
from jitcore.schedule.gpu.frame import TeamStage

# Fewer points than this on a front do not pay for the barrier after it.
_NARROW_FRONT = 8
_RECENT_FRONTS = 8
_ONE_GROUP, _ONE_LAUNCH = 2048, 1 << 16  # the most points of a front, and the most fronts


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


def _through_memory(loop: For) -> For:
    """Where a variable hands each entry to the next along a row, that one reads it from the table again."""
    *setup, inner = loop.body or (loop,)
    store = inner.body[-1] if isinstance(inner, For) and inner.body else None
    if not isinstance(inner, For) or not isinstance(store, Store) or store.guard is not TRUE:
        return loop
    own, column = Load(store.buffer, store.indices), inner.axis.var
    for item in setup:
        is_start = item.expressions == (scalar.substitution({column: -1})(own),)
        if is_start and isinstance(item, Assign) and item.variables == (store.value,):
            others = [other for other in setup if other is not item]
            if item.writes.isdisjoint(reads_of(others) | writes_of(others)):
                earlier = replace(item, values=(scalar.substitution({column: column - 1})(own),))
                return replace(loop, body=(*others, replace(inner, body=(earlier, *inner.body))))
    return loop


def by_fronts(loop: For) -> Block | None:
    *setup, inner = (loop := _through_memory(loop)).body or (loop,)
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
    memory, body = _with_recent_fronts(loop, inner, front.var, skew)
    point = when((line < rows) & (place >= 0), (Assign((row, column), (line, place)), *setup, *body))
    whole: Block = (*memory, For(front, (Stage((lane,), point),)))
    if index.interval(lane.extent)[1] <= _ONE_GROUP and index.interval(front.extent)[1] <= _ONE_LAUNCH:
        # Then the recent fronts can stay in local memory.
        whole = (TeamStage((Axis.over(1),), whole, family="serial", size=index.typical(lane.extent)),)
    return when(as_expr(lane.extent) > 0, whole)


def _with_recent_fronts(loop: For, inner: For, front: Var, skew: int) -> tuple[Block, Block]:
    """A front's points lie far apart in the table, so the last few fronts are also kept side by side."""
    (row, rows), (column, columns) = loop.axis, inner.axis
    *before, store = inner.body
    if not isinstance(store, Store) or store.guard is not TRUE or store.buffer in writes_of(before):
        return (), inner.body
    loads = (load for load in loads_in(all_expressions(inner.body)) if load.buffer is store.buffer)
    gaps = {load: _distance(store.indices, load.indices, loop, inner) or (0, 0) for load in loads}
    ages = {load: skew * down + across for load, (down, across) in gaps.items() if (down, across) > (0, 0)}
    if not 0 < max(ages.values(), default=0) < _RECENT_FRONTS:
        return (), inner.body
    count = 1 << max(ages.values()).bit_length()
    recent, found = Buffer.dense("recent", store.buffer.dtype, [count, rows]), dict[Expr, Expr]()
    for load, age in ages.items():
        down, across = gaps[load]
        is_new = (row >= down) & (column >= across) & (column - across < columns)
        kept = Load(recent, [(front - age) % count, row - down], load.guard & is_new)
        found[load] = scalar.select(is_new, kept, scalar.guarded(~is_new)(load))
    *before, store = map_expressions(inner.body, scalar.replacement(found))
    assert isinstance(store, Store)
    name = Var("entry", recent.dtype)
    stores = replace(store, value=name), Store.at(recent, [front % count, row], name)
    return (Allocate(recent),), (*before, Assign.one(name, store.value), *stores)
