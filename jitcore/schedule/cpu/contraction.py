"""Matrix products on the CPU: packed panels of the right operand, and a tile of sums in registers.

Each task packs its own block of panels, which then stays in that core's cache while the rows of the left
operand stream past. A long depth is taken in runs, whose sums are added up in a block of scratch memory.
Convolution is the same code with more depth axes.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer, Space, dense_strides
from jitcore.ir.expr import TRUE, Expr, Index, Lane, Load, Var, as_expr, loads_in
from jitcore.ir.index import Axis
from jitcore.ir.stage import Contraction, Stage
from jitcore.ir.statement import Allocate, Assign, Block, Store, nest, repeat, when
from jitcore.schedule.vectorize import Vectorizer, first_lanes
from jitcore.target import CpuTarget

# Terms summed in one go. BLAS libraries block the depth at about this, so the error is no worse than theirs.
_RUN = 256
# Tiles of rows that share one packing when there are several runs, which bounds the block of sums.
_TILES_PER_CHUNK = 128


def _size(axes: Sequence[Axis]) -> Index:
    return index.product(axis.extent for axis in axes)


def _steps_by_one(operand: Expr, position: Var) -> bool:
    slopes = [index.linear_in(load.indices[0], position) for load in loads_in([operand])]
    return all(slope and slope[0] == 1 for slope in slopes)


def tile_contraction(product: Contraction, target: CpuTarget, pieces: int, label: str) -> Stage:
    """A stage over about `pieces` blocks of the result, whose body is loops already."""
    shape = _TileShape.choose(product, target)
    batch, (outer, *inner) = (*product.batch, *product.columns[:-1]), product.depth
    pieces = -(-pieces // max(index.typical(_size(batch)), 1))
    length = outer.extent
    if index.interval(_size(product.depth))[1] > 3 * _RUN // 2:
        length = max(_RUN // max(index.typical(_size(inner)), 1), 1)
        if isinstance(outer.extent, int):
            length = index.ceil_divide(outer.extent, max(round(outer.extent / length), 1))
    runs = (
        1
        if length == outer.extent
        else index.plain(index.maximum(index.ceil_divide(outer.extent, length), 1))
    )

    # Splitting the columns repeats no packing, so it comes first; the block has to fit in half the cache.
    panels = index.ceil_divide(product.columns[-1].extent, shape.width)
    panel_bytes = max(index.typical(length * _size(inner)), 1) * shape.width * product.total.dtype.size
    per_block = min(max(target.cache_bytes // 2 // panel_bytes, 1), max(index.typical(panels) // pieces, 2))
    per_block = max(min(per_block, index.interval(panels)[1]), 1)
    block = Axis.over(index.ceil_divide(panels, per_block), "block")
    tiles = index.ceil_divide(_size(product.rows), shape.height)
    chunks: Index = -(-pieces // max(index.typical(block.extent), 1))
    chunks = (
        index.plain(index.maximum(chunks, index.ceil_divide(tiles, _TILES_PER_CHUNK)))
        if runs != 1
        else chunks
    )
    per_chunk = index.plain(index.maximum(index.ceil_divide(tiles, chunks), 1))
    chunk = Axis.over(index.ceil_divide(tiles, per_chunk), "chunk")
    task = _Task(
        product, shape, length, runs, per_block, block.var * per_block, panels, is_batched=bool(batch)
    )
    first_tile = chunk.var * per_chunk
    return Stage(
        (*batch, block, chunk),
        task.body(first_tile, index.plain(index.minimum(per_chunk, tiles - first_tile))),
        label=label,
    )


@dataclass(frozen=True)
class _TileShape:
    height: int
    lanes: int
    vectors: int  # side by side in a row of the tile; more than one only without real vectors

    @staticmethod
    def choose(product: Contraction, target: CpuTarget) -> _TileShape:
        native, rows = (
            target.vector_bytes // product.total.dtype.size,
            max(index.typical(_size(product.rows)), 1),
        )
        if not native:
            return _TileShape(min(rows, 4), 1, 4)
        needed = -(-index.typical(product.columns[-1].extent) // native)
        across = min(target.vector_registers // 8, 1 << max(needed - 1, 0).bit_length())
        # Besides the sums, the registers hold a row of the panel and one element of the left operand.
        return _TileShape(min((target.vector_registers - across - 1) // across, 8, rows), native * across, 1)

    @property
    def width(self) -> int:
        return self.lanes * self.vectors

    @property
    def lane(self) -> Index:
        return Lane(self.lanes) if self.lanes > 1 else 0


class _Task:
    """The loops of one task: up to `per_block` panels from `first_panel`, for some tiles of rows."""

    def __init__(
        self,
        product: Contraction,
        shape: _TileShape,
        length: Index,
        runs: Index,
        per_block: int,
        first_panel: Index,
        panels: Index,
        is_batched: bool,
    ) -> None:
        self.product, self.shape, self.length, self.runs = product, shape, length, runs
        self.per_block, self.first_panel = per_block, first_panel
        self.panels = index.plain(index.minimum(per_block, panels - first_panel))
        self.column, self.rows, self.dtype = product.columns[-1], _size(product.rows), product.total.dtype
        self.run_size = index.plain(length * _size(product.depth[1:]))
        self.constant = None if is_batched else self._packed_constant()
        self.packed = Buffer.dense("packed", self.dtype, [per_block * self.run_size * shape.width])
        self.gathered = Buffer.dense("gathered", self.dtype, [self.run_size * shape.height])
        kept_tiles = 1 if runs == 1 else _TILES_PER_CHUNK * per_block
        self.sums = Buffer.dense("sums", self.dtype, [kept_tiles * shape.height * shape.width])
        # Rows whose elements lie far apart would touch a cache line for each, again for every panel.
        self.gathers = per_block > 1 and not _steps_by_one(product.left, product.depth[-1].var)

    def body(self, first_tile: Index, tiles: Index) -> Block:
        def run(number: Index) -> Block:
            outer, *inner = self.product.depth
            count = index.minimum(self.length, outer.extent - number * self.length)
            axes = [Axis.over(count, "k"), *inner]
            span = _Run(
                number,
                axes,
                {outer.var: number * self.length + axes[0].var},
                index.dot(
                    [axis.var for axis in axes],
                    dense_strides([self.length, *(axis.extent for axis in inner)]),
                ),
            )
            packing = () if self.constant else self._pack(span)
            return packing + repeat(
                tiles, lambda tile: self._row_of_tiles(span, first_tile + tile, tile), "tile"
            )

        buffers = [self.sums, *[self.packed] * (self.constant is None), *[self.gathered] * self.gathers]
        return (*map(Allocate, buffers), *repeat(self.runs, run, "run"))

    def _packed_constant(self) -> Buffer | None:
        """The panels of a constant right operand, packed now instead of on every call."""
        right, axes, width = self.product.right, (*self.product.depth, self.column), self.shape.width
        if not isinstance(right, Load) or right.buffer.data is None or right.guard is not TRUE:
            return None
        (terms, start), extents = index.split(right.indices[0]), [n for _, n in axes if isinstance(n, int)]
        if len(extents) < len(axes) or not terms.keys() <= {axis.var for axis in axes}:
            return None
        grids = np.ix_(*map(np.arange, extents))
        offsets = sum((grid * terms.get(axis.var, 0) for grid, axis in zip(grids, axes, strict=True)), start)
        matrix = np.pad(
            right.buffer.data[offsets].reshape(-1, extents[-1]), ((0, 0), (0, -extents[-1] % width))
        )
        buffer = Buffer.dense("packed", right.dtype, [matrix.size], Space.CONSTANT)
        buffer.data = matrix.reshape(len(matrix), -1, width).swapaxes(0, 1).ravel()
        return buffer

    def _in_panel(self, run: _Run, panel: Index, vector: Index) -> tuple[Buffer, list[Index]]:
        line = panel * self.run_size + run.offset
        if self.constant:
            line = (
                (self.first_panel + panel) * _size(self.product.depth)
                + run.number * self.run_size
                + run.offset
            )
        return self.constant or self.packed, [
            line * self.shape.width + vector * self.shape.lanes + self.shape.lane
        ]

    def _is_whole(self, panel: Index) -> Expr:
        fits = scalar.truth((self.first_panel + panel + 1) * self.shape.width <= self.column.extent)
        return fits | scalar.equal(self.column.extent % self.shape.width, 0)

    def _pack(self, run: _Run) -> Block:
        shape = self.shape

        def piece(panel: Index, checked: bool, vector: Index) -> Block:
            column = (self.first_panel + panel) * shape.width + vector * shape.lanes + shape.lane
            inside = scalar.truth(column < self.column.extent) if checked else TRUE
            value = scalar.substitution({**run.positions, self.column.var: column})(self.product.right)
            return (Store.at(*self._in_panel(run, panel, vector), scalar.guarded(inside)(value)),)

        def line(panel: Index) -> Block:
            whole, partial = (
                repeat(shape.vectors, functools.partial(piece, panel, checked)) for checked in (False, True)
            )
            return when(self._is_whole(panel), whole, partial)

        # Along the rows of the operand if they are contiguous, so that each cache line is fetched once.
        if _steps_by_one(self.product.right, self.column.var):
            return nest(run.axes, repeat(self.panels, line, "panel"))
        return repeat(self.panels, lambda panel: nest(run.axes, line(panel)), "panel")

    def _row_positions(self, row: Index) -> dict[Var, Index]:
        rows = self.product.rows
        return dict(
            zip([axis.var for axis in rows], index.unravel(row, [axis.extent for axis in rows]), strict=True)
        )

    def _row_of_tiles(self, run: _Run, tile: Index, own_tile: Index) -> Block:
        height = self.shape.height
        located: dict[Var, Expr] = {}
        lefts: list[Expr] = []
        for offset in range(height):
            # Rows past the end repeat the last, and are not stored.
            positions = self._row_positions(index.minimum(tile * height + offset, self.rows - 1))
            copies = {var: Var(var.name, var.dtype, var.lower, var.upper) for var in positions}
            located |= {copies[var]: as_expr(value) for var, value in positions.items()}
            lefts.append(scalar.substitution({**run.positions, **copies})(self.product.left))
        start: Block = (Assign(tuple(located), tuple(located.values())),)
        if self.gathers:
            slots = [[run.offset * height + offset] for offset in range(height)]
            start += nest(
                run.axes,
                tuple(Store.at(self.gathered, slot, left) for slot, left in zip(slots, lefts, strict=True)),
            )
            lefts = [Load(self.gathered, slot) for slot in slots]
        return start + repeat(
            self.panels, functools.partial(self._tile, run, lefts, tile * height, own_tile), "panel"
        )

    def _tile(self, run: _Run, lefts: list[Expr], row: Index, own_tile: Index, panel: Index) -> Block:
        shape, dtype = self.shape, self.dtype
        products = [
            (left, Load(*self._in_panel(run, panel, vector)))
            for left in lefts
            for vector in range(shape.vectors)
        ]
        sums = tuple(Var("sum", dtype, lanes=shape.lanes) for _ in products)
        updated = tuple(
            scalar.apply("multiply_add", a, b, total) if dtype.is_float else a * b + total
            for total, (a, b) in zip(sums, products, strict=True)
        )
        start = 0 if self.runs == 1 else (own_tile * self.per_block + panel) * shape.height * shape.width
        slots = [[start + number * shape.lanes + shape.lane] for number in range(len(sums))]
        first = [Store.at(self.sums, slot, total) for slot, total in zip(slots, sums, strict=True)]
        later = [
            Store.at(self.sums, slot, total + Load(self.sums, slot))
            for slot, total in zip(slots, sums, strict=True)
        ]
        count = index.plain(index.minimum(shape.height, self.rows - row))
        epilogue = repeat(
            count, lambda offset: self._epilogue(row + offset, panel, start + offset * shape.width), "row"
        )
        return (
            Assign(sums, (scalar.constant(dtype, 0),) * len(sums)),
            *nest(run.axes, (Assign(sums, updated),)),
            *when(scalar.equal(run.number, 0), first, later),
            *when(scalar.equal(run.number, self.runs - 1), epilogue),
        )

    def _epilogue(self, row: Index, panel: Index, slot: Index) -> Block:
        shape, start = self.shape, (self.first_panel + panel) * self.shape.width
        remaining = self.column.extent - start

        def at(column: Index, mask: Expr = TRUE) -> Block:
            values = {**self._row_positions(row), self.column.var: start + column}
            values[self.product.total] = Load(self.sums, [slot + column])
            return Vectorizer(self.product.epilogue, values, shape.lanes, mask).body

        if shape.lanes == 1:
            return repeat(index.plain(index.minimum(shape.width, remaining)), at, "column")
        return when(
            self._is_whole(panel), at(shape.lane), at(shape.lane, first_lanes(shape.lanes, remaining))
        )


@dataclass(frozen=True)
class _Run:
    """A stretch of the depth: the axes that cover it, the product's positions there, and a count along it."""

    number: Index
    axes: list[Axis]
    positions: dict[Var, Index]
    offset: Index
