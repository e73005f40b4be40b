"""A variance of float32 in one pass: the pass that finds the mean also sums the squares, in float64.

They are taken about one of the elements, so moving them to the true centre cancels fewer digits than float64
has to spare.
"""

from __future__ import annotations

from dataclasses import replace

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer
from jitcore.ir.dtypes import FLOAT32, FLOAT64
from jitcore.ir.expr import Expr, Index, Load, Var
from jitcore.ir.index import Axis
from jitcore.ir.stage import Reduction, Stage, StageProgram, leading_reduction
from jitcore.ir.statement import Allocate, Assign, Block, Statement, Store, map_blocks, writes_of
from jitcore.lower.recurrences import Step, joint_combiner
from jitcore.lower.shared_passes import centred_square
from jitcore.target import GpuTarget

_FEWEST_ELEMENTS, _WINDOW = 1 << 16, 12


def join_moments(program: StageProgram, target: GpuTarget) -> StageProgram:
    def visit(block: Block) -> Block:
        result: list[Statement] = []
        for statement in block:
            result.append(statement if isinstance(statement, Stage) else map_blocks(statement, visit))
            for start in reversed(range(max(len(result) - _WINDOW, 0), len(result) - 1)):
                if joined := _joined(result[start:]):
                    result[start:] = joined
                    break
        return tuple(result)

    return StageProgram(program.signature, visit(program.body)) if target.doubles else program


def _parts(stage: Statement) -> tuple[tuple[Axis, ...], Stage] | None:
    """The axes of the results, and the reduction."""
    if not isinstance(stage, Stage) or not (inner := stage if stage.reduction else leading_reduction(stage)):
        return None
    return () if inner is stage else stage.axes, inner


def _joined(block: list[Statement]) -> Block | None:
    first, *between, last = block
    if not (late := _parts(last)) or not (early := _parts(first)) or late[1].body:
        return None
    (outer, summing), (own, squaring) = early, late
    if not (square := centred_square(squaring)) or square[0].dtype is not FLOAT32:
        return None
    (term, centre), count, shape = square, squaring.points, [axis.extent for axis in own]
    positions = [*(axis.var for axis in own), *squaring.positions]
    if shape != [axis.extent for axis in outer] or summing.extents != squaring.extents:
        return None
    changed = writes_of(block) - {*positions}
    if not changed.isdisjoint(term.variables | term.buffers) or term.buffers.isdisjoint(summing.reads):
        return None
    if index.typical(count * index.product(shape)) < _FEWEST_ELEMENTS or not index.nonnegative(count - 1):
        return None

    def element(axes: tuple[Axis, ...], at: tuple[Index, ...]) -> Expr:
        places = [*(axis.var for axis in axes), *at]
        return scalar.cast(scalar.substitution(dict(zip(positions, places, strict=True)))(term), FLOAT64)

    def pivot(axes: tuple[Axis, ...]) -> Expr:
        value = element(axes, (0,) * len(squaring.axes))
        return scalar.select(scalar.is_finite(value), value, 0)

    assert isinstance(first, Stage) and isinstance(last, Stage) and summing.reduction and squaring.reduction
    gap, old = element(outer, summing.positions) - pivot(outer), summing.reduction
    sums = Var("gaps", FLOAT64), Var("squares", FLOAT64)
    combiner = old.combiner.beside(joint_combiner([Step("add", gap)] * 2))
    longer = replace(
        summing, reduction=Reduction(combiner, (*old.values, gap, gap * gap), old.results + sums)
    )
    kept = [Buffer.dense(var.name, FLOAT64, shape) for var in sums if outer]
    gaps, squares = [Load(buffer, [axis.var for axis in own]) for buffer in kept] or sums
    wide = scalar.cast(centre, FLOAT64)
    shift = pivot(own) - wide
    moved = scalar.apply("maximum", squares + shift * (gaps + gaps + scalar.cast(count, FLOAT64) * shift), 0)
    is_finite = scalar.is_finite(squares) & scalar.is_finite(wide)
    total = scalar.select(is_finite, moved, (gaps - wide) * (gaps - wide) + squares)
    finish = Assign(squaring.reduction.results, (scalar.cast(total, FLOAT32),))
    if not outer:
        return (longer, *between, finish)
    stores = (Store.at(buffer, first.positions, var) for buffer, var in zip(kept, sums, strict=True))
    early_stage = replace(first, body=(longer, *stores, *first.body[1:]))
    return (*map(Allocate, kept), early_stage, *between, replace(last, body=(finish, *last.body[1:])))
