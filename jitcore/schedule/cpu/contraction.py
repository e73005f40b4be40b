"""Matrix products on the CPU: a tile of sums in registers, rows read in place, and panels of columns.

A block of panels stays in a core's cache while the rows of the left operand stream past. A long depth is
taken in runs, whose sums are added up in a block of scratch memory. Convolution is the same code with more
depth axes.
"""

from __future__ import annotations

from dataclasses import replace

from jitcore.ir import index, scalar
from jitcore.ir.dtypes import INT16, INT32
from jitcore.ir.expr import (
    Index,
    Load,
    Var,
    is_apply,
    loads_in,
    walk,
)
from jitcore.ir.index import Axis
from jitcore.ir.stage import Contraction, Stage, as_product, work
from jitcore.ir.statement import Statement, all_statements
from jitcore.schedule.cpu.narrowing import fits
from jitcore.schedule.cpu.panels import (
    NEAR_BYTES,
    SET_BYTES,
    WAYS,
    ConstantPanels,
    PackedPanels,
    Panels,
    Run,
    has_constant_panels,
    narrow_source,
    stays_near,
)
from jitcore.schedule.cpu.tasks import Rows, Task
from jitcore.schedule.cpu.tiles import (
    Cut,
    TileShape,
    size_of,
    steps_by_one,
)
from jitcore.schedule.cpu.windows import is_window, tile_window
from jitcore.target import CpuTarget

# Terms summed in one go. BLAS libraries block the depth at about this, so the error is no worse than theirs.
_RUN = 256
# Rows of a large matrix that are read side by side, few enough for the processor to fetch ahead in each.
_STREAMS = 8
# The sums of such runs are added in turn, so the error grows with their number.
_MAX_SHORT_RUNS = 512
# Integer sums are exact, so they go on for as long as a panel fits in the cache.
_INTEGER_RUN = 8192
# Tiles of rows that share one packing when there are several runs, which bounds the block of sums.
_TILES_PER_CHUNK = 128
# Rows that it takes to make up for packing the right operand once more.
_ROWS_PER_PACKING = 128
# Independent sums that it takes to hide the latency of a multiply-add.
_IN_FLIGHT = 8
# A multiply-add in a register tile costs a fraction of an operation that streams through memory.
_DISCOUNT = 8
# Operands and results of a product that is in no chain move between cores, at a few bytes per nanosecond.
_LONE_PRODUCT = 4
_SMALL_WORK = 8192
# Larger float weights meet a vector where they lie in their file, since memory sets the pace anyway.
_MAPPED_BYTES = 16 << 20
# The most rows of an operand that counts as thin.
_THIN = 32


def as_tiled(stage: Statement, target: CpuTarget) -> Contraction | None:
    """The product, if `tile_contraction` has a schedule for it."""
    product = as_product(stage)
    if product is None or not product.columns:
        return None
    if product.rows or is_window(product, target):
        return product
    is_wide = target.vector_bytes and index.typical(product.columns[-1].extent) > 1
    size = index.typical(size_of([*product.columns, *product.depth])) * product.total.dtype.size
    if not is_wide or product.batch or (product.total.dtype.is_float and size > _MAPPED_BYTES):
        return None
    return product if has_constant_panels(product) else None


def tiled_work(statement: Statement, target: CpuTarget, known: frozenset[Var] | None = None) -> Index:
    """Like `work`, with a discount for the products that are tiled."""
    amount = work(statement, known)
    if as_tiled(statement, target):
        # Each result is stored, which is most of the work when the sums are short.
        assert isinstance(statement, Stage)
        return index.plain(
            amount // (_DISCOUNT * _LONE_PRODUCT) + 2 * work(replace(statement, body=()), known)
        )
    # Whoever cut a stage into coarse shares has weighed what they are worth.
    is_shared = isinstance(statement, Stage) and statement.coarse
    return index.plain(amount // _DISCOUNT) if holds_tiles(statement, target) and not is_shared else amount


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
        return tile_window(product, target, pieces, label)
    product = _best_way_round(_without_division(product), target)
    shape, rows = _choose_tiles(product, target)
    batch, run = (*product.batch, *product.columns[:-1]), _first_run(product, shape, _RUN)
    is_in_place = not has_constant_panels(product) and _reads_in_place(product, shape, run)
    if is_in_place and not stays_near(product.right, run):
        depth = index.typical(size_of(product.depth))
        run = _first_run(product, shape, min(max(_STREAMS, depth // _MAX_SHORT_RUNS), _RUN))
    pieces = -(-pieces // max(index.typical(size_of(batch)), 1))
    count, sharers = index.typical(size_of(product.rows)), min(pieces, target.threads)
    panels = index.ceil_divide(product.columns[-1].extent, shape.width)
    # A block holds its panels, or else the sums of the few rows that read the operand in place.
    panel_bytes = (
        max(index.typical(run.lines), 2 * count * is_in_place, 1) * shape.width * product.total.dtype.size
    )
    per_block = max(target.cache_bytes // 2 // panel_bytes, 1)
    per_chunk = None if run.count == 1 else _TILES_PER_CHUNK
    if splits_by_rows(product, sharers):
        blocks = _cut(panels, 1, per_block, 1)
        wanted = min(
            count // rows_to_pay(product, target), pieces // max(index.typical(blocks.axis.extent), 1)
        )
        chunks = _cut(rows.tiles, wanted, per_chunk, sharers)
        axes = chunks.axis, blocks.axis
    else:
        blocks = _cut(panels, pieces, per_block, sharers)
        chunks = _cut(rows.tiles, pieces // max(index.typical(blocks.axis.extent), 1), per_chunk, 1)
        axes = blocks.axis, chunks.axis
    if has_constant_panels(product):
        right: Panels = ConstantPanels(product, shape, blocks.first, is_streamed=count <= 2)
    elif is_in_place:
        right = Panels(product, shape, blocks.first)
    else:
        right = PackedPanels(product, shape, blocks.first, blocks.longest * run.lines)
    body = Task(product, rows, right, run.count, chunks, blocks).body(run)
    return Stage((*batch, *axes), (*chunks.start, *blocks.start, *body), label=label)


def _first_run(product: Contraction, shape: TileShape, terms: int) -> Run:
    depth, cut, terms = product.depth, 0, min(terms, product.run or terms)
    if shape.group > 1 or index.interval(size_of(depth))[1] <= 3 * terms // 2:
        return Run(depth, cut, depth[0].extent, shape.group)
    while index.typical(size_of(depth[cut + 1 :])) > 2 * terms and index.proves(depth[cut].extent > 0):
        cut += 1
    length, extent = max(terms // max(index.typical(size_of(depth[cut + 1 :])), 1), 1), depth[cut].extent
    if isinstance(extent, int):
        length = -(-extent // max(round(extent / length), 1))
    return Run(depth, cut, length, shape.group)


def _without_division(product: Contraction) -> Contraction:
    """Splits a depth that walks through two axes of an operand, as when attention's heads are joined."""
    *outer, (position, extent) = product.depth
    for node in walk([product.left, product.right]):
        if is_apply(node, "floordiv") and node.operands[0] is position and extent % node.operands[1] == 0:
            high, low = Axis.over(extent // node.operands[1], "k"), Axis.over(node.operands[1], "k")
            left, right = map(
                scalar.substitution({position: high.var * low.extent + low.var}),
                (product.left, product.right),
            )
            return replace(product, depth=(*outer, high, low), left=left, right=right)
    return product


def _best_way_round(product: Contraction, target: CpuTarget) -> Contraction:
    """A large operand that meets a thin one is used too little to pay for rearranging it. If it lies the
    wrong way for its side, the two change sides, and the few results are stored with a stride instead."""
    if len(product.rows) != 1 or len(product.columns) != 1 or has_constant_panels(product):
        return product
    (row,), (column,), last = product.rows, product.columns, product.depth[-1]
    rows, columns, depth = map(index.typical, (row.extent, column.extent, size_of(product.depth)))
    is_better = (rows <= _THIN < columns // 4 and steps_by_one(product.right, last.var)) or (
        columns <= _THIN // 4 < rows // 16 and steps_by_one(product.left, row.var)
    )
    if not is_better or depth < _RUN // 4 or not target.vector_bytes:
        return product
    return replace(product, rows=(column,), columns=(row,), left=product.right, right=product.left)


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


def _reads_in_place(product: Contraction, shape: TileShape, run: Run) -> bool:
    column = product.columns[-1]
    if shape.group > 1 or not isinstance(product.right, Load) or not steps_by_one(product.right, column.var):
        return False
    if any(index.linear_in(product.right.indices[0], axis.var) is None for axis in product.depth):
        return False
    tiles = index.typical(size_of(product.rows)) / shape.height
    return tiles <= 3 or (tiles <= 16 and column.extent % shape.lanes == 0 and stays_near(product.right, run))


def _terms_per_product(product: Contraction, target: CpuTarget) -> int:
    """Two, where a pair of neighbouring 16-bit terms can be multiplied and added by one instruction."""
    last, left = product.depth[-1], narrow_source(product.left)
    if not target.sums_pairs or product.total.dtype is not INT32 or left is None:
        return 1
    if not isinstance(last.extent, int) or index.interval(size_of(product.depth))[1] > _INTEGER_RUN:
        return 1
    is_packable = fits(product.right, INT16) and (has_constant_panels(product) or last.extent % 2 == 0)
    return 2 if is_packable and steps_by_one(left, last.var) else 1


def _rows_collide(product: Contraction) -> bool:
    """Whether neighbouring rows of the left operand fall in one set of the first-level cache."""
    for load in loads_in([product.left]) if product.rows else ():
        slope = index.linear_in(load.indices[0], product.rows[-1].var)
        if slope and slope[0] != 0 and slope[0] * load.dtype.size % SET_BYTES == 0:
            return True
    return False


def _choose_tiles(product: Contraction, target: CpuTarget) -> tuple[TileShape, Rows]:
    """The tile that takes the fewest cycles, counting the rows and lanes that are wasted at the edges."""
    native, rows = target.vector_bytes // product.total.dtype.size, product.rows
    if not native:
        height = min(max(index.typical(size_of(rows)), 1), 4)
        return TileShape(height, 8, 1), Rows((), rows, height)
    group, columns = _terms_per_product(product, target), max(index.typical(product.columns[-1].extent), 2)
    lanes = min(native, max(1 << (columns - 1).bit_length(), 2 * group))
    needed, depth = -(-columns // lanes), max(index.typical(size_of(product.depth)) / group, 1)
    in_flight = _IN_FLIGHT if product.total.dtype.is_float else 1
    # Panels that do not fit in the first-level cache come at under half the speed.
    fetch = 2.5 if min(depth, _RUN) * columns * product.total.dtype.size > NEAR_BYTES else 1

    def cycles(height: int, vectors: int) -> float:
        # A step is bound by its arithmetic, its loads or its latency. Each also has its share of overhead.
        step = max(height * vectors, height + vectors * fetch, in_flight) + 0.2 * (height + vectors) + 0.3
        return (depth * step + 2 * height * vectors + 2 * height + 10) if vectors else 0

    tallest = 12 if needed == 1 and not _rows_collide(product) else WAYS
    options = []
    for split in {0, max(len(rows) - 1, 0)}:
        count = max(index.typical(size_of(rows[split:])), 1)
        for height in range(1, min(count, tallest) + 1):
            # Besides the sums, registers hold a line of the panel, a left term, and any unadded product.
            spare = target.vector_registers - 1 - (not product.total.dtype.is_float)
            for vectors in range(1, min(spare // (height + 1) if height > 1 else 8, needed) + 1):
                tiles = index.typical(size_of(rows[:split])) * -(-count // height)
                per_tile = needed // vectors * cycles(height, vectors) + cycles(height, needed % vectors)
                # A tile that spans lines has to divide to find its rows.
                per_tile += 6 * height * -(-needed // vectors) * (len(rows[split:]) > 1)
                options.append((tiles * per_tile, split, height, vectors))
    _, split, height, vectors = min(options)
    return TileShape(height, vectors, lanes, group), Rows(rows[:split], rows[split:], height)
