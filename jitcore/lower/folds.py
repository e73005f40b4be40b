"""The state that a loop carries, as reductions: sums and the like, flags, last values and the best yet."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, replace

from jitcore.ir import index, scalar
from jitcore.ir.combiner import Combiner
from jitcore.ir.dtypes import INDEX, INT32, INT64
from jitcore.ir.expr import FALSE, TRUE, Apply, Expr, Load, Var, is_apply, loads_in, walk
from jitcore.ir.index import Axis
from jitcore.ir.stage import Reduction
from jitcore.ir.statement import Assign, Block, For, Place, Statement, writes_of
from jitcore.lower.dependence import is_inside
from jitcore.lower.recurrences import Step, joint_combiner, steps_of

# Keeping track of positions makes each step dearer, which only vectors and threads pay back.
_FEWEST_CANDIDATES = 64


@dataclass(frozen=True)
class _Fold:
    """`finish` gives the variables' values after the loop, from the merged `terms` and their old values."""

    combiner: Combiner
    terms: tuple[Expr, ...]
    finish: Callable[[Sequence[Expr]], dict[Var, Expr]]


def as_folds(loop: For, carried: Set[Place]) -> tuple[Block, Reduction, Assign] | None:
    """The body without its state, what it reduces instead, and what sets the state afterwards."""
    if (divided := _divided(loop.body, carried)) is None:
        return None
    body, state = divided
    folds: list[_Fold] = []
    choices: dict[Expr, dict[Var, Expr]] = {}
    for var, value in state.items():
        is_watched = any(var in other.variables for name, other in state.items() if name is not var)
        steps = None if is_watched else steps_of(Assign.one(var, _without_indices(value)))
        if steps and all(step.term.variables.isdisjoint(carried) for step in steps):
            folds.append(_stepping(var, steps))
            continue
        condition, new = _choice(scalar.Rewriter(_as_conjunction)(value), var)
        if new is None or var.dtype.is_compound:
            return None
        condition, new = _unguarded(condition, new)
        if not new.variables.isdisjoint(carried):
            return None
        choices.setdefault(condition, {})[var] = new
    for condition, values in choices.items():
        if (fold := _choosing(condition, values, replace(loop, body=body), carried)) is None:
            return None
        folds.append(fold)
    if not folds:
        return None
    totals = [[Var("total", term.dtype) for term in fold.terms] for fold in folds]
    final = {
        var: new for fold, own in zip(folds, totals, strict=True) for var, new in fold.finish(own).items()
    }
    reduction = Reduction(
        functools.reduce(Combiner.beside, (fold.combiner for fold in folds)),
        tuple(term for fold in folds for term in fold.terms),
        tuple(var for own in totals for var in own),
    )
    return body, reduction, Assign(tuple(final), tuple(final.values()))


def _divided(block: Block, carried: Set[Place]) -> tuple[Block, dict[Var, Expr]] | None:
    """The statements that need no state, and the new state as it could be worked out after them."""
    body: list[Statement] = []
    values: dict[Expr, Expr] = {}
    for position, statement in enumerate(block):
        if all(place not in carried and place not in values for place in statement.reads | statement.writes):
            body.append(statement)
            continue
        if not isinstance(statement, Assign):
            return None
        later = writes_of(block[position + 1 :]) - carried - values.keys()
        fleeting = [
            node
            for node in walk(statement.values)
            if (node.buffer if isinstance(node, Load) else node) in later
        ]
        if any(var in carried or var in values for node in fleeting for var in node.variables):
            return None
        names: dict[Expr, Expr] = {node: Var("term", node.dtype) for node in fleeting}
        body += (Assign.one(name, node) for node, name in names.items() if isinstance(name, Var))
        meaning = scalar.replacement({**names, **values})
        values.update(zip(statement.variables, [*map(meaning, statement.values)], strict=True))
    return tuple(body), {
        var: new for var, new in values.items() if isinstance(var, Var) and var in carried and new is not var
    }


def _without_indices(value: Expr) -> Expr:
    """Python's `max` and `min` of ints are taken on indices."""
    inner = value.operands[0] if is_apply(value, "cast") and value.dtype is INT64 else value
    if inner.dtype is INDEX and is_apply(inner, "minimum", "maximum"):
        assert isinstance(inner, Apply)
        return scalar.apply(inner.operation, *(scalar.cast(item, INT64) for item in inner.operands))
    return value


def _stepping(var: Var, steps: list[Step]) -> _Fold:
    combiner = joint_combiner(steps)
    return _Fold(
        combiner,
        tuple(step.term for step in steps),
        lambda totals: {var: scalar.assemble(var.dtype, combiner(scalar.parts(var), totals))},
    )


def _as_conjunction(node: Expr) -> Expr:
    is_one = is_apply(node, "select") and node.operands[2] is FALSE
    return node.operands[0] & node.operands[1] if is_one else node


def _unguarded(condition: Expr, new: Expr) -> tuple[Expr, Expr]:
    """A branch that became a selection left its condition, and so the state, in loads that do not need it."""
    given = {*_conjuncts(condition)}
    loads = (load for load in loads_in([condition, new]) if {*_conjuncts(load.guard)} <= given)
    freed = scalar.replacement({load: Load(load.buffer, load.indices) for load in loads if is_inside(load)})
    return freed(condition), freed(new)


def _choice(value: Expr, old: Var) -> tuple[Expr, Expr | None]:
    """`value` as `select(condition, new, old)`."""
    if value is old:
        return FALSE, None
    if not is_apply(value, "select") or all(old not in arm.variables for arm in value.operands[1:]):
        return TRUE, value
    condition, *arms = value.operands
    (if_true, first), (if_false, second) = (_choice(arm, old) for arm in arms)
    changes = (condition & if_true) | (~condition & if_false)
    if first is None or second is None:
        return changes, second if first is None else first
    return changes, scalar.select(condition, first, second)


def _conjuncts(condition: Expr) -> Iterator[Expr]:
    if is_apply(condition, "and"):
        for operand in condition.operands:
            yield from _conjuncts(operand)
    else:
        yield condition


def _choosing(condition: Expr, values: dict[Var, Expr], loop: For, carried: Set[Place]) -> _Fold | None:
    """Variables that take `values` whenever `condition` holds, in a `loop` without its state."""
    tests = [item for item in _conjuncts(condition) if not item.variables.isdisjoint(carried)]
    is_steady = all(not new.buffers and new.variables.isdisjoint(loop.writes) for new in values.values())
    if not tests and is_steady:
        return _Fold(
            Step("or", condition).combiner,
            (condition,),
            lambda totals: {var: scalar.select(totals[0], new, var) for var, new in values.items()},
        )
    if index.typical(loop.axis.extent) < _FEWEST_CANDIDATES or len(tests) > 1:
        return None
    if not tests:
        return _best(loop.axis, condition, values, None)
    (test,) = tests
    for var, key in values.items():
        if is_apply(test, "less", "less_equal") and {*test.operands} == {var, key}:
            valid = scalar.all_of(item for item in _conjuncts(condition) if item is not test)
            return _best(loop.axis, valid & ~scalar.is_nan(key), values, (var, test))
    return None


def _best(axis: Axis, valid: Expr, values: dict[Var, Expr], contest: tuple[Var, Expr] | None) -> _Fold:
    """The values at the position that wins: by the test on one of them, or else the last.

    Ties go to the first position under a strict test and otherwise to the last, as they do in the loop.
    """
    counter = INT32 if index.interval(axis.extent)[1] < INT32.limits[1] else INT64
    keeps_first = contest is not None and is_apply(contest[1], "less")
    nowhere = scalar.constant(counter, counter.limits[1] if keeps_first else -1)
    identity = {var: scalar.constant(var.dtype, 0) for var in values}
    terms = dict(values)
    if contest:
        holder, test = contest
        ends = (-math.inf, math.inf) if holder.dtype.is_float else holder.dtype.limits
        rises = test.operands[0] is holder
        identity[holder] = scalar.constant(holder.dtype, ends[not rises])
        terms[holder] = scalar.select(valid, values[holder], identity[holder])

    def merge(left: Sequence[Expr], right: Sequence[Expr]) -> list[Expr]:
        wins = right[-1] < left[-1] if keeps_first else right[-1] > left[-1]
        if contest:
            old, new = (side[list(values).index(holder)] for side in (left, right))
            wins = (new > old if rises else new < old) | (scalar.equal(new, old) & wins)
        return [scalar.select(wins, *pair) for pair in zip(right, left, strict=True)]

    def finish(totals: Sequence[Expr]) -> dict[Var, Expr]:
        found, wins = dict(zip(values, totals, strict=False)), scalar.not_equal(totals[-1], nowhere)
        if contest:
            wins &= scalar.replacement({values[holder]: found[holder]})(test)
        return {var: scalar.select(wins, new, var) for var, new in found.items()}

    position = scalar.select(valid, scalar.cast(axis.var, counter), nowhere)
    return _Fold(Combiner.of([*identity.values(), nowhere], merge), (*terms.values(), position), finish)
