"""Takes a time loop over a grid several steps at a time, on a few rows that stay in the cache.

Each task owns a range of rows, which shrinks at both ends with every step by as much as the stencil reaches,
so tasks need nothing of each other. A second phase fills in the triangles that this leaves between them.
Within its range a task moves a front down the rows, with each step lagging behind the last. Every element is
computed once, by the same operations as before, and threads meet twice per group of steps.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer
from jitcore.ir.expr import Index, Var, as_expr, variables_of
from jitcore.ir.index import Axis
from jitcore.ir.origin import Label
from jitcore.ir.stage import Stage, StageProgram, as_contraction, work
from jitcore.ir.statement import (
    Allocate,
    Assign,
    Block,
    Callback,
    Check,
    For,
    Order,
    Place,
    Statement,
    Store,
    all_statements,
    allocation_sizes,
    contains,
    map_blocks,
    repeat,
    substitute,
    when,
    writes_of,
)
from jitcore.lower.dependence import accesses, independent
from jitcore.lower.rows import Rows, as_rows, estimated
from jitcore.target import CpuTarget

# The bytes that a front advances by: within the first-level cache, yet enough to pay for starting each loop.
_FRONT_BYTES = 24 << 10
# Where the rows are the innermost axis, a front takes enough of them for the prefetcher.
_SHORTEST_RUN = 1024
# A core's share of the last-level cache, in second-level caches.
_SHARED_CACHES = 8
_MAX_STEPS = 32
# Stencils that reach further than this leave too little of a task's range.
_MAX_REACH = 16
# Before the first row and after the last.
_FAR = 1 << 50


def tile_time_loops(program: StageProgram, target: CpuTarget) -> StageProgram:
    defined: set[Place] = set(program.signature.variables)

    def visit(block: Block) -> Block:
        result: list[Statement] = []
        for statement in block:
            tiled = _tiled(statement, defined, target) if isinstance(statement, For) else None
            if tiled is None and not isinstance(statement, Stage):
                statement = map_blocks(statement, visit)
            result += tiled or (statement,)
            defined.update(statement.targets)
        return tuple(result)

    return StageProgram(program.signature, visit(program.body))


@dataclass(frozen=True)
class _Lag:
    """How many rows each statement of the first step stays behind, and how many more at each further step."""

    first: dict[Statement, int]
    per_step: int

    @staticmethod
    def of(grid: Sequence[Rows], sign: int) -> _Lag:
        first: dict[Statement, int] = {}

        def needed(later: Rows, earlier: Sequence[Rows]) -> int:
            return max(
                [first[other.statement] + sign * gap for other in earlier for gap in later.distances(other)],
                default=0,
            )

        for number, rows in enumerate(grid):
            first[rows.statement] = max(needed(rows, grid[:number]), 0)
        return _Lag(first, max(0, *(needed(rows, grid) - first[rows.statement] for rows in grid)))

    def at(self, statement: Statement, step: Index) -> Index:
        return self.first[statement] + self.per_step * step

    def most(self, steps: Index) -> Index:
        return max(self.first.values()) + self.per_step * (steps - 1)


def _with_edges_apart(body: Block) -> Block:
    """Merging joins the conditions on opposite edges of a grid, which a front passes at different times."""
    rank = max((len(item.axes) for item in body if isinstance(item, Stage)), default=0)
    result: list[Statement] = []
    for item in body:
        is_edge = isinstance(item, Stage) and len(item.axes) < rank and not item.reduction
        if is_edge and isinstance(item, Stage) and all(isinstance(store, Store) for store in item.body):
            result += (replace(item, body=(store,)) for store in item.body)
        else:
            result.append(item)
    return tuple(result)


def _tiled(loop: For, defined: Set[Place], target: CpuTarget) -> Block | None:
    if loop.order is not Order.STRICT or not contains(loop.body, Stage) or contains(loop.body, Callback):
        return None
    allocations = [item for item in loop.body if isinstance(item, Allocate)]
    body = _with_edges_apart(tuple(item for item in loop.body if not isinstance(item, Allocate)))
    written = {place for place in writes_of(body) if isinstance(place, Buffer)}
    written -= {item.buffer for item in all_statements(body) if isinstance(item, Allocate)}
    # What only computes scalars is repeated by every task.
    scalars = [item for item in body if isinstance(item, Assign | Check) and written.isdisjoint(item.reads)]
    others = [item for item in body if item not in scalars]
    if any(item.resize for item in allocations) or not allocation_sizes(loop.body).isdisjoint(loop.writes):
        return None
    if not all(isinstance(item, Stage | Store) for item in others):
        return None
    if any(map(as_contraction, all_statements(others))) or index.typical(loop.axis.extent) < 2:
        return None
    for side in (0, -1):
        grid = as_rows(others, written, side, loop.axis.var)
        axes = [rows.axis for rows in grid or () if rows.axis]
        is_steady = variables_of(axis.extent for axis in axes).isdisjoint(loop.writes)
        if grid and axes and is_steady and all(_keeps_its_order(rows, loop) for rows in grid):
            tiled = _Tiling(loop, body, grid, defined, target).loops(_SHORTEST_RUN if side else 1)
            if tiled:
                return (*allocations, *tiled)
    return None


def _keeps_its_order(rows: Rows, loop: For) -> bool:
    """The steps of a statement whose one row moves with time fall to different tasks, in any order."""
    if variables_of([rows.fixed]).isdisjoint(loop.writes):
        return True
    shared = {touch.buffer for touch in rows.touches}
    own = {access for access in accesses([rows.statement]) if access.buffer not in shared}
    return independent([loop.axis.var], itertools.product(own, own), loop.writes)


class _Tiling:
    def __init__(
        self, loop: For, body: Block, grid: list[Rows], defined: Set[Place], target: CpuTarget
    ) -> None:
        self.loop, self.body, self.target = loop, body, target
        self.grid = {rows.statement: rows for rows in grid}
        self.behind, self.ahead = _Lag.of(grid, 1), _Lag.of(grid, -1)
        self.rows: Index = 0
        for rows in grid:
            self.rows = index.plain(index.maximum(self.rows, rows.axis.extent if rows.axis else 0))
        assigned = (var for item in body if isinstance(item, Assign) for var in item.variables)
        self.carried = tuple(dict.fromkeys(var for var in assigned if var in defined))
        self.spread = self.behind.per_step + self.ahead.per_step
        self.is_skewed = bool(self.behind.most(2) or self.ahead.most(2))

    def _row_bytes(self) -> int:
        """The bytes of one row that every step goes back to."""
        moving = [rows.statement for rows in self.grid.values() if rows.axis]
        steady = {a.buffer for a in accesses(moving) if self.loop.axis.var not in variables_of(a.indices)}
        total = sum(index.typical(buffer.size) * buffer.dtype.size for buffer in steady)
        return max(total // max(index.typical(self.rows), 1), 1)

    def loops(self, least_height: int) -> Block | None:
        target, rows, row_bytes = self.target, index.typical(self.rows), self._row_bytes()
        step_work = sum(index.typical(work(statement)) for statement in self.grid)
        steps = index.typical(self.loop.axis.extent)
        if self.is_skewed:
            cached = _SHARED_CACHES * target.cache_bytes // row_bytes // max(self.behind.per_step, 1)
            steps = min(steps, _MAX_STEPS, cached, rows // (3 * target.threads * max(self.spread, 1)))
        reach = max(self.behind.most(2), self.ahead.most(2), key=index.typical)
        shares = target.threads > 1 and step_work * steps > 2 * target.threads * target.task_work
        if steps < 2 or index.typical(reach) > 2 * _MAX_REACH or rows < 2 * target.threads:
            return None
        if not shares and rows * row_bytes < target.cache_bytes // 2:
            return None
        # Triangles must not meet. Beyond that, more tasks than threads even out delays if they cost little.
        width = index.typical(self.behind.most(steps) + self.ahead.most(steps) + 2 * reach) + 1
        is_long = (
            rows > 32 * width * target.threads and rows * row_bytes > 4 * target.threads * target.cache_bytes
        )
        most = target.threads * (4 if is_long else 1) if shares else 1
        # Threads with shorter runs of the same rows would prefetch each other's lines.
        pieces = index.clamp(self.rows // max(width, least_height // 2), 1, most)
        if shares and index.typical(pieces) == 1:
            return None  # the stages may find more to share out by themselves
        height = max(_FRONT_BYTES // row_bytes, least_height)
        if not self.is_skewed:
            return self._group(0, self.loop.axis.extent, pieces, height)

        total = self.loop.axis.extent
        groups = index.ceil_divide(index.maximum(total, 0), steps)
        length = estimated("length", steps, 1, steps)
        even = Assign.one(length, index.clamp(index.ceil_divide(total, index.maximum(groups, 1)), 1, steps))

        def group(number: Index) -> Block:
            count = estimated("steps", steps, None, steps)
            counted = Assign.one(count, index.minimum(length, total - number * length))
            return (counted, *self._group(number * length, count, pieces, height))

        return (even, *repeat(groups, group, "group"))

    def _steps(self, body: Block, first: Index, step: Axis) -> For:
        return For(step, substitute(body, {self.loop.axis.var: first + step.var}))

    def _group(self, first: Index, steps: Index, pieces: Index, height: int) -> Block:
        def phase(number: Index) -> Block:
            task = Axis.over(pieces - number, "tile")
            body = self._task(task.var, number, pieces, first, steps, height)
            label = Label.joined(*(item.label for item in self.body if isinstance(item, Stage)))
            return (Stage((task,), body, label=label, coarse=True),)

        phases = repeat(2 if self.is_skewed and pieces != 1 else 1, phase, "phase")
        if not self.carried:
            return phases
        scalars = tuple(item for item in self.body if isinstance(item, Assign))
        return (*phases, self._steps(scalars, first, Axis.over(steps, "step")))

    def _task(self, task: Var, phase: Index, pieces: Index, first: Index, steps: Index, height: int) -> Block:
        behind, ahead, step = self.behind, self.ahead, Axis.over(steps, "step")
        is_filling = scalar.equal(phase, 1)
        share = index.ceil_divide(self.rows, pieces)
        top, bottom, start, stop = (Var(name) for name in ("top", "bottom", "start", "stop"))
        edges = Assign(
            (top, bottom),
            (
                scalar.select(scalar.equal(task + phase, 0), -_FAR, (task + phase) * share),
                scalar.select(scalar.equal(task + 1, pieces), _FAR, as_expr((task + 1) * share)),
            ),
        )
        # The first and the last front take in whatever lies beyond the rows of the stages.
        ends = Assign(
            (start, stop),
            (
                index.maximum(top, 0),
                index.minimum(bottom, self.rows)
                + scalar.select(is_filling, ahead.most(steps) + behind.most(steps), 0),
            ),
        )
        typical_rows = index.typical(share)
        height = min(height, max(typical_rows, 1))
        fronts = estimated("fronts", -(-typical_rows // height), 1)
        front = Axis.over(fronts, "front")
        counted = Assign.one(fronts, index.maximum(index.ceil_divide(stop - start, height), 1))
        near, far = Var("near"), Var("far")
        placed = Assign(
            (near, far),
            (
                scalar.select(scalar.equal(front.var, 0), -_FAR, start + front.var * height),
                scalar.select(scalar.equal(front.var + 1, fronts), _FAR, start + (front.var + 1) * height),
            ),
        )
        copies = {var: Var(var.name, var.dtype) for var in self.carried}
        body: list[Statement] = []
        for statement in self.body:
            rows = self.grid.get(statement)
            if rows is None:
                if isinstance(statement, Assign):
                    statement = Assign(
                        tuple(copies.get(var, var) for var in statement.variables), statement.values
                    )
                body.append(statement)
                continue
            lag, lead = behind.at(statement, step.var), ahead.at(statement, step.var)
            low = index.maximum(top + scalar.select(is_filling, -lag, lead), near - lag)
            high = index.minimum(bottom + scalar.select(is_filling, lead, -lag), far - lag)
            if rows.axis is None:
                body += when((low <= rows.fixed) & (high > rows.fixed), [statement])
                continue
            begin = estimated("begin", 0, 0)
            count = estimated("count", height, None, rows.axis.extent - begin)
            body += [
                Assign.one(begin, index.maximum(low, 0)),
                Assign.one(count, index.minimum(high, rows.axis.extent) - begin),
                *when(count > 0, [rows.between(begin, count)]),
            ]
        loop = self._steps(substitute(tuple(body), copies), first, step)
        reset = (Assign(tuple(copies.values()), tuple(copies)),) if copies else ()
        return edges, ends, counted, For(front, (placed, *reset, loop))
