"""Large products of float32 whose lines cannot be read as vectors: it pays to pack both operands first."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from jitcore.ir import index, scalar
from jitcore.ir.device import WARP_SIZE, MultiplyFragments
from jitcore.ir.dtypes import FLOAT32, UINT32, UINT64
from jitcore.ir.expr import Expr, Index, Load, Var, as_expr
from jitcore.ir.index import Axis
from jitcore.ir.stage import Contraction, Stage, as_contraction
from jitcore.ir.statement import (
    Allocate,
    Assign,
    Block,
    Check,
    Statement,
    Store,
    contains,
    repeat,
    substitute,
    when,
)
from jitcore.schedule.gpu.batches import item_loops
from jitcore.schedule.gpu.frame import ItemStage
from jitcore.schedule.gpu.products.fragments import (
    PLANES,
    Factor,
    Packed,
    cleared,
    pipelined,
    positions,
    private,
)
from jitcore.schedule.gpu.products.tensor_cores import LIFT, SplitEngine
from jitcore.schedule.gpu.products.tiling import half_bits, size_of
from jitcore.target import GpuTarget

# A warp's blocks of 16 rows, columns and terms in one step, and the ways to arrange a group's warps.
_BLOCKS, _ARRANGEMENTS = (4, 2, 1), ((2, 4), (4, 3), (4, 2))
# Each packed element has to be used this often, and windows may repeat the operand's elements this often.
_LEAST_SIDE, _MOST_GROWTH = 192, 1.5


def large_product(stage: Stage, target: GpuTarget) -> Block | None:
    parts = as_contraction(stage) if target.tensor_cores else None
    if parts is None or parts.total.dtype is not FLOAT32 or contains([stage], Check):
        return None
    sizes = index.plain_all(map(size_of, (parts.batch, parts.rows, parts.columns, parts.depth)))
    if not all(isinstance(size, int) for size in sizes) or half_bits(parts.left) is not None:
        return None
    batch, rows, columns, depth = map(index.typical, sizes)
    if min(rows, columns, depth) < _LEAST_SIDE or depth % 4 == columns % 4 == 0:
        return None
    held = [sum(index.typical(buffer.size) for buffer in side.buffers) for side in (parts.left, parts.right)]
    is_dense = all(
        side * depth <= _MOST_GROWTH * size for side, size in zip((rows, columns), held, strict=True)
    )

    def groups(warps: tuple[int, int]) -> int:
        return batch * -(-rows // (16 * _BLOCKS[0] * warps[0])) * -(-columns // (16 * _BLOCKS[1] * warps[1]))

    warps = min(_ARRANGEMENTS, key=lambda warps: -(-groups(warps) // target.compute_units) * math.prod(warps))
    return (
        _Builder(stage, parts, warps).statements()
        if is_dense and groups(warps) >= target.compute_units
        else None
    )


class _Builder:
    def __init__(self, stage: Stage, parts: Contraction, warps: tuple[int, int]) -> None:
        self.stage, self.parts = stage, parts
        factors = (
            Factor(parts.left, parts.rows, parts.depth, True),
            Factor(parts.right, parts.columns, parts.depth, False),
        )
        self.packed = [
            Packed(factor, parts.batch, (count * blocks, _BLOCKS[2]))
            for factor, count, blocks in zip(factors, warps, _BLOCKS, strict=False)
        ]
        self.tiles = [Axis.over(packed.tiles[0], "tile") for packed in self.packed]
        self.item = Axis.over(math.prod(warps) * WARP_SIZE, "item")
        self.lane, self.warp = self.item.var % WARP_SIZE, index.unravel(self.item.var // WARP_SIZE, warps)
        self.down, self.across = (
            t.var * count + at for t, count, at in zip(self.tiles, warps, self.warp, strict=True)
        )
        self.sums = private("sums", FLOAT32, 8 * math.prod(_BLOCKS[:2]))
        self.fresh = private("fresh", FLOAT32, 8 * _BLOCKS[1])
        self.left = private("left", UINT32, 4 * PLANES * _BLOCKS[2])
        self.right = private("right", UINT32, 4 * PLANES * math.prod(_BLOCKS[1:]))

    def statements(self) -> Block:
        (left, right), label, item = self.packed, self.stage.label, self.item
        step = Axis.over(left.tiles[1], "step")

        def fetch(at: Index) -> Block:
            return left.fetch(self.tiles[0].var, at, at, item) + right.fetch(self.tiles[1].var, at, at, item)

        body = (
            *map(Allocate, (self.sums, self.fresh, self.left, self.right, left.pages, right.pages)),
            *cleared(self.sums),
            *pipelined(step, fetch, self._step(step.var)),
            *self._finish(),
        )
        axes, size = (*self.parts.batch, *self.tiles, item), index.typical(item.extent)
        kernel = ItemStage(axes, body, label=label, family="contraction", size=size)
        return (*left.filled(label), *right.filled(label), kernel)

    def _step(self, step: Index) -> Iterator[Statement]:
        """Tensor cores round toward zero, so they start from zero in each step, and take the large parts
        last."""
        rows, columns, depths = map(range, _BLOCKS)

        def slot(block: int, depth: int, plane: int) -> int:
            return 4 * ((block * len(depths) + depth) * PLANES + plane)

        def loads(side: int, block: int) -> Iterator[Statement]:
            for depth, plane in itertools.product(depths, range(PLANES)):
                at = step, self.warp[side] * _BLOCKS[side] + block, depth, plane, self.lane
                yield self.packed[side].load(
                    (self.left, self.right)[side], slot(block * side, depth, plane), *at
                )

        for column in columns:
            yield from loads(1, column)
        for row in rows:
            yield from (*loads(0, row), *cleared(self.fresh))
            for (one, other), depth, column, half in itertools.product(
                SplitEngine.pairs, depths, columns, range(2)
            ):
                offsets = 8 * column + 4 * half, slot(0, depth, one), slot(column, depth, other) + 2 * half
                yield MultiplyFragments(
                    "bf16", (self.fresh, self.left, self.right), tuple(map(as_expr, offsets))
                )
            for k in range(8 * len(columns)):
                total = Load(self.sums, [row * 8 * len(columns) + k])
                yield Store(self.sums, total.indices, total + Load(self.fresh, [k]))

    def _at(self, slot: Index, body: Block) -> Block:
        """`body` at the result that lies in `slot` of the sums."""
        parts, each = self.parts, 8 * _BLOCKS[1]
        row = 16 * (self.down * _BLOCKS[0] + slot // each) + slot // 2 % 2 * 8 + self.lane // 4
        column = 16 * self.across * _BLOCKS[1] + slot % each // 4 * 8 + self.lane % 4 * 2 + slot % 2
        inside = (row < size_of(parts.rows)) & (column < size_of(parts.columns))
        return when(inside, substitute(body, positions(parts.rows, row) | positions(parts.columns, column)))

    def _finish(self) -> Block:
        """Infinities, NaN and huge values, which their parts cannot stand for, leave a sum to be done
        plainly."""
        parts, flawed, one = self.parts, Var("flawed", UINT64), scalar.constant(UINT64, 1)

        def finished(slot: Index) -> Block:
            total: Expr = Load(self.sums, [slot])
            usual = Assign.one(parts.total, total * LIFT**-2), *parts.epilogue
            noted = Assign.one(flawed, flawed | one << scalar.cast(slot, UINT64))
            return when(scalar.is_finite(total), self._at(slot, usual), [noted])

        def again(slot: Index) -> Block:
            is_due = scalar.not_equal(flawed >> scalar.cast(slot, UINT64) & 1, 0)
            return when(is_due, self._at(slot, item_loops(self.stage.body)))

        return (
            Assign.one(flawed, scalar.constant(UINT64, 0)),
            *repeat(self.sums.size, finished, "slot", unroll=True),
            *when(scalar.not_equal(flawed, 0), repeat(self.sums.size, again, "slot")),
        )
