"""Saves a launch in each step of a factorization: every row works out the step's pivot for itself."""

from __future__ import annotations

import itertools
from dataclasses import replace

from jitcore.ir import index, scalar
from jitcore.ir.expr import TRUE, Expr, Load, Var, variables_of
from jitcore.ir.index import Axis
from jitcore.ir.stage import Stage, work
from jitcore.ir.statement import Assign, Block, For, Statement, Store, substitute, when, writes_of
from jitcore.lower import dependence

# With less work in a step, one group runs the whole loop anyway.
_LEAST_WORK = 1 << 17


def with_pivot_repeated(loop: For) -> Block | None:
    """For a loop that carries no variable."""
    *setup, stage = loop.body or (loop,)
    if not setup or type(stage) is not Stage or stage.reduction or len(stage.axes) != 1 or stage.is_innermost:
        return None
    whole, (row, rows) = index.typical(work(stage)), stage.axes[0]
    if (
        whole < _LEAST_WORK
        or sum(index.typical(work(item)) for item in setup) * index.typical(rows) > 2 * whole
    ):
        return None
    if not variables_of([rows]).isdisjoint(writes_of(setup)) or not index.nonnegative(rows):
        return None
    axis, stored, repeated = Axis.over(index.maximum(rows, 1)), dict[Expr, Expr](), list[Statement]()
    for original in setup:
        statement = original.map(scalar.replacement(stored), tuple)
        if isinstance(statement, Store) and statement.guard is TRUE:
            name = stored[Load(statement.buffer, statement.indices)] = Var("pivot", statement.buffer.dtype)
            repeated += [
                Assign.one(name, statement.value),
                replace(statement, value=name, guard=scalar.equal(axis.var, 0)),
            ]
        elif isinstance(statement, Assign) or (isinstance(statement, Stage) and not statement.body):
            repeated.append(statement)
        else:
            return None
    # No row may see what another writes, but for the stage's own points, which are known to keep apart.
    early, varying = [*dependence.accesses(repeated)], writes_of([*repeated, stage])
    pairs = [*itertools.combinations(early, 2), *itertools.product(early, dependence.accesses([stage]))]
    for first, second in pairs:
        meets = first.buffer is second.buffer and (first.writes or second.writes)
        if meets and not dependence.disjoint(first.indices, dependence.renamed(second.indices, varying)):
            return None
    own = when(axis.var < rows, substitute(stage.body, {row: axis.var}))
    return (replace(loop, body=(replace(stage, axes=(axis,), body=(*repeated, *own)),)),)
