"""Stages as loops on one thread, with the best axis in vector lanes."""

from __future__ import annotations

from collections.abc import Callable

from jitcore.ir import index, scalar
from jitcore.ir.dtypes import BOOL, INDEX
from jitcore.ir.expr import TRUE, Expr, Index, Lane, as_expr, is_apply, walk
from jitcore.ir.index import Axis
from jitcore.ir.stage import Stage
from jitcore.ir.statement import (
    Allocate,
    Assign,
    Block,
    Statement,
    While,
    all_expressions,
    all_statements,
    contains,
    map_blocks,
    map_expressions,
    nest,
    repeat,
    substitute,
    when,
)
from jitcore.schedule.access import pattern
from jitcore.schedule.reductions import Accumulator
from jitcore.schedule.vectorize import Vectorizer, across_lanes, first_lanes

# Inner loops shorter than this waste most of their time on starting and on merging lanes.
_SHORT_INNER_LOOP = 8


def as_loops(block: Block, vector_bytes: int) -> Block:
    """Every stage in `block` as plain loops, with vectors of `vector_bytes` (or none) where they help."""
    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, Stage):
            result += _versioned_loops(statement, vector_bytes)
        else:
            result.append(map_blocks(statement, lambda inner: as_loops(inner, vector_bytes)))
    return tuple(result)


def lane_axis(stage: Stage) -> Axis | None:
    """The axis of `stage` to run in lanes, or None if that is better left to the stages inside it."""
    if not stage.axes or contains(stage.body, Allocate):
        return None
    # An axis too short to fill a vector only wins if nothing else is any good.
    best = max(
        reversed(stage.axes),
        key=lambda axis: pattern(stage, axis.var).score - (index.typical(axis.extent) < 3) * 8,
    )
    own = pattern(stage, best.var)
    inner = [item for item in all_statements(stage.body) if isinstance(item, Stage)]
    if stage.is_innermost:
        return best if own.adjacent or scalar.cost(all_expressions([stage])) > 4 * own.scattered else None
    if index.typical(best.extent) < 4:
        return None
    if not inner:
        return best if own.scattered == 0 else None
    rivals = [
        min(pattern(item, var).scattered for var in item.positions) for item in inner if item.is_innermost
    ]
    longest = max(index.typical(extent) for item in inner for extent in item.extents)
    if longest < _SHORT_INNER_LOOP // 2 and all(isinstance(n, int) for item in inner for n in item.extents):
        return best
    is_better = own.scattered < sum(rivals) or (own.scattered == 0 and longest < 8 * _SHORT_INNER_LOOP)
    return best if is_better else None


def _lane_count(stage: Stage, axis: Axis, vector_bytes: int) -> int:
    nodes = walk(all_expressions([stage]))
    sizes = [node.dtype.size for node in nodes if node.dtype not in (INDEX, BOOL) and node.operands]
    lanes = max(vector_bytes // max(sizes, default=1), 2)
    # Several registers at once hide the latency of a chain, such as a sum's, while the registers last.
    cost = scalar.cost(nodes)
    reduces = any(isinstance(item, Stage) and item.reduction for item in all_statements([stage]))
    if not pattern(stage, axis.var).scattered and not contains(stage.body, While):
        lanes *= 4 if reduces and cost < 8 else 2 if cost < 100 else 1
    while (lanes > 2 and lanes >= 2 * index.typical(axis.extent)) or lanes > 64:
        lanes //= 2
    return lanes


def _versioned_loops(stage: Stage, vector_bytes: int) -> Block:
    """A size that is only known at run time may turn out to be one and broadcast, which multiplies a position
    by zero instead of one. That is rare, so only the case where nothing does gets vectors."""
    nodes = (
        walk(all_expressions([stage])) if vector_bytes and stage.is_innermost and not stage.reduction else []
    )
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
    return when(condition, _stage_loops(usual, vector_bytes), _stage_loops(stage, 0))


def _stage_loops(stage: Stage, vector_bytes: int) -> Block:
    axis = lane_axis(stage) if vector_bytes else None
    lanes = _lane_count(stage, axis, vector_bytes) if axis else 1
    body = as_loops(stage.body, 0 if axis else vector_bytes)
    if not stage.axes:
        return body
    last = axis or stage.axes[-1]
    outer = [other for other in stage.axes if other is not last]
    accumulator = Accumulator(stage.reduction.combiner, lanes) if stage.reduction else None

    def step(start: Index, mask: Expr = TRUE) -> Block:
        if lanes == 1:
            adding = (accumulator.add(stage.reduced_values),) if accumulator else ()
            return substitute((*body, *adding), {last.var: start})
        vector = Vectorizer(body, {last.var: start + Lane(lanes)}, lanes, mask)
        terms = [vector.value(value) for value in stage.reduced_values]
        return (*vector.body, accumulator.add(terms, mask)) if accumulator else vector.body

    steps, rest = index.plain(last.extent // lanes), index.plain(last.extent % lanes)
    whole: Callable[[Index], Block] = lambda number: step(number * lanes)  # noqa: E731
    if accumulator:
        loop = accumulator.loop(steps, whole, index.product(other.extent for other in outer), last.var.name)
    else:
        loop = repeat(steps, whole, last.var.name)
    if rest != 0:
        loop += when(rest > 0, step(last.extent - rest, first_lanes(lanes, rest)))
    loops = nest(outer, loop)
    if stage.reduction is None or accumulator is None:
        return loops
    merged = across_lanes(stage.reduction.combiner, accumulator.values)
    return (*accumulator.around(loops), Assign(stage.reduction.results, merged))
