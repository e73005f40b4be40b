"""One work-group for each point of a stage, sharing out the stages inside it.

Every item runs the scalar statements, with the same values, and the first does their stores. A row that
passes from one inner stage to the next stays in the registers of the items that computed it. Small teams
share a group, since a device can only start so many groups in a second.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, field

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer, Space
from jitcore.ir.combiner import Combiner
from jitcore.ir.dtypes import BOOL
from jitcore.ir.expr import TRUE, Expr, Index, Load, Var, as_expr, variables_of
from jitcore.ir.loop import Attempt, Barrier
from jitcore.ir.stage import Stage
from jitcore.ir.statement import (
    Allocate,
    Assign,
    Block,
    Check,
    If,
    Place,
    Statement,
    Store,
    all_statements,
    contains,
    map_blocks,
    nest,
    reads_of,
    relocate,
    repeat,
    substitute,
    when,
)
from jitcore.lower.dependence import accesses
from jitcore.schedule.gpu.batches import BATCH, interleave, is_light, item_loops
from jitcore.schedule.gpu.frame import LOCAL_BARRIER, Frame, TeamStage, power_of_two
from jitcore.schedule.gpu.vectors import vector_step, vector_width
from jitcore.schedule.reductions import Accumulator
from jitcore.target import GpuTarget

# An item takes about this many elements of a row: enough loads in flight, and few enough for registers.
_ELEMENTS_PER_ITEM = 8
_MAX_UNROLLED = 32
_SMALLEST_TEAM, _LARGEST_TEAM = 32, 512
_SMALLEST_PACKED, _PACKED_ITEMS = 8, 128
# Sharing out an inner stage costs about as much as one item's going through this many of its points.
_MERGE_COST = 4
# How many values an item merges in one round, for sums and for combiners of more operations.
_CHEAP_FAN, _COSTLY_FAN = 16, 8
_EVERYWHERE = frozenset([Space.GROUP, Space.TEMPORARY])


def shared_stages(block: Block) -> list[Stage]:
    """The stages whose points a team would share out. An outer one with far fewer points is a plain loop."""
    found = []
    for statement in block:
        inner = [stage for nested in statement.blocks for stage in shared_stages(nested)]
        if isinstance(statement, Stage):
            longest = max((index.typical(stage.points) for stage in inner), default=0)
            inner = (
                inner
                if index.typical(statement.points) * _MERGE_COST < longest and not statement.reduction
                else [statement]
            )
        found += inner
    return found


def team_size(stage: Stage, target: GpuTarget) -> int:
    """How many items to give each point of `stage`; one if the stages inside are not worth sharing."""
    longest = max((index.typical(inner.points) for inner in shared_stages(stage.body)), default=0)
    if isinstance(stage, TeamStage):
        is_steady = target.nests_barriers or not contains(stage.body, Check)
        return power_of_two(stage.size, 1, target.max_group_size) if is_steady else 1
    is_straight = (
        not contains(stage.body, Check)
        and all(item in stage.body for item in shared_stages(stage.body))
        and not any(item.blocks and not isinstance(item, Stage) for item in stage.body)
    )
    if longest <= 4 or not (target.nests_barriers or is_straight):
        return 1
    # With few groups on the device, latency matters more than each item's efficiency.
    share = _ELEMENTS_PER_ITEM if index.typical(stage.points) >= target.compute_units else 2
    return power_of_two(longest // share, _SMALLEST_TEAM, min(_LARGEST_TEAM, target.max_group_size))


def packed_teams(stage: Stage, target: GpuTarget) -> tuple[int, int]:
    """The size of a group and the teams in it. They meet at the same barriers, so all must take one path."""
    inner, size = shared_stages(stage.body), team_size(stage, target)
    longest = max(index.typical(item.points) for item in inner)
    if any(not variables_of(item.extents).isdisjoint(stage.writes) for item in inner):
        # Rows of a sparse matrix divide up their arrays, and each element waits for a gather.
        sizes = (index.typical(buffer.size) for buffer in reads_of(inner) if isinstance(buffer, Buffer))
        longest = 4 * max(sizes, default=0) // max(index.typical(stage.points), 1)
    own = power_of_two(longest // _ELEMENTS_PER_ITEM, _SMALLEST_PACKED, size)
    items = power_of_two(_PACKED_ITEMS, 1, target.max_group_size)
    is_straight = all(item in inner or isinstance(item, Allocate | Assign | Store) for item in stage.body)
    is_many = index.typical(stage.points) * own >= target.compute_units * items
    if not (target.nests_barriers and is_straight and is_many and own < items):
        return size, 1
    rows = (item.buffer for item in all_statements(stage.body) if isinstance(item, Allocate))
    # A team without a point repeats the scalar loads of another, which must not be changing under it.
    loaded = reads_of(item for item in stage.body if item not in inner)
    is_steady = not any(isinstance(place, Buffer) for place in loaded & stage.writes)
    return (
        (items, items // own)
        if is_steady and all(_fits_registers(row, stage, own) for row in rows)
        else (size, 1)
    )


def _fits_registers(row: Buffer, team: Stage, size: int) -> bool:
    inside = [
        stage.positions == access.indices and index.proves(as_expr(stage.points) <= row.size)
        for stage in shared_stages(team.body)
        for access in accesses([stage])
        if access.buffer is row
    ]
    everywhere = sum(access.buffer is row for access in accesses(team.body))
    is_short = isinstance(row.size, int) and row.size <= _MAX_UNROLLED * size
    return is_short and all(inside) and len(inside) == everywhere


@dataclass
class _Pending:
    """The memory touched since the last barrier."""

    reads: set[Place] = field(default_factory=set)
    writes: set[Place] = field(default_factory=set)

    def conflicts(self, other: _Pending) -> bool:
        return bool(other.writes & (self.reads | self.writes) or other.reads & self.writes)


def item_kernel(frame: Frame) -> tuple[Index, Block]:
    (*outer, item), body = frame.stage.axes, frame.stage.body
    extents = frame.extents(axis.extent for axis in outer)
    places = (*index.unravel(frame.group, extents), frame.item)
    located = Assign((*(axis.var for axis in outer), item.var), tuple(map(as_expr, places)))
    return frame.actual(index.product(extents)), (located, *body)


def team_kernel(frame: Frame) -> tuple[Index, Block]:
    stage = frame.stage
    if frame.size == 1:
        return 1, item_loops(stage.body)
    team, extents = _Team(frame), frame.extents(stage.extents)
    body, points = team.block(stage.body, _Pending()), index.product(extents)
    if stage.axes and not frame.fits(body):
        body += (Barrier(_EVERYWHERE),)  # the group goes on to another point, with the same memory

    def group(number: Index) -> Block:
        names, locate = tuple(Var(var.name, lower=0) for var in stage.positions), Block()
        if isinstance(team.has_point, Var):
            number = number * frame.teams + team.number
            locate, number = (Assign.one(team.has_point, number < points),), index.minimum(number, points - 1)
        locate += (Assign(names, tuple(map(as_expr, index.unravel(number, extents)))),) if names else ()
        return (*locate, *substitute(body, dict(zip(stage.positions, names, strict=True))))

    return frame.each_group(index.ceil_divide(points, frame.teams), group)


class _Team:
    def __init__(self, frame: Frame) -> None:
        self.frame, body = frame, frame.stage.body
        self.stages = shared_stages(body)
        allocated = [item.buffer for item in all_statements(body) if isinstance(item, Allocate)]
        self.size = frame.size // frame.teams
        self.items = frame.parameter("TEAM_SIZE", self.size) if frame.teams > 1 else frame.group_size
        self.item: Index = frame.item % self.items if frame.teams > 1 else frame.item
        self.number = frame.item // self.items if frame.teams > 1 else 0
        self.has_point: Expr = Var("has_point", BOOL) if frame.teams > 1 else TRUE
        rows = frozenset(row for row in allocated if _fits_registers(row, frame.stage, self.size))
        # Every stage has to split a row the same way, so they share one width.
        passes = [stage for stage in self.stages if stage.is_innermost]
        simple = all(len(stage.axes) == 1 for stage in passes) and len(rows) == len(allocated)
        widths = [width for stage in passes if simple and (width := vector_width(stage, rows)) > 1]
        self.width = min(widths, default=1)
        self.vectored = [
            stage for stage in self.stages if stage in passes or rows & (stage.reads | stage.writes)
        ]
        if any(index.known_multiple(stage.points) % self.width for stage in self.vectored):
            self.width = 1
        self.count = frame.parameter("VEC_SIZE", self.width, most=8)
        self.registers = {
            row: Buffer.dense(row.name, row.dtype, [self._capacity(row.size)], Space.PRIVATE)
            for row in allocated
            if row in rows
        }

    def _capacity(self, points: Index) -> int:
        """The elements of a row that one item holds, in whole steps."""
        each = self.width if self.width > 1 else BATCH
        return -(-index.typical(points) // (self.size * each)) * each

    def _touched(self, statement: Statement) -> _Pending:
        def memory(places: frozenset[Place]) -> set[Place]:
            return {place for place in places if isinstance(place, Buffer) and place not in self.registers}

        return (
            _Pending()
            if isinstance(statement, Allocate)
            else _Pending(memory(statement.reads), memory(statement.writes))
        )

    def block(self, block: Block, pending: _Pending) -> Block:
        result: list[Statement] = []
        for statement in block:
            touched = self._touched(statement)
            if pending.conflicts(touched):
                result.append(Barrier(_EVERYWHERE))
                pending.reads, pending.writes = set(), set()
            result += self._statement(statement)
            pending.reads |= touched.reads
            pending.writes |= touched.writes
        return tuple(result)

    def loop_body(self, body: Block, loop: Statement) -> Block:
        pending = _Pending()
        inner = self.block(body, pending)
        return (*inner, Barrier(_EVERYWHERE)) if pending.conflicts(self._touched(loop)) else inner

    def _statement(self, statement: Statement) -> Block:
        match statement:
            case Stage() if statement in self.stages:
                return self._share(statement)
            case Stage():
                return nest(statement.axes, self.loop_body(statement.body, statement))
            case Store():
                return when(scalar.equal(self.item, 0) & self.has_point, [statement])
            case Allocate(buffer=buffer) if buffer in self.registers:
                return (Allocate(self.registers[buffer]),)
            case If():
                return (map_blocks(statement, lambda inner: self.block(inner, _Pending())),)
        return (map_blocks(statement, lambda inner: self.loop_body(inner, statement)),)

    def _share(self, stage: Stage) -> Block:
        frame, width = self.frame, self.width if stage in self.vectored else 1
        extents = frame.extents(stage.extents)
        points, position, lane = index.product(extents), Var("position", lower=0), Var("lane", lower=0)
        terms = Assign((), stage.reduced_values)
        *statements, own_terms = frame.interleaved((*item_loops(stage.body, terms.values), terms))
        body, values = tuple(statements), own_terms.expressions
        is_long = index.typical(stage.points) >= (BATCH - 1) * self.size
        batch = BATCH if width == 1 and is_long and is_light((*body, own_terms)) else 1
        count = self.count if width > 1 else 1
        accumulator = stage.reduction and Accumulator(stage.reduction.combiner, terms_per_step=width * batch)

        def placed(block: Block, slot: Index) -> Block:
            def in_registers(row: Buffer, indices: tuple[Expr, ...]) -> Load:
                return Load(self.registers[row], [slot])

            own = relocate(block, {row: functools.partial(in_registers, row) for row in self.registers})
            return substitute(own, dict(zip(stage.positions, index.unravel(position, extents), strict=True)))

        def is_inside(turn: Index, start: Index) -> Expr:
            # The first half is a constant in an unrolled loop, which removes the test from all but the last
            # turn.
            is_whole = isinstance(stage.points, int) and (turn + 1) * self.items * count <= points
            return scalar.truth(is_whole) | (start < points)

        def vectors(number: Index) -> Block:
            adding = (accumulator.add(values),) if accumulator else ()
            start = Var("start", lower=0)
            work = vector_step(
                placed(body + adding, number * count + lane), position, start, width, count, lane
            )
            located = Assign.one(start, (number * self.items + self.item) * count)
            return (located, *when(is_inside(number, start), work))

        def batches(number: Index) -> Block:
            turns, names = (
                [number * batch + k for k in range(batch)],
                [Var("position", lower=0) for _ in range(batch)],
            )
            starts = [turn * self.items + self.item for turn in turns]
            inside = [*map(is_inside, turns, starts)]
            *own, terms = placed((*body, own_terms), lane)
            copies: list[dict[Var, Index]] = [
                {position: name, lane: turn} for name, turn in zip(names, turns, strict=True)
            ]
            work, each_terms = interleave(tuple(own), copies, inside, terms.expressions)
            located = Assign(tuple(names), tuple(index.minimum(start, points - 1) for start in starts))
            return (located, *work, *(map(accumulator.add, each_terms, inside) if accumulator else ()))

        step, each = vectors if batch == 1 else batches, self.size * width * batch
        most = -(-index.interval(stage.points)[1] // each)
        in_registers = not self.registers.keys().isdisjoint(stage.reads | stage.writes)
        if in_registers or (isinstance(stage.points, int) and most * width * batch <= _MAX_UNROLLED):
            loop = repeat(most and frame.parameter("STEPS", most), step, "step", unroll=True)
            loop = loop if batch == 1 else when(stage.points > 0, loop)
        elif accumulator:
            loop = accumulator.loop(index.ceil_divide(stage.points, each), step, 1, "step")
        else:
            loop = repeat(index.ceil_divide(stage.points, each), step, "step")
        loop = when(self.has_point, loop)
        loop = accumulator.around(loop) if accumulator else loop
        loop = (Attempt(loop),) if contains(loop, Check) else loop
        if stage.reduction is None or accumulator is None:
            return loop
        return loop + self._merge(stage.reduction.combiner, accumulator.values, stage.reduction.results)

    def _merge(self, combiner: Combiner, own: tuple[Expr, ...], results: tuple[Var, ...]) -> Block:
        """Merges the items' values as a tree, a few levels to a round, after which every item has the
        result."""
        frame, size, values = self.frame, self.size, tuple(Var("partial", item.dtype) for item in own)
        block: Block = (Assign(values, own),)
        fan = _CHEAP_FAN if scalar.cost(combiner.merged) <= 2 * len(values) else _COSTLY_FAN
        sizes = [size, -(-size // fan)]
        # All items repeat the last round, so it is short. It is never the first, or a slow item could still
        # be reading what a fast one overwrites in the next iteration of a loop.
        while sizes[-1] > (fan if fan == _CHEAP_FAN else 2):
            sizes.append(-(-sizes[-1] // fan))
        for size, left in zip(sizes, [*sizes[1:], 0], strict=True):
            buffers = [
                Buffer.dense("partials", var.dtype, [size * frame.teams], Space.GROUP) for var in values
            ]
            first = self.number * size
            pairs = zip(buffers, values, strict=True)
            stores = (Store.at(buffer, [first + self.item], var) for buffer, var in pairs)
            offsets = [first + k + (self.item if left else 0) for k in range(0, size, left or 1)]
            terms = [tuple[Expr, ...](Load(buffer, [offset]) for buffer in buffers) for offset in offsets]
            while len(terms) > 1:
                terms = list(map(combiner, terms[::2], terms[1::2]))
            block += (
                *map(Allocate, buffers),
                *when(size == self.size or as_expr(self.item) < size, stores),
                LOCAL_BARRIER,
                *when(not left or as_expr(self.item) < left, [Assign(values if left else results, terms[0])]),
            )
        return block
