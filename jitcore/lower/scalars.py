"""Tidies scalar code: known values are propagated, and what nothing reads is dropped.

Afterwards an index that was computed in steps is one expression again, which dependence analysis needs.
"""

from __future__ import annotations

import collections

from jitcore.ir import scalar
from jitcore.ir.buffer import Buffer, Space
from jitcore.ir.dtypes import INDEX
from jitcore.ir.expr import TRUE, Const, Expr, Var, is_apply, variables_of
from jitcore.ir.stage import Stage, StageProgram
from jitcore.ir.statement import (
    Allocate,
    Assign,
    Block,
    Check,
    For,
    If,
    Place,
    Statement,
    Store,
    all_statements,
    allocation_sizes,
    map_statements,
    when,
)


def tidy_scalars(program: StageProgram) -> StageProgram:
    statements = list(all_statements(program.body))
    assignments = collections.Counter(place for item in statements for place in item.targets)
    # Buffers and bounds refer to symbols by name, so those have to stay.
    pinned = allocation_sizes(program.body)
    values: dict[Expr, Expr] = {}
    replace = scalar.Rewriter(lambda node: values.get(node, node))

    def propagate(block: Block) -> Block:
        result: list[Statement] = []
        for statement in block:
            statement = statement.map(replace, propagate)
            match statement:
                case Assign(variables=(var,), values=(value,)) if assignments[var] == 1 and var not in pinned:
                    stable = not value.buffers and all(assignments[item] <= 1 for item in value.variables)
                    if stable and var.dtype is not INDEX and _is_trivial(value):
                        values[var] = value
                case If():
                    result += when(statement.condition, statement.then, statement.otherwise)
                    continue
                case Check() if statement.condition is TRUE:
                    continue
            result.append(statement)
        return tuple(result)

    body = propagate(program.body)
    while (pruned := _prune(body, program)) is not None:
        body = pruned
    return StageProgram(program.signature, body)


def _is_trivial(value: Expr) -> bool:
    is_position = is_apply(value, "cast") and value.operands[0].dtype is INDEX
    compares_positions = value.operands and all(operand.dtype is INDEX for operand in value.operands)
    return isinstance(value, Const | Var) or is_position or bool(compares_positions) or not value.variables


def _prune(body: Block, program: StageProgram) -> Block | None:
    """`body` without the statements that nothing observes, or None if there are none."""
    needed: set[Place] = set(variables_of(size for view in program.signature.results for size in view.shape))
    changed = False

    def is_needed(place: Place) -> bool:
        return place in needed or (isinstance(place, Buffer) and place.space is not Space.TEMPORARY)

    def is_dead(statement: Statement) -> bool:
        if isinstance(statement, Assign | Store | Allocate):
            return not any(map(is_needed, statement.targets))
        empty = isinstance(statement, Stage | For | If) and not any(statement.blocks)
        return empty and not (
            isinstance(statement, Stage) and statement.reduction and needed & {*statement.reduction.results}
        )

    size = -1
    while size != len(needed):
        size = len(needed)
        for statement in reversed(list(all_statements(body))):
            if not is_dead(statement):
                needed.update(
                    statement.sources, *(expr.variables | expr.buffers for expr in statement.expressions)
                )
                needed.update(() if isinstance(statement, Assign | Store | Stage) else statement.targets)

    def keep(statement: Statement) -> Block:
        nonlocal changed
        changed |= is_dead(statement)
        return () if is_dead(statement) else (statement,)

    pruned = map_statements(body, keep)
    return pruned if changed else None
