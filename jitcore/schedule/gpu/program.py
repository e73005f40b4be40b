"""The GPU schedule of a whole program: which kernel family each stage gets."""

from __future__ import annotations

from dataclasses import replace

from jitcore.ir import index
from jitcore.ir.loop import LoopProgram
from jitcore.ir.stage import Stage, StageProgram, as_contraction, leading_reduction, work
from jitcore.ir.statement import Block, Statement, all_statements, map_blocks
from jitcore.schedule.access import pattern
from jitcore.schedule.gpu.contraction import contraction_kernel, group_side, is_worth_tiling
from jitcore.schedule.gpu.frame import Frame, power_of_two
from jitcore.schedule.gpu.points import point_kernel
from jitcore.schedule.gpu.teams import shared_stages, team_kernel, team_size
from jitcore.schedule.partition import partition
from jitcore.schedule.reductions import split_reduction
from jitcore.target import GpuTarget

# One work-group gets through this many operations in about the time that a launch takes.
_SMALL_WORK = 1 << 16
_GROUP_SIZE = 256
# What it takes to keep one compute unit's memory requests in flight.
_GROUPS_PER_UNIT, _ITEMS_PER_UNIT = 8, 2048
# The least that one piece of a split reduction merges, as a team and as a single item.
_TEAM_PIECE, _ITEM_PIECE = 4096, 64
_SHORT_ROW = 16


def schedule_gpu(program: StageProgram, target: GpuTarget) -> LoopProgram:
    body = _split_reductions(program.body, target)
    # A loop of small stages is best run by one group, which saves a launch for every step.
    repeated = {item for statement in body for block in statement.blocks for item in all_statements(block)}

    def is_small(statement: Statement) -> bool:
        stages = [item for item in all_statements([statement]) if isinstance(item, Stage)]
        small = all(stage.reduction or index.typical(work(stage)) <= _SMALL_WORK for stage in stages)
        return small and (
            statement in repeated or not isinstance(statement, Stage) or statement.reduction is not None
        )

    divided = partition(replace(program, body=body), is_small)

    def host(block: Block) -> Block:
        result: list[Statement] = []
        for statement in block:
            if not isinstance(statement, Stage):
                result.append(map_blocks(statement, host))
                continue
            product = as_contraction(statement)
            if product and is_worth_tiling(product):
                frame = Frame(statement, "contraction", group_side(target) ** 2, target)
                groups, code = contraction_kernel(frame, product)
            elif not statement.axes or _wants_teams(statement, target):
                frame = Frame(
                    statement, "rows" if statement.axes else "serial", team_size(statement, target), target
                )
                groups, code = team_kernel(frame)
            else:
                frame = Frame(
                    statement, "pointwise", power_of_two(_GROUP_SIZE, 1, target.max_group_size), target
                )
                groups, code = point_kernel(frame)
            result += frame.launch(
                groups, code, divided.cells, program.signature.variables, shared=frame.family != "pointwise"
            )
        return tuple(result)

    return LoopProgram(program.signature, host(divided.body), ())


def _wants_teams(stage: Stage, target: GpuTarget) -> bool:
    """Whether each point's inner stages are long enough to share, and coalesce better that way."""
    inner = shared_stages(stage.body)
    if (
        max((index.typical(item.points) for item in inner), default=0) <= _SHORT_ROW
        or team_size(stage, target) == 1
    ):
        return False
    across = min(pattern(stage, var).scattered for var in stage.positions)
    along = sum(pattern(item, item.positions[-1]).scattered for item in inner)
    return along < across or (
        along == across and index.typical(stage.points) < target.compute_units * _ITEMS_PER_UNIT
    )


def _split_reductions(block: Block, target: GpuTarget) -> Block:
    """Splits each reduction that has too few results to occupy the device."""
    result: list[Statement] = []
    for statement in block:
        if not isinstance(statement, Stage):
            result.append(map_blocks(statement, lambda inner: _split_reductions(inner, target)))
            continue
        inner, pieces = statement if statement.reduction else leading_reduction(statement), 1
        product = as_contraction(statement)
        if (
            inner is not None
            and index.typical(work(statement)) > _SMALL_WORK
            and not (product and is_worth_tiling(product))
        ):
            rows = 1 if statement.reduction else max(index.typical(statement.points), 1)
            in_teams = inner is statement or _wants_teams(statement, target)
            wanted = target.compute_units * (_GROUPS_PER_UNIT if in_teams else _ITEMS_PER_UNIT) // rows
            length = index.typical(work(inner)) // 4
            pieces = min(wanted, length // (_TEAM_PIECE if in_teams else _ITEM_PIECE))
        if pieces > 1:
            assert inner is not None
            result += split_reduction(statement, pieces, 64 if in_teams else 1)
        else:
            result.append(statement)
    return tuple(result)
