"""The kernel of a product: a pipeline of steps along the depth, and then the epilogue."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer, Space
from jitcore.ir.device import Atomic
from jitcore.ir.dtypes import BOOL, INT32
from jitcore.ir.expr import TRUE, Const, Index, Load, Var, as_expr, is_apply
from jitcore.ir.index import Axis
from jitcore.ir.loop import Attempt
from jitcore.ir.stage import Stage
from jitcore.ir.statement import Allocate, Assign, Block, Check, If, Store, contains, repeat, when
from jitcore.schedule.gpu.frame import LOCAL_BARRIER, Frame, flat_position
from jitcore.schedule.gpu.products.engines import Engine, ScalarEngine, Sums
from jitcore.schedule.gpu.products.operands import Operand, located
from jitcore.schedule.gpu.products.tensor_cores import DoubleEngine, HalfEngine, SplitEngine
from jitcore.schedule.gpu.products.tiling import Method, Product, Tiling
from jitcore.schedule.gpu.vectors import store_vector

_ENGINES: dict[Method, type[Engine]] = {
    Method.SCALAR: ScalarEngine,
    Method.HALF: HalfEngine,
    Method.SPLIT: SplitEngine,
    Method.DOUBLE: DoubleEngine,
}
_PIECE = Var("piece", lower=0)
# Results leave through at most this much local memory at a time, unless one row of warps has more.
_EXCHANGE_BYTES = 10 << 10


def in_pieces(stage: Stage, product: Product, pieces: int) -> tuple[Allocate, Product, Stage]:
    """Memory for the sums of each piece of the depth, a product that fills it, and a stage that finishes."""
    parts, inner = product.parts, stage.body[0]
    assert isinstance(inner, Stage) and inner.reduction is not None
    partials = Buffer.dense("partials", parts.total.dtype, [pieces * stage.points])
    offset = flat_position(stage)
    epilogue = (Store.at(partials, [_PIECE * stage.points + offset], parts.total),)
    piece = Axis.over(pieces, "piece")
    reduction = replace(inner.reduction, values=(Load(partials, [piece.var * stage.points + offset]),))
    finish = replace(stage, body=(Stage((piece,), (), reduction, inner.label), *stage.body[1:]))
    return Allocate(partials), replace(product, parts=replace(parts, epilogue=epilogue)), finish


def product_kernel(frame: Frame, product: Product, tiling: Tiling) -> tuple[Index, Block]:
    return _Builder(frame, product, tiling).kernel()


class _Builder:
    def __init__(self, frame: Frame, product: Product, tiling: Tiling) -> None:
        self.frame, self.product, self.tiling = frame, product, tiling
        self.sums = Sums(frame, product, tiling)
        names = "BATCH", "SIZE_M", "SIZE_N", "SIZE_K"
        self.batch, *self.sizes, self.depth = map(frame.parameter, names, product.sizes)
        self.pieces = frame.parameter("PIECES", tiling.pieces)
        self.first = Var("first_row", lower=0), Var("first_column", lower=0)

    def kernel(self) -> tuple[Index, Block]:
        frame, sums = self.frame, self.sums
        counts = [self.pieces, self.batch, *map(index.ceil_divide, self.sizes, sums.tile)]
        piece, matrix, down, across = index.unravel(frame.group, counts)
        places = piece, down * sums.tile[0], across * sums.tile[1]
        body = (
            Allocate(sums.buffer),
            sums.locate,
            Assign((_PIECE, *self.first), tuple(map(as_expr, places))),
            *located(frame, self.product.parts.batch, matrix),
            *self._sweep(_ENGINES[self.tiling.method](self.product, sums)),
            *(self._again_unless_finite() if self.tiling.method is Method.SPLIT else ()),
            *self._finish(),
        )
        return frame.actual(index.product(counts)), body

    def _sweep(self, engine: Engine) -> Block:
        """While one page is multiplied, the next is stored and the one after that is on its way."""
        deep = self.sums.depth
        operands = [
            Operand(self.frame, engine, side, self.first[side], (self.sizes[side], self.depth))
            for side in (0, 1)
        ]
        steps = index.ceil_divide(self.depth, deep * self.pieces)
        is_whole = scalar.equal(self.depth % (deep * self.pieces), 0)

        def fetch(step: Index) -> Block:
            return tuple(item for each in operands for item in each.fetch((_PIECE * steps + step) * deep))

        def advance(step: Index) -> list[Block]:
            start = (_PIECE * steps + step) * deep
            return [each.put(start, step % 2, is_whole) + each.fetch(start + deep) for each in operands]

        def each_step(step: Index) -> Block:
            tiles = [each.tile for each in operands]
            return (LOCAL_BARRIER, *engine.multiply(tiles, step % 2, step, advance(step + 1)))

        opening = when(self.depth > 0, itertools.chain(fetch(0), *advance(0)))
        allocations = (item for each in operands for item in each.allocations)
        return (*allocations, *engine.around(opening + repeat(steps, each_step, "step")))

    def _again_unless_finite(self) -> Block:
        sums, finite = self.sums, Var("finite", BOOL)
        failed = Buffer.dense("not_finite", INT32, [1], Space.GROUP)
        zero, one = (scalar.constant(INT32, value) for value in (0, 1))
        return (
            Allocate(failed),
            Store.at(failed, [0], zero, scalar.equal(self.frame.item, 0)),
            Assign.one(finite, TRUE),
            *sums.each(
                lambda slot: (Assign.one(finite, finite & scalar.is_finite(Load(sums.buffer, [slot]))),)
            ),
            LOCAL_BARRIER,
            Atomic(failed, (as_expr(0),), one, ~finite, "or"),
            LOCAL_BARRIER,
            If(
                scalar.not_equal(Load(failed, [0]), 0),
                self._sweep(ScalarEngine(self.product, sums, unroll=False)),
            ),
        )

    def _finish(self) -> Block:
        """Results pass through local memory, so that neighbouring items finish neighbouring ones."""
        frame, sums, parts = self.frame, self.sums, self.product.parts
        width, pitch, together = sums.widths[1], sums.tile[1] + 8, self.tiling.warps[0]
        each = index.typical(frame.actual(sums.spans[0] * pitch)) * parts.total.dtype.size
        room = min(_EXCHANGE_BYTES, frame.target.local_bytes // 8)
        while together > 1 and together * each > room:
            together //= 2
        height = frame.parameter("WARPS_AT_ONCE", together) * sums.spans[0]
        results = Buffer.dense("results", parts.total.dtype, [height * pitch], Space.GROUP)
        at_once, column = frame.group_size // sums.tile[1], frame.item % sums.tile[1]
        epilogue = _with_activation(frame, parts.epilogue)

        def band(number: Index) -> Block:
            def write(i: Index, j: Index) -> Block:
                values = [Load(sums.buffer, [sums.slot(i, j * width + k)]) for k in range(width)]
                offset = (sums.place(0, i) - number * height) * pitch + sums.place(1, j * width)
                return store_vector(results, offset, values)

            def finish(turn: Index) -> Block:
                line = turn * at_once + frame.item // sums.tile[1]
                row = self.first[0] + number * height + line
                total = Assign.one(parts.total, Load(results, [line * pitch + column]))
                return when(row < self.sizes[0], (*located(frame, parts.rows, row), total, *epilogue))

            writes = repeat(
                sums.block[0],
                lambda i: repeat(sums.block[1] // width, lambda j: write(i, j), "j", True),
                "i",
                True,
            )
            turns = repeat(height // at_once, finish, "turn", unroll=True)
            finishing = when(
                self.first[1] + column < self.sizes[1],
                (*located(frame, parts.columns, self.first[1] + column), *turns),
            )
            return (
                LOCAL_BARRIER,
                *when(scalar.equal(sums.warp[0] * sums.spans[0] // height, number), writes),
                LOCAL_BARRIER,
                *([Attempt(finishing)] if contains(finishing, Check) else finishing),
            )

        return (Allocate(results), *repeat(sums.tile[0] // height, band, "band"))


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
