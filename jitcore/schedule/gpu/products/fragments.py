"""float32 operands that are split beforehand and laid out as the fragments of tensor cores.

A group's next tile is then one stretch of memory, which goes to local memory while the last is multiplied.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer, Space, dense_strides
from jitcore.ir.device import WARP_SIZE, FinishCopies, StartCopy
from jitcore.ir.dtypes import UINT32, DType
from jitcore.ir.expr import Expr, Index, Var, as_expr
from jitcore.ir.index import Axis
from jitcore.ir.loop import Move
from jitcore.ir.stage import Stage
from jitcore.ir.statement import Allocate, Block, For, Statement, Store, repeat, when
from jitcore.schedule.gpu.frame import LOCAL_BARRIER
from jitcore.schedule.gpu.products.tensor_cores import SplitEngine, split_words
from jitcore.schedule.gpu.products.tiling import size_of
from jitcore.schedule.gpu.vectors import store_vector

PLANES = SplitEngine.planes
BLOCK_WORDS = PLANES * WARP_SIZE * 4


def private(name: str, dtype: DType, size: int) -> Buffer:
    return Buffer.dense(name, dtype, [size], Space.PRIVATE)


def cleared(buffer: Buffer) -> Block:
    zero = scalar.constant(buffer.dtype, 0)
    return repeat(buffer.size, lambda slot: (Store.at(buffer, [slot], zero),), "slot", unroll=True)


def positions(axes: Sequence[Axis], number: Index) -> dict[Var, Index]:
    return dict(
        zip((axis.var for axis in axes), index.unravel(number, [axis.extent for axis in axes]), strict=True)
    )


def split_pairs(pairs: Sequence[Sequence[Expr]]) -> tuple[Block, list[list[Expr]]]:
    """Statements, and then for each plane a word for each pair."""
    before, words = zip(*map(split_words, pairs), strict=True)
    return tuple(itertools.chain(*before)), [[*plane] for plane in zip(*words, strict=True)]


@dataclass(frozen=True)
class Factor:
    """`value` as a matrix along `side` and `depth`, with zeros beyond them, in blocks of 16 x 16."""

    value: Expr
    side: tuple[Axis, ...]
    depth: tuple[Axis, ...]
    is_left: bool

    def _element(self, side: Index, depth: Index) -> Expr:
        inside = (as_expr(side) < size_of(self.side)) & (as_expr(depth) < size_of(self.depth))
        moved = scalar.substitution(positions(self.side, side) | positions(self.depth, depth))(self.value)
        return scalar.select(inside, scalar.guarded(inside)(moved), 0)

    def fragment(self, side: Index, depth: Index, lane: Index) -> tuple[Block, list[list[Expr]]]:
        """A lane's four words in each plane of one block."""
        corners = [(0, 0), (8, 0), (0, 8), (8, 8)] if self.is_left else [(0, 0), (0, 8), (8, 0), (8, 8)]
        down, deep = 16 * side + lane // 4, 16 * depth + lane % 4 * 2
        return split_pairs([[self._element(down + a, deep + b + k) for k in range(2)] for a, b in corners])


class Packed:
    """A factor in tiles of so many `blocks` along its side and its depth, for each point of `batch`."""

    def __init__(self, factor: Factor, batch: Sequence[Axis], blocks: tuple[int, int]) -> None:
        self.factor, self.blocks = factor, blocks
        self.batch = [axis for axis in batch if axis.var in factor.value.variables]
        pairs = zip((factor.side, factor.depth), blocks, strict=True)
        self.tiles = [index.ceil_divide(size_of(axes), 16 * count) for axes, count in pairs]
        self._shape, self._words = (
            [*(axis.extent for axis in self.batch), *self.tiles],
            math.prod(blocks) * BLOCK_WORDS,
        )
        self.buffer = Buffer.dense("packed", UINT32, [index.product(self._shape) * self._words])
        self.pages = Buffer.dense("pages", UINT32, [2 * self._words], Space.GROUP)

    def _start(self, side: Index, depth: Index) -> Index:
        return (
            index.dot([*(axis.var for axis in self.batch), side, depth], dense_strides(self._shape))
            * self._words
        )

    def _within(self, side: Index, depth: Index, plane: int, lane: Index) -> Index:
        return (side * self.blocks[1] + depth) * BLOCK_WORDS + (plane * WARP_SIZE + lane) * 4

    def filled(self, label: str) -> Block:
        (down, deep), (side, depth, lane) = (
            map(Axis.over, self.tiles),
            map(Axis.over, (*self.blocks, WARP_SIZE)),
        )
        block = down.var * side.extent + side.var, deep.var * depth.extent + depth.var
        body, planes = self.factor.fragment(*block, lane.var)
        for plane, words in enumerate(planes):
            offset = self._start(down.var, deep.var) + self._within(side.var, depth.var, plane, lane.var)
            body += store_vector(self.buffer, offset, words)
        return Allocate(self.buffer), Stage((*self.batch, down, deep, side, depth, lane), body, label=label)

    def fetch(self, side: Index, depth: Index, step: Index, item: Axis) -> Block:
        """Starts to bring in the tile for `step`."""

        def turn(number: Index) -> Block:
            word = 4 * (number * item.extent + item.var)
            offsets = as_expr(step % 2 * self._words + word), self._start(side, depth) + word
            return when(word < self._words, [StartCopy(self.pages, self.buffer, offsets)])

        return repeat(index.ceil_divide(self._words // 4, item.extent), turn, "turn", unroll=True)

    def load(
        self, target: Buffer, slot: int, step: Index, side: Index, depth: Index, plane: int, lane: Index
    ) -> Move:
        offset = step % 2 * self._words + self._within(side, depth, plane, lane)
        return Move(target, as_expr(slot), self.pages, as_expr(offset), as_expr(4), True)


def pipelined(step: Axis, fetch: Callable[[Index], Block], body: Iterable[Statement]) -> Block:
    """Runs `body` for each `step`, of which there is at least one, on what was fetched during the one
    before."""
    ahead = when(step.var + 1 < step.extent, fetch(step.var + 1))
    return (*fetch(0), For(step, (FinishCopies(), LOCAL_BARRIER, *ahead, *body)))
