"""The kernel. Its keys and values are packed as fragments first."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer
from jitcore.ir.device import WARP_SIZE, MultiplyFragments, SwapLanes
from jitcore.ir.dtypes import FLOAT32, UINT32
from jitcore.ir.expr import Expr, Index, Load, Var, as_expr
from jitcore.ir.index import Axis
from jitcore.ir.stage import Reduction, Stage
from jitcore.ir.statement import Allocate, Assign, Block, For, Statement, Store, repeat, substitute, when
from jitcore.lower.recurrences import Step
from jitcore.schedule.gpu.attention.pattern import Attention
from jitcore.schedule.gpu.batches import item_loops
from jitcore.schedule.gpu.frame import ItemStage
from jitcore.schedule.gpu.products.fragments import (
    PLANES,
    Factor,
    Packed,
    cleared,
    pipelined,
    private,
    split_pairs,
)
from jitcore.schedule.gpu.products.tensor_cores import LIFT, SplitEngine

_WARPS, _KEY_BLOCKS = 8, 4  # of a group, and blocks of 16 keys in a tile
_ZERO = scalar.constant(FLOAT32, 0)


class AttentionKernel:
    def __init__(self, attention: Attention, label: str) -> None:
        self.parts, self.label = attention, label
        self.depth, self.width = (
            -(-index.typical(n) // 16) for _, n in (attention.features, attention.column)
        )
        self.height = _KEY_BLOCKS if self.depth + self.width <= 8 else _KEY_BLOCKS // 2
        self.tiles = index.ceil_divide(attention.keys.extent, 16 * self.height)
        self.item, self.tile = Axis.over(_WARPS * WARP_SIZE, "item"), Axis.over(self.tiles, "tile")
        self.lane = self.item.var % WARP_SIZE
        parts = attention
        keys, values = (
            Factor(parts.key, (parts.keys,), (parts.features,), False),
            Factor(parts.value, (parts.column,), (parts.keys,), False),
        )
        self.keys = Packed(keys, parts.batch, (self.height, self.depth))
        self.values = Packed(values, parts.batch, (self.width, self.height))
        self.queries = private("queries", UINT32, 4 * PLANES * self.depth)
        self.weights = private("weights", UINT32, 4 * PLANES * self.height)
        self.sums = private("sums", FLOAT32, 8 * self.width)
        self.scores = private("scores", FLOAT32, 8 * self.height)
        self.fresh = private("fresh", FLOAT32, 8 * self.width)
        self.right = private("right", UINT32, 4 * PLANES * max(self.depth, self.height))
        # For each of a lane's two rows.
        self.greatest, self.total, self.flaws = (
            tuple(Var(name, FLOAT32) for _ in range(2)) for name in ("greatest", "total", "flaws")
        )

    def statements(self) -> Block:
        return (*self.keys.filled(self.label), *self.values.filled(self.label), self._kernel())

    def _kernel(self) -> ItemStage:
        parts, group = self.parts, Axis.over(index.ceil_divide(self.parts.row.extent, 16 * _WARPS), "rows")
        first = 16 * (group.var * _WARPS + self.item.var // WARP_SIZE)
        rows = [first + self.lane // 4 + 8 * half for half in range(2)]
        buffers = self.queries, self.weights, self.sums, self.scores, self.fresh, self.right
        body: list[Statement] = [*map(Allocate, buffers), *cleared(self.sums)]
        queries = Factor(parts.query, (parts.row,), (parts.features,), True)
        for block in range(self.depth):
            body += _kept(self.queries, block, *queries.fragment(first // 16, block, self.lane))
        lowest = scalar.constant(FLOAT32, -math.inf)
        body.append(Assign(self.greatest + self.total + self.flaws, (lowest, lowest, *[_ZERO] * 4)))

        def fetch(tile: Index) -> Block:
            return self.keys.fetch(tile, 0, tile, self.item) + self.values.fetch(0, tile, tile, self.item)

        body += (Allocate(self.keys.pages), Allocate(self.values.pages))
        body += pipelined(
            self.tile, fetch, self._step([index.minimum(row, parts.row.extent - 1) for row in rows])
        )
        body += self._finish(rows)
        axes = (*parts.batch, group, self.item)
        return ItemStage(axes, tuple(body), label=self.label, family="attention", size=_WARPS * WARP_SIZE)

    def _products(
        self, sums: Buffer, left: Buffer, packed: Packed, depths: int, count: int
    ) -> Iterator[Statement]:
        """Tensor cores round toward zero, so the large parts go in last."""
        yield from cleared(sums)
        for column in range(count):
            for depth, plane in itertools.product(range(depths), range(PLANES)):
                yield packed.load(
                    self.right, 4 * (depth * PLANES + plane), self.tile.var, column, depth, plane, self.lane
                )
            for pairs in (SplitEngine.pairs[:-1], SplitEngine.pairs[-1:]):
                for depth, (one, other), half in itertools.product(range(depths), pairs, range(2)):
                    offsets = (
                        8 * column + 4 * half,
                        4 * (depth * PLANES + one),
                        4 * (depth * PLANES + other) + 2 * half,
                    )
                    yield MultiplyFragments("bf16", (sums, left, self.right), tuple(map(as_expr, offsets)))

    def _step(self, rows: Sequence[Index]) -> Iterator[Statement]:
        """Slot `k` of some sums is in a lane's row `k // 2 % 2`."""
        parts, scores = self.parts, [Var("score", FLOAT32) for _ in range(8 * self.height)]
        yield from self._products(self.scores, self.queries, self.keys, self.depth, self.height)
        for slot, name in enumerate(scores):
            half, key = slot // 2 % 2, 16 * self.height * self.tile.var + self._across(slot)
            raw = Load(self.scores, [slot]) * LIFT**-2
            names = {
                parts.raw: raw,
                parts.row.var: rows[half],
                parts.keys.var: index.minimum(key, parts.keys.extent - 1),
            }
            score = scalar.select(key < parts.keys.extent, scalar.substitution(names)(parts.score), -math.inf)
            yield Assign(
                (name, self.flaws[half]), (score, scalar.apply("multiply_add", raw, 0, self.flaws[half]))
            )
        scales = Var("scale", FLOAT32), Var("scale", FLOAT32)
        for half, (old, total) in enumerate(zip(self.greatest, self.total, strict=True)):
            own, new = (
                [name for slot, name in enumerate(scores) if slot // 2 % 2 == half],
                Var("greatest", FLOAT32),
            )
            yield Assign.one(new, _tree([old, *own], _larger))
            yield from _over_row(new, _larger)
            base = scalar.select(new > -math.inf, new, 0)
            yield Assign(
                (*own, scales[half]), tuple(scalar.apply("exp", name - base) for name in (*own, old))
            )
            yield Assign(
                (old, total),
                (new, scalar.apply("multiply_add", total, scales[half], _tree(own, Expr.__add__))),
            )
        for block in range(self.height):
            yield from _kept(
                self.weights, block, *split_pairs([scores[8 * block + k :][:2] for k in range(0, 8, 2)])
            )
        yield from self._products(self.fresh, self.weights, self.values, self.height, self.width)
        for slot in range(8 * self.width):
            terms = Load(self.sums, [slot]), scales[slot // 2 % 2], Load(self.fresh, [slot])
            yield Store.at(self.sums, [slot], scalar.apply("multiply_add", *terms))

    def _across(self, slot: int) -> Expr:
        return slot // 4 * 8 + self.lane % 4 * 2 + slot % 2

    def _finish(self, rows: Sequence[Expr]) -> Iterator[Statement]:
        parts = self.parts
        for half, (row, total, flaws) in enumerate(zip(rows, self.total, self.flaws, strict=True)):
            yield from _over_row(total, Expr.__add__)
            results = {
                slot: Var("result", FLOAT32) for slot in range(8 * self.width) if slot // 2 % 2 == half
            }
            yield Assign(
                tuple(results.values()), tuple(Load(self.sums, [k]) / total * LIFT**-2 for k in results)
            )
            yield Assign.one(
                flaws, _tree([flaws, *(result * 0 for result in results.values())], Expr.__add__)
            )
            yield from _over_row(flaws, Expr.__add__)
            for slot, result in results.items():
                names = {parts.total: result, parts.row.var: row, parts.column.var: self._across(slot)}
                inside = (row < parts.row.extent) & (self._across(slot) < parts.column.extent)
                yield from when(inside & ~scalar.is_nan(flaws), substitute(parts.epilogue, names))
        lane, row = self.lane % 4, Var("row", lower=0, upper=parts.row.extent - 1)
        is_flawed = scalar.is_nan(scalar.select(lane < 1, *self.flaws)) & (lane < 2)
        again = (Assign.one(row, rows[0] + 8 * lane), *substitute(self._plainly(), {parts.row.var: row}))
        yield from when(is_flawed & (rows[0] + 8 * lane < parts.row.extent), again)

    def _plainly(self) -> Block:
        """A row by one item, for infinities, NaN and huge values, which their parts cannot stand for."""
        parts, (keys, column) = self.parts, (self.parts.keys, self.parts.column)
        greatest, total, weight = (Var(name, FLOAT32) for name in ("greatest", "total", "weight"))
        sums = private("row", FLOAT32, index.typical(column.extent))

        def reduced(axis: Axis, body: Block, operation: str, term: Expr, result: Var) -> Stage:
            return Stage((axis,), body, Reduction(Step(operation, term).combiner, (term,), (result,)))

        raw = (reduced(parts.features, (), "add", parts.query * parts.key, parts.raw),)
        power, own = scalar.apply("exp", parts.score - greatest), Load(sums, [column.var])
        added = For(column, (Store(sums, own.indices, own + weight * parts.value),))
        passes = (
            reduced(keys, raw, "maximum", parts.score, greatest),
            reduced(keys, raw, "add", power, total),
            For(keys, (*raw, Assign.one(weight, power / total), added)),
            For(column, substitute(parts.epilogue, {parts.total: own})),
        )
        zeroed = repeat(column.extent, lambda k: (Store.at(sums, [k], _ZERO),))
        return (Allocate(sums), *zeroed, *item_loops(passes))


def _kept(buffer: Buffer, block: int, before: Block, planes: list[list[Expr]]) -> Block:
    words = enumerate(itertools.chain(*planes), 4 * PLANES * block)
    return (*before, *(Store.at(buffer, [slot], word) for slot, word in words))


def _larger(left: Expr, right: Expr) -> Expr:
    """It may drop a NaN, which its own exponential brings back."""
    return scalar.select(left < right, right, left)


def _tree(values: Sequence[Expr], merge: Callable[[Expr, Expr], Expr]) -> Expr:
    middle = len(values) // 2
    return merge(_tree(values[:middle], merge), _tree(values[middle:], merge)) if middle else values[0]


def _over_row(value: Var, merge: Callable[[Expr, Expr], Expr]) -> Iterator[Statement]:
    """Merges the values of the four lanes that share a row."""
    for mask in (1, 2):
        other = Var("other", FLOAT32)
        yield from (Assign.one(other, value), SwapLanes(other, mask), Assign.one(value, merge(value, other)))
