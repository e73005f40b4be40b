"""Plans memory: temporaries whose size has a bound on entry share slots of one workspace.

Nothing is then allocated inside loops, and a chain of stages needs only as much memory as is alive at once.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, field, replace

from jitcore.ir import index
from jitcore.ir.buffer import Buffer, Space, memory_order
from jitcore.ir.expr import Index, Load, Var, variables_of
from jitcore.ir.loop import LoopProgram, Slot, buffers_in
from jitcore.ir.statement import Allocate, Block, For, Statement, all_statements, map_statements, relocate

# A bound may overstate a size by this many elements; with more to spare, memory is allocated as needed.
_WASTE = 1 << 22
# A workspace of up to this many bytes is laid out for speed rather than for size.
_ROOMY = 24 << 20


def bounded_size(buffer: Buffer, known: frozenset[Var]) -> Index | None:
    """The most elements that `buffer` can have, in terms of the `known` variables."""
    bound = index.bound_over(buffer.size, known)
    return None if bound is None else index.plain(index.maximum(bound, 0))


def close_bound(buffer: Buffer, known: frozenset[Var]) -> Index | None:
    """`bounded_size`, if it is near enough to the truth to set that much memory aside in advance."""
    bound = bounded_size(buffer, known)
    return None if bound is None or index.typical(bound) > 4 * index.typical(buffer.size) + _WASTE else bound


def with_steady_shapes(loop: For, known: frozenset[Var]) -> For:
    """The loop with room for the largest iteration along each axis of what it allocates.

    Substitution does not reach into a buffer, so a loop whose position is to be replaced needs this first.
    """
    known = known | {place for place in loop.reads - loop.writes if isinstance(place, Var)}
    roomy: dict[Buffer, Buffer] = {}
    for item in all_statements(loop.body) if Allocate in loop.kinds else ():
        if isinstance(item, Allocate) and not variables_of(item.buffer.shape).isdisjoint(loop.writes):
            old = item.buffer
            bounds = [index.bound_over(extent, known) for extent in old.shape]
            shape = [index.maximum(bound, 0) for bound in bounds if bound is not None]
            if len(shape) == len(bounds):
                roomy[old] = Buffer.dense(old.name, old.dtype, shape, order=memory_order(old.strides))

    def allocation(item: Statement) -> Block:
        if isinstance(item, Allocate) and item.buffer in roomy:
            return (replace(item, buffer=roomy[item.buffer]),)
        return (item,)

    moves = {old: functools.partial(Load, new) for old, new in roomy.items()}
    return replace(loop, body=map_statements(relocate(loop.body, moves), allocation)) if roomy else loop


@dataclass
class _Slot:
    size: Index
    busy_until: int
    buffers: list[Buffer] = field(default_factory=list)


def plan_buffers(program: LoopProgram) -> LoopProgram:
    lives = _lifetimes(program.body)
    resized = {
        item.buffer for item in all_statements(program.body) if isinstance(item, Allocate) and item.resize
    }
    slots: list[_Slot] = []
    for buffer, (start, end) in sorted(lives.items(), key=lambda item: item[1][0]):
        count = close_bound(buffer, program.signature.variables)
        if buffer.space is not Space.TEMPORARY or buffer in resized or count is None:
            continue
        size = index.plain(count * buffer.dtype.size)
        free = [slot for slot in slots if slot.busy_until < start]
        # Threads split a buffer by its size, so in a slot of another size they would trade cache lines.
        if isinstance(size, int) and size + sum(index.typical(slot.size) for slot in slots) <= _ROOMY:
            free = [slot for slot in free if abs(index.typical(slot.size) - size) * 16 <= size]
        if not free:
            slots.append(_Slot(size, end))
        slot = min(free or slots[-1:], key=lambda slot: abs(index.typical(slot.size) - index.typical(size)))
        slot.size, slot.busy_until = index.plain(index.maximum(slot.size, size)), end
        slot.buffers.append(buffer)
    planned = {buffer for slot in slots for buffer in slot.buffers}
    body = map_statements(
        program.body, lambda item: () if isinstance(item, Allocate) and item.buffer in planned else (item,)
    )
    return LoopProgram(program.signature, body, tuple(Slot(slot.size, tuple(slot.buffers)) for slot in slots))


def _lifetimes(body: Block) -> dict[Buffer, tuple[int, int]]:
    """The first and last step at which each allocated buffer matters. A use in a loop lasts as long as it."""
    lives: dict[Buffer, tuple[int, int]] = {}
    allocated: set[Buffer] = set()
    step = 0

    def touch(statement: Statement, first: int, candidates: set[Buffer]) -> None:
        for buffer in buffers_in([statement]):
            if buffer in candidates:
                lives[buffer] = min(lives.get(buffer, (first,))[0], first), step

    def visit(block: Block) -> None:
        nonlocal step
        for statement in block:
            step += 1
            if isinstance(statement, Allocate):
                allocated.add(statement.buffer)
                continue
            first, outer = step, set(allocated) if statement.blocks else allocated
            for inner in statement.blocks:
                visit(inner)
            touch(statement, first, outer)

    visit(body)
    return lives
