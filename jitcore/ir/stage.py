"""The stage IR: imperative code on shaped buffers, where a `Stage` marks iterations as independent.

A pointwise operation is a stage around a store. A reduction along an axis is a stage around a reducing
stage and a store. A fused row kernel, and a user's loop that was proved parallel, is a stage around
several. Schedules choose which stages become threads, work-groups, lanes or plain loops.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer
from jitcore.ir.combiner import Combiner
from jitcore.ir.expr import Expr, Index, Load, Var, as_expr, is_apply, loads_in, variables_of
from jitcore.ir.index import Axis
from jitcore.ir.statement import (
    Assign,
    Block,
    BlockMap,
    ExprMap,
    For,
    Place,
    Signature,
    Statement,
    Store,
    While,
    all_expressions,
    contains,
    map_axis,
    substitute,
)


@dataclass(frozen=True)
class Reduction:
    """Merges `values`, evaluated at the end of each iteration, into `results`, which outlive the stage."""

    combiner: Combiner
    values: tuple[Expr, ...]
    results: tuple[Var, ...]
    run: int | None = None  # the most terms that a product may sum in turn, if the user's own sums were short


@dataclass(frozen=True, eq=False)
class Stage(Statement):
    """Runs `body` at every point of `axes`, in any order. What it assigns or allocates is each point's own.

    The axes are listed from outermost to innermost in memory, and no extent is negative or depends on
    another axis. The points of a `coarse` stage are shares of some larger work, only good for threads.
    """

    axes: tuple[Axis, ...]
    body: Block
    reduction: Reduction | None = None
    label: str = ""
    coarse: bool = False

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (*(as_expr(axis.extent) for axis in self.axes), *self.reduced_values)

    @property
    def reduced_values(self) -> tuple[Expr, ...]:
        return self.reduction.values if self.reduction else ()

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)

    @property
    def targets(self) -> tuple[Place, ...]:
        return (*self.positions, *(self.reduction.results if self.reduction else ()))

    @property
    def positions(self) -> tuple[Var, ...]:
        return tuple(axis.var for axis in self.axes)

    @property
    def extents(self) -> tuple[Index, ...]:
        return tuple(axis.extent for axis in self.axes)

    @property
    def points(self) -> Index:
        return index.product(self.extents)

    @property
    def is_innermost(self) -> bool:
        return not contains(self.body, Stage, For, While)

    @property
    def only_copies(self) -> bool:
        return bool(self.body) and all(
            isinstance(item, Store) and isinstance(item.value, Load) for item in self.body
        )

    def map(self, expression: ExprMap, block: BlockMap) -> Self:
        axes = tuple(map_axis(axis, expression) for axis in self.axes)
        values = tuple(map(expression, self.reduced_values))
        reduction = self.reduction and replace(self.reduction, values=values)
        return replace(self, axes=axes, body=block(self.body), reduction=reduction)

    def reindexed(self, axes: Iterable[Axis], positions: Sequence[Index]) -> Stage:
        """The same work over other `axes`, with `positions` in place of the old ones."""
        (moved,) = substitute((self,), dict(zip(self.positions, positions, strict=True)))
        assert isinstance(moved, Stage)
        return replace(moved, axes=tuple(axes))


def axes_of(statement: Statement) -> tuple[Axis, ...]:
    """Those of a stage or a `For`. Other statements have none."""
    if isinstance(statement, For):
        return (statement.axis,)
    return statement.axes if isinstance(statement, Stage) else ()


def make_stage(
    axes: Iterable[Axis], body: Iterable[Statement], reduction: Reduction | None = None, label: str = ""
) -> Block:
    """A stage without its axes of extent one, or just its body when no axis is left."""
    stage = Stage(tuple(axes), tuple(body), reduction, label)
    if 1 in stage.extents:
        kept = [axis for axis in stage.axes if axis.extent != 1]
        stage = stage.reindexed(kept, [0 if axis.extent == 1 else axis.var for axis in stage.axes])
    if 0 in stage.extents:
        return (Assign(reduction.results, reduction.combiner.identity),) if reduction else ()
    if stage.axes:
        return (stage,)
    if stage.reduction is None:
        return stage.body
    merged = stage.reduction.combiner(stage.reduction.combiner.identity, stage.reduction.values)
    return (*stage.body, Assign(stage.reduction.results, merged))


@dataclass(frozen=True)
class Contraction:
    """A stage that is a batch of matrix products: `sum(left * right)` over `depth`, then an epilogue."""

    batch: tuple[Axis, ...]
    rows: tuple[Axis, ...]  # only `left` varies along these
    columns: tuple[Axis, ...]  # only `right` does; the stage's innermost axis is among them if it can be
    depth: tuple[Axis, ...]
    left: Expr
    right: Expr
    total: Var
    epilogue: Block
    run: int | None = None


def as_contraction(stage: Statement) -> Contraction | None:
    product = as_product(stage)
    return product if product and product.rows and product.columns else None


def as_product(stage: Statement) -> Contraction | None:
    """Any sum of products and its epilogue. A matrix times a vector has no rows, like a depthwise filter."""
    if not isinstance(stage, Stage) or stage.reduction or not stage.body:
        return None
    inner, epilogue = stage.body[0], stage.body[1:]
    if not isinstance(inner, Stage) or inner.body or not inner.reduction:
        return None
    product, *others = inner.reduction.values
    if others or not inner.reduction.combiner.is_sum(0) or not is_apply(product, "multiply"):
        return None
    if contains(epilogue, Stage, For, While) or not inner.reads.isdisjoint(
        stage.writes - {*stage.positions, *inner.positions}
    ):
        return None
    if any(not as_expr(extent).variables.isdisjoint(stage.positions) for extent in inner.extents):
        return None
    left, right = product.operands
    unshared = [var for var in stage.positions if (var in left.variables) != (var in right.variables)]
    if unshared and unshared[-1] in left.variables:
        left, right = right, left
    rows = tuple(axis for axis in stage.axes if axis.var in unshared and axis.var in left.variables)
    columns = tuple(axis for axis in stage.axes if axis.var in unshared and axis.var in right.variables)
    batch = tuple(axis for axis in stage.axes if axis.var not in unshared)
    (total,), run = inner.reduction.results, inner.reduction.run
    return Contraction(batch, rows, columns, inner.axes, left, right, total, epilogue, run)


def leading_reduction(stage: Stage) -> Stage | None:
    """The reduction that the body starts with, if it has one extent for all points and writes nothing."""
    inner = stage.body[0] if stage.body and not stage.reduction else None
    if not isinstance(inner, Stage) or inner.reduction is None or contains(stage.body[1:], Stage):
        return None
    uniform = variables_of(inner.extents).isdisjoint(stage.positions)
    return inner if uniform and not any(isinstance(place, Buffer) for place in inner.writes) else None


def reduces_columns(stage: Stage) -> bool:
    """Whether the stage starts by reducing down the long columns of an array that is stored by rows."""
    inner = stage.body[0] if stage.body and stage.axes else None
    if not isinstance(inner, Stage) or not inner.reduction or index.typical(inner.points) < _LONG_COLUMN:
        return False
    for load in loads_in(all_expressions([inner])):
        offset = index.dot(load.indices, load.buffer.strides)
        across, down = (
            index.linear_in(offset, stage.positions[-1]),
            index.linear_in(offset, inner.positions[-1]),
        )
        if across and down and 1 <= index.typical(across[0]) <= 2 < abs(index.typical(down[0])):
            return as_contraction(stage) is None
    return False


def work(statement: Statement, known: frozenset[Var] | None = None) -> Index:
    """Roughly how many scalar operations `statement` takes.

    With `known`, the estimate is an expression over those variables; otherwise it is a number.
    """
    total: Index = scalar.cost(statement.expressions) + 1
    for block in statement.blocks:
        for inner in block:
            total = total + work(inner, known)
    if isinstance(statement, While):
        return index.plain(total * _TYPICAL_REPEATS)
    for _, extent in axes_of(statement):
        exact = known is not None and as_expr(extent).variables <= known
        total = total * (extent if exact else max(index.typical(extent), 1))
    return index.plain(total)


_TYPICAL_REPEATS = 20
_LONG_COLUMN = 64


@dataclass(frozen=True)
class StageProgram:
    signature: Signature
    body: Block
