"""Estimates how many bytes a launch has to move: each element that it reads or writes, counted once."""

from __future__ import annotations

import collections
from collections.abc import Iterator

from jitcore.ir import index
from jitcore.ir.buffer import Buffer
from jitcore.ir.expr import Expr, Index, Var, as_expr, loads_in
from jitcore.ir.loop import Launch, Move
from jitcore.ir.scalar import substitution
from jitcore.ir.statement import Block, For, Statement, Store, While

# How many values each position around a statement takes, where that has a bound. A `While` has the key None.
_Extents = dict[Var | None, Index | None]


def traffic(launch: Launch, known: frozenset[Var]) -> Index:
    """An expression over what the host has at the launch, of which `known` is what it has on entry.

    It is exact for a kernel that sweeps whole arrays. For one that touches part of an array, such as a
    row in a loop, it is the number of accesses, up to the size of the array.
    """
    kernel = launch.kernel
    outside = substitution({**kernel.parameters, **dict(zip(kernel.scalars, launch.scalars, strict=True))})
    known = known.union(launch.tasks.variables, *(value.variables for value in launch.scalars))
    counts: dict[tuple[Buffer, bool], list[Index | None]] = collections.defaultdict(list)

    def visit(block: Block, extents: _Extents) -> None:
        for statement in block:
            for buffer, is_write, offset, width in _accesses(statement):
                # An offset that was loaded or assigned may differ in every iteration.
                is_plain = not offset.buffers and outside(offset).variables <= known | extents.keys()
                factors = [size for var, size in extents.items() if not is_plain or var in offset.variables]
                sizes = [size for size in factors if size is not None]
                count = index.product([outside(width), *sizes]) if len(sizes) == len(factors) else None
                counts[buffer, is_write].append(count)
            inside = dict(extents)
            if isinstance(statement, For):
                inside[statement.axis.var] = index.bound_over(outside(statement.axis.extent), known)
            elif isinstance(statement, While):
                inside[None] = None
            for inner in statement.blocks:
                visit(inner, inside)

    visit(kernel.body, {kernel.task: launch.tasks, kernel.worker: kernel.group_size})
    total: Index = 0
    for (buffer, _), found in counts.items():
        bounded = [count for count in found if count is not None]
        limits = [sum(bounded) if len(bounded) == len(found) else None, index.bound_over(buffer.size, known)]
        sizes = [limit for limit in limits if limit is not None]
        if sizes and buffer in kernel.buffers:
            total = total + index.minimum(sizes[0], sizes[-1]) * buffer.dtype.size
    return index.plain(index.maximum(total, 0))


def _accesses(statement: Statement) -> Iterator[tuple[Buffer, bool, Expr, Expr]]:
    """The buffer, whether it is written, the offset, and how many elements are moved at once."""
    for load in loads_in(statement.expressions):
        yield load.buffer, False, load.indices[0], as_expr(load.indices[0].lanes)
    if isinstance(statement, Store):
        yield statement.buffer, True, statement.indices[0], as_expr(statement.indices[0].lanes)
    elif isinstance(statement, Move):
        yield statement.source, False, statement.source_offset, statement.count
        yield statement.target, True, statement.target_offset, statement.count
