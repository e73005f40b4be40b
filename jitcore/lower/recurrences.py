"""Recognises what a loop carries from one iteration to the next: sums, running values and tallies."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace

from jitcore.ir import scalar
from jitcore.ir.combiner import Combiner
from jitcore.ir.dtypes import BOOL, DType
from jitcore.ir.expr import Apply, Expr, Load, Var, is_apply, walk
from jitcore.ir.index import Axis
from jitcore.ir.stage import Stage
from jitcore.ir.statement import (
    Assign,
    Block,
    Check,
    For,
    Order,
    Statement,
    Store,
    reads_in,
    reads_of,
    writes_of,
)


@dataclass(frozen=True)
class Step:
    """`operation(old, term)`, where the operation is associative and commutative."""

    operation: str
    term: Expr

    @property
    def combiner(self) -> Combiner:
        return _combiner(self.operation, self.term.dtype)


def _identity(operation: str, dtype: DType) -> Expr:
    low, high = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    numbers = {"add": -0.0 if dtype.is_float else 0, "multiply": 1, "minimum": high, "maximum": low}
    return scalar.constant(
        dtype, numbers.get(operation, (True if dtype is BOOL else -1) * (operation == "and"))
    )


@functools.cache
def _combiner(operation: str, dtype: DType) -> Combiner:
    return Combiner.of([_identity(operation, dtype)], lambda a, b: [scalar.apply(operation, a[0], b[0])])


def _mentions(expr: Expr, old: Expr) -> bool:
    return (
        old in expr.variables
        if isinstance(old, Var)
        else not old.buffers.isdisjoint(expr.buffers) and (old in walk([expr]))
    )


def as_extreme(value: Expr) -> Expr:
    """An integer `a if a < b else b` as a minimum, and the like. For floats the two differ on NaN."""
    if is_apply(value, "select") and value.dtype.is_integer:
        condition, *arms = value.operands
        if is_apply(condition, "less", "less_equal") and {*arms} == {*condition.operands}:
            return scalar.apply("minimum" if arms[0] is condition.operands[0] else "maximum", *arms)
    return value


def step_of(value: Expr, old: Expr) -> Step | None:
    """`value` as a step from `old`. Of the float operations only sums may be reordered, and the extremes."""
    value = as_extreme(value)
    if not isinstance(value, Apply) or not _mentions(value, old):
        return None
    if value.operation == "select":
        condition, *arms = value.operands
        steps = [None if arm is old else step_of(arm, old) for arm in arms]
        operations = {step.operation for step in steps if step}
        is_known = all(step or arm is old for step, arm in zip(steps, arms, strict=True))
        if not is_known or len(operations) != 1 or _mentions(condition, old):
            return None
        (operation,) = operations
        terms = [step.term if step else _identity(operation, old.dtype) for step in steps]
        return Step(operation, scalar.select(condition, *terms))
    operation = "add" if value.operation == "subtract" and value.dtype.is_integer else value.operation
    exact = () if value.dtype.is_float else ("multiply", "and", "or", "xor")
    if operation not in ("add", "minimum", "maximum", *exact):
        return None
    chain, term = value.operands
    if value.operation == "subtract":
        term = -term
    elif _mentions(term, old):
        chain, term = term, chain
    if _mentions(term, old):
        return None
    if chain is old:
        return Step(operation, term)
    inner = step_of(chain, old)
    is_same = inner is not None and inner.operation == operation
    return Step(operation, scalar.apply(operation, inner.term, term)) if inner and is_same else None


def steps_of(statement: Statement) -> list[Step] | None:
    """A step for each machine value that `statement` assigns, none of which depends on another."""
    if not isinstance(statement, Assign):
        return None
    pairs = [
        pair
        for var, value in zip(statement.variables, statement.values, strict=True)
        for pair in zip(scalar.parts(value), scalar.parts(var), strict=True)
    ]
    steps = [step for value, old in pairs if (step := _part_step(value, old))]
    alone = all(step.term.variables.isdisjoint(statement.variables) for step in steps)
    return steps if steps and len(steps) == len(pairs) and alone else None


def _part_step(value: Expr, old: Expr) -> Step | None:
    if isinstance(old, Var):
        return step_of(value, old)
    name = Var("part", old.dtype)
    return step_of(scalar.Rewriter(lambda node: name if node is old else node)(value), name)


def joint_combiner(steps: list[Step]) -> Combiner:
    return functools.reduce(Combiner.beside, (step.combiner for step in steps))


@dataclass(frozen=True)
class Scan:
    """At each position: `before`, which stores nothing; `running` takes in `terms`; and `after`."""

    axis: Axis
    before: Block
    combiner: Combiner
    terms: tuple[Expr, ...]
    running: tuple[Var, ...]
    after: Block


def as_scan(loop: Statement) -> Scan | None:
    """The parts of a scan whose types are machine types. `running` is set before it and lives on after it."""
    if not isinstance(loop, For) or loop.order is not Order.SCAN:
        return None
    for position, statement in enumerate(loop.body):
        if not isinstance(statement, Assign | Check):
            break
        if isinstance(statement, Assign) and not statement.reads.isdisjoint(statement.variables):
            if not (steps := steps_of(statement)) or len(steps) != len(statement.variables):
                break
            before, after = loop.body[:position], loop.body[position + 1 :]
            if not writes_of(before).isdisjoint(writes_of(after)):
                break
            terms = tuple(step.term for step in steps)
            return Scan(loop.axis, before, joint_combiner(steps), terms, statement.variables, after)
    return None


@dataclass(frozen=True)
class Update:
    """A store that merges `term` into the element that it overwrites."""

    store: Store
    combiner: Combiner
    term: Expr

    @property
    def merging(self) -> Store:
        """The store written over `term`, which the user's `old + a + b` or `old - a` is not."""
        old = Load(self.store.buffer, self.store.indices, self.store.guard)
        return replace(self.store, value=self.combiner([old], [self.term])[0])


@dataclass(frozen=True)
class Accumulation:
    """At each point of `axes`: `before`, which stores nothing, and then `updates`."""

    axes: tuple[Axis, ...]
    before: Block
    updates: tuple[Update, ...]


def as_accumulation(loop: Statement) -> Accumulation | None:
    return accumulation_in(loop) if isinstance(loop, For) and loop.order is Order.ACCUMULATION else None


def accumulation_in(loop: For) -> Accumulation | None:
    """The parts of a loop that has the form of an accumulation. It is one if it carries no variable."""
    axes, body = perfect_nest(loop)
    stores = [statement for statement in body if isinstance(statement, Store)]
    before = tuple(statement for statement in body if isinstance(statement, Assign | Check))
    steps = [step_of(store.value, Load(store.buffer, store.indices, store.guard)) for store in stores]
    updates = [
        Update(store, step.combiner, step.term) for store, step in zip(stores, steps, strict=True) if step
    ]
    if not updates or len(before) + len(updates) != len(body):
        return None
    # The other statements can go first if each of their variables has one value per point.
    assigned = [var for statement in before for var in statement.targets]
    uses = [expr for item in updates for expr in (*item.store.indices, item.store.guard, item.term)]
    written = {update.store.buffer for update in updates}
    is_uniform = len({(update.store.buffer, update.combiner) for update in updates}) == len(written)
    if (
        len(assigned) != len({*assigned})
        or not is_uniform
        or not written.isdisjoint(reads_of(before) | reads_in(*uses))
    ):
        return None
    return Accumulation(axes, before, tuple(updates))


def perfect_nest(loop: For) -> tuple[tuple[Axis, ...], Block]:
    """The axes of `loop` and of the rectangular loops and stages directly inside it, and their body."""
    axes: tuple[Axis, ...] = (loop.axis,)
    body = loop.body
    while len(body) == 1 and isinstance(inner := body[0], For | Stage):
        sizes = reads_in(*inner.expressions)
        if (isinstance(inner, Stage) and inner.reduction) or not sizes.isdisjoint(loop.writes):
            break
        axes, body = (*axes, *(inner.axes if isinstance(inner, Stage) else [inner.axis])), inner.body
    return axes, body
