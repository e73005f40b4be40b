"""One work-group for each point of a stage, sharing out the stages inside it.

Every item runs the scalar statements, with the same values, and the first does their stores. A row that
passes from one inner stage to the next stays in the registers of the items that computed it.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, field, replace

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer, Space
from jitcore.ir.combiner import Combiner
from jitcore.ir.expr import Expr, Index, Load, Var, as_expr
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
    map_statements,
    nest,
    relocate,
    repeat,
    substitute,
    when,
)
from jitcore.lower.dependence import accesses
from jitcore.schedule.gpu.frame import Frame, power_of_two
from jitcore.schedule.gpu.vectors import vector_step, vector_width
from jitcore.schedule.loops import as_loops
from jitcore.schedule.reductions import Accumulator
from jitcore.target import GpuTarget

# An item takes about this many elements of a row: enough loads in flight, and few enough for registers.
_ELEMENTS_PER_ITEM = 16
_MAX_UNROLLED = 32
_SMALLEST_TEAM, _LARGEST_TEAM = 32, 512
_EVERYWHERE = frozenset([Space.GROUP, Space.TEMPORARY])


def shared_stages(block: Block) -> list[Stage]:
    """The stages whose points a team would share out. An outer one with fewer points is a plain loop."""
    found = []
    for statement in block:
        inner = [stage for nested in statement.blocks for stage in shared_stages(nested)]
        if isinstance(statement, Stage):
            longest = max((index.typical(stage.points) for stage in inner), default=0)
            inner = (
                inner
                if index.typical(statement.points) < longest and not statement.reduction
                else [statement]
            )
        found += inner
    return found


def team_size(stage: Stage, target: GpuTarget) -> int:
    """How many items to give each point of `stage`; one if the stages inside are not worth sharing."""
    longest = max((index.typical(inner.points) for inner in shared_stages(stage.body)), default=0)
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


@dataclass
class _Pending:
    """The memory touched since the last barrier."""

    reads: set[Place] = field(default_factory=set)
    writes: set[Place] = field(default_factory=set)

    def conflicts(self, other: _Pending) -> bool:
        return bool(other.writes & (self.reads | self.writes) or other.reads & self.writes)


def team_kernel(frame: Frame) -> tuple[Index, Block]:
    stage = frame.stage
    if frame.size == 1:
        return 1, as_loops(stage.body, 0)
    team, extents = _Team(frame), frame.extents(stage.extents)
    body = (
        team.loop_body(stage.body, stage)
        if stage.axes and contains(stage.body, Allocate) and team.needs_memory
        else team.block(stage.body, _Pending())
    )

    def group(number: Index) -> Block:
        names = tuple(Var(var.name, lower=0) for var in stage.positions)
        locate = (Assign(names, tuple(map(as_expr, index.unravel(number, extents)))),) if names else ()
        return (*locate, *substitute(body, dict(zip(stage.positions, names, strict=True))))

    return frame.each_group(index.product(extents), group)


class _Team:
    def __init__(self, frame: Frame) -> None:
        self.frame, body = frame, frame.stage.body
        self.stages = shared_stages(body)
        allocated = [item.buffer for item in all_statements(body) if isinstance(item, Allocate)]
        rows = frozenset(filter(self._fits_registers, allocated))
        self.needs_memory = len(rows) < len(allocated)
        # Every stage has to split a row the same way, so they share one width.
        simple = (
            all(len(stage.axes) == 1 and stage.is_innermost for stage in self.stages)
            and not self.needs_memory
        )
        widths = [width for stage in self.stages if (width := vector_width(stage, rows)) > 1]
        self.width = min(widths, default=1) if simple else 1
        if any(index.known_multiple(stage.points) % self.width for stage in self.stages):
            self.width = 1
        self.count = frame.parameter("VEC_SIZE", self.width, most=8)
        self.registers = {
            row: Buffer.dense(row.name, row.dtype, [self._steps(row.size) * self.count], Space.PRIVATE)
            for row in allocated
            if row in rows
        }

    def _fits_registers(self, row: Buffer) -> bool:
        def is_own_element(stage: Stage, offset: Expr) -> bool:
            return stage.positions == (offset,) and stage.points == row.size

        inside = [
            is_own_element(stage, access.indices[0])
            for stage in self.stages
            for access in accesses([stage])
            if access.buffer is row
        ]
        everywhere = sum(access.buffer is row for access in accesses(self.frame.stage.body))
        is_short = isinstance(row.size, int) and row.size <= _MAX_UNROLLED * self.frame.size
        return is_short and all(inside) and len(inside) == everywhere

    def _steps(self, points: Index) -> Index:
        steps = index.ceil_divide(points, self.frame.size * self.width)
        return (
            self.frame.parameter("STEPS", steps, most=_MAX_UNROLLED)
            if isinstance(steps, int) and steps <= _MAX_UNROLLED
            else steps
        )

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
                return when(scalar.equal(self.frame.item, 0), [statement])
            case Allocate(buffer=buffer) if buffer in self.registers:
                return (Allocate(self.registers[buffer]),)
            case If():
                return (map_blocks(statement, lambda inner: self.block(inner, _Pending())),)
        return (map_blocks(statement, lambda inner: self.loop_body(inner, statement)),)

    def _share(self, stage: Stage) -> Block:
        frame, steps = self.frame, self._steps(stage.points)
        extents = frame.extents(stage.extents)
        points, position, lane = index.product(extents), Var("position", lower=0), Var("lane", lower=0)
        accumulator = (
            Accumulator(stage.reduction.combiner, terms_per_step=self.width) if stage.reduction else None
        )
        body = (*as_loops(stage.body, 0), *([accumulator.add(stage.reduced_values)] if accumulator else []))
        body = _own_temporaries(body, frame)

        def step(number: Index) -> Block:
            def in_registers(row: Buffer, indices: tuple[Expr, ...]) -> Load:
                return Load(self.registers[row], [number * self.count + lane])

            own = relocate(body, {row: functools.partial(in_registers, row) for row in self.registers})
            own = substitute(own, dict(zip(stage.positions, index.unravel(position, extents), strict=True)))
            start = Var("start", lower=0)
            inside = scalar.truth(start < points)
            if isinstance(stage.points, int):
                inside = scalar.equal(points % (frame.group_size * self.count), 0) | inside
            work = vector_step(own, position, start, self.width, self.count, lane)
            return (
                Assign.one(start, (number * frame.group_size + frame.item) * self.count),
                *when(inside, work),
            )

        unroll = isinstance(steps, Var) and steps in frame.parameters
        loop = (
            accumulator.around(accumulator.loop(steps, step, 1, "step", unroll))
            if accumulator
            else repeat(steps, step, "step", unroll)
        )
        loop = (Attempt(loop),) if contains(loop, Check) else loop
        if stage.reduction is None or accumulator is None:
            return loop
        return loop + self._merge(stage.reduction.combiner, accumulator.values, stage.reduction.results)

    def _merge(self, combiner: Combiner, values: tuple[Var, ...], results: tuple[Var, ...]) -> Block:
        """Merges the items' values in two rounds, after which every item has the result."""
        frame = self.frame
        leaders = frame.parameter("LEADERS", 1 << (frame.size.bit_length() - 1) // 2)
        first, second = (
            [Buffer.dense(name, var.dtype, [size], Space.GROUP) for var in values]
            for name, size in (("partials", frame.group_size), ("subtotals", leaders))
        )
        barrier = Barrier(frozenset([Space.GROUP]))

        def publish(buffers: list[Buffer], variables: tuple[Var, ...]) -> Block:
            return tuple(
                Store.at(buffer, [frame.item], var) for buffer, var in zip(buffers, variables, strict=True)
            )

        def gather(
            targets: tuple[Var, ...], buffers: list[Buffer], count: Index, start: Index, stride: Index
        ) -> Block:
            # As a tree, whose rounding errors do not pile up in a sum.
            terms = [
                tuple[Expr, ...](Load(buffer, [start + k * stride]) for buffer in buffers)
                for k in range(index.typical(frame.actual(count)))
            ]
            while len(terms) > 1:
                terms = list(map(combiner, terms[::2], terms[1::2]))
            return (Assign(targets, terms[0]),)

        lead = when(
            frame.item < leaders,
            gather(values, first, frame.group_size // leaders, frame.item, leaders) + publish(second, values),
        )
        return (
            *map(Allocate, first + second),
            *publish(first, values),
            barrier,
            *lead,
            barrier,
            *gather(results, second, leaders, 0, 1),
        )


def _own_temporaries(body: Block, frame: Frame) -> Block:
    """Gives each item its own slice of what it allocates, since a team's temporaries are the group's."""
    allocated = [item.buffer for item in all_statements(body) if isinstance(item, Allocate)]
    wider = {buffer: replace(buffer, shape=(index.plain(buffer.size * frame.size),)) for buffer in allocated}

    def place(buffer: Buffer, indices: tuple[Expr, ...]) -> Load:
        return Load(wider[buffer], [indices[0] * frame.size + frame.item])

    moved = relocate(body, {buffer: functools.partial(place, buffer) for buffer in allocated})
    return map_statements(
        moved, lambda item: (Allocate(wider[item.buffer]) if isinstance(item, Allocate) else item,)
    )
