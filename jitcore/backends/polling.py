"""Makes long loops of native code ask now and then whether to stop, so that Ctrl-C and alarms get through.

Each function counts its work down from a budget, and asks when that runs out. The hottest loops do not even
count: one that is short is added to the loop around it, and so is a tight one that walks along an array,
since it ends when the array does.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from jitcore.ir import index
from jitcore.ir.dtypes import INT64
from jitcore.ir.expr import Const, Expr, Index, Var, as_expr, loads_in
from jitcore.ir.loop import Launch
from jitcore.ir.statement import (
    Assign,
    Block,
    Callback,
    For,
    Place,
    Statement,
    Store,
    While,
    all_expressions,
    contains,
    map_blocks,
)

# In statements, which take from a fraction of a nanosecond to some tens of them. Asking takes about 40 ns.
BUDGET = 1 << 22
_TIGHT_LOOP = 64


@dataclass(frozen=True, eq=False)
class Poll(Statement):
    """Takes `work` off `budget`. If that runs out it is renewed, and the function may stop here."""

    budget: Var
    work: Expr

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return self.budget, self.work

    @property
    def targets(self) -> tuple[Place, ...]:
        return (self.budget,)


def with_polls(body: Block) -> Block:
    """The body of a host function or of a kernel."""
    budget = Var("budget", INT64)
    paced = _pace(body, lambda work: Poll(budget, as_expr(work)), in_loop=False)[0]
    return (Assign.one(budget, Const(INT64, BUDGET)), *paced) if contains(paced, Poll) else body


def _pace(block: Block, poll: Callable[[Index], Poll], in_loop: bool) -> tuple[Block, int]:
    """The block with polls, and the most work that it does without counting."""
    result: list[Statement] = []
    total = 0

    def branch(inner: Block) -> Block:
        nonlocal total
        paced, work = _pace(inner, poll, in_loop)
        total += work
        return paced

    for statement in block:
        total += BUDGET if isinstance(statement, Launch | Callback) else 1
        if not isinstance(statement, For | While):
            result.append(map_blocks(statement, branch))
            continue
        body, work = _pace(statement.body, poll, in_loop=True)
        work += 1
        if isinstance(statement, For) and (most := index.interval(statement.axis.extent)[1] * work) <= BUDGET:
            result.append(replace(statement, body=body))
            total += max(most, 0)
        elif isinstance(statement, For) and work <= _TIGHT_LOOP and _walks(statement):
            result += [poll(index.maximum(statement.axis.extent, 0) * work)] if in_loop else []
            result.append(replace(statement, body=body))
        else:
            result.append(replace(statement, body=(*body, poll(min(work, 2 * BUDGET)))))
    return tuple(result), total


def _walks(loop: For) -> bool:
    plain = [statement for statement in loop.body if not statement.blocks]
    offsets = [load.indices[0] for load in loads_in(all_expressions(plain))]
    offsets += [statement.indices[0] for statement in plain if isinstance(statement, Store)]
    return any((index.linear_in(offset, loop.axis.var) or (0,))[0] != 0 for offset in offsets)
