"""Matrix products on a GPU: tiles of both operands in local memory, and a block of sums in each item.

Convolution is the same code, since its windows are only the way that the left operand is indexed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer, Space
from jitcore.ir.expr import Const, Expr, Index, Load, Var, as_expr, is_apply, loads_in
from jitcore.ir.index import Axis
from jitcore.ir.loop import Barrier
from jitcore.ir.stage import Contraction
from jitcore.ir.statement import Allocate, Assign, Block, Store, repeat, substitute, when
from jitcore.schedule.gpu.frame import Frame, power_of_two
from jitcore.target import GpuTarget

_TILE_DEPTH = 16
# A longer depth is summed in runs of this many tiles, to be as accurate as a blocked BLAS.
_RUN_TILES = 32


def group_side(target: GpuTarget) -> int:
    return power_of_two(16, 1, math.isqrt(target.max_group_size))


def _size(axes: Sequence[Axis]) -> Index:
    return index.product(axis.extent for axis in axes)


def is_worth_tiling(product: Contraction) -> bool:
    return min(index.typical(_size(product.rows)), index.typical(_size(product.depth))) >= 4


def contraction_kernel(frame: Frame, product: Contraction) -> tuple[Index, Block]:
    dtype, side = product.total.dtype, group_side(frame.target)
    rows, columns, depth, batch = (
        _size(axes) for axes in (product.rows, product.columns, product.depth, product.batch)
    )
    in_runs = dtype.is_float and index.interval(depth)[1] > 2 * _RUN_TILES * _TILE_DEPTH
    # Larger blocks load less for each product, but only pay while there are groups enough for the device.
    most = 8 if dtype.size <= 4 and not in_runs else 4
    while (
        most > 1
        and index.typical(batch * rows * columns) < (most * side) ** 2 * frame.target.compute_units // 2
    ):
        most //= 2
    block_m, block_n = (
        frame.parameter(name, power_of_two(-(-index.typical(size) // side), 1, most))
        for name, size in (("BLOCK_M", rows), ("BLOCK_N", columns))
    )
    lanes, tile_k = (
        frame.parameter("GROUP_SIDE", side),
        frame.parameter("TILE_K", max(_TILE_DEPTH * side // 16, side)),
    )
    m, n, k = (
        frame.parameter(name, size)
        for name, size in (("SIZE_M", rows), ("SIZE_N", columns), ("SIZE_K", depth))
    )
    tile_m, tile_n = block_m * lanes, block_n * lanes
    counts = [frame.parameter("BATCH", batch), index.ceil_divide(m, tile_m), index.ceil_divide(n, tile_n)]
    matrix, first_row, first_column, down, across = (
        Var(name, lower=0) for name in ("matrix", "first_row", "first_column", "down", "across")
    )
    place = index.unravel(frame.group, counts)
    located = Assign(
        (matrix, first_row, first_column, down, across),
        tuple(
            map(
                as_expr,
                (place[0], place[1] * tile_m, place[2] * tile_n, frame.item // lanes, frame.item % lanes),
            )
        ),
    )

    def positions(axes: Sequence[Axis], number: Index) -> dict[Var, Index]:
        extents = [axes[0].extent, *frame.extents(axis.extent for axis in axes[1:])] if axes else []
        return dict(zip([axis.var for axis in axes], index.unravel(number, extents), strict=True))

    def fill(
        tile: Buffer,
        operand: Expr,
        axes: Sequence[Axis],
        first: Index,
        length: Index,
        limit: Index,
        start: Index,
    ) -> Block:
        """Items copy neighbouring elements, along whichever direction is adjacent in memory."""
        slopes = [index.linear_in(load.indices[0], product.depth[-1].var) for load in loads_in([operand])]
        along_depth = all(slope and slope[0] == 1 for slope in slopes)

        def element(step: Index) -> Block:
            number = step * frame.group_size + frame.item
            side_at, depth_at = (
                index.unravel(number, [length, tile_k])
                if along_depth
                else index.unravel(number, [tile_k, length])[::-1]
            )
            values = (
                positions(product.batch, matrix)
                | positions(axes, first + side_at)
                | positions(product.depth, start + depth_at)
            )
            inside = scalar.all_of([first + side_at < limit, start + depth_at < k])
            value = scalar.guarded(inside)(scalar.substitution(values)(operand))
            # One spare element in each line keeps a column of the tile in different memory banks.
            return (
                Store.at(
                    tile,
                    [depth_at * (length + 1) + side_at],
                    value if isinstance(value, Load) else scalar.select(inside, value, 0),
                ),
            )

        return repeat(length * tile_k // frame.group_size, element, "step", unroll=True)

    def each_sum(body: Callable[[Index, Index, list[Index]], Block]) -> Block:
        return repeat(
            block_m, lambda i: repeat(block_n, lambda j: body(i, j, [i * block_n + j]), "j", True), "i", True
        )

    left, right = (
        Buffer.dense(name, dtype, [tile_k * (length + 1)], Space.GROUP)
        for name, length in (("left", tile_m), ("right", tile_n))
    )
    sums, totals = (
        Buffer.dense(name, dtype, [block_m * block_n], Space.PRIVATE) for name in ("sums", "totals")
    )
    zero, barrier = scalar.constant(dtype, 0), Barrier(frozenset([Space.GROUP]))

    def multiply(at: Index) -> Block:
        def one(i: Index, j: Index, slot: list[Index]) -> Block:
            a, b = (
                Load(left, [at * (tile_m + 1) + i * lanes + down]),
                Load(right, [at * (tile_n + 1) + j * lanes + across]),
            )
            total = Load(sums, slot)
            return (
                Store.at(
                    sums, slot, scalar.apply("multiply_add", a, b, total) if dtype.is_float else a * b + total
                ),
            )

        return each_sum(one)

    def tile(number: Index) -> Block:
        loads = fill(left, product.left, product.rows, first_row, tile_m, m, number * tile_k)
        loads += fill(right, product.right, product.columns, first_column, tile_n, n, number * tile_k)
        flush = each_sum(
            lambda i, j, slot: (
                Store.at(totals, slot, Load(totals, slot) + Load(sums, slot)),
                Store.at(sums, slot, zero),
            )
        )
        ending = when(scalar.equal((number + 1) % _RUN_TILES, 0), flush) if in_runs else ()
        return (*loads, barrier, *repeat(tile_k, multiply, "k", unroll=True), barrier, *ending)

    epilogue = _with_activation(frame, product.epilogue)

    def finish(i: Index, j: Index, slot: list[Index]) -> Block:
        row, column = first_row + i * lanes + down, first_column + j * lanes + across
        values = (
            positions(product.batch, matrix)
            | positions(product.rows, row)
            | positions(product.columns, column)
        )
        values[product.total] = Load(sums, slot) + Load(totals, slot) if in_runs else Load(sums, slot)
        return when(scalar.all_of([row < m, column < n]), substitute(epilogue, values))

    blocks = [sums, totals] if in_runs else [sums]
    clear = each_sum(lambda i, j, slot: tuple(Store.at(block, slot, zero) for block in blocks))
    body = (
        *map(Allocate, [left, right, *blocks]),
        located,
        *clear,
        *repeat(index.ceil_divide(k, tile_k), tile, "tile"),
        *each_sum(finish),
    )
    return frame.actual(index.product(counts)), body


def _with_activation(frame: Frame, epilogue: Block) -> Block:
    """Makes parameters of a final clamp, so that layers with and without one share their source."""
    store = epilogue[-1] if epilogue else None
    if not isinstance(store, Store) or not store.value.dtype.is_float:
        return epilogue
    value, limits = store.value, {"maximum": -math.inf, "minimum": math.inf}
    for operation in ("minimum", "maximum"):
        if is_apply(value, operation) and isinstance(limit := value.operands[1], Const):
            value, limits[operation] = value.operands[0], limit.value
    for operation, name in (("maximum", "ACTIVATION_MIN"), ("minimum", "ACTIVATION_MAX")):
        value = scalar.apply(
            operation, value, frame.parameter(name, scalar.constant(value.dtype, limits[operation]))
        )
    return (*epilogue[:-1], replace(store, value=value))
