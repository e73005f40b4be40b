"""One work-item for each point of a stage, or for each vector of points."""

from __future__ import annotations

from jitcore.ir import index, scalar
from jitcore.ir.expr import Index, Var, as_expr
from jitcore.ir.stage import Stage
from jitcore.ir.statement import Assign, Block, repeat, substitute, when
from jitcore.schedule.access import pattern
from jitcore.schedule.gpu.frame import Frame
from jitcore.schedule.gpu.vectors import vector_step, vector_width
from jitcore.schedule.loops import as_loops


def point_kernel(frame: Frame) -> tuple[Index, Block]:
    # Neighbouring items should touch neighbouring elements.
    axes = frame.stage.axes
    last = max(reversed(axes), key=lambda axis: pattern(frame.stage, axis.var).score)
    stage = Stage((*(axis for axis in axes if axis is not last), last), frame.stage.body)
    body, width = as_loops(stage.body, 0), vector_width(stage)
    count = frame.parameter("VEC_SIZE", width)
    leftover = frame.parameter("VEC_SIZE_LEFTOVER", last.extent % width, least=0)
    *outer, extent = frame.extents(stage.extents)
    counts = [*outer, index.ceil_divide(extent, count)]
    points = index.product(counts)

    def group(number: Index) -> Block:
        point = Var("point", lower=0)
        *coordinates, vector = index.unravel(point, counts)
        names = [Var(var.name, lower=0) for var in stage.positions]
        start = names[-1]
        placed = substitute(body, dict(zip(stage.positions[:-1], names, strict=False)))
        work = vector_step(placed, last.var, start, width, count, Var("lane"))
        if width > 1:
            rest = repeat(leftover, lambda lane: substitute(placed, {last.var: start + lane}), "lane")
            work = when(scalar.equal(leftover, 0) | (start + count <= extent), work, rest)
        locate = Assign(tuple(names), tuple(map(as_expr, [*coordinates, vector * count])))
        return (
            Assign.one(point, number * frame.group_size + frame.item),
            *when(point < points, (locate, *work)),
        )

    return frame.each_group(index.ceil_divide(points, frame.group_size), group)
