"""Runs neighbouring iterations of a loop body in the lanes of vectors.

Branches and loops whose conditions differ between lanes run under a mask. At least one lane is active
wherever code runs, so what is the same in every lane needs no mask.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from jitcore.errors import InternalError
from jitcore.ir import index, scalar
from jitcore.ir.combiner import Combiner, Merge
from jitcore.ir.dtypes import BOOL, INDEX
from jitcore.ir.expr import TRUE, Apply, Expr, Index, Lane, Shuffle, Var, as_expr
from jitcore.ir.index import Axis
from jitcore.ir.statement import Assign, Block, Check, For, If, Statement, Store, While


def first_lanes(lanes: int, count: Index) -> Expr:
    """The mask of the first `count` lanes."""
    return index.less(Lane(lanes), count)


def across_lanes(merge: Merge | Combiner, vectors: Sequence[Expr]) -> tuple[Expr, ...]:
    """Merges the lanes of a tuple of vectors, half against half."""
    while (lanes := vectors[0].lanes) > 1:
        halves = tuple(range(lanes // 2)), tuple(range(lanes // 2, lanes))
        vectors = merge(*([Shuffle(vector, half) for vector in vectors] for half in halves))
    return tuple(vectors)


def _largest(value: Expr, mask: Expr) -> Expr:
    if value.lanes == 1:
        return value
    masked = scalar.select(mask, value, INDEX.limits[0])
    return across_lanes(lambda a, b: [Apply("maximum", INDEX, (a[0], b[0]))], [masked])[0]


class Vectorizer:
    """Vectorizes `body`, given vector values for some of the variables that it reads."""

    def __init__(self, body: Block, values: dict[Var, Index], lanes: int, mask: Expr = TRUE) -> None:
        varying = {var for var, value in values.items() if as_expr(value).lanes > 1}
        count = -1
        while count != len(varying):
            count = len(varying)
            _find_varying(body, varying, diverged=False)
        fresh = sorted(varying - values.keys(), key=lambda var: var.serial)
        self._vectors = {var: Var(var.name, var.dtype, var.lower, var.upper, lanes) for var in fresh}
        self._substitute = scalar.substitution({**values, **self._vectors})
        self._lanes, self._mask = lanes, mask
        self.body = self._block(body, mask, set(), set())

    def value(self, expr: Index, mask: Expr | None = None) -> Expr:
        """`expr` in each lane, as evaluated after the body."""
        active = self._mask if mask is None else mask
        careful = scalar.Rewriter(
            lambda node: scalar.under_guard(node, active) if node.lanes > 1 else node,
            lambda node: active is not TRUE and (node.lanes > 1 or bool(node.buffers)),
        )
        return careful(self._substitute(expr))

    def _block(self, block: Block, mask: Expr, defined: set[Var], shared: set[Var]) -> Block:
        """`shared` are the variables whose inactive lanes still matter, because they predate the mask."""
        defined, result = set(defined), list[Statement]()
        for statement in block:
            result += self._statement(statement, mask, defined, shared)
            defined.update(var for var in statement.targets if isinstance(var, Var))
        return tuple(result)

    def _narrowed(self, mask: Expr, condition: Expr, block: Block, defined: set[Var]) -> tuple[Assign, If]:
        active = Var("active", BOOL, lanes=self._lanes)
        return Assign.one(active, mask & condition), If(
            scalar.any_lane(active), self._block(block, active, defined, defined)
        )

    def _statement(self, statement: Statement, mask: Expr, defined: set[Var], shared: set[Var]) -> Block:
        values = [self.value(expr, mask) for expr in statement.expressions]
        match statement:
            case Assign():
                targets = tuple(self._vectors.get(var, var) for var in statement.variables)
                kept = zip(statement.variables, targets, values, strict=True)
                return (
                    Assign(
                        targets,
                        tuple(
                            scalar.select(mask, new, target) if var in shared else new
                            for var, target, new in kept
                        ),
                    ),
                )
            case Store():
                return (Store(statement.buffer, (values[0],), values[1], values[2] & mask),)
            case Check(failure=failure):
                failing = ~values[0] & mask if values[0].lanes > 1 else ~values[0]
                details = tuple(_largest(detail, failing) for detail in values[1:])
                return (Check(~scalar.any_lane(failing), failure, details),)
            case If() if values[0].lanes > 1:
                arms = [(values[0], statement.then), (~values[0], statement.otherwise)]
                narrowed = [
                    self._narrowed(mask, condition, block, defined) for condition, block in arms if block
                ]
                return (
                    *(assign for assign, _ in narrowed),
                    *(replace(branch, is_rare=statement.is_rare) for _, branch in narrowed),
                )
            case For(axis=Axis(var=position)) if values[0].lanes > 1:
                extent = Var("extent", lanes=self._lanes)
                assign, branch = self._narrowed(
                    mask, Apply("less", BOOL, (position, extent)), statement.body, defined
                )
                return Assign.one(extent, values[0]), For(
                    Axis(position, _largest(extent, mask)), (assign, *branch.then)
                )
            case While() if values[0].lanes > 1:
                start, branch = self._narrowed(mask, values[0], statement.body, defined)
                (active,) = start.variables
                again = Assign.one(active, active & self.value(statement.condition, active))
                return start, While(branch.condition, (*branch.then, again))
            case If() | For() | While():
                return (
                    statement.map(
                        lambda _: values[0], lambda block: self._block(block, mask, defined, shared)
                    ),
                )
        raise InternalError(f"{type(statement).__name__} cannot be vectorized")


def _find_varying(block: Block, varying: set[Var], diverged: bool) -> None:
    for statement in block:
        if isinstance(statement, Assign):
            pairs = zip(statement.variables, statement.values, strict=True)
            varying.update(
                [var for var, value in pairs if diverged or not value.variables.isdisjoint(varying)]
            )
        splits = any(not expr.variables.isdisjoint(varying) for expr in statement.expressions)
        for inner in statement.blocks:
            _find_varying(inner, varying, diverged or splits)
