"""The CPU schedule of a whole program: which stages go to threads, and in how many tasks."""

from __future__ import annotations

from dataclasses import replace

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer, Space
from jitcore.ir.expr import Index, Var
from jitcore.ir.loop import Kernel, LoopProgram
from jitcore.ir.origin import operations_in
from jitcore.ir.stage import (
    Stage,
    StageProgram,
    leading_reduction,
    make_stage,
    reduces_columns,
)
from jitcore.ir.statement import (
    ArrayView,
    Block,
    Statement,
    all_statements,
    map_blocks,
    map_expressions,
    map_statements,
    nest,
    when,
)
from jitcore.lower.recurrences import Accumulation, as_accumulation, as_scan
from jitcore.schedule import accumulations, vecmath
from jitcore.schedule.borders import split_borders
from jitcore.schedule.cpu.contraction import as_tiled, holds_tiles, tile_contraction, tiled_work
from jitcore.schedule.cpu.products import prepare_products
from jitcore.schedule.cpu.tiles import share_evenly
from jitcore.schedule.lanes import lane_axis, lane_count
from jitcore.schedule.loops import as_loops, recurrence_in_lanes, stop_when_settled, unroll_short_axes
from jitcore.schedule.outline import outline
from jitcore.schedule.partition import partition
from jitcore.schedule.reductions import by_rows, slice_stage, split_reduction
from jitcore.schedule.reorder import jam_rows, sweep_rows, tile_transposes
from jitcore.schedule.scans import split_scan
from jitcore.schedule.subscripts import shortcut_subscripts
from jitcore.target import CpuTarget

# Enough tasks for a thread that is delayed, or has the longer rows, to be relieved by the others.
_TASKS_PER_THREAD = 4
_FEWEST_TASKS = 3
# Pieces of an innermost axis are multiples of the widest vector, so only the last has a tail.
_GRANULE = 64
# Rows this long can be cut between tasks without spoiling the streams that they are read in.
_LONG_ROW = 8192
# Positions of a scan that a task takes at a time. They are read twice, the second time from its cache.
_SCAN_PIECE = 1 << 15
# A task's own table has to be cleared and merged, which this many updates for each slot pay for.
_UPDATES_PER_SLOT = 4


def schedule_cpu(program: StageProgram, target: CpuTarget) -> LoopProgram:
    return _Scheduler(program, target).run()


class _Scheduler:
    def __init__(self, program: StageProgram, target: CpuTarget) -> None:
        self.program, self.target = program, target
        self.cells: dict[Var, Buffer] = {}

    def run(self) -> LoopProgram:
        body = map_statements(prepare_products(self.program.body, self.target), unroll_short_axes)
        body = self._share_recurrences(map_statements(body, split_borders))
        if not self.target.native_host:
            divided = partition(replace(self.program, body=body), self._is_small)
            body, self.cells = divided.body, divided.cells
        return LoopProgram(self.program.signature, shortcut_subscripts(self._host(body)), ())

    def _tasks(self, stage: Statement) -> Index:
        """How many tasks the stage is worth, which may depend on sizes at run time."""
        known = frozenset(var for var in stage.reads - stage.writes if isinstance(var, Var))
        amount = tiled_work(stage, self.target, known if self.target.native_host else None)
        most = self.target.threads * _TASKS_PER_THREAD if self.target.threads > 1 else 1
        tasks = index.clamp(amount // self.target.task_work, 1, most)
        # Cheap vector code is done with two tasks' worth before another thread has joined in and reported.
        if isinstance(tasks, int) and tasks < min(most, _FEWEST_TASKS):
            return 1
        if isinstance(tasks, int) and tasks > self.target.threads:
            return tasks - tasks % self.target.threads
        return 1 if index.interval(tasks)[1] <= 1 else tasks

    def _is_small(self, statement: Statement) -> bool:
        stages = (item for item in all_statements([statement]) if isinstance(item, Stage))
        return all(stage.reduction or self._tasks(stage) == 1 for stage in stages)

    def _share_recurrences(self, block: Block) -> Block:
        """Cuts the large reductions, scans and accumulations into pieces that do not depend on each other."""
        result: list[Statement] = []
        for statement in block:
            if isinstance(statement, Stage):
                tasks = self._tasks(statement)
                splits = tasks != 1 and self._reduces_few(statement)
                result += split_reduction(statement, tasks, _GRANULE) if splits else (statement,)
            elif (scan := as_scan(statement)) and index.typical(self._tasks(statement)) > 2:
                even = index.ceil_divide(scan.axis.extent, self.target.threads * _GRANULE) * _GRANULE
                result += split_scan(scan, self.target.threads, index.clamp(even, _GRANULE, _SCAN_PIECE))
            elif (tally := as_accumulation(statement)) and index.typical(tables := self._tables(tally)) > 1:
                result += when(tables > 1, accumulations.split_accumulation(tally, tables), [statement])
            else:
                result.append(map_blocks(statement, self._share_recurrences))
        return tuple(result)

    def _tables(self, tally: Accumulation) -> Index:
        stage, buffers = accumulations.as_stage(tally), {update.store.buffer for update in tally.updates}
        # What lies between the elements of a strided argument is not ours to write, even with the same value.
        views = (view for view in self.program.signature.arguments if isinstance(view, ArrayView))
        if any(view.buffer in buffers and view.span != index.product(view.shape) for view in views):
            return 1
        slots = index.maximum(sum(buffer.size for buffer in buffers) * _UPDATES_PER_SLOT, 1)
        return index.clamp(index.minimum(self._tasks(stage), stage.points // slots), 1, self.target.threads)

    def _reduces_few(self, stage: Stage) -> bool:
        """Whether only the reduced axes have enough work to share out."""
        inner = leading_reduction(stage)
        if inner is None or as_tiled(stage, self.target):
            return stage.reduction is not None
        if reduces_columns(stage) and index.typical(stage.points) < _LONG_ROW:
            return index.typical(inner.points) > 16 * self.target.threads * _TASKS_PER_THREAD
        rows = index.typical(stage.points) // (_GRANULE if lane_axis(stage) else 1)
        return rows < 2 * self.target.threads and index.typical(inner.points) > 4 * _GRANULE

    def _host(self, block: Block) -> Block:
        result: list[Statement] = []
        for statement in block:
            if isinstance(statement, Stage):
                result += self._stage(statement)
            elif loops := recurrence_in_lanes(statement, self.target.vector_bytes):
                result += map_expressions(loops, self._math)
            else:
                result += stop_when_settled(statement.map(self._math, self._host))
        return tuple(result)

    @property
    def _math(self) -> scalar.Rewriter:
        return scalar.Rewriter(vecmath.expand, lambda node: self.target.vector_bytes > 0)

    def _serial(self, block: Block) -> Block:
        """`block` on one thread."""
        result: list[Statement] = []
        for statement in block:
            if loops := recurrence_in_lanes(statement, self.target.vector_bytes):
                result += loops
            elif not isinstance(statement, Stage):
                result += stop_when_settled(map_blocks(statement, self._serial))
            elif product := as_tiled(statement, self.target):
                tiled = tile_contraction(product, self.target, 1, statement.label)
                result += nest(tiled.axes, tiled.body)
            elif not statement.reduction and holds_tiles(statement, self.target):
                result += nest(statement.axes, self._serial(statement.body))
            elif (
                reduces_columns(statement)
                and leading_reduction(statement)
                and index.typical(statement.extents[-1]) > _GRANULE // 2
            ):
                result += as_loops(by_rows(statement), self.target.vector_bytes)
            elif statement.axes and not statement.coarse:
                result += as_loops(
                    sweep_rows(statement)
                    or tile_transposes(statement)
                    or jam_rows(statement)
                    or (statement,),
                    self.target.vector_bytes,
                )
            else:
                result += nest(statement.axes, self._serial(statement.body))
        return tuple(result)

    def _stage(self, stage: Stage) -> Block:
        tasks = self._tasks(stage) if stage.axes and not stage.reduction else 1
        product = as_tiled(stage, self.target)
        family = (
            "contraction"
            if holds_tiles(stage, self.target)
            else "serial"
            if not stage.axes
            else "pointwise"
            if stage.is_innermost
            else "rows"
        )
        piece = index.Axis.over(1, "task")
        if tasks == 1:
            body = self._serial((stage,))
        elif product:
            tiled = tile_contraction(product, self.target, index.interval(tasks)[1], stage.label)
            piece, body = share_evenly(tiled, tasks)
        elif family == "contraction":
            piece, body = share_evenly(replace(stage, body=self._serial(stage.body)), tasks)
        else:
            piece, part = slice_stage(stage, tasks, self._granule(stage))
            body = self._serial((part,) if part.coarse else make_stage(part.axes, part.body))
        body = shortcut_subscripts(map_expressions(body, self._math))
        if stage.reduction:
            return body  # a small one, whose results the host goes on with
        worker = Var("worker", lower=0, upper=self.target.threads - 1)
        kernel = Kernel(
            f"{family} {stage.label}", family, piece.var, worker, body, only_copies=stage.only_copies
        )
        kernel = replace(kernel, operations=operations_in(stage))
        copies, copy = (1, 0) if tasks == 1 else (self.target.threads, worker)
        return outline(
            kernel,
            piece.extent,
            self.cells,
            self.program.signature.variables,
            self._stack_or_scratch,
            copies,
            copy,
        )

    def _granule(self, stage: Stage) -> int:
        if lane_axis(stage) is not stage.axes[-1]:
            return 1
        return _GRANULE if stage.is_innermost else lane_count(stage, stage.axes[-1], self.target.vector_bytes)

    def _stack_or_scratch(self, size: int) -> Space | None:
        return Space.PRIVATE if 0 < size <= self.target.stack_bytes else None
