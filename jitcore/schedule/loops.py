"""Stages as loops on one thread, with the best axis in vector lanes."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from dataclasses import replace

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer
from jitcore.ir.dtypes import BOOL, INDEX
from jitcore.ir.expr import FALSE, TRUE, Apply, Expr, Index, Lane, Load, Var, as_expr, is_apply, walk
from jitcore.ir.index import Axis
from jitcore.ir.stage import Stage, make_stage
from jitcore.ir.statement import (
    Allocate,
    Assign,
    Block,
    For,
    If,
    Order,
    Statement,
    Store,
    While,
    all_expressions,
    all_statements,
    map_blocks,
    map_expressions,
    map_statements,
    nest,
    relocate,
    repeat,
    substitute,
    when,
)
from jitcore.lower.recurrences import as_accumulation, as_scan
from jitcore.lower.short_axes import is_short
from jitcore.schedule import accumulations
from jitcore.schedule.access import pattern
from jitcore.schedule.compaction import compact_in_lanes
from jitcore.schedule.lanes import lane_axis, lane_count
from jitcore.schedule.packing import with_panels
from jitcore.schedule.reductions import Accumulator, in_order, with_narrow_sums
from jitcore.schedule.scans import scan_in_lanes
from jitcore.schedule.subscripts import shortcut_subscripts
from jitcore.schedule.vectorize import Vectorizer, across_lanes, first_lanes

# Operations per point from which a scattered update gains by computing its addresses in vectors.
_COSTLY_ADDRESS = 6
_FEW_SELECTED = 256
# The most operations that unrolling a short axis may leave.
_UNROLLED_COST = 400


def as_loops(block: Block, vector_bytes: int) -> Block:
    """Every stage in `block` as plain loops, with vectors of `vector_bytes` (or none) where they help."""
    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, Stage):
            stage, *widening = with_narrow_sums(statement)
            (stage,) = shortcut_subscripts((stage,)) if vector_bytes else (stage,)
            assert isinstance(stage, Stage)
            result += (*_versioned_loops(stage, vector_bytes), *widening)
        elif vectors := recurrence_in_lanes(statement, vector_bytes):
            result += vectors
        else:
            result += stop_when_settled(map_blocks(statement, lambda inner: as_loops(inner, vector_bytes)))
    return tuple(result)


def recurrence_in_lanes(loop: Statement, vector_bytes: int) -> Block | None:
    if not vector_bytes:
        return None
    if (tally := as_accumulation(loop)) and index.typical(tally.axes[-1].extent) >= 8 * _COSTLY_ADDRESS:
        parts = accumulations.regular_parts(tally)
        roots = [*parts, *(expr for item in tally.before if isinstance(item, Assign) for expr in item.values)]
        # Integer work on an address is hidden behind the wait for the update before.
        uses_floats = any(node.dtype.is_float and isinstance(node, Apply) for node in walk(roots))
        if uses_floats and scalar.cost(roots) >= _COSTLY_ADDRESS * max(len(parts), 1):
            return as_loops(accumulations.in_chunks(tally), vector_bytes)
    if (scan := as_scan(loop)) and all(isinstance(item, Assign | Store) for item in scan.after):
        if index.typical(scan.axis.extent) >= _FEW_SELECTED and (packed := compact_in_lanes(scan)):
            return as_loops(packed, vector_bytes)
        lanes = min(vector_bytes // max(var.dtype.size for var in scan.running), 16)
        if index.typical(scan.axis.extent) >= 2 * lanes and not pattern(loop, scan.axis.var).scattered:
            return scan_in_lanes(scan, lanes)
    return None


def unroll_short_axes(stage: Statement) -> Block:
    """Writes out the points of a short innermost axis, so that a longer one can have the lanes."""
    if not isinstance(stage, Stage) or not stage.axes or not stage.is_innermost:
        return (stage,)
    *outer, (position, count) = stage.axes
    if (
        not is_short(count)
        or stage.reduction
        or index.typical(count) * scalar.cost(all_expressions([stage])) > _UNROLLED_COST
    ):
        return (stage,)
    copies = (substitute(stage.body, {position: number}) for number in range(index.typical(count)))
    return make_stage(outer, itertools.chain(*copies), label=stage.label)


def stop_when_settled(loop: Statement) -> Block:
    """Ends a settling loop at the first iteration that does nothing, in any lane."""
    if not isinstance(loop, For) or loop.order is not Order.SETTLING or not isinstance(loop.body[-1], If):
        return (loop,)
    step, going = Var(loop.axis.var.name, lower=0), Var("going", BOOL)
    *before, branch = substitute(loop.body, {loop.axis.var: step})
    assert isinstance(branch, If)
    advance = Assign((step, going), (step + 1, step + 1 < loop.axis.extent))
    repeated = While(
        going, (*before, If(branch.condition, (*branch.then, advance), (Assign.one(going, FALSE),)))
    )
    return Assign((step, going), (as_expr(0), as_expr(loop.axis.extent) > 0)), repeated


def _versioned_loops(stage: Stage, vector_bytes: int) -> Block:
    """A size that is only known at run time may turn out to be one and broadcast, which multiplies a position
    by zero instead of one. That is rare, so only the case where nothing does gets vectors."""
    nodes = walk(all_expressions([stage])) if vector_bytes and stage.is_innermost else []
    factors = [
        node
        for node in nodes
        if node.dtype is INDEX and is_apply(node, "select") and index.plain_all(node.operands[1:]) == (1, 0)
        if node.variables.isdisjoint(stage.writes) and not node.buffers
    ]
    if not factors:
        return _stage_loops(stage, vector_bytes)
    (usual,) = map_expressions(
        (stage,), scalar.Rewriter(lambda node: as_expr(1) if node in factors else node)
    )
    assert isinstance(usual, Stage)
    condition = scalar.all_of(factor.operands[0] for factor in factors)
    start = (Assign(stage.reduction.results, stage.reduction.combiner.identity),) if stage.reduction else ()
    return (*start, *when(condition, _stage_loops(usual, vector_bytes), _stage_loops(stage, 0)))


def _stage_loops(stage: Stage, vector_bytes: int) -> Block:
    axis = lane_axis(stage) if vector_bytes else None
    if not stage.axes:
        return as_loops(stage.body, vector_bytes)
    if axis is None:
        return _loops(replace(stage, body=as_loops(stage.body, vector_bytes)), stage.axes[-1], 1)
    lanes = lane_count(stage, axis, vector_bytes)
    outer, stage = with_panels(stage, axis)
    loops = _loops(replace(stage, body=_plain_loops(stage.body)), axis, lanes)
    return nest(outer, map_statements(loops, stop_when_settled))


def _plain_loops(block: Block) -> Block:
    """Ready for the vectorizer, which runs a settling loop with one counter for all lanes."""

    def rule(stage: Statement) -> Block:
        return _loops(stage, stage.axes[-1], 1) if isinstance(stage, Stage) else (stage,)

    return map_statements(block, rule)


def _widened(stage: Stage, lane: Var, lanes: int) -> tuple[Block, Stage]:
    """Allocations with room for each lane's own temporaries, and the stage on those."""
    own = [item.buffer for item in all_statements(stage.body) if isinstance(item, Allocate)]
    wide = {buffer: Buffer.dense(buffer.name, buffer.dtype, [buffer.size * lanes]) for buffer in own}

    def element(buffer: Buffer, indices: tuple[Expr, ...]) -> Load:
        return Load(buffer, [indices[0] * lanes + lane])

    (moved,) = relocate((stage,), {old: functools.partial(element, new) for old, new in wide.items()})
    assert isinstance(moved, Stage)
    body = map_statements(moved.body, lambda item: () if isinstance(item, Allocate) else (item,))
    return tuple(map(Allocate, wide.values())), replace(moved, body=body)


def _loops(stage: Stage, last: Axis, lanes: int) -> Block:
    """`stage`, whose body is loops already, with `last` innermost."""
    lane, allocations = Var("lane", lower=0, upper=lanes - 1), tuple[Statement, ...]()
    if lanes > 1 and Allocate in stage.kinds:
        allocations, stage = _widened(stage, lane, lanes)
    outer = [other for other in stage.axes if other.var is not last.var]
    accumulator = Accumulator(in_order(stage), lanes) if stage.reduction else None

    def step(start: Index, mask: Expr = TRUE) -> Block:
        if lanes == 1:
            adding = (accumulator.add(stage.reduced_values),) if accumulator else ()
            return substitute((*stage.body, *adding), {last.var: start})
        vector = Vectorizer(stage.body, {last.var: start + Lane(lanes), lane: Lane(lanes)}, lanes, mask)
        terms = [vector.value(value) for value in stage.reduced_values]
        return (*vector.body, accumulator.add(terms, mask)) if accumulator else vector.body

    steps, rest = index.plain(last.extent // lanes), index.plain(last.extent % lanes)
    whole: Callable[[Index], Block] = lambda number: step(number * lanes)  # noqa: E731
    written = {place for place in stage.writes if isinstance(place, Buffer)}
    is_repeatable = written & stage.reads <= {buffer for item in allocations for buffer in item.targets}
    if accumulator:
        loop = accumulator.loop(steps, whole, index.product(other.extent for other in outer), last.var.name)
    elif rest != 0 and is_repeatable and index.proves(as_expr(last.extent) >= lanes):
        # The last vector moves back to end with the axis, which needs neither a mask nor code of its own.
        start = Var(last.var.name, lower=0, upper=last.extent - lanes)
        body, rest = step(start), 0
        loop = repeat(
            index.ceil_divide(last.extent, lanes),
            lambda number: (Assign.one(start, index.minimum(number * lanes, last.extent - lanes)), *body),
        )
    else:
        loop = repeat(steps, whole, last.var.name)
    if rest != 0:
        loop += when(rest > 0, step(last.extent - rest, first_lanes(lanes, rest)))
    loops = (*allocations, *nest(outer, loop))
    if stage.reduction is None or accumulator is None:
        return loops
    merged = across_lanes(stage.reduction.combiner, accumulator.values)
    return (*accumulator.around(loops), Assign(stage.reduction.results, merged))
