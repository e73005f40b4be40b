"""Matrix products on the CPU: a tile of sums in registers, rows read in place, and panels of columns.

A block of panels stays in a core's cache while the rows of the left operand stream past. A long depth is
taken in runs, whose sums are added up in a block of scratch memory. Convolution is the same code with more
depth axes.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer
from jitcore.ir.dtypes import INT16, INT32
from jitcore.ir.expr import Affine, Apply, Expr, Index, Lane, Load, Shuffle, Var, as_expr, loads_in
from jitcore.ir.index import Axis
from jitcore.ir.stage import Contraction, Stage, as_product, work
from jitcore.ir.statement import Allocate, Assign, Block, Statement, Store, all_statements, repeat, when
from jitcore.schedule.cpu.narrowing import fits
from jitcore.schedule.cpu.panels import (
    ConstantPanels,
    PackedPanels,
    Panels,
    Run,
    Step,
    has_constant_panels,
    narrow_source,
)
from jitcore.schedule.cpu.tiles import (
    Cut,
    Finish,
    TileShape,
    finishes_in_registers,
    multiply_add,
    positions_at,
    size_of,
    steps_by_one,
)
from jitcore.schedule.cpu.windows import is_window, tile_window
from jitcore.target import CpuTarget

# Terms summed in one go. BLAS libraries block the depth at about this, so the error is no worse than theirs.
_RUN = 256
# Integer sums are exact, so they go on for as long as a panel fits in the cache.
_INTEGER_RUN = 8192
# Tiles of rows that share one packing when there are several runs, which bounds the block of sums.
_TILES_PER_CHUNK = 128
# Rows that it takes to make up for packing the right operand once more.
_ROWS_PER_PACKING = 128
# An operand of up to this size stays in the first-level cache however its rows are spaced.
_NEAR_BYTES = 24 << 10
# Independent sums that it takes to hide the latency of a multiply-add.
_IN_FLIGHT = 8
# A multiply-add in a register tile costs a fraction of an operation that streams through memory.
_DISCOUNT = 8
# Operands and results of a product that is in no chain move between cores, at a few bytes per nanosecond.
_LONE_PRODUCT = 4
_SMALL_WORK = 8192


def as_tiled(stage: Statement, target: CpuTarget) -> Contraction | None:
    """The product, if `tile_contraction` has a schedule for it."""
    product = as_product(stage)
    if product is None or not product.columns:
        return None
    if product.rows or is_window(product, target):
        return product
    is_wide = target.vector_bytes and index.typical(product.columns[-1].extent) > 1
    return product if is_wide and not product.batch and has_constant_panels(product) else None


def tiled_work(statement: Statement, target: CpuTarget, known: frozenset[Var] | None = None) -> Index:
    """Like `work`, with a discount for the products that are tiled."""
    amount = work(statement, known)
    if as_tiled(statement, target):
        return index.plain(amount // (_DISCOUNT * _LONE_PRODUCT))
    return index.plain(amount // _DISCOUNT) if holds_tiles(statement, target) else amount


def holds_tiles(statement: Statement, target: CpuTarget) -> bool:
    """Whether it is a product to tile, or holds one that is too large to be left to the loops around it."""
    inner = (item for item in all_statements([statement]) if as_tiled(item, target))
    return any(item is statement or index.typical(work(item)) > _SMALL_WORK for item in inner)


def rows_to_pay(product: Contraction, target: CpuTarget) -> int:
    """How many rows it takes to make up for fetching the right operand again."""
    size = index.typical(size_of([*product.columns, *product.depth])) * product.total.dtype.size
    if has_constant_panels(product):
        return _ROWS_PER_PACKING // (8 if size < target.cache_bytes // 4 else 2)
    return _ROWS_PER_PACKING


def splits_by_rows(product: Contraction, threads: int) -> bool:
    """Threads that split the rows find them in their own cache, but each fetches all the right operand."""
    rows, columns = (index.typical(size_of(axes)) for axes in (product.rows, product.columns[-1:]))
    if has_constant_panels(product):
        return rows >= max(_IN_FLIGHT * threads, columns // 32)
    return rows >= min(columns // 3, threads * _ROWS_PER_PACKING) and rows >= _IN_FLIGHT * threads


def tile_contraction(product: Contraction, target: CpuTarget, pieces: int, label: str) -> Stage:
    """A stage over about `pieces` blocks of the result, whose body is loops already."""
    if is_window(product, target):
        return tile_window(product, target, label)
    shape, rows = _choose_tiles(product, target)
    batch, (outer, *inner) = (*product.batch, *product.columns[:-1]), product.depth
    pieces = -(-pieces // max(index.typical(size_of(batch)), 1))
    length = outer.extent
    if shape.group == 1 and index.interval(size_of(product.depth))[1] > 3 * _RUN // 2:
        length = max(_RUN // max(index.typical(size_of(inner)), 1), 1)
        if isinstance(outer.extent, int):
            length = index.ceil_divide(outer.extent, max(round(outer.extent / length), 1))
    runs = (
        1
        if length == outer.extent
        else index.plain(index.maximum(index.ceil_divide(outer.extent, length), 1))
    )
    run = Run(product.depth, length, shape.group)

    count, panels = (
        index.typical(size_of(product.rows)),
        index.ceil_divide(product.columns[-1].extent, shape.width),
    )
    sharers = min(pieces, target.threads)
    by_rows = splits_by_rows(product, sharers)
    panel_bytes = max(index.typical(run.lines), 1) * shape.width * product.total.dtype.size
    blocks = _cut(
        panels,
        1 if by_rows else pieces,
        max(target.cache_bytes // 2 // panel_bytes, 1),
        1 if by_rows else sharers,
    )
    wanted = (
        min(count // rows_to_pay(product, target), pieces)
        if by_rows
        else pieces // max(index.typical(blocks.axis.extent), 1)
    )
    chunks = _cut(rows.tiles, wanted, None if runs == 1 else _TILES_PER_CHUNK, sharers if by_rows else 1)
    if has_constant_panels(product):
        right: Panels = ConstantPanels(product, shape, blocks.first, is_streamed=count <= 2)
    elif _reads_in_place(product, shape):
        right = Panels(product, shape, blocks.first)
    else:
        right = PackedPanels(product, shape, blocks.first, blocks.longest * run.lines)
    body = (*chunks.start, *blocks.start, *_Task(product, rows, right, runs, chunks, blocks).body(run))
    return Stage(
        (*batch, *((chunks.axis, blocks.axis) if by_rows else (blocks.axis, chunks.axis))), body, label=label
    )


def _cut(extent: Index, wanted: int, longest: int | None, multiple: int) -> Cut:
    """About `wanted` pieces, or more if they would be too long. A `multiple` gives each thread as many."""
    count = index.maximum(wanted, index.ceil_divide(extent, longest) if longest else 1)
    return Cut.of(
        extent,
        index.minimum(
            index.ceil_divide(index.maximum(count, 1), multiple) * multiple, index.maximum(extent, 1)
        ),
        longest,
    )


def _reads_in_place(product: Contraction, shape: TileShape) -> bool:
    column = product.columns[-1]
    if shape.group > 1 or not isinstance(product.right, Load) or not steps_by_one(product.right, column.var):
        return False
    if any(index.linear_in(product.right.indices[0], axis.var) is None for axis in product.depth):
        return False
    size = index.typical(size_of([column, *product.depth])) * product.total.dtype.size
    tiles = index.typical(size_of(product.rows)) / shape.height
    return tiles <= 2 or (size <= _NEAR_BYTES and tiles <= 16 and column.extent % shape.lanes == 0)


@dataclass(frozen=True)
class _Rows:
    """The rows of a product in tiles, which run along the `tiled` axes and never span two `lines`."""

    lines: Sequence[Axis]
    tiled: Sequence[Axis]
    height: int

    @functools.cached_property
    def per_line(self) -> Index:
        return index.ceil_divide(size_of(self.tiled), self.height)

    @functools.cached_property
    def tiles(self) -> Index:
        return index.plain(size_of(self.lines) * self.per_line)


def _terms_per_product(product: Contraction, target: CpuTarget) -> int:
    """Two, where a pair of neighbouring 16-bit terms can be multiplied and added by one instruction."""
    last, left = product.depth[-1], narrow_source(product.left)
    if not target.sums_pairs or product.total.dtype is not INT32 or left is None:
        return 1
    if not isinstance(last.extent, int) or index.interval(size_of(product.depth))[1] > _INTEGER_RUN:
        return 1
    is_packable = fits(product.right, INT16) and (has_constant_panels(product) or last.extent % 2 == 0)
    return 2 if is_packable and steps_by_one(left, last.var) else 1


def _choose_tiles(product: Contraction, target: CpuTarget) -> tuple[TileShape, _Rows]:
    """The tile that takes the fewest cycles, counting the rows and lanes that are wasted at the edges."""
    native, rows = target.vector_bytes // product.total.dtype.size, product.rows
    if not native:
        height = min(max(index.typical(size_of(rows)), 1), 4)
        return TileShape(height, 4, 1), _Rows((), rows, height)
    group, columns = _terms_per_product(product, target), max(index.typical(product.columns[-1].extent), 2)
    lanes = min(native, max(1 << (columns - 1).bit_length(), 2 * group))
    needed, depth = -(-columns // lanes), max(index.typical(size_of(product.depth)) / group, 1)
    in_flight = _IN_FLIGHT if product.total.dtype.is_float else 1

    def cycles(height: int, vectors: int) -> float:
        # A step is bound by its arithmetic, its loads or its latency. Each also has its share of overhead.
        step = max(height * vectors, height + vectors, in_flight) + 0.2 * (height + vectors) + 0.3
        return (depth * step + 2 * height * vectors + 2 * height + 10) if vectors else 0

    options = []
    for split in {0, max(len(rows) - 1, 0)}:
        count = max(index.typical(size_of(rows[split:])), 1)
        for height in range(1, min(count, target.vector_registers * 3 // 4 if needed == 1 else 8, 12) + 1):
            # Besides the sums, registers hold a line of the panel, a left term, and any unadded product.
            spare = target.vector_registers - 1 - (not product.total.dtype.is_float)
            for vectors in range(1, min(spare // (height + 1) if height > 1 else 8, needed) + 1):
                tiles = index.typical(size_of(rows[:split])) * -(-count // height)
                per_tile = needed // vectors * cycles(height, vectors) + cycles(height, needed % vectors)
                # A tile that spans lines has to divide to find its rows.
                per_tile += 6 * height * -(-needed // vectors) * (len(rows[split:]) > 1)
                options.append((tiles * per_tile, split, height, vectors))
    _, split, height, vectors = min(options)
    return TileShape(height, vectors, lanes, group), _Rows(rows[:split], rows[split:], height)


class _Task:
    """The loops of one task: a block of panels, for a chunk of the tiles of rows."""

    def __init__(
        self, product: Contraction, rows: _Rows, right: Panels, runs: Index, tiles: Cut, panels: Cut
    ) -> None:
        self.product, self.rows, self.right, self.shape = product, rows, right, right.shape
        self.runs, self.tiles, self.panels, self.per_block = runs, tiles, panels.length, panels.longest
        self.in_registers = runs == 1 and self.shape.lanes > 1 and finishes_in_registers(product)
        kept = 1 if runs == 1 else tiles.longest * panels.longest
        self.sums = Buffer.dense("sums", product.total.dtype, [kept * self.shape.height * self.shape.width])

    def body(self, run: Run) -> Block:
        left, gathered = self.product.left, None
        # Rows whose elements lie far apart would touch a cache line for each, again for every panel.
        if self.per_block != 1 and not _is_near(left, self.product.depth):
            gathered = Buffer.dense("gathered", left.dtype, [run.lines * self.shape.height])

        def one_run(number: Index) -> Block:
            span = replace(run, number=number)
            return self.right.prepare(span, self.panels) + repeat(
                self.tiles.length,
                lambda tile: self._row_of_tiles(span, gathered, self.tiles.first + tile, tile),
                "tile",
            )

        buffers = [*[self.sums] * (not self.in_registers), *filter(None, [gathered])]
        return (*self.right.allocations, *map(Allocate, buffers), *repeat(self.runs, one_run, "run"))

    def _row_of_tiles(self, run: Run, gathered: Buffer | None, tile: Index, own_tile: Index) -> Block:
        rows, height, hoisted = self.rows, self.shape.height, _Hoisted()
        line, along = index.unravel(tile, [size_of(rows.lines), rows.per_line]) if rows.lines else (0, tile)
        size, first = size_of(rows.tiled), hoisted(along) * height
        located = {var: hoisted(at) for var, at in positions_at(rows.lines, line).items()}
        # The last tile starts early enough to be whole if it can; otherwise its last row is repeated.
        is_shifted = index.proves(size >= height)
        start = hoisted(index.clamp(size - height, 0, first)) if is_shifted else first

        def row_at(number: Index) -> dict[Var, Index]:
            return located | positions_at(rows.tiled, number)

        numbers = [
            start + n if is_shifted else hoisted(index.minimum(start + n, size - 1)) for n in range(height)
        ]
        depth = frozenset(axis.var for axis in self.product.depth)
        lefts = [hoisted.within(scalar.substitution(row_at(n))(self.product.left), depth) for n in numbers]

        def terms(step: Step) -> list[Expr]:
            if self.shape.group == 1:
                return [*map(scalar.substitution(step.positions), lefts)]
            last, group = self.product.depth[-1].var, self.shape.group
            place = scalar.substitution(step.positions | {last: step.positions[last] + Lane(group)})
            return [Shuffle(place(left).operands[0], (*range(group),) * self.shape.lanes) for left in lefts]

        def slots(step: Step) -> list[Load]:
            assert gathered is not None
            return [Load(gathered, [step.line * height + offset]) for offset in range(height)]

        def gather(step: Step) -> Block:
            return tuple(
                Store(at.buffer, at.indices, x) for at, x in zip(slots(step), terms(step), strict=True)
            )

        def one_tile(panel: Index, valid: Index) -> Block:
            vectors = min(index.interval(index.ceil_divide(valid, self.shape.lanes))[1], self.shape.vectors)
            shape = replace(self.shape, vectors=vectors)
            sums, zeroing = shape.zeros(self.product)

            def accumulate(step: Step) -> Block:
                rights = [self.right.vector(run, step, panel, number, valid) for number in range(vectors)]
                row_terms: Sequence[Expr] = slots(step) if gathered else terms(step)
                updated = (
                    _accumulated(left, right, total)
                    for left, row in zip(row_terms, sums, strict=True)
                    for right, total in zip(rights, row, strict=True)
                )
                return (Assign(zeroing.variables, tuple(updated)),)

            loops = (zeroing, *run.each(accumulate))
            column = (self.right.first + panel) * self.shape.width
            finish = Finish(self.product, shape, self.right.column.var, column, valid)
            if self.in_registers:
                return loops + finish.from_registers(sums, [*map(row_at, numbers)])
            slot = 0 if self.runs == 1 else (own_tile * self.per_block + panel) * height * self.shape.width
            count = index.plain(index.minimum(height, size - first))
            epilogue = finish.from_memory(
                self.sums, slot + (first - start) * shape.width, count, lambda number: row_at(first + number)
            )
            spills = (finish.spill(sums, self.sums, slot, adding) for adding in (False, True))
            return (
                *loops,
                *when(scalar.equal(run.number, 0), *spills),
                *when(scalar.equal(run.number, self.runs - 1), epilogue),
            )

        def one_panel(panel: Index) -> Block:
            is_whole = self.right.is_whole(panel)
            whole = () if index.proves(~is_whole) else one_tile(panel, self.shape.width)
            partial = () if index.proves(is_whole) else one_tile(panel, self.right.valid_columns())
            return when(is_whole, whole, partial)

        gathering = run.each(gather) if gathered else ()
        return (*hoisted.assignments, *gathering, *repeat(self.panels, one_panel, "panel"))


def _is_near(operand: Expr, depth: Sequence[Axis]) -> bool:
    """Whether the terms of a row are cheap to read again: nearly adjacent, or few."""
    slopes = [index.linear_in(load.indices[0], depth[-1].var) for load in loads_in([operand])]
    is_short = index.typical(size_of(depth)) <= 128
    return all(slope and (is_short or abs(index.typical(slope[0])) <= 2) for slope in slopes)


def _accumulated(left: Expr, right: Expr, total: Expr) -> Expr:
    if right.lanes == total.lanes:
        return multiply_add(left, scalar.cast(right, total.dtype), total)
    # LLVM turns exactly this into pmaddwd, or with the sum into vpdpwssd.
    products = scalar.cast(left, INT32) * scalar.cast(right, INT32)
    even, odd = (Shuffle(products, (*range(first, right.lanes, 2),)) for first in (0, 1))
    return total + (even + odd)


class _Hoisted:
    """Positions that are worked out once for a row of tiles, instead of in the loops inside it."""

    def __init__(self) -> None:
        self.assignments: list[Assign] = []

    def __call__(self, position: Index) -> Index:
        if not any(isinstance(term, Apply) for term in index.split(position)[0]):
            return position
        var = Var("row", as_expr(position).dtype, *index.interval(position))
        self.assignments.append(Assign.one(var, position))
        return var

    def within(self, operand: Expr, varying: frozenset[Var]) -> Expr:
        """`operand`, with the parts of its addresses that do not depend on `varying` hoisted."""

        def rule(node: Expr) -> Expr:
            if not isinstance(node, Load) or not isinstance(node.indices[0], Affine):
                return node
            terms = index.split(node.indices[0])[0].items()
            fixed = index.combine(
                (term, scale)
                for term, scale in terms
                if term.variables.isdisjoint(varying) and not term.buffers and isinstance(term, Apply)
            )
            return Load(node.buffer, [node.indices[0] - fixed + self(fixed)], node.guard)

        return scalar.Rewriter(rule, lambda node: bool(node.buffers))(operand)
