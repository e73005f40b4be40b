"""One work-item for each point of a stage, or for each vector or batch of points."""

from __future__ import annotations

from dataclasses import replace

from jitcore.ir import index, scalar
from jitcore.ir.expr import Index, Var, as_expr
from jitcore.ir.stage import Stage
from jitcore.ir.statement import Assign, Block, Check, contains, map_statements, repeat, substitute, when
from jitcore.schedule.access import pattern
from jitcore.schedule.gpu.batches import BATCH, interleave, is_light, item_loops, shares_loads
from jitcore.schedule.gpu.frame import Frame
from jitcore.schedule.gpu.lookahead import with_columns_ahead
from jitcore.schedule.gpu.vectors import vector_step, vector_width

# Batches must leave this many items for each compute unit.
_ITEMS_PER_UNIT = 768
_SHARING = 2  # points whose loops load the same elements


def point_kernel(frame: Frame) -> tuple[Index, Block]:
    # Neighbouring items should touch neighbouring elements.
    axes = frame.stage.axes
    last = max(reversed(axes), key=lambda axis: pattern(frame.stage, axis.var).score)
    stage = Stage((*(axis for axis in axes if axis is not last), last), item_loops(frame.stage.body))
    stage = (
        replace(stage, body=map_statements(stage.body, with_columns_ahead))
        if pattern(stage, last.var).scattered == 0
        else stage
    )
    width = vector_width(stage)
    # A long computation has enough to overlap in two points, and more would only take registers.
    width = 2 if width == 4 and not is_light(stage.body) else width
    longest = max(range(len(axes)), key=lambda number: index.typical(stage.extents[number]))
    batch = 1 if width > 1 else _batch(frame, stage, longest)
    count = frame.parameter("VEC_SIZE", width)
    leftover = frame.parameter("VEC_SIZE_LEFTOVER", last.extent % width, least=0)
    *outer, extent = extents = frame.extents(stage.extents)
    counts = [*outer, index.ceil_divide(extent, count)]
    counts[longest] = index.ceil_divide(counts[longest], batch)
    points = index.product(counts)

    def vectors(names: list[Var]) -> Block:
        start = names[-1]
        placed = substitute(stage.body, dict(zip(stage.positions[:-1], names, strict=False)))
        work = vector_step(placed, last.var, start, width, count, Var("lane"))
        if width == 1:
            return work
        rest = repeat(leftover, lambda lane: substitute(placed, {last.var: start + lane}), "lane")
        return when(scalar.equal(leftover, 0) | (start + count <= extent), work, rest)

    def batches(names: list[Var]) -> Block:
        first, stride, limit = names[longest], counts[longest], extents[longest]
        others = [Var(first.name, lower=0) for _ in range(batch)]
        places = [first + number * stride for number in range(batch)]
        inside = [scalar.truth((n + 1) * stride <= limit) | (place < limit) for n, place in enumerate(places)]
        placed = substitute(stage.body, dict(zip(stage.positions, names, strict=True)))
        clamped = Assign(tuple(others), tuple(index.minimum(place, limit - 1) for place in places))
        return (clamped, *interleave(placed, [{first: other} for other in others], inside)[0])

    def group(number: Index) -> Block:
        point = Var("point", lower=0)
        *coordinates, vector = index.unravel(point, counts)
        names = [Var(var.name, lower=0) for var in stage.positions]
        locate = Assign(tuple(names), tuple(map(as_expr, [*coordinates, vector * count])))
        return (
            Assign.one(point, number * frame.group_size + frame.item),
            *when(point < points, (locate, *(vectors if batch == 1 else batches)(names))),
        )

    return frame.each_group(index.ceil_divide(points, frame.group_size), group)


def _batch(frame: Frame, stage: Stage, axis: int) -> int:
    """How many points along `axis` one item takes."""
    most = (
        BATCH if is_light(stage.body) else _SHARING if shares_loads(stage.body, stage.positions[axis]) else 1
    )
    most = 1 if contains(stage.body, Check) else most  # it gathers, and the cache sets its pace
    spare = index.typical(stage.points) // (frame.target.compute_units * _ITEMS_PER_UNIT)
    return max(min(most, spare, index.typical(stage.extents[axis]) // 8), 1)
