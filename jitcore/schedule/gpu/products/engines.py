"""How a tile lies in local memory and is multiplied from there, in portable code."""

from __future__ import annotations

import abc
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer, Space
from jitcore.ir.device import WARP_SIZE
from jitcore.ir.expr import Expr, Index, Load, Var, as_expr, is_apply
from jitcore.ir.loop import Move
from jitcore.ir.statement import Allocate, Assign, Block, Store, repeat, when
from jitcore.schedule.gpu.frame import Frame
from jitcore.schedule.gpu.products.tiling import RUN_DEPTH, Method, Product, Tiling
from jitcore.schedule.gpu.vectors import VECTOR_BYTES, store_vector


class Sums:
    """The block of results that each item holds. Pairs are along the rows and the columns.

    A warp has a rectangle of the tile. Its lanes take turns along each side, `widths` results at a time.
    """

    def __init__(self, frame: Frame, product: Product, tiling: Tiling) -> None:
        dtype, self.lanes = product.term.dtype, tiling.lanes
        self.block = [*map(frame.parameter, ("BLOCK_M", "BLOCK_N"), tiling.block)]
        self.warps = [*map(frame.parameter, ("WARPS_M", "WARPS_N"), tiling.warps)]
        self.depth = frame.parameter("TILE_K", tiling.depth)
        self.spans = [count * lanes for count, lanes in zip(self.block, self.lanes, strict=True)]
        self.tile = [span * warps for span, warps in zip(self.spans, self.warps, strict=True)]
        self.widths = [min(count, VECTOR_BYTES // dtype.size, 4) for count in tiling.block]
        self.widths = self.widths if tiling.method is Method.SCALAR else [1, 2]
        self.buffer = Buffer.dense("sums", dtype, [index.product(self.block)], Space.PRIVATE)
        self.warp, self.lane = (
            [Var(f"{name}_{side}", lower=0) for side in "mn"] for name in ("warp", "lane")
        )
        warp, lane = frame.item // WARP_SIZE, frame.item % WARP_SIZE
        places = *index.unravel(warp, self.warps), *index.unravel(lane, self.lanes)
        self.locate = Assign((*self.warp, *self.lane), tuple(map(as_expr, places)))

    def place(self, side: int, number: Index) -> Index:
        """Where in the tile an item's row or column lies."""
        width = self.widths[side]
        turn = number // width * self.lanes[side] + self.lane[side]
        return self.warp[side] * self.spans[side] + turn * width + number % width

    def slot(self, row: Index, column: Index) -> Index:
        width = self.widths[1]
        return (column // width * self.block[0] + row) * width + column % width

    def each(self, body: Callable[[Index], Block]) -> Block:
        return repeat(self.buffer.size, body, "slot", unroll=True)

    def cleared(self, buffer: Buffer) -> Block:
        return self.each(lambda slot: (Store.at(buffer, [slot], scalar.constant(buffer.dtype, 0)),))


class Tile(NamedTuple):
    """One operand's two pages of local memory. Items fetch it in runs along the depth or along its side."""

    buffer: Buffer
    side: int
    along_depth: bool

    def start(self, page: Index) -> Index:
        return page * (self.buffer.size // 2)


class Engine(abc.ABC):
    shortest_run = 1

    def __init__(self, product: Product, sums: Sums) -> None:
        self.product, self.sums = product, sums

    def staged(self, operand: Expr) -> Expr:
        """What `put` gets of each element."""
        return operand

    @abc.abstractmethod
    def tile(self, side: int, along_depth: bool) -> Tile: ...

    @abc.abstractmethod
    def put(self, tile: Tile, page: Index, place: Index, depth: Index, values: Sequence[Expr]) -> Block:
        """Stores a run that starts at `place` along the side and at `depth`."""

    @abc.abstractmethod
    def multiply(self, tiles: Sequence[Tile], page: Index, step: Index, chores: Sequence[Block]) -> Block:
        """Takes in one page, and does the `chores` at some time, in their order."""

    def around(self, steps: Block) -> Block:
        """`steps` with what it takes to leave the results in `sums`."""
        return (*self.sums.cleared(self.sums.buffer), *steps)


class ScalarEngine(Engine):
    """Each item reads a few elements of both sides as vectors, and adds the term of every pair."""

    def __init__(self, product: Product, sums: Sums, unroll: bool = True) -> None:
        super().__init__(product, sums)
        self._unroll, self._run = unroll, sums.buffer
        if product.needs_runs:
            self._run = Buffer.dense("run", sums.buffer.dtype, sums.buffer.shape, Space.PRIVATE)

    def _pitch(self, side: int) -> Index:
        # A spare vector in each line spreads a column of the tile over the memory banks.
        return self.sums.tile[side] + VECTOR_BYTES // self.sums.buffer.dtype.size

    def tile(self, side: int, along_depth: bool) -> Tile:
        size = 2 * self.sums.depth * self._pitch(side)
        return Tile(Buffer.dense("tile", self.sums.buffer.dtype, [size], Space.GROUP), side, along_depth)

    def put(self, tile: Tile, page: Index, place: Index, depth: Index, values: Sequence[Expr]) -> Block:
        pitch = self._pitch(tile.side)
        offset = tile.start(page) + depth * pitch + place
        if not tile.along_depth:
            return store_vector(tile.buffer, offset, values)
        return tuple(Store.at(tile.buffer, [offset + k * pitch], value) for k, value in enumerate(values))

    def multiply(self, tiles: Sequence[Tile], page: Index, step: Index, chores: Sequence[Block]) -> Block:
        sums, run = self.sums, self._run
        held = [Buffer.dense("held", run.dtype, [count], Space.PRIVATE) for count in sums.block]

        def read(tile: Tile, depth: Index) -> Block:
            side, width = tile.side, sums.widths[tile.side]

            def vector(number: Index) -> Block:
                offset = as_expr(
                    tile.start(page) + depth * self._pitch(side) + sums.place(side, number * width)
                )
                return (Move(held[side], as_expr(number * width), tile.buffer, offset, as_expr(width), True),)

            return repeat(sums.block[side] // width, vector, "vector", unroll=True)

        def add(row: Index, column: Index) -> Block:
            pair = Load(held[0], [row]), Load(held[1], [column])
            term = scalar.substitution(dict(zip(self.product.operands, pair, strict=True)))(self.product.term)
            total = Load(run, [sums.slot(row, column)])
            fused = is_apply(term, "multiply") and term.dtype.is_float
            value = scalar.apply("multiply_add", *term.operands, total) if fused else total + term
            return (Store.at(run, total.indices, value),)

        def at_depth(depth: Index) -> Block:
            pairs = repeat(
                sums.block[0], lambda i: repeat(sums.block[1], lambda j: add(i, j), "j", True), "i", True
            )
            return (*read(tiles[0], depth), *read(tiles[1], depth), *pairs)

        is_last = scalar.equal((step + 1) % (RUN_DEPTH // sums.depth), 0)
        ending = () if run is sums.buffer else when(is_last, self._flush())
        return (
            *map(Allocate, held),
            *repeat(sums.depth, at_depth, "k", self._unroll),
            *ending,
            *itertools.chain(*chores),
        )

    def _flush(self) -> Block:
        totals = self.sums.buffer
        added = self.sums.each(
            lambda at: (Store.at(totals, [at], Load(totals, [at]) + Load(self._run, [at])),)
        )
        return added + self.sums.cleared(self._run)

    def around(self, steps: Block) -> Block:
        if self._run is not self.sums.buffer:
            steps = (Allocate(self._run), *self.sums.cleared(self._run), *steps, *self._flush())
        return super().around(steps)
