"""Lets one work-item take several adjacent points, and move their elements as one vector.

Arithmetic stays scalar, as it is in the hardware; wide accesses are what keeps memory busy.
"""

from __future__ import annotations

import collections
import functools
from dataclasses import dataclass

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer, Space
from jitcore.ir.expr import TRUE, Expr, Index, Load, Var, as_expr, loads_in
from jitcore.ir.loop import Move
from jitcore.ir.stage import Stage
from jitcore.ir.statement import Allocate, Assign, Block, Store, relocate, repeat, substitute, writes_of

VECTOR_BYTES = 16


@dataclass(frozen=True)
class _Stream:
    """Accesses that step through `buffer` with the last axis of a stage."""

    buffer: Buffer
    offset: Expr
    is_read: bool
    is_written: bool


def _streams(block: Block, position: Var) -> list[_Stream]:
    if not all(isinstance(item, Assign | Store) for item in block):
        return []
    assigned = writes_of(block)
    found: dict[tuple[Buffer, Expr], list[Load | Store]] = collections.defaultdict(list)
    for item in block:
        accesses: list[Load | Store] = [
            *loads_in(item.expressions),
            *([item] if isinstance(item, Store) else []),
        ]
        for access in accesses:
            found[access.buffer, access.indices[0]].append(access)
    offsets = collections.Counter(buffer for buffer, _ in found)
    streams = []
    for (buffer, offset), uses in found.items():
        parts = index.linear_in(offset, position)
        steady = (
            parts is not None
            and parts[0] == 1
            and not offset.buffers
            and offset.variables.isdisjoint(assigned)
        )
        is_alone = buffer not in assigned or offsets[buffer] == 1
        if (
            steady
            and is_alone
            and buffer.space is not Space.PRIVATE
            and all(use.guard is TRUE for use in uses)
        ):
            streams.append(_Stream(buffer, offset, isinstance(uses[0], Load), buffer in assigned))
    return streams


def _is_aligned(stream: _Stream, position: Var, width: int) -> bool:
    return index.known_multiple(stream.offset - position) % width == 0


def vector_width(stage: Stage, private: frozenset[Buffer] = frozenset()) -> int:
    """How many points along the last axis one item should take. `private` buffers will be in registers."""
    position, extent = stage.axes[-1]
    terms = Assign(tuple(Var("term", value.dtype) for value in stage.reduced_values), stage.reduced_values)
    streams = [item for item in _streams((*stage.body, terms), position) if item.buffer not in private]
    width = min(
        VECTOR_BYTES // max([stream.buffer.dtype.size for stream in streams], default=VECTOR_BYTES), 8
    )
    while width > max(index.typical(extent), 1):
        width //= 2
    # Unaligned vectors are split up again, into accesses that coalesce worse than scalar ones.
    aligned = sum(_is_aligned(stream, position, width) for stream in streams)
    return width if 2 * aligned > len(streams) else 1


def vector_step(body: Block, position: Var, start: Index, width: int, count: Index, lane: Var) -> Block:
    """`body` for the `width` positions from `start`, a multiple of it. `count` is the parameter for `width`.

    `body` may use `lane` for the distance from `start`.
    """
    at_start = scalar.substitution({position: start})
    before, after = list[Allocate | Move](), list[Move]()
    staged: dict[tuple[Buffer, Expr], Buffer] = {}
    for stream in _streams(body, position) if width > 1 else ():
        buffer, offset, zero = stream.buffer, at_start(stream.offset), as_expr(0)
        staged[buffer, stream.offset] = lanes = Buffer.dense(
            f"{buffer.name}_lanes", buffer.dtype, [count], Space.PRIVATE
        )
        aligned = _is_aligned(stream, position, width)
        before += [
            Allocate(lanes),
            *[Move(lanes, zero, buffer, offset, as_expr(count), aligned)] * stream.is_read,
        ]
        after += [Move(buffer, offset, lanes, zero, as_expr(count), aligned)] * stream.is_written

    def place(buffer: Buffer, indices: tuple[Expr, ...]) -> Load:
        lanes = staged.get((buffer, indices[0]))
        return Load(buffer, indices) if lanes is None else Load(lanes, [lane])

    moved = relocate(body, {buffer: functools.partial(place, buffer) for buffer, _ in staged})
    loop = repeat(
        count if width > 1 else 1,
        lambda k: substitute(moved, {position: start + k, lane: k}),
        "lane",
        unroll=True,
    )
    return (*before, *loop, *after)
