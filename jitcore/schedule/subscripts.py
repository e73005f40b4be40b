"""An index from data is checked, and wrapped round if it is negative. One unsigned comparison skips both."""

from __future__ import annotations

from dataclasses import replace

from jitcore.ir import index, scalar
from jitcore.ir.dtypes import INDEX, INT32, INT64, same_size
from jitcore.ir.expr import Expr, Var, is_apply, walk
from jitcore.ir.stage import Stage
from jitcore.ir.statement import (
    Assign,
    Block,
    Check,
    If,
    Statement,
    all_expressions,
    contains,
    map_blocks,
    map_expressions,
    reads_in,
)

# How many statements after a check are searched for the index's uses.
_WINDOW = 16


def shortcut_subscripts(block: Block) -> Block:
    if not contains(block, Check):
        return block
    result = [*map(_inside, block)]
    for position in reversed(range(len(result))):
        if isinstance(check := result[position], Check) and (tested := _tested(check)):
            end, inputs = position + 1, reads_in(*tested)
            while end < min(len(result), position + _WINDOW) and inputs.isdisjoint(result[end].writes):
                end += 1
            # A simple statement evaluates everything before it writes.
            end += end < len(result) and not result[end].blocks
            result[position:end] = _shortcut(check, *tested, tuple(result[position + 1 : end]))
    return tuple(result)


def _inside(statement: Statement) -> Statement:
    if not isinstance(statement, Stage) or not statement.reduction:
        return map_blocks(statement, shortcut_subscripts)
    *body, last = shortcut_subscripts((*statement.body, Assign((), statement.reduced_values)))
    return replace(
        statement, body=tuple(body), reduction=replace(statement.reduction, values=last.expressions)
    )


def _tested(check: Check) -> tuple[Expr, Expr] | None:
    """The index and the extent, if the check is that the one fits the other."""
    if not is_apply(check.condition, "and") or check.condition.lanes > 1:
        return None
    above, below = check.condition.operands
    if not is_apply(above, "less_equal") or not is_apply(below, "less"):
        return None
    value, extent = below.operands
    is_data = value.dtype in (INDEX, INT64) and (isinstance(value, Var) or value.buffers)
    is_range = is_data and above.operands == (-extent, value) and index.interval(extent)[0] >= 0
    return (value, extent) if is_range else None


def _shortcut(check: Check, value: Expr, extent: Expr, users: Block) -> Block:
    wrapped = scalar.select(value < 0, value + extent, value)
    if wrapped not in walk(all_expressions(users), lambda node: node.depth >= wrapped.depth):
        return (check, *users)
    (low, high), most = index.interval(value), index.interval(extent)[1]
    dtype = INT32 if low >= INT32.limits[0] and max(high, most) <= INT32.limits[1] else INT64
    place, limit, unsigned = Var("place", dtype), scalar.cast(extent, dtype), same_size(dtype, "u")
    original = scalar.replacement({scalar.cast(value, INDEX): scalar.cast(place, INDEX)})
    unusual = (
        Check((place >= -limit) & (place < 0), check.failure, tuple(map(original, check.details))),
        Assign.one(place, place + limit),
    )
    return (
        Assign.one(place, scalar.cast(value, dtype)),
        If(scalar.cast(place, unsigned) >= scalar.cast(limit, unsigned), unusual, is_rare=True),
        *map_expressions(
            users,
            scalar.replacement({scalar.cast(wrapped, t): scalar.cast(place, t) for t in (INT64, INDEX)}),
        ),
    )
