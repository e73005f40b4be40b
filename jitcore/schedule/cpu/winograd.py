"""Convolutions of 3 x 3 in 16 multiplications for each square of four pixels instead of 36 (Winograd).

A band of squares is transformed, multiplied by the transformed filters in 16 matrix products, and transformed
back. With the small coefficients of this size that is as accurate as the direct sum, unless taps cancel that
the direct sum would never have met. So two things are checked, and the direct sum is taken where one fails:
that no filter has both zeros and other taps, and that no pixel is much smaller than the terms that made it.
The second also fails for NaN and infinity.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer, Space
from jitcore.ir.combiner import Combiner
from jitcore.ir.dtypes import BOOL
from jitcore.ir.expr import TRUE, Expr, Index, Lane, Load, Var
from jitcore.ir.index import Axis
from jitcore.ir.stage import Contraction, Reduction, Stage, as_contraction, make_stage
from jitcore.ir.statement import (
    Allocate,
    Assign,
    Block,
    Statement,
    Store,
    map_blocks,
    repeat,
    substitute,
    when,
)
from jitcore.schedule.cpu.panels import NEAR_BYTES, constant_values, has_constant_panels
from jitcore.schedule.cpu.tiles import Cut, lane_sums, multiply_add, size_of
from jitcore.target import CpuTarget

# With fewer channels on either side, the transforms cost what the products save.
_MIN_CHANNELS = 16
# Squares that it takes to make up for fetching the filters: near, from further away, and for packing.
_NEAR_SQUARES, _FAR_SQUARES, _PACKED_SQUARES = 8, 16, 72
# How much larger the sum of squares of a pixel's terms may be than that of its channels. It is usually twice.
_MAX_CANCELLATION = 256
# Floats of 32 bits in a cache line.
_LINE = 16
# Scratch memory follows from the height, so that needs a bound. A band of a chain has one.
_MAX_HEIGHT = 1 << 20


@dataclass(frozen=True)
class _Convolution:
    """`pixel(y, x, channel)` reads the image, and `tap` is the weight over the axes `taps` and `output`."""

    stage: Stage
    product: Contraction
    pixel: Callable[[Index, Index, Index], Expr]
    tap: Load
    taps: tuple[Axis, Axis, Axis]
    weights: NDArray[Any] | None  # if they are constant
    height: Index
    width: int
    inputs: int
    outputs: int


def fewest_rows(stage: Stage, target: CpuTarget) -> int | None:
    """How many rows of the image a band needs to gain from this schedule, if the stage is fit for it."""
    found = _as_convolution(stage) if target.vector_bytes else None
    if found is None or stage.axes[0] != found.product.rows[-2]:
        return None
    least = _fewest_rows_of_squares(found, target)
    return 2 * least if -(-index.typical(found.height) // 2) >= least else None


def transform_convolutions(block: Block, target: CpuTarget) -> Block:
    """Needs flat memory."""
    result: list[Statement] = []
    for statement in block:
        if target.vector_bytes and (found := _as_convolution(statement)):
            result += _in_bands(found, target)
        elif isinstance(statement, Stage) and statement.reduction:
            # Its lanes may go along its own axes, and a band has vectors already.
            result.append(statement)
        else:
            inside = replace(target, threads=1) if isinstance(statement, Stage) else target
            result.append(map_blocks(statement, functools.partial(transform_convolutions, target=inside)))
    return tuple(result)


def _fewest_rows_of_squares(found: _Convolution, target: CpuTarget) -> int:
    size = 16 * found.inputs * found.outputs * found.tap.dtype.size
    if found.weights is None:
        # Filters that are too large to be read in place are packed again for each band.
        squares = _NEAR_SQUARES if size <= 16 * NEAR_BYTES else _PACKED_SQUARES
    else:
        squares = _NEAR_SQUARES if size <= target.cache_bytes // 2 else _FAR_SQUARES
    return -(-squares // -(-found.width // 2))


def _in_bands(found: _Convolution, target: CpuTarget) -> Block:
    dtype, rows = found.tap.dtype, index.ceil_divide(found.height, 2)
    least, down = _fewest_rows_of_squares(found, target), index.typical(rows)
    images = max(index.typical(size_of(found.product.rows[:-2])), 1)
    if down < least:
        return (found.stage,)
    fitting = target.cache_bytes // (32 * found.width * (found.inputs + found.outputs) * dtype.size)
    bands = max(-(-down // max(fitting, least)), -(-target.threads // images))
    bands = min(bands + -bands % target.threads * (images < 4 * target.threads), down // least)
    # Threads that the rows leave over share the filters, and each transforms the pixels for itself.
    counts = [
        n for n in range(1, found.outputs // _MIN_CHANNELS + 1) if found.outputs % (n * _MIN_CHANNELS) == 0
    ] or [1]
    shares = min(
        counts, key=lambda n: -(-images * bands * n // target.threads) * (found.outputs // n + _MIN_CHANNELS)
    )
    if 2 * images * bands * shares <= target.threads:
        return (found.stage,)
    band = _Band(found, Cut.of(rows, bands), Cut.of(found.outputs, shares), target.vector_bytes // dtype.size)
    filters = Buffer.dense("filters", dtype, [16 * found.inputs * found.outputs])
    if found.weights is None:
        is_dense = Var("is_dense", BOOL)
        return Allocate(filters), _transform_filters(found, filters, is_dense), band.stage(filters, is_dense)
    with np.errstate(all="ignore"):
        spread = _both_ways(_spread, np.ascontiguousarray(found.weights, np.float64))
        filters.space, filters.data = Space.CONSTANT, np.array(spread, dtype.numpy).ravel()
    return (band.stage(filters, TRUE),)


def _as_convolution(stage: Statement) -> _Convolution | None:
    """The channels are adjacent, so a row of the window may have become one axis with them."""
    product = as_contraction(stage)
    if product is None or product.batch or len(product.rows) < 2 or len(product.columns) != 1:
        return None
    image, weight, outputs = product.left, product.right, product.columns[0].extent
    if not all(
        isinstance(item, Load) and item.guard is TRUE and item.dtype.is_float for item in (image, weight)
    ):
        return None
    assert isinstance(stage, Stage) and isinstance(image, Load)
    terms = index.plain(size_of(product.depth))
    if (
        not isinstance(terms, int)
        or not isinstance(outputs, int)
        or terms % 9
        or min(terms // 9, outputs) < _MIN_CHANNELS
    ):
        return None
    steps = index.split(image.indices[0])[0]
    depth, inputs = sorted(product.depth, key=lambda axis: -steps.get(axis.var, 0)), terms // 9
    i, j, channel = taps = Axis.over(3), Axis.over(3, "j"), Axis.over(inputs, "channel")
    positions = index.unravel((i.var * 3 + j.var) * inputs + channel.var, [axis.extent for axis in depth])
    unjoined = scalar.substitution(dict(zip([axis.var for axis in depth], positions, strict=True)))
    window, tap = unjoined(image), unjoined(weight)
    assert isinstance(window, Load) and isinstance(tap, Load)
    steps = index.split(window.indices[0])[0]
    by_step = {steps.get(axis.var, 0): axis for axis in product.rows}
    y, x = (by_step.get(steps.get(axis.var, 0)) for axis in (i, j))
    if y is None or x is None or y is x or steps.get(channel.var) != 1:
        return None
    is_linear = all(index.linear_in(window.indices[0], axis.var) for axis in (y, x, *taps))
    if not is_linear or not isinstance(width := x.extent, int) or index.interval(y.extent)[1] > _MAX_HEIGHT:
        return None
    product = replace(product, rows=(*(axis for axis in product.rows if axis not in (y, x)), y, x))
    corner = scalar.substitution({i.var: 0, j.var: 0})(window)

    def pixel(row: Index, column: Index, at: Index) -> Expr:
        return scalar.substitution({y.var: row, x.var: column, channel.var: at})(corner)

    if pixel(y.var + i.var, x.var + j.var, channel.var) is not window:
        return None
    weights = None
    is_fixed = tap.variables <= {axis.var for axis in (*taps, *product.columns)}
    if is_fixed and has_constant_panels(replace(product, depth=taps, right=tap)):
        weights = constant_values(tap, [*taps, *product.columns])
        if not weights.all() and np.any(weights.any((0, 1)) != weights.all((0, 1))):
            return None
    return _Convolution(stage, product, pixel, tap, taps, weights, y.extent, width, inputs, outputs)


# The three transforms along one axis. They take arrays as well as expressions.


def _spread(taps: Sequence[Any]) -> list[Any]:
    first, middle, last = taps
    return [first, (first + last + middle) * 0.5, (first + last - middle) * 0.5, last]


def _differences(pixels: Sequence[Any]) -> list[Any]:
    a, b, c, d = pixels
    return [a - c, b + c, c - b, b - d]


def _collect(terms: Sequence[Any]) -> list[Any]:
    a, b, c, d = terms
    return [a + (b + c), (b - c) - d]


def _both_ways(transform: Callable[[Sequence[Any]], list[Any]], square: Any) -> list[Any]:
    """The transformed square, row after row."""
    columns = map(transform, zip(*map(transform, square), strict=True))
    return [*itertools.chain(*zip(*columns, strict=True))]


def _transform_filters(found: _Convolution, filters: Buffer, is_dense: Var) -> Stage:
    (i, j, channel), (output,) = found.taps, found.product.columns
    square = [[scalar.substitution({i.var: a, j.var: b})(found.tap) for b in range(3)] for a in range(3)]
    stores = (
        Store.at(filters, [(number * found.inputs + channel.var) * found.outputs + output.var], value)
        for number, value in enumerate(_both_ways(_spread, square))
    )
    first, *others = (scalar.equal(tap, 0) for tap in itertools.chain(*square))
    is_alike = scalar.all_of(~(first ^ other) for other in others)
    every = Combiner.of([TRUE], lambda left, right: [left[0] & right[0]])
    return Stage(
        (channel, output), tuple(stores), Reduction(every, (is_alike,), (is_dense,)), found.stage.label
    )


class _Band:
    """The work on some rows of squares of one image, for a share of the filters. Squares that stick out
    repeat the image's last pixels, which only enter the results that are dropped."""

    def __init__(self, found: _Convolution, rows: Cut, share: Cut, lanes: int) -> None:
        self.found, self.rows, self.share, self.lanes = found, rows, share, lanes
        self.outputs = index.typical(share.length)
        self.dtype, self.across = found.product.total.dtype, -(-found.width // 2)
        squares = index.interval(rows.longest)[1] * self.across
        # An odd number of cache lines apart, so that the sixteen matrices use different sets.
        self.steps = [(-(-squares * n // _LINE) | 1) * _LINE for n in (found.inputs, self.outputs)]
        self.factors, self.terms = (Buffer.dense("squares", self.dtype, [16 * step]) for step in self.steps)
        self.totals = Buffer.dense("totals", self.dtype, [4 * squares * self.outputs])
        self.is_sound = Var("is_sound", BOOL)

    def stage(self, filters: Buffer, is_dense: Expr) -> Stage:
        found, product = self.found, self.found.product
        short = (
            *self._each_square(self._scatter),
            *self._multiply(filters),
            *self._each_square(self._gather),
        )
        row = Axis.over(index.minimum(2 * self.rows.length, found.height - 2 * self.rows.first))
        (y, x), output = product.rows[-2:], Axis.over(self.outputs, "output")
        places = {y.var: 2 * self.rows.first + row.var, product.columns[0].var: self.share.first + output.var}
        total = Load(self.totals, [self._place(row.var, x.var) + output.var])

        def over_band(body: Block, values: dict[Var, Index]) -> Block:
            moved = substitute(body, places | values)
            return make_stage((row, x, output), moved, label=found.stage.label)

        body = (
            *self.rows.start,
            *map(Allocate, (self.factors, self.terms, self.totals)),
            Assign.one(self.is_sound, is_dense),
            *when(is_dense, short),
            *when(
                ~self.is_sound,
                over_band((found.stage.body[0], Store(total.buffer, total.indices, product.total)), {}),
            ),
            *over_band(product.epilogue, {product.total: total}),
        )
        axes = (*product.rows[:-2], self.rows.axis, self.share.axis)
        return Stage(axes, body, label=found.stage.label, coarse=True)

    def _place(self, row: Index, column: Index) -> Index:
        return (row * 2 * self.across + column) * self.outputs

    def _each_square(self, body: Callable[[Index, Index], Block]) -> Block:
        return repeat(self.rows.length, lambda y: repeat(self.across, lambda x: body(y, x), "x"), "y")

    def _each_vector(self, count: int, body: Callable[[Index], Block]) -> Block:
        """The last overlaps the one before it."""

        def vector(number: Index) -> Block:
            return body(index.minimum(number * self.lanes, count - self.lanes) + Lane(self.lanes))

        return repeat(-(-count // self.lanes), vector, "channel")

    def _scatter(self, y: Index, x: Index) -> Block:
        found = self.found
        rows = [index.minimum(2 * (self.rows.first + y) + n, found.height + 1) for n in range(4)]
        columns = [index.minimum(2 * x + n, found.width + 1) for n in range(4)]

        def vector(channel: Index) -> Block:
            square = [[found.pixel(row, column, channel) for column in columns] for row in rows]
            values = tuple(Var("factor", self.dtype, lanes=self.lanes) for _ in range(16))
            start = (y * self.across + x) * found.inputs + channel
            stores = (
                Store.at(self.factors, [start + n * self.steps[0]], item) for n, item in enumerate(values)
            )
            return (Assign(values, tuple(_both_ways(_differences, square))), *stores)

        return self._each_vector(found.inputs, vector)

    def _multiply(self, filters: Buffer) -> Block:
        found = self.found
        number, square = Axis.over(16, "term"), Axis.over(self.rows.length * self.across, "square")
        channel, output = Axis.over(found.inputs, "channel"), Axis.over(self.outputs, "output")
        left = Load(self.factors, [number.var * self.steps[0] + square.var * found.inputs + channel.var])
        right = Load(
            filters,
            [(number.var * found.inputs + channel.var) * found.outputs + self.share.first + output.var],
        )
        inner = found.stage.body[0]
        assert isinstance(inner, Stage) and inner.reduction
        total = Var("total", self.dtype)
        summed = replace(
            inner, axes=(channel,), reduction=Reduction(inner.reduction.combiner, (left * right,), (total,))
        )
        store = Store.at(
            self.terms, [number.var * self.steps[1] + square.var * self.outputs + output.var], total
        )
        return make_stage((number, square, output), (summed, store), label=found.stage.label)

    def _gather(self, y: Index, x: Index) -> Block:
        """Also weighs each pixel against its terms. The one in its corner cannot cancel by itself."""
        corners = [*itertools.product(range(2), range(2))]
        margins = tuple(Var("margin", self.dtype, lanes=self.lanes) for _ in corners)

        def squares(values: Sequence[Expr]) -> Expr:
            return functools.reduce(
                lambda total, x: multiply_add(x, x, total), values[1:], values[0] * values[0]
            )

        def vector(channel: Index) -> Block:
            start = (y * self.across + x) * self.outputs + channel
            terms = [
                [Load(self.terms, [start + (4 * a + b) * self.steps[1]]) for b in range(4)] for a in range(4)
            ]
            values = _both_ways(_collect, terms)
            middle = squares([*terms[1][1:3], *terms[2][1:3]])
            allowance = scalar.constant(self.dtype, _MAX_CANCELLATION)
            weighed = (
                multiply_add(value * value, allowance, margin)
                - (middle + squares(terms[3 * a][1:3]) + squares([terms[1][3 * b], terms[2][3 * b]]))
                for (a, b), value, margin in zip(corners, values, margins, strict=True)
            )
            pixels = tuple(Var("pixel", self.dtype, lanes=self.lanes) for _ in corners)
            stores = (
                Store.at(self.totals, [self._place(2 * y + a, 2 * x + b) + channel], pixel)
                for (a, b), pixel in zip(corners, pixels, strict=True)
            )
            return (Assign(pixels + margins, (*values, *weighed)), *stores)

        is_sound = scalar.all_of(~scalar.any_lane(~(item >= 0)) for item in lane_sums(margins))
        return (
            Assign(margins, (scalar.constant(self.dtype, 0),) * len(margins)),
            *self._each_vector(self.outputs, vector),
            Assign.one(self.is_sound, self.is_sound & is_sound),
        )
