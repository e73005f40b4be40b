"""Turns scalar code back into expressions, which is the form that patterns are recognised in.

A small branch that only assigns becomes a selection, and a value is moved to the one statement that uses it.
"""

from __future__ import annotations

import bisect
import collections
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace

from jitcore.ir import index, scalar
from jitcore.ir.dtypes import INDEX, INT64
from jitcore.ir.expr import Expr, Var
from jitcore.ir.stage import Stage
from jitcore.ir.statement import (
    Assign,
    Block,
    Check,
    If,
    Place,
    Statement,
    Store,
    all_expressions,
    all_statements,
    substitute,
)

# Operations that cost about as much as a mispredicted branch.
_BRANCH_COST = 24
# Expressions stop growing here, so that a long chain of statements takes linear time.
_MAX_DEPTH = 24


def outcome(block: Iterable[Statement]) -> dict[Var, Expr] | None:
    """What a block of assignments leaves in each variable, over the values that they had before it."""
    values: dict[Var, Expr] = {}
    for statement in block:
        if not isinstance(statement, Assign):
            return None
        values.update(
            zip(statement.variables, [*map(scalar.substitution(values), statement.values)], strict=True)
        )
    return values


def forward_values(statement: Statement, outer: Set[Place]) -> Statement:
    """`statement` with its own blocks tidied. `outer` has the variables that are defined before it."""
    if isinstance(statement, Stage):
        body, values = forward_block(statement.body, outer, statement.reduced_values)
        reduction = statement.reduction and replace(statement.reduction, values=values)
        return replace(statement, body=body, reduction=reduction)
    if isinstance(statement, If):
        then, otherwise = (forward_block(block, outer)[0] for block in statement.blocks)
        return _as_selection(If(statement.condition, then, otherwise), outer)
    return replace(statement, body=forward_block(statement.body, outer)[0])  # type: ignore[attr-defined,call-arg]


def without_branch(branch: If, outer: Set[Place]) -> Block:
    """Like `forward_values`, but the checks of a branch that could be a selection go ahead of it."""
    checks: list[Statement] = []
    for arm, is_taken in zip(branch.blocks, (branch.condition, ~branch.condition), strict=True):
        for position, check in enumerate(arm if len(arm) <= _BRANCH_COST else ()):
            if isinstance(check, Check) and (values := outcome(_unchecked(arm[:position]))) is not None:
                known, careful = scalar.substitution(values), scalar.guarded(is_taken)
                condition, *details = (careful(known(expr)) for expr in check.expressions)
                checks.append(Check(~is_taken | condition, check.failure, tuple(details)))
    if checks and not scalar.may_trap(all_expressions(checks)):
        chosen = forward_values(
            If(branch.condition, _unchecked(branch.then), _unchecked(branch.otherwise)), outer
        )
        if isinstance(chosen, Assign) and len(checks) == sum(
            isinstance(item, Check) for item in all_statements([branch])
        ):
            return (*checks, chosen)
    return (forward_values(branch, outer),)


def _unchecked(block: Block) -> Block:
    return tuple(statement for statement in block if not isinstance(statement, Check))


def _as_selection(branch: If, outer: Set[Place]) -> Statement:
    if sum(map(len, branch.blocks)) > _BRANCH_COST:
        return branch
    then, otherwise = map(outcome, branch.blocks)
    if then is None or otherwise is None:
        return branch
    changed = sorted((var for var in {*then, *otherwise} if var in outer), key=lambda var: var.serial)
    roots = [arm[var] for arm in (then, otherwise) for var in changed if var in arm]
    if (
        scalar.may_trap(roots)
        or scalar.cost(roots) > _BRANCH_COST
        or any(var.dtype is INDEX for var in changed)
    ):
        return branch
    taken, skipped = scalar.guarded(branch.condition), scalar.guarded(~branch.condition)
    values = (
        scalar.select(branch.condition, taken(then.get(var, var)), skipped(otherwise.get(var, var)))
        for var in changed
    )
    return Assign(tuple(changed), tuple(values))


def _single_assignments(block: Block) -> Iterator[Statement]:
    """Splits the assignments whose parts share neither a variable nor any work."""
    for statement in block:
        if isinstance(statement, Assign) and len(statement.variables) != 1:
            pairs = list(zip(statement.variables, statement.values, strict=True))
            is_plain = sum(not isinstance(value, Var) and value.depth > 2 for value in statement.values) < 2
            if is_plain and all(value.variables & statement.writes <= {var} for var, value in pairs):
                yield from (Assign.one(var, value) for var, value in pairs)
                continue
        yield statement


def _without_sure_checks(block: Block) -> Block:
    """A selection shows the range of a number that came out of a branch, as in `0 if a == b else 1`."""
    if not any(isinstance(statement, Check) for statement in block):
        return block
    ranged: dict[Var, Expr] = {}
    kept: list[Statement] = []
    for statement in block:
        narrowed = scalar.substitution(
            {var: ranged[var] for var in statement.reads if isinstance(var, Var) and var in ranged}
        )
        if isinstance(statement, Check) and index.proves(narrowed(statement.condition)):
            continue
        kept.append(statement)
        for var in ranged.keys() & statement.writes:
            del ranged[var]
        if isinstance(statement, Assign):
            for var, value in zip(statement.variables, statement.values, strict=True):
                if var.dtype in (INDEX, INT64) and var.upper in (None, INT64.limits[1]):
                    low, high = index.interval(narrowed(value))
                    if high - low < 1 << 32:
                        ranged[var] = scalar.cast(Var(var.name, INDEX, low, high), var.dtype)
    return tuple(kept)


def _coalesced(block: Block, outer: Set[Place]) -> Block:
    """`new = f(old); ...; old = new` becomes `old = f(old)`, where nothing in between needs the old value."""
    copies = [
        (position, item.variables[0], new)
        for position, item in enumerate(block)
        if isinstance(item, Assign) and len(item.variables) == 1 and item.variables[0] in outer
        if isinstance(new := item.values[0], Var) and new not in outer and new.dtype is not INDEX
    ]
    if not copies:
        return block
    readers, writers = _positions(block)
    names: dict[Var, Var] = {}
    for position, old, new in copies:
        born, *again = writers[new] or [position]
        is_free = writers[old] == [position] and not _between(readers[old], born, position)
        if born < position and not again and is_free and isinstance(block[born], Assign):
            names.setdefault(new, old)
    return tuple(
        replace(item, variables=tuple(names.get(var, var) for var in item.variables))
        if isinstance(item, Assign)
        else item
        for item in substitute(block, {**names})
    )


def _positions(block: Sequence[Statement]) -> tuple[dict[Place, list[int]], dict[Place, list[int]]]:
    """Where each place is read, and where it is written."""
    readers: dict[Place, list[int]] = collections.defaultdict(list)
    writers: dict[Place, list[int]] = collections.defaultdict(list)
    for position, statement in enumerate(block):
        for place in statement.reads:
            readers[place].append(position)
        for place in statement.writes:
            writers[place].append(position)
    return readers, writers


def _between(positions: list[int], first: int, last: int) -> list[int]:
    return positions[bisect.bisect_right(positions, first) : bisect.bisect_right(positions, last)]


def forward_block(
    block: Block, outer: Set[Place], results: Sequence[Expr] = ()
) -> tuple[Block, tuple[Expr, ...]]:
    """The block, and the `results` that are evaluated after it."""
    statements = _coalesced(
        (*_single_assignments(_without_sure_checks(block)), Assign((), tuple(results))), outer
    )
    readers, writers = _positions(statements)

    def users(position: int, var: Var, value: Expr) -> list[int] | None:
        """The statements that could evaluate `value` themselves, if no other needs it."""
        later = bisect.bisect_right(writers[var], position)
        end = writers[var][later] if later < len(writers[var]) else len(statements)
        is_replaced = end < len(statements) and isinstance(statements[end], Assign)
        if not is_replaced and (end < len(statements) or var in outer):
            return None
        found = _between(readers[var], position, end)
        if value.operands and (len(found) > 1 or (found and value.depth > _MAX_DEPTH)):
            return None
        for user in found:
            statement = statements[user]
            inner = any(var in item.reads for inner in statement.blocks for item in inner)
            if inner or not isinstance(statement, Assign | Store | Check | If):
                return None
        inputs = Assign.one(var, value).reads
        stable = not found or not any(_between(writers[place], position, found[-1] - 1) for place in inputs)
        return found if stable else None

    pending: dict[int, dict[Var, Expr]] = collections.defaultdict(dict)
    kept: list[Statement] = []
    for position, statement in enumerate(statements):
        if position in pending:
            statement = statement.map(scalar.substitution(pending.pop(position)), tuple)
        match statement:
            # Sizes and bounds refer to index variables by name, so those stay.
            case Assign(variables=(var,), values=(value,)) if var.dtype is not INDEX:
                if value is var:
                    continue
                if (found := users(position, var, value)) is not None:
                    for user in found:
                        pending[user][var] = value
                    continue
        kept.append(statement)
    return tuple(kept[:-1]), kept[-1].expressions
