"""A product with few results and a very long depth, such as the Gram matrix of a tall table.

Threads that split the results would each read all of both operands, so they split the depth instead.
"""

from __future__ import annotations

from dataclasses import replace

from jitcore.ir import index
from jitcore.ir.buffer import Buffer, dense_strides
from jitcore.ir.expr import Load, Var
from jitcore.ir.index import Axis
from jitcore.ir.stage import Stage, as_contraction
from jitcore.ir.statement import Allocate, Block, Statement, Store, map_blocks
from jitcore.schedule.cpu.contraction import tiled_work
from jitcore.schedule.cpu.panels import has_constant_panels
from jitcore.schedule.cpu.tiles import Cut, size_of
from jitcore.target import CpuTarget

# A thread's share of the depth is this many times the longer side, so that adding up the shares costs little.
_DEPTH_PER_SIDE, _MIN_SHARE = 8, 512
# With longer sides, each thread has enough rows to make up for reading the right operand.
_MAX_SIDE_PER_THREAD = 64


def split_deep_products(block: Block, target: CpuTarget) -> Block:
    """Needs flat memory."""
    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, Stage):
            result += _split(statement, target)
        else:
            result.append(map_blocks(statement, lambda inner: split_deep_products(inner, target)))
    return tuple(result)


def _split(stage: Stage, target: CpuTarget) -> Block:
    product, threads = as_contraction(stage), target.threads
    if product is None or product.batch or threads == 1 or has_constant_panels(product):
        return (stage,)
    side = max(index.interval(size_of(axes))[1] for axes in (product.rows, product.columns))
    share = index.typical(size_of(product.depth)) // threads
    if side > _MAX_SIDE_PER_THREAD * threads or share < max(_DEPTH_PER_SIDE * side, _MIN_SHARE):
        return (stage,)
    (outer, *rest), inner = product.depth, stage.body[0]
    if (
        index.typical(outer.extent) < 8 * threads
        or index.typical(tiled_work(stage, target)) < threads * target.task_work
    ):
        return (stage,)
    assert isinstance(inner, Stage) and inner.reduction
    cut, total = Cut.of(outer.extent, threads), Var("share", product.total.dtype)
    partials = Buffer.dense("partials", total.dtype, [threads * stage.points])
    place, part, again = (
        index.dot(stage.positions, dense_strides(stage.extents)),
        Axis.over(cut.length, "k"),
        Axis.over(threads),
    )
    own = replace(inner, reduction=replace(inner.reduction, results=(total,))).reindexed(
        [part, *rest], [cut.first + part.var, *inner.positions[1:]]
    )
    keep = Store.at(partials, [cut.axis.var * stage.points + place], total)
    shares = Stage(
        (cut.axis,), (*cut.start, replace(stage, body=(own, keep))), label=stage.label, coarse=True
    )
    added = replace(inner.reduction, values=(Load(partials, [again.var * stage.points + place]),))
    return (
        Allocate(partials),
        shares,
        replace(stage, body=(Stage((again,), (), added, stage.label), *product.epilogue)),
    )
