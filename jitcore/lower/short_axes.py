"""Reductions that stand side by side along a short axis, like the three parts of a force, become one.

They then share their loads and whatever else they have in common, and may fuse with what produces that.
"""

from __future__ import annotations

import functools

from jitcore.ir import index, scalar
from jitcore.ir.combiner import Combiner
from jitcore.ir.expr import Expr, Index, Var
from jitcore.ir.stage import Reduction, Stage, StageProgram, as_contraction, leading_reduction, make_stage
from jitcore.ir.statement import Block, Statement, Store, map_statements, substitute

# Coordinates, colours and quaternions.
SHORT = 4


def is_short(extent: Index) -> bool:
    return isinstance(extent, int) and 0 < extent <= SHORT


def join_short_axes(program: StageProgram) -> StageProgram:
    return StageProgram(program.signature, map_statements(program.body, _joined))


def _joined(stage: Statement) -> Block:
    if not isinstance(stage, Stage) or not stage.axes or not is_short(stage.extents[-1]):
        return (stage,)
    inner, stores = leading_reduction(stage), stage.body[1:]
    if inner is None or inner.body or as_contraction(stage) or not all(isinstance(s, Store) for s in stores):
        return (stage,)
    assert inner.reduction is not None
    *outer, (position, count) = stage.axes
    values, results, epilogue = list[Expr](), list[Var](), list[Statement]()
    for number in range(index.typical(count)):
        names = {var: Var(var.name, var.dtype) for var in inner.reduction.results}
        values += map(scalar.substitution({position: number}), inner.reduction.values)
        results += names.values()
        epilogue += substitute(stores, {position: number, **names})
    combiner = functools.reduce(Combiner.beside, [inner.reduction.combiner] * index.typical(count))
    together = Stage(inner.axes, (), Reduction(combiner, tuple(values), tuple(results)), inner.label)
    return make_stage(outer, (together, *epilogue), label=stage.label)
