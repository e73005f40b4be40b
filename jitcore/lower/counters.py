"""Frees the Python ints that only count from their overflow checks, which would pin every step in order.

A count starts far from the limits of 64 bits and moves in small steps, so it would take 2**57 of them to get
there: years, on any processor.
"""

from __future__ import annotations

import collections
from collections.abc import Set

from jitcore.ir import index, scalar
from jitcore.ir.dtypes import INDEX, INT64
from jitcore.ir.expr import TRUE, Affine, Expr, Var, is_apply
from jitcore.ir.stage import StageProgram
from jitcore.ir.statement import (
    Assign,
    Block,
    Check,
    For,
    Statement,
    While,
    all_statements,
    contains,
    map_expressions,
    map_statements,
)
from jitcore.lower.scalars import tidy_scalars


def free_counters(program: StageProgram) -> StageProgram:
    if not contains(program.body, For, While) or not contains(program.body, Check):
        return program
    symbols = sorted((var for var in _counts(program) if var.dtype is INDEX), key=lambda var: var.serial)
    if not symbols:
        return program
    certain = {index.is_in_count_range(var) for var in symbols}
    # An index has to keep its name, so what is only counted with goes on in a plain integer.
    held = {var: Var(var.name, INT64) for var in symbols}

    def counted(node: Expr) -> Expr:
        if is_apply(node, "cast") and node.dtype is INT64 and node.operands[0].dtype is INDEX:
            for term, coefficient in index.split(node.operands[0])[0].items():
                if isinstance(term, Var) and term in held and coefficient == 1:
                    return held[term] + scalar.cast(node.operands[0] - term, INT64)
        return TRUE if node in certain else node

    def rule(statement: Statement) -> Block:
        if not isinstance(statement, Assign) or statement.writes.isdisjoint(held):
            return (statement,)
        pairs = zip(statement.variables, statement.values, strict=True)
        copies = {held[var]: scalar.cast(value, INT64) for var, value in pairs if var in held}
        return Assign(tuple(copies), tuple(copies.values())), statement

    body = map_statements(program.body, rule)
    body = map_expressions(body, scalar.Rewriter(counted, lambda node: not node.variables.isdisjoint(held)))
    return tidy_scalars(StageProgram(program.signature, body))


def _counts(program: StageProgram) -> set[Var]:
    """The wide variables whose every value is near zero, or a small step from a count."""
    values: dict[Var, list[Expr]] = collections.defaultdict(list)
    others: set[object] = set(program.signature.variables)
    for statement in all_statements(program.body):
        if isinstance(statement, Assign):
            for var, value in zip(statement.variables, statement.values, strict=True):
                values[var].append(value)
        else:
            others.update(statement.targets)
    counts = {
        var for var in values if var.dtype in (INDEX, INT64) and var not in others and not _is_near(var)
    }
    users: dict[Var, set[Var]] = collections.defaultdict(set)
    for var in counts:
        for source in (source for value in values[var] for source in value.variables):
            users[source].add(var)
    waiting = set(counts)
    while waiting:
        if (var := waiting.pop()) in counts and not all(_is_count(value, counts) for value in values[var]):
            counts.remove(var)
            waiting |= users[var]
    return counts


def _is_near(value: Expr) -> bool:
    return max(map(abs, index.interval(value))) <= index.COUNT_RANGE // 2


def _is_count(value: Expr, counts: Set[Var]) -> bool:
    while is_apply(value, "cast") and value.operands[0].dtype in (INDEX, INT64):
        value = value.operands[0]
    if value in counts or _is_near(value):
        return True
    if isinstance(value, Affine):
        return any(term in counts and index.is_small_step(value - term) for term in value.operands)
    return is_apply(value, "select") and all(_is_count(arm, counts) for arm in value.operands[1:])
