"""Cuts a loop that one group would run for a long time into launches, between which the host can be
interrupted."""

from __future__ import annotations

from jitcore.ir import index
from jitcore.ir.dtypes import BOOL
from jitcore.ir.expr import TRUE, Var, as_expr
from jitcore.ir.index import Axis
from jitcore.ir.stage import Stage, work
from jitcore.ir.statement import (
    Assign,
    Block,
    For,
    Order,
    Statement,
    While,
    allocation_sizes,
    contains,
    substitute,
)

# The operations of one launch, which take a single item some milliseconds.
_LAUNCH_WORK = 1 << 20
_TEAM_GAIN = 8  # the least by which a group that shares out stages is faster


def in_launches(loop: Statement) -> tuple[Block, For | While] | None:
    """What goes first, and then a loop for the host. Its body may have long loops left, or nothing but
    them."""
    if not isinstance(loop, For | While) or (isinstance(loop, For) and loop.order is Order.SCAN):
        return None
    steps = (
        _LAUNCH_WORK
        * (_TEAM_GAIN if contains(loop.body, Stage) else 1)
        // (1 + sum(index.typical(work(item)) for item in loop.body))
    )
    if isinstance(loop, While):
        if steps <= 1:
            return (), loop
        going, count = Var("going", BOOL), Var("count", lower=0)
        bounded = While(loop.condition & (count < steps), (*loop.body, Assign.one(count, count + 1)))
        each = Assign.one(count, 0), bounded, Assign.one(going, loop.condition)
        return (Assign.one(going, TRUE),), While(going, each)
    extent = loop.axis.extent
    if index.interval(extent)[1] <= max(steps, 1):
        return None
    if steps <= 1:
        return (), loop
    total = Var("steps", lower=0)
    launch = Axis.over(index.ceil_divide(total, steps), "launch")
    part = Axis.over(index.minimum(steps, total - launch.var * steps), loop.axis.var.name)
    step, at = loop.axis.var, launch.var * steps + part.var
    # Substitution does not reach the shape of a buffer.
    is_named = step in allocation_sizes(loop.body)
    body = (Assign.one(step, at), *loop.body) if is_named else substitute(loop.body, {step: at})
    return (Assign.one(total, index.maximum(as_expr(extent), 0)),), For(launch, (For(part, body),))
