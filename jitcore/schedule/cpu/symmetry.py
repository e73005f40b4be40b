"""A matrix times its own transpose is symmetric, so only about half of it is computed."""

from __future__ import annotations

from dataclasses import replace

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer
from jitcore.ir.expr import Index, Load, Var
from jitcore.ir.index import Axis
from jitcore.ir.stage import Stage, as_contraction
from jitcore.ir.statement import Allocate, Assign, Block, Statement, Store, substitute
from jitcore.schedule.cpu.tiles import size_of

# Strips are a multiple of any tile's width, and about this many: the blocks on the diagonal are done in full.
_GRANULE, _STRIPS = 48, 16
# With fewer terms, mirroring an element costs as much as computing it.
_MIN_DEPTH = 64
# Bounds the scratch memory for a strip.
_MAX_WIDTH = 192


def halve_symmetric(stage: Statement) -> Block:
    """Each task takes a strip of columns down to the diagonal, and finishes its mirror image as well."""
    product = as_contraction(stage)
    if product is None or not isinstance(stage, Stage) or len(product.rows) != 1 or len(product.columns) != 1:
        return (stage,)
    (row, size), (column, other), inner = product.rows[0], product.columns[0], stage.body[0]
    if not isinstance(size, int) or size != other or size < 3 * _GRANULE:
        return (stage,)
    is_mirrored = scalar.substitution({row: column})(product.left) is product.right
    if not is_mirrored or index.typical(size_of(product.depth)) < _MIN_DEPTH:
        return (stage,)
    width = min(-(-size // (_STRIPS * _GRANULE)) * _GRANULE, _MAX_WIDTH)
    task = Axis.over(-(-size // width), "strip")
    # Short and long strips take turns, so that each thread gets as much work. The leftmost is narrow.
    number = scalar.select(scalar.equal(task.var % 2, 0), task.var // 2, task.extent - 1 - task.var // 2)
    end = Var("end", lower=1, upper=size)
    sums = Buffer.dense("strip", product.total.dtype, [size * width])
    start = index.maximum(end - width, 0)
    down, across, above = Axis.over(end), Axis.over(index.minimum(end, width), "j"), Axis.over(start)

    def finish(axes: tuple[Axis, Axis], other: Axis, positions: tuple[Index, Index]) -> Stage:
        values = {
            row: positions[0],
            column: positions[1],
            product.total: Load(sums, [other.var * width + across.var]),
        }
        return Stage(axes, substitute(product.epilogue, values), label=stage.label)

    keep = Store.at(sums, [down.var * width + across.var], product.total)
    body = (
        Allocate(sums),
        Assign.one(end, size - number * width),
        Stage(
            (down, across),
            substitute((inner, keep), {row: down.var, column: start + across.var}),
            label=stage.label,
        ),
        finish((down, across), down, (down.var, start + across.var)),
        finish((across, above), above, (start + across.var, above.var)),
    )
    return (replace(stage, axes=(*product.batch, task), body=body, coarse=True),)
