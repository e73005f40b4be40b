"""Lets one work-item take several adjacent points, and move their elements as vectors.

Arithmetic stays scalar, as it is in the hardware; wide accesses are what keeps memory busy.
"""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer, Space
from jitcore.ir.expr import TRUE, Expr, Index, Load, Var, as_expr, loads_in
from jitcore.ir.loop import Move
from jitcore.ir.stage import Stage
from jitcore.ir.statement import Allocate, Assign, Block, Store, relocate, repeat, substitute, writes_of

VECTOR_BYTES = 16
_MAX_WIDTH, _MAX_RECORD = 8, 16


def store_vector(buffer: Buffer, offset: Index, values: Sequence[Expr]) -> Block:
    """Stores adjacent elements at once. `offset` is a multiple of their number."""
    if len(values) == 1:
        return (Store.at(buffer, [offset], values[0]),)
    lanes = Buffer.dense("lanes", buffer.dtype, [len(values)], Space.PRIVATE)
    stores = (Store.at(lanes, [lane], value) for lane, value in enumerate(values))
    return (
        Allocate(lanes),
        *stores,
        Move(buffer, as_expr(offset), lanes, as_expr(0), as_expr(len(values)), True),
    )


@dataclass(frozen=True)
class Stream:
    """Accesses that step through `buffer` with the last axis of a stage, by a record of `fields` elements:
    one, or the parts of a complex number, the colours of a pixel, or a short row."""

    buffer: Buffer
    offset: Expr
    fields: int
    is_read: bool
    is_written: bool

    def alignment(self, position: Var) -> int:
        return index.known_multiple(self.offset - self.fields * position)


def streams_of(block: Block, position: Var) -> list[Stream]:
    if not all(type(item) in (Assign, Store) for item in block):
        return []
    assigned = writes_of(block)
    found: dict[tuple[Buffer, Expr, int], dict[int, list[Load | Store]]] = collections.defaultdict(dict)
    for item in block:
        accesses: list[Load | Store] = [
            *loads_in(item.expressions),
            *([item] if isinstance(item, Store) else []),
        ]
        for access in accesses:
            (offset,) = access.indices
            slope = (index.linear_in(offset, position) or (0,))[0]
            steady = not offset.buffers and offset.variables.isdisjoint(assigned)
            fields = slope if steady and isinstance(slope, int) and 0 < slope <= _MAX_RECORD else 0
            field = index.split(offset)[1] % max(fields, 1)
            found[access.buffer, offset - field, fields].setdefault(field, []).append(access)
    records = collections.Counter(buffer for buffer, _, _ in found)
    streams = []
    for (buffer, offset, fields), uses in found.items():
        is_written, is_plain = (
            buffer in assigned,
            all(use.guard is TRUE for each in uses.values() for use in each),
        )
        # A whole record is moved, so it has to lie inside the buffer, and to be this point's own to write.
        is_whole = (
            len(uses) == fields and records[buffer] == 1 if is_written else {0, fields - 1} <= uses.keys()
        )
        if is_whole and is_plain and buffer.space is not Space.PRIVATE:
            is_read = any(isinstance(each[0], Load) for each in uses.values())
            streams.append(Stream(buffer, offset, fields, is_read, is_written))
    return streams


def vector_width(stage: Stage, private: frozenset[Buffer] = frozenset()) -> int:
    """How many points along the last axis one item should take. `private` buffers will be in registers."""
    position, extent = stage.axes[-1]
    terms = Assign(tuple(Var("term", value.dtype) for value in stage.reduced_values), stage.reduced_values)
    streams = [item for item in streams_of((*stage.body, terms), position) if item.buffer not in private]
    widths = (
        VECTOR_BYTES // math.gcd(VECTOR_BYTES, item.fields * item.buffer.dtype.size) for item in streams
    )
    width = min(max(min(widths, default=1), 2), _MAX_WIDTH)
    while width > max(index.typical(extent), 1):
        width //= 2
    # Unaligned vectors are split up again, into accesses that coalesce worse than scalar ones.
    aligned = sum(stream.alignment(position) % width == 0 for stream in streams)
    return width if 2 * aligned > len(streams) else 1


def vector_step(body: Block, position: Var, start: Index, width: int, count: Index, lane: Var) -> Block:
    """`body` for the `width` positions from `start`, a multiple of it. `count` is the parameter for `width`.

    `body` may use `lane` for the distance from `start`.
    """
    at_start = scalar.substitution({position: start})
    before, after = list[Allocate | Move](), list[Move]()
    staged: dict[tuple[Buffer, Expr], Load] = {}
    for stream in streams_of(body, position) if width > 1 else ():
        buffer, fields = stream.buffer, stream.fields
        lanes = Buffer.dense(f"{buffer.name}_lanes", buffer.dtype, [fields * count], Space.PRIVATE)
        staged |= {(buffer, stream.offset + k): Load(lanes, [lane * fields + k]) for k in range(fields)}
        length = math.gcd(fields * width, VECTOR_BYTES // buffer.dtype.size)
        each, aligned = (
            as_expr(count if length == width else length),
            stream.alignment(position) % length == 0,
        )
        before.append(Allocate(lanes))
        for first in range(0, fields * width, length):
            own, offset = as_expr(first), at_start(stream.offset + first)
            before += [Move(lanes, own, buffer, offset, each, aligned)] * stream.is_read
            after += [Move(buffer, offset, lanes, own, each, aligned)] * stream.is_written

    def place(buffer: Buffer, indices: tuple[Expr, ...]) -> Load:
        return staged.get((buffer, indices[0]), Load(buffer, indices))

    moved = relocate(body, {buffer: functools.partial(place, buffer) for buffer, _ in staged})
    loop = repeat(
        count if width > 1 else 1,
        lambda k: substitute(moved, {position: start + k, lane: k}),
        "lane",
        unroll=True,
    )
    return (*before, *loop, *after)
