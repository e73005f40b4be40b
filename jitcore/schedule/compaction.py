"""Copies the elements that a mask selects, a vector at a time.

The selected lanes move to the front and the whole vector is stored, so the next one overwrites its end. That
would overrun the output, so it happens in a chunk of the thread's own, which is then copied.
"""

from __future__ import annotations

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer
from jitcore.ir.dtypes import BOOL, INDEX, INT32
from jitcore.ir.expr import TRUE, Expr, Index, Lane, LaneCount, Load, Var, is_apply
from jitcore.ir.index import Axis
from jitcore.ir.stage import Stage
from jitcore.ir.statement import Allocate, Assign, Block, Store, reads_in, reads_of, repeat, when, writes_of
from jitcore.lower.recurrences import Scan
from jitcore.schedule.vectorize import Vectorizer, first_lanes

_CHUNK = 512
# What one permutation moves on every processor that has them.
_VECTOR_BYTES = 32


def compact_in_lanes(scan: Scan) -> Block | None:
    """A scan that only counts a mask, and stores under it at the count. Stages are left in the result."""
    (term, *others), running = scan.terms, scan.running[0]
    if (
        others
        or not scan.combiner.is_sum(0)
        or not is_apply(term, "cast")
        or term.operands[0].dtype is not BOOL
    ):
        return None
    chosen, rank = term.operands[0], scalar.cast(running - 1, INDEX)
    stores = [item for item in scan.after if isinstance(item, Store) and item.guard is chosen]
    starts = [store.indices[0] - rank for store in stores]
    changing = {scan.axis.var, running, *writes_of(scan.before)}
    if not stores or len(stores) < len(scan.after) or len({store.buffer for store in stores}) < len(stores):
        return None
    if any(start.buffers or not start.variables.isdisjoint(changing) for start in starts):
        return None
    noting = Assign(tuple(Var("kept", store.value.dtype) for store in stores), tuple(s.value for s in stores))
    if (reads_of(scan.before) | reads_in(chosen, *noting.values)) & {running, *writes_of(stores)}:
        return None
    lanes = _VECTOR_BYTES // max(INT32.size, *(var.dtype.size for var in noting.variables))
    chunks = [Buffer.dense("chunk", var.dtype, [_CHUNK + lanes]) for var in noting.variables]
    count = Var("count", lower=0, upper=_CHUNK)

    def step(start: Index, mask: Expr = TRUE) -> Block:
        vector = Vectorizer((*scan.before, noting), {scan.axis.var: start + Lane(lanes)}, lanes, mask)
        keeps = Var("keeps", BOOL, lanes=lanes)
        packing = (
            Store.at(buffer, [count + Lane(lanes)], scalar.compress(keeps, vector.value(var)))
            for buffer, var in zip(chunks, noting.variables, strict=True)
        )
        choosing = Assign.one(keeps, vector.value(chosen) & mask)
        return (*vector.body, choosing, *packing, Assign.one(count, count + LaneCount(keeps)))

    def chunk(number: Index) -> Block:
        first, point = number * _CHUNK, Axis.over(count)
        length = index.minimum(_CHUNK, scan.axis.extent - first)
        copying = (
            Store.at(
                store.buffer, [start + scalar.cast(running, INDEX) + point.var], Load(buffer, [point.var])
            )
            for store, start, buffer in zip(stores, starts, chunks, strict=True)
        )
        rest = length % lanes
        return (
            Assign.one(count, 0),
            *repeat(length // lanes, lambda at: step(first + at * lanes), scan.axis.var.name),
            *when(rest > 0, step(first + length - rest, first_lanes(lanes, rest))),
            Stage((point,), tuple(copying)),
            Assign.one(running, running + scalar.cast(count, running.dtype)),
        )

    return (*map(Allocate, chunks), *repeat(index.ceil_divide(scan.axis.extent, _CHUNK), chunk, "chunk"))
