"""Matrix products on the CPU: packed panels of the right operand, and a tile of sums in registers.

Each task packs its own block of panels, which then stays in that core's cache while the rows of the left
operand stream past, read where they are. Convolution is the same code with more depth axes.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer, Space, dense_strides
from jitcore.ir.expr import TRUE, Expr, Index, Lane, Load, Var, as_expr, loads_in
from jitcore.ir.index import Axis
from jitcore.ir.stage import Contraction, Stage
from jitcore.ir.statement import Allocate, Assign, Block, Statement, Store, repeat, substitute, when
from jitcore.schedule.loops import nest
from jitcore.schedule.vectorize import Vectorizer, first_lanes
from jitcore.target import CpuTarget

# Terms summed in one go. BLAS libraries block the depth at about this, so the error is no worse than theirs.
_DEPTH_RUN = 256


def tile_contraction(product: Contraction, target: CpuTarget, pieces: int, label: str) -> Stage:
    """A stage over about `pieces` blocks of the result, whose body is loops already."""
    tiling = _Tiling.choose(product, target)
    batch = (*product.batch, *product.columns[:-1])
    depth, panels = index.typical(tiling.depth), index.ceil_divide(tiling.column.extent, tiling.width)
    pieces = -(-pieces // max(index.typical(index.product(axis.extent for axis in batch)), 1))
    # Splitting the columns repeats no packing, so it comes first; the block has to fit in half the cache.
    per_block = max(target.cache_bytes // 2 // max(depth * tiling.width * product.total.dtype.size, 1), 1)
    per_block = min(per_block, max(index.typical(panels) // pieces, 2), index.interval(panels)[1])
    block = Axis.over(index.ceil_divide(panels, per_block), "block")
    tiles = index.ceil_divide(tiling.rows, tiling.height)
    per_chunk = index.plain(
        index.maximum(index.ceil_divide(tiles, -(-pieces // max(index.typical(block.extent), 1))), 1)
    )
    chunk = Axis.over(index.ceil_divide(tiles, per_chunk), "chunk")
    first_panel = block.var * per_block
    own_panels = index.plain(index.minimum(per_block, panels - first_panel))
    own_tiles = index.plain(index.minimum(per_chunk, tiles - chunk.var * per_chunk))

    packed = None if batch else tiling.packed_constant()
    base, packing = first_panel, tuple[Statement, ...]()
    if packed is None:
        packed, base = Buffer.dense("packed", product.total.dtype, [per_block * tiling.panel_size]), 0
        packing = (Allocate(packed), *tiling.pack(packed, first_panel, own_panels))

    def row_of_tiles(number: Index) -> Block:
        row = (chunk.var * per_chunk + number) * tiling.height
        start, lefts = tiling.row_operands(row)
        return start + repeat(
            own_panels,
            lambda panel: tiling.tile(lefts, row, first_panel + panel, packed, base + panel),
            "panel",
        )

    body = (Allocate(tiling.sums), *packing, *repeat(own_tiles, row_of_tiles, "tile"))
    return Stage((*batch, block, chunk), body, label=label)


@dataclass(frozen=True)
class _Tiling:
    product: Contraction
    height: int
    lanes: int
    vectors: int  # side by side in a row of the tile; more than one only without real vectors
    sums: Buffer

    @staticmethod
    def choose(product: Contraction, target: CpuTarget) -> _Tiling:
        native = target.vector_bytes // product.total.dtype.size
        columns = index.typical(product.columns[-1].extent)
        across = min(target.vector_registers // 8, max(-(-columns // max(native, 1)), 1))
        across = 4 if across == 3 else across
        # Besides the sums, the registers hold a row of the panel and one element of the left operand.
        height = min((target.vector_registers - across - 1) // across, 8) if native else 4
        height = max(min(height, index.typical(index.product(axis.extent for axis in product.rows))), 1)
        lanes, vectors = (native * across, 1) if native else (1, 4)
        sums = Buffer.dense("sums", product.total.dtype, [height * lanes * vectors])
        return _Tiling(product, height, lanes, vectors, sums)

    @property
    def width(self) -> int:
        return self.lanes * self.vectors

    @property
    def column(self) -> Axis:
        return self.product.columns[-1]

    @property
    def rows(self) -> Index:
        return index.product(axis.extent for axis in self.product.rows)

    @property
    def depth(self) -> Index:
        return index.product(axis.extent for axis in self.product.depth)

    @property
    def panel_size(self) -> Index:
        return index.plain(self.depth * self.width)

    @property
    def lane(self) -> Index:
        return Lane(self.lanes) if self.lanes > 1 else 0

    def _in_panel(self, panel: Index) -> Index:
        strides = dense_strides([axis.extent for axis in self.product.depth])
        return (
            panel * self.panel_size
            + index.dot([axis.var for axis in self.product.depth], strides) * self.width
        )

    def packed_constant(self) -> Buffer | None:
        """The panels of a constant right operand, packed now instead of on every call."""
        right, axes = self.product.right, (*self.product.depth, self.column)
        if not isinstance(right, Load) or right.buffer.data is None or right.guard is not TRUE:
            return None
        (terms, start), extents = index.split(right.indices[0]), [n for _, n in axes if isinstance(n, int)]
        if len(extents) < len(axes) or not terms.keys() <= {axis.var for axis in axes}:
            return None
        grids = np.ix_(*map(np.arange, extents))
        offsets = sum((grid * terms.get(axis.var, 0) for grid, axis in zip(grids, axes, strict=True)), start)
        matrix = right.buffer.data[offsets].reshape(-1, extents[-1])
        matrix = np.pad(matrix, ((0, 0), (0, -extents[-1] % self.width)))
        buffer = Buffer.dense("packed", right.dtype, [matrix.size], Space.CONSTANT)
        buffer.data = matrix.reshape(len(matrix), -1, self.width).swapaxes(0, 1).ravel()
        return buffer

    def pack(self, packed: Buffer, first_panel: Index, count: Index) -> Block:
        def piece(panel: Index, checked: bool, vector: Index) -> Block:
            column = (first_panel + panel) * self.width + vector * self.lanes + self.lane
            inside = scalar.truth(column < self.column.extent) if checked else TRUE
            value = scalar.guarded(inside)(scalar.substitution({self.column.var: column})(self.product.right))
            return (Store.at(packed, [self._in_panel(panel) + vector * self.lanes + self.lane], value),)

        def row(panel: Index) -> Block:
            whole, partial = (
                repeat(self.vectors, functools.partial(piece, panel, checked)) for checked in (False, True)
            )
            return when(self._is_whole(first_panel + panel), whole, partial)

        # Along the rows of the operand if they are contiguous, so that each cache line is fetched once.
        slopes = [
            index.linear_in(load.indices[0], self.column.var) for load in loads_in([self.product.right])
        ]
        if all(slope and slope[0] == 1 for slope in slopes):
            return nest(self.product.depth, repeat(count, row, "panel"))
        return repeat(count, lambda panel: nest(self.product.depth, row(panel)), "panel")

    def _is_whole(self, panel: Index) -> Expr:
        fits = scalar.truth((panel + 1) * self.width <= self.column.extent)
        return fits | scalar.equal(self.column.extent % self.width, 0)

    def _row_positions(self, row: Index) -> dict[Var, Index]:
        rows = self.product.rows
        return dict(
            zip([axis.var for axis in rows], index.unravel(row, [axis.extent for axis in rows]), strict=True)
        )

    def row_operands(self, row: Index) -> tuple[Block, list[Expr]]:
        """The left operand for each row of a tile. Rows past the end repeat the last, and are not stored."""
        names: list[Var] = []
        values: list[Expr] = []
        operands = []
        for offset in range(self.height):
            positions = self._row_positions(index.minimum(row + offset, self.rows - 1))
            copies = {var: Var(var.name, var.dtype, var.lower, var.upper) for var in positions}
            names += copies.values()
            values += map(as_expr, positions.values())
            operands.append(scalar.substitution(copies)(self.product.left))
        return (Assign(tuple(names), tuple(values)),), operands

    def tile(self, lefts: list[Expr], row: Index, panel: Index, packed: Buffer, packed_panel: Index) -> Block:
        dtype, (outer, *inner) = self.product.total.dtype, self.product.depth
        places = [(left, vector) for left in lefts for vector in range(self.vectors)]
        sums = tuple(Var("sum", dtype, lanes=self.lanes) for _ in places)
        slots = [[number * self.lanes + self.lane] for number in range(len(places))]
        zero = scalar.constant(dtype, 0)
        updated = []
        for total, (left, vector) in zip(sums, places, strict=True):
            right = Load(packed, [self._in_panel(packed_panel) + vector * self.lanes + self.lane])
            updated.append(
                scalar.apply("multiply_add", left, right, total) if dtype.is_float else left * right + total
            )
        step = nest(inner, (Assign(sums, tuple(updated)),))
        length = max(_DEPTH_RUN // max(index.typical(index.product(axis.extent for axis in inner)), 1), 1)
        is_long = dtype.is_float and index.interval(outer.extent)[1] > 2 * length

        def run(number: Index) -> Block:
            count = (
                index.plain(index.minimum(length, outer.extent - number * length))
                if is_long
                else outer.extent
            )
            loop = repeat(count, lambda k: substitute(step, {outer.var: number * length + k}), "k")
            totals = [
                total + Load(self.sums, slot) if is_long else total
                for total, slot in zip(sums, slots, strict=True)
            ]
            stores = (Store.at(self.sums, slot, total) for slot, total in zip(slots, totals, strict=True))
            return (Assign(sums, (zero,) * len(sums)), *loop, *stores)

        clear = tuple(Store.at(self.sums, slot, zero) for slot in slots) if is_long else ()
        runs = repeat(index.ceil_divide(outer.extent, length) if is_long else 1, run, "run")
        count = index.plain(index.minimum(self.height, self.rows - row))
        return clear + runs + repeat(count, lambda offset: self._epilogue(row, offset, panel), "row")

    def _epilogue(self, row: Index, offset: Index, panel: Index) -> Block:
        start = panel * self.width
        remaining = self.column.extent - start

        def at(column: Index, mask: Expr = TRUE) -> Block:
            values = {**self._row_positions(row + offset), self.column.var: start + column}
            values[self.product.total] = Load(self.sums, [offset * self.width + column])
            return Vectorizer(self.product.epilogue, values, self.lanes, mask).body

        if self.lanes == 1:
            return repeat(index.plain(index.minimum(self.width, remaining)), at, "column")
        return when(self._is_whole(panel), at(self.lane), at(self.lane, first_lanes(self.lanes, remaining)))
