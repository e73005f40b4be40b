"""Finds the attention in a program."""

from __future__ import annotations

import collections

from jitcore.ir import index
from jitcore.ir.buffer import Space
from jitcore.ir.expr import as_expr
from jitcore.ir.origin import Label
from jitcore.ir.stage import Stage, StageProgram
from jitcore.ir.statement import Allocate, Block, Statement, map_blocks
from jitcore.schedule.gpu.attention.kernel import AttentionKernel
from jitcore.schedule.gpu.attention.pattern import Attention, as_attention
from jitcore.target import GpuTarget

# Wider queries or values than this do not fit in registers. With fewer rows, too few warps would go down the
# keys.
_WIDEST, _ROWS_PER_UNIT, _FEWEST_KEYS = 128, 32, 64


def fuse_attention(program: StageProgram, target: GpuTarget) -> StageProgram:
    def visit(block: Block) -> Block:
        others = [item for item in block if not isinstance(item, Allocate)]
        users = collections.Counter(place for item in others for place in item.reads | item.writes)
        own = {
            item.buffer
            for item in block
            if isinstance(item, Allocate) and item.buffer.space is Space.TEMPORARY
        }
        changed: dict[Statement, Block] = {}
        for first, second, third in zip(others, others[1:], others[2:], strict=False):
            if not (isinstance(first, Stage) and isinstance(second, Stage) and isinstance(third, Stage)):
                continue
            found = None if first in changed else as_attention(first, second, third)
            if (
                found
                and _pays(found, target)
                and all(item in own and users[item] == 2 for item in found.skipped)
            ):
                kernel = AttentionKernel(found, Label.joined(third.label, second.label, first.label))
                unused = (
                    item for item in block if isinstance(item, Allocate) and item.buffer in found.skipped
                )
                changed |= {**dict.fromkeys([first, second, *unused], ()), third: kernel.statements()}
        kept = (
            changed.get(item, [item if isinstance(item, Stage) else map_blocks(item, visit)])
            for item in block
        )
        return tuple(item for items in kept for item in items)

    return StageProgram(program.signature, visit(program.body)) if target.tensor_cores else program


def _pays(found: Attention, target: GpuTarget) -> bool:
    rows = index.typical(index.product(axis.extent for axis in (*found.batch, found.row)))
    is_long = (
        index.typical(found.keys.extent) >= _FEWEST_KEYS and index.typical(found.row.extent) >= _FEWEST_KEYS
    )
    is_narrow = max(index.typical(found.features.extent), index.typical(found.column.extent)) <= _WIDEST
    is_many = rows >= target.compute_units * _ROWS_PER_UNIT
    return is_long and is_narrow and is_many and index.proves(as_expr(found.keys.extent) > 0)
