"""The GPU schedule of a whole program: which kernel family each stage gets."""

from __future__ import annotations

import collections
from dataclasses import replace

from jitcore.ir import index
from jitcore.ir.expr import variables_of
from jitcore.ir.loop import LoopProgram
from jitcore.ir.stage import Stage, StageProgram, leading_reduction, work
from jitcore.ir.statement import (
    Assign,
    Block,
    Callback,
    Check,
    For,
    Place,
    Statement,
    all_statements,
    contains,
    map_blocks,
)
from jitcore.lower.alternate import alternate_buffers
from jitcore.lower.dependence import accesses
from jitcore.lower.merge import merge_stages
from jitcore.schedule.access import dependents, pattern
from jitcore.schedule.gpu.attention.program import fuse_attention
from jitcore.schedule.gpu.frame import Frame, ItemStage, TeamStage, power_of_two
from jitcore.schedule.gpu.long_loops import in_launches
from jitcore.schedule.gpu.long_rows import spread_rows
from jitcore.schedule.gpu.loops import rearrange_loops
from jitcore.schedule.gpu.moments import join_moments
from jitcore.schedule.gpu.points import point_kernel
from jitcore.schedule.gpu.products.kernel import in_pieces, product_kernel
from jitcore.schedule.gpu.products.large import large_product
from jitcore.schedule.gpu.products.tiling import Product, Tiling, as_tiled_product, choose_tiling
from jitcore.schedule.gpu.records import tile_records
from jitcore.schedule.gpu.scans import scans_in_tiles, spread_scan
from jitcore.schedule.gpu.scatters import spread_accumulation, spread_overwrites
from jitcore.schedule.gpu.sorts import sort_on_device
from jitcore.schedule.gpu.stencils.program import tile_stencils
from jitcore.schedule.gpu.teams import item_kernel, packed_teams, shared_stages, team_kernel, team_size
from jitcore.schedule.gpu.transposes import tile_transposes
from jitcore.schedule.partition import Partition, partition
from jitcore.schedule.reductions import split_reduction
from jitcore.target import GpuTarget

# One work-group gets through this many operations in about the time that a launch takes, and this many before
# a launch of their own could have started.
SMALL_WORK, _TINY_WORK = 1 << 17, 1 << 14
_GROUP_SIZE = 128
# What it takes to keep one compute unit's memory requests in flight.
_GROUPS_PER_UNIT, _ITEMS_PER_UNIT = 8, 2048
# The least that one piece of a split reduction merges, as a team and as a single item.
_TEAM_PIECE, _ITEM_PIECE = 4096, 64
_SHORT_ROW, _MANY_PIECES, _MANY_POINTS = 16, 96, 1024


def reshape_for_gpu(program: StageProgram, target: GpuTarget) -> StageProgram:
    """The part of the schedule that needs to see the shapes of buffers."""
    program = rearrange_loops(program, target)
    # Loops that became stages can take on their neighbours, one in each round.
    for _ in range(2 * contains(program.body, For)):
        program = merge_stages(program, target.parallelism)
    for rewrite in (tile_stencils, join_moments, sort_on_device, fuse_attention):
        program = rewrite(program, target)
    return alternate_buffers(program)


def schedule_gpu(program: StageProgram, target: GpuTarget) -> LoopProgram:
    return _Scheduler(program, target).schedule()


class _Scheduler:
    def __init__(self, program: StageProgram, target: GpuTarget) -> None:
        self.program, self.target = program, target
        assigned = collections.Counter(
            var for item in all_statements(program.body) if isinstance(item, Assign) for var in item.variables
        )
        self.carried = frozenset[Place](var for var, count in assigned.items() if count > 1)
        self.products: dict[Statement, tuple[Product, Tiling]] = {}
        self.on_host: set[Statement] = set()

    def schedule(self) -> LoopProgram:
        sizes = variables_of(
            size for view in self.program.signature.results for size in view.shape + view.strides
        )
        body = self._interruptible(_without_unread(self._spread(self.program.body), sizes))
        # A loop of small stages is best run by one group, which saves a launch for every step.
        repeated = {
            item for statement in body for block in statement.blocks for item in all_statements(block)
        }

        def is_small(statement: Statement) -> bool:
            if not self._fits_one_group(statement):
                return False
            is_alone = isinstance(statement, Stage) and statement not in repeated and not statement.reduction
            return not is_alone or index.typical(work(statement)) <= _TINY_WORK

        divided = partition(replace(self.program, body=body), is_small)
        return LoopProgram(self.program.signature, self._launched(divided.body, divided), ())

    def _fits_one_group(self, statement: Statement) -> bool:
        return not any(
            item in self.on_host
            or item in self.products
            or isinstance(item, TeamStage)
            or (isinstance(item, Stage) and not item.reduction and index.typical(work(item)) > SMALL_WORK)
            for item in all_statements([statement])
        )

    def _spread(self, block: Block) -> Block:
        """Rewrites what would leave the device idle, or move more memory than it has to."""
        return tuple(item for statement in block for item in self._spread_one(statement))

    def _spread_one(self, statement: Statement) -> Block:
        target = self.target
        if isinstance(statement, TeamStage):
            return (statement,)
        if isinstance(statement, For):
            spread = (
                spread_scan(statement, target)
                or spread_accumulation(statement, target)
                or spread_overwrites(statement, self.carried, target)
            )
            if spread:
                return self._with_split_reductions(spread)
        if not isinstance(statement, Stage):
            return (map_blocks(statement, self._spread),)
        if index.typical(work(statement)) <= _TINY_WORK:
            return spread_scan(statement, target) or (statement,)
        return (
            large_product(statement, target)
            or self._tiled(statement)
            or spread_scan(statement, target)
            or spread_rows(statement, target)
            or tile_transposes(statement, target)
            or tile_records(statement, target)
            or _split_reduction(statement, target)
        )

    def _with_split_reductions(self, block: Block) -> Block:
        result: list[Statement] = []
        for item in block:
            if isinstance(item, Stage):
                result += _split_reduction(item, self.target) if item.reduction else [item]
            else:
                result.append(map_blocks(item, self._with_split_reductions))
        return tuple(result)

    def _tiled(self, stage: Stage) -> Block | None:
        product = as_tiled_product(stage)
        tiling = choose_tiling(product, self.target) if product else None
        if product is None or tiling is None or (contains([stage], Check) and not self.target.nests_barriers):
            return None
        if tiling.pieces == 1:
            self.products[stage] = product, tiling
            return (stage,)
        memory, product, finish = in_pieces(stage, product, tiling.pieces)
        first = replace(stage, body=(stage.body[0], *product.parts.epilogue))
        self.products[first] = product, tiling
        return memory, first, finish

    def _interruptible(self, block: Block) -> Block:
        result: list[Statement] = []
        for statement in block:
            if isinstance(statement, Stage):
                result.append(statement)
                continue
            in_one_launch = self._fits_one_group(statement) and not contains([statement], Callback)
            cut = in_launches(statement) if in_one_launch else None
            before, loop = cut or ((), statement)
            if loop is statement and not (in_one_launch and cut is None and isinstance(statement, For)):
                loop = map_blocks(loop, self._interruptible)
            self.on_host.update([loop] if cut else [])
            result += [*before, loop]
        return tuple(result)

    def _launched(self, block: Block, divided: Partition) -> Block:
        result: list[Statement] = []
        for statement in block:
            if not isinstance(statement, Stage):
                result.append(map_blocks(statement, lambda inner: self._launched(inner, divided)))
                continue
            frame = self._frame(statement)
            if statement in self.products:
                groups, code = product_kernel(frame, *self.products[statement])
            elif isinstance(statement, ItemStage):
                groups, code = item_kernel(frame)
            else:
                groups, code = team_kernel(frame) if frame.is_shared else point_kernel(frame)
            result += frame.launch(groups, code, divided.cells, self.program.signature.variables)
        return tuple(result)

    def _frame(self, stage: Stage) -> Frame:
        target = self.target
        if stage in self.products:
            return Frame(stage, "contraction", self.products[stage][1].items, target)
        if isinstance(stage, ItemStage):
            return Frame(stage, stage.family, stage.size, target)
        if not stage.axes:
            only, *others = stage.body
            if not others and isinstance(only, Stage) and not only.reduction:
                return self._frame(only)
            tiled = replace(stage, body=scans_in_tiles(stage.body))
            stage = tiled if target.nests_barriers and team_size(tiled, target) > 1 else stage
            return Frame(stage, "serial", team_size(stage, target), target)
        if isinstance(stage, TeamStage):
            if (size := team_size(stage, target)) > 1:
                return Frame(stage, stage.family, size, target)
        elif _wants_teams(stage, target):
            size, teams = packed_teams(stage, target)
            return Frame(stage, "rows", size, target, teams)
        return Frame(stage, "pointwise", power_of_two(_GROUP_SIZE, 1, target.max_group_size), target)


def _without_unread(block: Block, read_later: frozenset[Place]) -> Block:
    """Drops assignments that nothing reads, such as a scan's last value, since one may cost a launch."""
    kept: list[Statement] = []
    for statement in reversed(block):
        if not isinstance(statement, Assign) or not read_later.isdisjoint(statement.variables):
            kept.append(statement)
            read_later |= statement.reads
    return tuple(reversed(kept))


def _wants_teams(stage: Stage, target: GpuTarget) -> bool:
    """Whether each point's inner stages are long enough to share, and coalesce better that way."""
    inner = shared_stages(stage.body)
    if (
        max((index.typical(item.points) for item in inner), default=0) <= _SHORT_ROW
        or team_size(stage, target) == 1
    ):
        return False
    if index.typical(stage.extents[-1]) >= _MANY_POINTS and all(_is_broadcast(item, stage) for item in inner):
        return False
    across = min(pattern(stage, var).scattered for var in stage.positions)
    along = sum(pattern(item, item.positions[-1]).scattered for item in inner)
    return along < across or (
        along == across and index.typical(stage.points) < target.compute_units * _ITEMS_PER_UNIT
    )


def _is_broadcast(inner: Stage, stage: Stage) -> bool:
    """Whether `inner` goes through the same elements for neighbouring points, which can load them at once."""
    own = {stage.positions[-1], *dependents(stage.body, stage.positions[-1])}
    offsets = (access.indices[0].variables for access in accesses([inner]))
    return bool(inner.reduction) and all(
        own.isdisjoint(names) or names.isdisjoint(inner.positions) for names in offsets
    )


def _split_reduction(stage: Stage, target: GpuTarget) -> Block:
    """Splits a reduction that has too few results to occupy the device."""
    inner = stage if stage.reduction else leading_reduction(stage)
    if inner is None or index.typical(work(stage)) <= SMALL_WORK:
        return (stage,)
    rows = 1 if stage.reduction else max(index.typical(stage.points), 1)
    in_teams = inner is stage or _wants_teams(stage, target)
    wanted = target.compute_units * (_GROUPS_PER_UNIT if in_teams else _ITEMS_PER_UNIT // 2) // rows
    pieces = min(wanted, index.typical(work(inner)) // 4 // (_TEAM_PIECE if in_teams else _ITEM_PIECE))
    if pieces <= 1:
        return (stage,)
    *first, last = block = split_reduction(stage, pieces, 64 if in_teams else 1)
    if in_teams or pieces < _MANY_PIECES or not isinstance(last, Stage):
        return block
    # One item would wait for each partial result in turn, with the rest of the device idle.
    return (*first, TeamStage(last.axes, last.body, label=last.label, size=min(pieces // 4, 2 * _GROUP_SIZE)))
