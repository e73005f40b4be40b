"""Filters that treat each channel by itself, as depthwise convolution does.

Channels go in lanes, and a tile is several neighbouring pixels. Their windows overlap, so each element that
is loaded serves several sums.
"""

from __future__ import annotations

import collections

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer
from jitcore.ir.expr import TRUE, Expr, Index, Lane, Var, loads_in
from jitcore.ir.index import Axis
from jitcore.ir.stage import Contraction, Stage
from jitcore.ir.statement import Allocate, Assign, Block, Store, nest, repeat
from jitcore.schedule.cpu.tiles import (
    Cut,
    Finish,
    TileShape,
    finishes_in_registers,
    is_repeatable,
    multiply_add,
    size_of,
    steps_by_one,
)
from jitcore.target import CpuTarget

# Up to this many taps along a row are written out, with their weights in registers.
_UNROLLED_TAPS = 7
# Longer float sums need the care that other reductions get.
_MAX_TERMS = 256
_MIN_CHANNELS = 4
# A window of no more taps reads too little twice to be worth leaving the order of memory for.
_FEW_TAPS = 9
_NEAR_BYTES, _CACHE_LINE = 16 << 10, 64


def is_window(product: Contraction, target: CpuTarget) -> bool:
    """The image is the right operand and its pixels are columns. The channels are the last batch axis."""
    if product.rows or not product.batch or not product.columns or not target.vector_bytes:
        return False
    (channel, channels), pixels = product.batch[-1], product.columns[-1].extent
    stores = [item for item in product.epilogue if isinstance(item, Store)]
    return (
        isinstance(channels, int)
        and isinstance(pixels, int)
        and channels >= _MIN_CHANNELS
        and index.interval(size_of(product.depth))[1] <= _MAX_TERMS
        and steps_by_one(product.left * product.right, channel)
        and all(load.guard is TRUE for load in loads_in([product.left, product.right]))
        and all((index.linear_in(store.indices[0], channel) or (0,))[0] == 1 for store in stores)
        and is_repeatable(product)
    )


def tile_window(product: Contraction, target: CpuTarget, pieces: int, label: str) -> Stage:
    """A stage over the tiles. The last along each axis overlaps its neighbour, so that all are whole."""
    channel, pixel, (*outer_taps, tap) = product.batch[-1], product.columns[-1], product.depth
    taps: list[Index] = [tap.var]
    if isinstance(tap.extent, int) and tap.extent <= _UNROLLED_TAPS:
        taps = [*range(tap.extent)]
    else:
        outer_taps.append(tap)
    shape = _choose_tile(product, target, len(taps))
    tile = Axis.over(index.ceil_divide(pixel.extent, shape.height), "tile")
    first = Var("first", lower=0, upper=pixel.extent - shape.height)
    column = Var("channel", lower=0, upper=channel.extent - shape.width)
    sums, zeroing = shape.zeros(product)

    steps: list[Assign] = []
    for vector in range(shape.vectors):
        lanes = {channel.var: column + vector * shape.lanes + Lane(shape.lanes)}
        weights = tuple(Var("weight", product.total.dtype, lanes=shape.lanes) for _ in taps)
        values = (scalar.substitution(lanes | {tap.var: at})(product.left) for at in taps)
        steps.append(Assign(weights, tuple(values)))
        uses: dict[Expr, list[tuple[Var, Var]]] = collections.defaultdict(list)
        for offset, row in enumerate(sums):
            for at, weight in zip(taps, weights, strict=True):
                place = scalar.substitution(lanes | {tap.var: at, pixel.var: first + offset})
                uses[place(product.right)].append((weight, row[vector]))
        for element, pairs in uses.items():
            updated: dict[Var, Expr] = {}
            for weight, total in pairs:
                updated[total] = multiply_add(weight, element, updated.get(total, total))
            steps.append(Assign(tuple(updated), tuple(updated.values())))

    finish = Finish(product, shape, channel.var, column, shape.width)
    scratch: Block = ()
    if finishes_in_registers(product):
        epilogue = finish.from_registers(sums, [{pixel.var: first + n} for n in range(shape.height)])
    else:
        memory = Buffer.dense("sums", product.total.dtype, [shape.height * shape.width])
        scratch = (Allocate(memory),)
        epilogue = finish.spill(sums, memory, 0)
        epilogue += finish.from_memory(memory, 0, shape.height, lambda n: {pixel.var: first + n})

    blocks = -(-index.typical(channel.extent) // shape.width)
    per_group = -(-_channels_per_group(product) // shape.width) if pieces == 1 else blocks
    groups = Cut.of(blocks, -(-blocks // per_group))

    def one_tile(number: Index) -> Block:
        start = index.minimum((groups.first + number) * shape.width, channel.extent - shape.width)
        return (Assign.one(column, start), zeroing, *nest(outer_taps, tuple(steps)), *epilogue)

    body = (
        *scratch,
        *groups.start,
        Assign.one(first, index.minimum(tile.var * shape.height, pixel.extent - shape.height)),
        *repeat(groups.length, one_tile, "channel"),
    )
    return Stage((*product.batch[:-1], groups.axis, *product.columns[:-1], tile), body, label=label)


def _channels_per_group(product: Contraction) -> int:
    """How many to take down the image together, so that its rows are still near when they are read again."""
    if index.typical(size_of(product.depth)) <= _FEW_TAPS:
        return index.typical(product.batch[-1].extent)
    size = min(load.dtype.size for load in loads_in([product.right]))
    pixels = index.typical(product.columns[-1].extent * size_of(product.depth[:-1]) + size_of(product.depth))
    return 1 << (max(_NEAR_BYTES // pixels, _CACHE_LINE) // size).bit_length() - 1


def _choose_tile(product: Contraction, target: CpuTarget, taps: int) -> TileShape:
    channels, pixels = (index.typical(axes[-1].extent) for axes in (product.batch, product.columns))
    dtype = product.total.dtype
    lanes = min(target.vector_bytes // dtype.size, 1 << channels.bit_length() - 1)
    # Integers are stored narrower than they are summed, so two registers of sums make one to store.
    vectors = 2 if dtype.is_integer and channels % (2 * lanes) == 0 else 1
    most = min((target.vector_registers - taps - 1 - dtype.is_integer) // vectors, pixels, 10)
    height = min(range(most, 0, -1), key=lambda height: -(-pixels // height) * (height + 1.5))
    return TileShape(height, vectors, lanes)
