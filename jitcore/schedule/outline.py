"""Makes a kernel of a block of loops, and gives it the memory that the block allocates."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from jitcore.errors import InternalError
from jitcore.ir import index
from jitcore.ir.buffer import Buffer, Space
from jitcore.ir.expr import Expr, Index, Load, Var, as_expr
from jitcore.ir.loop import Kernel, Launch
from jitcore.ir.statement import (
    Allocate,
    Assign,
    Block,
    all_statements,
    map_statements,
    reads_of,
    relocate,
    shifted,
    writes_of,
)
from jitcore.lower.buffers import bounded_size, close_bound

# Scratch slices start on their own cache line, so that workers do not share one.
_SCRATCH_ALIGNMENT = 64


def outline(
    kernel: Kernel,
    tasks: Index,
    cells: Mapping[Var, Buffer],
    known: frozenset[Var],
    place: Callable[[int], Space | None],
    copies: Index,
    copy: Index,
) -> Block:
    """The host statements that launch `kernel`.

    A temporary of a constant number of bytes goes to the space that `place` names for that number. Any other
    becomes slice number `copy` of a host buffer with `copies` slices. The host knows the `known` variables.
    """
    body = kernel.body
    passed = reads_of(body) - writes_of(body) - {kernel.task, kernel.worker, *kernel.parameters}
    known = known | {var for var in passed if isinstance(var, Var) and var not in cells}
    moves: dict[Buffer, Callable[[tuple[Expr, ...]], Load]] = {}
    own: list[Allocate] = []
    scratch: list[Allocate] = []
    for buffer in dict.fromkeys(item.buffer for item in all_statements(body) if isinstance(item, Allocate)):
        if buffer.space is not Space.TEMPORARY:
            own.append(Allocate(buffer))
            continue
        size = close_bound(buffer, known)
        if size is None:
            size = bounded_size(buffer, known | {var for var in passed if isinstance(var, Var)})
        if size is None:
            raise InternalError(f"the size of {buffer} has no bound outside its kernel")
        space = place(size * buffer.dtype.size) if isinstance(size, int) else None
        if space is None:
            size = index.ceil_divide(size, _SCRATCH_ALIGNMENT) * _SCRATCH_ALIGNMENT
        home = Buffer.dense(
            buffer.name,
            buffer.dtype,
            [index.maximum(size, 1) if space else size * copies],
            space or Space.TEMPORARY,
        )
        (own if space else scratch).append(Allocate(home))
        moves[buffer] = shifted(home, [0 if space else copy * size])
    body = relocate(map_statements(body, lambda item: () if isinstance(item, Allocate) else (item,)), moves)
    used = reads_of(body) - writes_of(body)
    fetched = [Assign.one(var, Load(cell, [0])) for var, cell in cells.items() if var in used]
    kernel = replace(kernel, body=(*own, *fetched, *body))
    return (*scratch, Launch(kernel, as_expr(tasks), kernel.scalars))
