"""Engines that multiply on NVIDIA's tensor cores, 16 x 8 results at a time."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer, Space
from jitcore.ir.device import LoadFragments, MultiplyFragments
from jitcore.ir.dtypes import FLOAT32, FLOAT64, UINT32
from jitcore.ir.expr import Expr, Index, Load, Var, as_expr
from jitcore.ir.statement import Allocate, Assign, Block, Store, repeat, when
from jitcore.schedule.gpu.products.engines import Engine, Sums, Tile
from jitcore.schedule.gpu.products.tiling import half_bits, rounds_to_half
from jitcore.schedule.gpu.vectors import store_vector

_HIGH_HALF = 0xFFFF0000
# Lifts the smallest float32 into the normal range, where each of its parts is a bfloat16.
LIFT = 2.0**23


def split_words(pair: Sequence[Expr]) -> tuple[Block, list[Expr]]:
    """Two float32, times `LIFT`, as a word for each of their three bfloat16 parts."""

    def parts(value: Expr) -> list[Expr]:
        lifted = value * LIFT
        # Rounded, so that what is left out has either sign. A NaN that this loses stays in the rest.
        high = scalar.bitcast(lifted, UINT32) + 0x8000
        rest = lifted - scalar.bitcast(high & _HIGH_HALF, FLOAT32)
        middle = scalar.bitcast(rest, UINT32)
        return [high, middle, scalar.bitcast(rest - scalar.bitcast(middle & _HIGH_HALF, FLOAT32), UINT32)]

    words = [low >> 16 | high & _HIGH_HALF for low, high in zip(*map(parts, pair), strict=True)]
    names = [Var("word", UINT32) for _ in words]
    return (Assign(tuple(names), tuple(words)),), [*names]


def _multiply(kind: str, buffers: tuple[Buffer, Buffer, Buffer], *offsets: Index) -> Block:
    return (MultiplyFragments(kind, buffers, tuple(map(as_expr, offsets))),)


def _due(chores: Sequence[Block], sums: Sums, depth: Index, depths: Index, row: Index) -> Block:
    """Chores go between the rows of products, so that the tensor cores are busy meanwhile."""
    rows = sums.block[0] // 2
    turns = [number * rows * depths // len(chores) for number in range(len(chores))]
    pairs = zip(turns, chores, strict=True)
    return tuple(
        item for turn, chore in pairs for item in when(scalar.equal(depth * rows + row, turn), chore)
    )


class DoubleEngine(Engine):
    """float64, which the hardware sums with ordinary fused multiply-adds. Tiles lie as they were fetched."""

    def _offset(self, tile: Tile, page: Index, place: Index, depth: Index) -> Index:
        # Four spare elements in each line give the 4 x 4 elements that half a warp reads a bank each.
        if tile.along_depth:
            return tile.start(page) + place * (self.sums.depth + 4) + depth
        return tile.start(page) + depth * (self.sums.tile[tile.side] + 4) + place

    def tile(self, side: int, along_depth: bool) -> Tile:
        lines, length = (self.sums.tile[side], self.sums.depth)[:: 1 if along_depth else -1]
        return Tile(Buffer.dense("tile", FLOAT64, [2 * lines * (length + 4)], Space.GROUP), side, along_depth)

    def put(self, tile: Tile, page: Index, place: Index, depth: Index, values: Sequence[Expr]) -> Block:
        return store_vector(tile.buffer, self._offset(tile, page, place, depth), values)

    def multiply(self, tiles: Sequence[Tile], page: Index, step: Index, chores: Sequence[Block]) -> Block:
        sums = self.sums
        left, right = (
            Buffer.dense("fragment", FLOAT64, [size], Space.PRIVATE) for size in (4, sums.block[1])
        )

        def at_depth(number: Index) -> Block:
            def element(side: int, eighth: Index, quarter: int) -> Load:
                place = sums.warp[side] * sums.spans[side] + 8 * eighth + sums.lane[0]
                depth = 8 * number + 4 * quarter + sums.lane[1]
                return Load(tiles[side].buffer, [self._offset(tiles[side], page, place, depth)])

            def columns(j: Index) -> Block:
                return tuple(Store.at(right, [2 * j + k], element(1, j, k)) for k in range(2))

            def rows(i: Index) -> Block:
                def one(j: Index) -> Block:
                    return _multiply("f64", (sums.buffer, left, right), sums.slot(2 * i, 2 * j), 0, 2 * j)

                loads = (Store.at(left, [k], element(0, 2 * i + k % 2, k // 2)) for k in range(4))
                products = repeat(sums.block[1] // 2, one, "j", True)
                return (*loads, *products, *_due(chores, sums, number, sums.depth // 8, i))

            return repeat(sums.block[1] // 2, columns, "j", True) + repeat(
                sums.block[0] // 2, rows, "i", True
            )

        return (Allocate(left), Allocate(right), *repeat(sums.depth // 8, at_depth, "k", True))


class HalfEngine(Engine):
    """float16. A tile is cut into strips 8 elements wide across the lines that it was fetched in, so that
    each 8 x 8 matrix is contiguous. It has a plane for each 16-bit part of its elements."""

    shortest_run = 2
    format = "f16"
    planes = 1
    pairs: Sequence[tuple[int, int]] = ((0, 0),)  # the planes that are multiplied

    def staged(self, operand: Expr) -> Expr:
        bits = half_bits(operand)
        assert bits is not None
        return bits

    def _words(self, pair: Sequence[Expr]) -> tuple[Block, list[Expr]]:
        """Two neighbouring elements as a word for each plane, after the statements that those need."""
        return (), [scalar.cast(pair[0], UINT32) | scalar.cast(pair[1], UINT32) << 16]

    def _sums_in_place(self) -> bool:
        # Tensor cores round their sums toward zero, which adds up to more than a float32's error.
        return rounds_to_half(self.product.parts)

    def _strips(self, side: int, along_depth: bool) -> tuple[Index, Index]:
        """How many there are, and the words in each, of which some are spare to spread them over the
        banks."""
        lines, length = (self.sums.tile[side], self.sums.depth)[:: 1 if along_depth else -1]
        return length // 8, 4 * lines + (32 // (length // 8) if along_depth else 4)

    def _offset(self, tile: Tile, page: Index, plane: int, place: Index, depth: Index) -> Index:
        line, along = (place, depth) if tile.along_depth else (depth, place)
        count, words = self._strips(tile.side, tile.along_depth)
        return tile.start(page) + (plane * count + along // 8) * words + 4 * line + along % 8 // 2

    def tile(self, side: int, along_depth: bool) -> Tile:
        size = 2 * self.planes * index.product(self._strips(side, along_depth))
        return Tile(Buffer.dense("tile", UINT32, [size], Space.GROUP), side, along_depth)

    def put(self, tile: Tile, page: Index, place: Index, depth: Index, values: Sequence[Expr]) -> Block:
        before, words = zip(*(self._words(values[k : k + 2]) for k in range(0, len(values), 2)), strict=True)
        stores = (
            store_vector(tile.buffer, self._offset(tile, page, plane, place, depth), run)
            for plane, run in enumerate(zip(*words, strict=True))
        )
        return tuple(itertools.chain(*before, *stores))

    def multiply(self, tiles: Sequence[Tile], page: Index, step: Index, chores: Sequence[Block]) -> Block:
        sums, width, in_place = self.sums, self.sums.block[1], self._sums_in_place()
        lane = 4 * sums.lane[0] + sums.lane[1]
        left, right, fresh = (
            Buffer.dense(name, dtype, [size], Space.PRIVATE)
            for name, dtype, size in (
                ("left", UINT32, 4 * self.planes),
                ("right", UINT32, width * self.planes),
                ("fresh", FLOAT32, 2 * width),
            )
        )

        def at_depth(number: Index) -> Block:
            def load(side: int, sixteenth: Index) -> Block:
                tile, matrix = tiles[side], lane // 8
                # The left operand's four matrices go down its rows first, and the right's along the depth.
                across, deep = (matrix % 2, matrix // 2) if side == 0 else (matrix // 2, matrix % 2)
                place = sums.warp[side] * sums.spans[side] + 16 * sixteenth + 8 * across
                depth = 16 * number + 8 * deep
                place, depth = (place + lane % 8, depth) if tile.along_depth else (place, depth + lane % 8)
                return tuple(
                    LoadFragments(
                        (left, right)[side],
                        tile.buffer,
                        (
                            as_expr(plane * width + 4 * sixteenth if side else 4 * plane),
                            as_expr(self._offset(tile, page, plane, place, depth)),
                        ),
                        not tile.along_depth,
                    )
                    for plane in range(self.planes)
                )

            def rows(i: Index) -> Block:
                def products(first: int, second: int) -> Block:
                    def one(j: Index) -> Block:
                        target, at = (sums.buffer, sums.slot(2 * i, 2 * j)) if in_place else (fresh, 4 * j)
                        return _multiply(
                            self.format, (target, left, right), at, 4 * first, second * width + 2 * j
                        )

                    return repeat(width // 2, one, "j", True)

                def add(k: Index) -> Block:
                    total = Load(sums.buffer, [sums.slot(2 * i, k // 4 * 2) + k % 4])
                    return (Store.at(sums.buffer, total.indices, total + Load(fresh, [k])),)

                chain = tuple(itertools.chain(*itertools.starmap(products, self.pairs)))
                clear = repeat(
                    fresh.size, lambda k: (Store.at(fresh, [k], scalar.constant(FLOAT32, 0)),), "k", True
                )
                chain += _due(chores, sums, number, sums.depth // 16, i)
                return load(0, i) + (
                    chain if in_place else clear + chain + repeat(fresh.size, add, "k", True)
                )

            return repeat(width // 4, lambda j: load(1, j), "j", True) + repeat(
                sums.block[0] // 2, rows, "i", True
            )

        return (*map(Allocate, (left, right, fresh)), *repeat(sums.depth // 16, at_depth, "k", True))


class SplitEngine(HalfEngine):
    """float32, as three bfloat16 parts that add up to it exactly. The three smallest of their nine products
    are left out, which costs less than one rounding. Infinities and huge values make a sum not finite, and
    the caller has to compute such a tile again."""

    format = "bf16"
    planes = 3
    pairs = ((2, 0), (0, 2), (1, 1), (1, 0), (0, 1), (0, 0))  # the smallest first

    def staged(self, operand: Expr) -> Expr:
        return operand

    def _sums_in_place(self) -> bool:
        return False

    def _words(self, pair: Sequence[Expr]) -> tuple[Block, list[Expr]]:
        return split_words(pair)

    def around(self, steps: Block) -> Block:
        totals = self.sums.buffer
        lowered = self.sums.each(lambda slot: (Store.at(totals, [slot], Load(totals, [slot]) * LIFT**-2),))
        return super().around(steps + lowered)
