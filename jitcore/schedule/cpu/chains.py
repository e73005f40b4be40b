"""Runs a product and its neighbours together, a band of rows at a time.

Stages form a chain when each band of one needs only the same band of those before it: a depthwise filter and
the projection after it, the layers of a perceptron, or the scores, softmax and values of attention. What
passes between them shrinks to one band, which stays in the cache of the core that made it, and the threads
meet once for the whole chain.
"""

from __future__ import annotations

import collections
import functools
import math
from dataclasses import dataclass, field, replace

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer, Space
from jitcore.ir.expr import Apply, Const, Expr, Index, Load, Var, loads_in
from jitcore.ir.index import Axis
from jitcore.ir.stage import Stage, make_stage
from jitcore.ir.statement import (
    Allocate,
    Assign,
    Block,
    Callback,
    Check,
    Place,
    Statement,
    Store,
    all_statements,
    contains,
    map_blocks,
    reads_of,
    relocate,
    when,
    writes_of,
)
from jitcore.lower.dependence import conflict
from jitcore.schedule.cpu.contraction import as_tiled, rows_to_pay, splits_by_rows, tiled_work
from jitcore.schedule.cpu.tiles import Cut, size_of
from jitcore.schedule.cpu.winograd import fewest_rows
from jitcore.target import CpuTarget

# Bands are of whole rows, so threads may get unequal shares. The largest may be this much above the mean.
_IMBALANCE = 1.2
# A band of this many times the least work for a task is worth cutting again, to relieve a delayed thread.
_LONG_BAND = 64
# Fetching this much from other cores takes longer than a launch that leaves it where it is.
_SPREAD_BYTES = 12 << 10
# Elements of a partial reduction that make up for merging its lanes, and the most that a chain needs.
_LONG_ROW, _MAX_PARTIALS = 128, 1024


@dataclass(frozen=True)
class _Span:
    """Row `n` of a chain touches only the elements from `n * step + low` to `n * step + high` of a buffer."""

    step: int
    low: int
    high: int
    # What the loops around the chain add to all of those.
    origin: Index = 0

    def start(self, row: Index) -> Index:
        return self.origin + row * self.step + self.low


def fuse_chains(body: Block, target: CpuTarget) -> Block:
    """Needs flat memory."""
    if not target.vector_bytes or not any(as_tiled(item, target) for item in all_statements(body)):
        return body
    users = collections.Counter(buffer for item in all_statements(body) for buffer in _own_buffers(item))
    return _fuse_block(body, target, users)


def _own_buffers(statement: Statement) -> set[Buffer]:
    places = {*statement.targets, *statement.sources, *(b for x in statement.expressions for b in x.buffers)}
    return set() if isinstance(statement, Allocate) else {item for item in places if isinstance(item, Buffer)}


def _fuse_block(block: Block, target: CpuTarget, users: collections.Counter[Buffer]) -> Block:
    result: list[Statement] = []
    spread: set[Place] = set()
    chain = _Chain(target, spread)
    for statement in (*block, None):
        if isinstance(statement, Stage) and chain.members and chain.extend(statement):
            continue
        if statement and chain.members and _may_precede(statement, chain):
            result.append(statement)
            continue
        if (
            isinstance(statement, Stage)
            and chain.members
            and (parts := _reduced_by_rows(statement, chain.rows))
        ):
            allocations, rows, total = parts
            if chain.is_threaded and chain.extend(rows):
                result += allocations
                users.update(buffer for item in all_statements([total]) for buffer in _own_buffers(item))
                users.update(
                    buffer for item in allocations for buffer in item.targets if isinstance(buffer, Buffer)
                )
                statement = total
        local = {item.buffer for item in result if isinstance(item, Allocate)}
        fused, moved = chain.fused(local, users)
        result = [item for item in result if not (isinstance(item, Allocate) and item.buffer in moved)]
        result += fused
        if chain.is_threaded and len(fused) == 1:
            spread |= fused[0].writes
        chain = _Chain(target, spread)
        if statement and not (isinstance(statement, Stage) and chain.extend(statement)):
            inside = functools.partial(_fuse_block, target=target, users=users)
            result.append(statement if isinstance(statement, Stage) else map_blocks(statement, inside))
    return tuple(result)


def _may_precede(statement: Statement, chain: _Chain) -> bool:
    is_simple = isinstance(statement, Allocate | Assign | Check | Store)
    return is_simple and not any(conflict(member, statement) for member in (*chain.members, *chain.edges))


def _reduced_by_rows(stage: Stage, rows: int) -> tuple[Block, Stage, Stage] | None:
    """A reduction of everything as one for each group of a chain's `rows`, and one of their results."""
    if (
        not stage.reduction
        or not stage.axes
        or not stage.is_innermost
        or not isinstance(stage.extents[0], int)
    ):
        return None
    whole, most = (
        math.gcd(rows, stage.extents[0]),
        min(index.typical(stage.points) // _LONG_ROW, _MAX_PARTIALS),
    )
    rows = max(count for count in range(1, max(most, 1) + 1) if whole % count == 0)
    if rows == 1:
        return None
    row, part, again = Axis.over(rows), Axis.over(stage.extents[0] // rows), Axis.over(rows)
    results = tuple(Var(item.name, item.dtype) for item in stage.reduction.results)
    partials = [Buffer.dense("partials", item.dtype, [rows]) for item in results]
    own = stage.reindexed([part, *stage.axes[1:]], [row.var * part.extent + part.var, *stage.positions[1:]])
    assert own.reduction
    body = (
        *make_stage(own.axes, own.body, replace(own.reduction, results=results), stage.label),
        *(Store.at(buffer, [row.var], item) for buffer, item in zip(partials, results, strict=True)),
    )
    total = replace(stage.reduction, values=tuple(Load(buffer, [again.var]) for buffer in partials))
    return (
        tuple(map(Allocate, partials)),
        Stage((row,), body, label=stage.label),
        Stage((again,), (), total, stage.label),
    )


@dataclass
class _Chain:
    target: CpuTarget
    # What earlier chains left in the caches of several cores.
    spread: set[Place]
    members: list[Stage] = field(default_factory=list)
    # Stages that fill what lies before the first row or after the last, and whether it is before.
    edges: dict[Stage, bool] = field(default_factory=dict)
    rows: int = 0
    spans: dict[Buffer, _Span] = field(default_factory=dict)

    def extend(self, stage: Stage) -> bool:
        if stage.reduction or stage.coarse or not stage.axes or contains([stage], Check, Callback):
            return False
        if self._take_edge(stage):
            return True
        extent, product = stage.extents[0], as_tiled(stage, self.target)
        if not isinstance(extent, int) or (product and product.rows and stage.axes[0] in product.columns):
            return False
        if fewest := fewest_rows(stage, self.target):
            # Winograd's schedule takes rows in pairs, and has its own way to share out a small image.
            if extent % 2 or extent < fewest * self.target.threads:
                return False
            extent //= 2
        rows, threads = math.gcd(self.rows, extent), self.target.threads
        if rows < 2 or -(-rows // threads) * threads > rows * _IMBALANCE:
            return False
        if self.members and not any(conflict(member, stage) for member in self.members):
            return False
        members = [*self.members, stage]
        if any(conflict(edge, stage) for edge in self.edges) or (spans := _spans(members, rows)) is None:
            return False
        self.members, self.rows, self.spans = members, rows, spans
        return True

    def _take_edge(self, stage: Stage) -> bool:
        store = stage.body[0] if len(stage.body) == 1 else None
        if (
            not isinstance(store, Store)
            or not isinstance(store.value, Const)
            or store.buffer not in self.spans
        ):
            return False
        if any(isinstance(place, Buffer) for place in stage.reads):
            return False
        span = self.spans[store.buffer]
        low, high = index.interval(store.indices[0] - span.origin)
        is_before = high < span.low
        if not is_before and low <= (self.rows - 1) * span.step + span.high:
            return False
        self.edges[stage] = is_before
        return True

    def fused(self, local: set[Buffer], users: collections.Counter[Buffer]) -> tuple[Block, set[Buffer]]:
        """The statements that replace the chain, and the buffers that they allocate for themselves."""
        count = self._bands()
        if count == 1:
            return (*self.members, *self.edges), set()
        cut = Cut.of(self.rows, count)
        band, first, length, longest = cut.axis, cut.first, cut.length, cut.longest
        body: Block = ()
        for stage in self.members:
            scale = index.typical(stage.extents[0]) // self.rows
            part = Axis.over(length * scale, stage.positions[0].name)
            moved = stage.reindexed([part, *stage.axes[1:]], [first * scale + part.var, *stage.positions[1:]])
            body += make_stage(moved.axes, moved.body, label=stage.label)
        inside = collections.Counter(b for item in all_statements(self.members) for b in _own_buffers(item))
        own = {
            buffer: Buffer.dense(buffer.name, buffer.dtype, [span.step * longest])
            for buffer, span in self.spans.items()
            if buffer in local and buffer.space is Space.TEMPORARY and inside[buffer] == users[buffer]
        }
        moves = {
            buffer: functools.partial(_moved, home, self.spans[buffer].start(first))
            for buffer, home in own.items()
        }
        body = (*map(Allocate, own.values()), *relocate(body, moves))
        if longest == 1:
            # The outermost axis is gone, so the next may be cut in turn.
            counts = collections.Counter(b for item in all_statements(body) for b in _own_buffers(item))
            body = _fuse_block(body, replace(self.target, threads=1), counts)
        for edge, is_before in self.edges.items():
            body += when(scalar.equal(band.var, 0 if is_before else count - 1), [edge])
        return (Stage((band,), (*cut.start, *body), label=self.members[0].label, coarse=True),), set(own)

    @property
    def _tasks(self) -> int:
        return index.typical(tiled_work(Stage((), tuple(self.members)), self.target)) // self.target.task_work

    @property
    def is_threaded(self) -> bool:
        if self.target.threads == 1 or not any(as_tiled(stage, self.target) for stage in self.members):
            return False
        inputs = [item for item in reads_of(self.members) & self.spread if isinstance(item, Buffer)]
        size = sum(index.typical(item.size) * item.dtype.size for item in inputs)
        return self._tasks >= self.target.threads or size >= _SPREAD_BYTES * self.target.threads

    def _bands(self) -> int:
        """Enough to fit in the cache and to occupy the threads, but no more than the products can bear."""
        products = [product for stage in self.members if (product := as_tiled(stage, self.target))]
        if len(self.members) < 2 or not products:
            return 1
        tasks, threads = self._tasks, self.target.threads if self.is_threaded else 1
        most = self.rows
        for stage in self.members:
            product = as_tiled(stage, self.target)
            if product and stage.axes[0] in product.rows:
                if not splits_by_rows(product, threads):
                    return 1
                most = min(most, index.typical(size_of(product.rows)) // rows_to_pay(product, self.target))
                most = min(most, index.typical(stage.extents[0]) // (fewest_rows(stage, self.target) or 1))
        size = sum(span.step * buffer.dtype.size for buffer, span in self.spans.items()) * self.rows
        wanted = max(
            -(-size // (self.target.cache_bytes // 2)), min(tasks // _LONG_BAND, 4 * threads) * (threads > 1)
        )
        wanted = min(max(-(-min(wanted, most) // threads), 1) * threads, self.rows)
        even = (
            n for n in range(wanted, min(2 * wanted, max(most, wanted)) + 1, threads) if self.rows % n == 0
        )
        return next(even, wanted)


def _moved(home: Buffer, origin: Index, indices: tuple[Expr, ...]) -> Load:
    return Load(home, [indices[0] - origin])


def _spans(members: list[Stage], rows: int) -> dict[Buffer, _Span] | None:
    """Where each row touches each buffer that is written, if no two rows touch the same element."""
    private = {item.buffer for item in all_statements(members) if isinstance(item, Allocate)}
    written = {place for stage in members for place in stage.writes if isinstance(place, Buffer)} - private
    spans: dict[Buffer, _Span] = {}
    fixed = reads_of(members) - writes_of(members)
    for stage in members:
        row, scale = Axis.over(rows).var, index.typical(stage.extents[0]) // rows
        place = scalar.substitution(
            {stage.positions[0]: row * scale + (Axis.over(scale).var if scale > 1 else 0)}
        )
        for statement in all_statements(stage.body):
            accesses: list[Load | Store] = [statement] if isinstance(statement, Store) else []
            for access in accesses + loads_in(statement.expressions):
                if access.buffer not in written:
                    continue
                parts = index.linear_in(place(_where_guarded(access)), row)
                if parts is None or not isinstance(parts[0], int):
                    return None
                terms = index.split(parts[1])[0].items()
                origin = index.plain(
                    index.combine((x, n) for x, n in terms if x.variables <= fixed and not x.buffers)
                )
                low, high = index.interval(parts[1] - origin)
                old = spans.get(access.buffer, _Span(parts[0], low, high, origin))
                span = spans[access.buffer] = replace(old, low=min(low, old.low), high=max(high, old.high))
                if (parts[0], origin) != (span.step, span.origin) or span.high - span.low >= span.step:
                    return None
    return spans


def _where_guarded(access: Load | Store) -> Expr:
    """The offset, with a position that the guard keeps below a constant limited to that."""
    match access.guard:
        case Apply(operation="less", operands=(Var() as position, Const(value=limit))):
            return scalar.substitution({position: index.minimum(position, limit - 1)})(access.indices[0])
    return access.indices[0]
