"""What the schedules of products share: the shape of a tile of sums in registers, and how it is finished."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer
from jitcore.ir.dtypes import INT32
from jitcore.ir.expr import TRUE, Expr, Index, Lane, Load, Shuffle, Var, as_expr, loads_in
from jitcore.ir.index import Axis
from jitcore.ir.stage import Contraction, Stage
from jitcore.ir.statement import (
    Assign,
    Block,
    Store,
    all_expressions,
    reads_of,
    repeat,
    substitute,
    when,
    writes_of,
)
from jitcore.schedule.vectorize import Vectorizer, first_lanes

Sums = Sequence[Sequence[Var]]

# An epilogue of up to this many operations, after up to this many terms, is written out for each register.
# Otherwise a trip through the stack costs little beside it, and a loop compiles faster.
_BRIEF_EPILOGUE, _SHORT_DEPTH = 10, 48


def size_of(axes: Sequence[Axis]) -> Index:
    return index.product(axis.extent for axis in axes)


def positions_at(axes: Sequence[Axis], number: Index) -> dict[Var, Index]:
    coordinates = index.unravel(number, [axis.extent for axis in axes])
    return dict(zip([axis.var for axis in axes], coordinates, strict=True))


def steps_by_one(operand: Expr, position: Var) -> bool:
    slopes = [index.linear_in(load.indices[0], position) for load in loads_in([operand])]
    return all(slope and slope[0] == 1 for slope in slopes)


def lane(lanes: int) -> Index:
    return Lane(lanes) if lanes > 1 else 0


def multiply_add(left: Expr, right: Expr, total: Expr) -> Expr:
    return scalar.apply("multiply_add", left, right, total) if total.dtype.is_float else left * right + total


def _swapped(vector: Expr, step: int) -> Expr:
    return Shuffle(vector, tuple(number ^ step for number in range(vector.lanes)))


def _exchanged(upper: Expr, lower: Expr, step: int) -> tuple[Expr, Expr]:
    """Two vectors, after the odd stretches of `step` lanes in one swap with the other's even ones."""
    is_even = scalar.equal(scalar.cast(Lane(upper.lanes), INT32) & step, 0)
    return scalar.select(is_even, upper, _swapped(lower, step)), scalar.select(
        is_even, _swapped(upper, step), lower
    )


def transposed(rows: Sequence[Expr]) -> tuple[Expr, ...]:
    """The columns of a square of vectors."""
    side, rows = len(rows), list(rows)
    for step in (side >> n for n in range(1, side.bit_length())):
        for number in (number for number in range(side) if not number & step):
            rows[number], rows[number + step] = _exchanged(rows[number], rows[number + step], step)
    return tuple(rows)


def lane_sums(vectors: Sequence[Expr]) -> Sequence[Expr]:
    """As few vectors as possible, among whose lanes are just the totals of each of a power of two."""
    for step in (1 << n for n in range(vectors[0].lanes.bit_length() - 1)):
        pairs = [_exchanged(*pair, step) for pair in zip(vectors[::2], vectors[1::2], strict=False)]
        vectors = [a + b for a, b in pairs or [(vectors[0], _swapped(vectors[0], step))]]
    return vectors


def is_repeatable(product: Contraction) -> bool:
    """Whether a point may be computed twice, as where tiles overlap."""
    inputs = reads_of(product.epilogue)
    return not any(isinstance(place, Buffer) and place in inputs for place in writes_of(product.epilogue))


def finishes_in_registers(product: Contraction) -> bool:
    return (
        scalar.cost(all_expressions(product.epilogue)) <= _BRIEF_EPILOGUE
        and index.typical(size_of(product.depth)) <= _SHORT_DEPTH
        and is_repeatable(product)
    )


@dataclass(frozen=True)
class Cut:
    """A range in pieces whose lengths differ by one at most. `start` sets `first` and `length`."""

    axis: Axis
    first: Index
    length: Index
    longest: Index
    start: Block = ()

    @staticmethod
    def of(extent: Index, count: Index, limit: int | None = None) -> Cut:
        """`limit` is a length that `count` is known to keep the pieces within."""
        axis, longest = Axis.over(count, "piece"), index.ceil_divide(extent, count)
        longest = limit if limit and not isinstance(longest, int) else longest
        if axis.extent == 1:
            return Cut(axis, 0, extent, longest)
        if index.plain(extent % count) == 0:
            return Cut(axis, axis.var * (extent // count), index.plain(extent // count), longest)
        shortest = longest - 1 if isinstance(extent, int) and isinstance(longest, int) else 0
        first = Var("first", lower=0, upper=index.plain(extent - shortest))
        length = Var("length", lower=shortest, upper=longest)
        length.facts["typical"] = -(-index.typical(extent) // max(index.typical(count), 1))
        begin, end = (number * extent // count for number in (axis.var, axis.var + 1))
        return Cut(axis, first, length, longest, (Assign((first, length), (begin, end - begin)),))


def share_evenly(stage: Stage, tasks: Index) -> tuple[Axis, Block]:
    """An axis over about `tasks`, and the loop of each over its points. A few points are a task each."""
    points = stage.points
    if isinstance(tasks, int) and index.interval(points)[1] <= 4 * tasks:
        tasks = points
    cut = Cut.of(points, index.plain(index.minimum(tasks, index.maximum(points, 1))))

    def point(number: Index) -> Block:
        positions = index.unravel(cut.first + number, stage.extents)
        return (Assign(stage.positions, tuple(map(as_expr, positions))), *stage.body)

    return cut.axis, (*cut.start, *repeat(cut.length, point))


@dataclass(frozen=True)
class TileShape:
    """`height` rows of `vectors` registers. Each multiplication takes `group` neighbouring terms."""

    height: int
    vectors: int
    lanes: int
    group: int = 1

    @property
    def width(self) -> int:
        return self.lanes * self.vectors

    def zeros(self, product: Contraction) -> tuple[Sums, Assign]:
        dtype = product.total.dtype
        sums = [
            [Var("sum", dtype, lanes=self.lanes) for _ in range(self.vectors)] for _ in range(self.height)
        ]
        flat = tuple(total for row in sums for total in row)
        return sums, Assign(flat, (scalar.constant(dtype, 0),) * len(flat))


@dataclass(frozen=True)
class Finish:
    """The epilogue of a tile whose lanes run along `column` from `start`, and hold `valid` columns."""

    product: Contraction
    shape: TileShape
    column: Var
    start: Index
    valid: Index

    def from_registers(self, sums: Sums, rows: Sequence[dict[Var, Index]]) -> Block:
        lanes = self.shape.lanes
        return tuple(
            statement
            for positions, row in zip(rows, sums, strict=True)
            for number, total in enumerate(row)
            for statement in self._vector(positions, number * lanes, lanes, total)
        )

    def spill(self, sums: Sums, memory: Buffer, start: Index, adding: bool = False) -> Block:
        lanes, flat = self.shape.lanes, (total for row in sums for total in row)
        slots = [(total, [start + number * lanes + lane(lanes)]) for number, total in enumerate(flat)]
        return tuple(Store.at(memory, at, item + Load(memory, at) if adding else item) for item, at in slots)

    def from_memory(
        self, memory: Buffer, start: Index, count: Index, row: Callable[[Index], dict[Var, Index]]
    ) -> Block:
        """For `count` rows of sums, of which the first is at `start`."""
        width = self.shape.width

        def one_row(number: Index) -> Block:
            def piece(offset: Index, lanes: int) -> Block:
                total = Load(memory, [start + number * width + offset + lane(lanes)])
                return self._vector(row(number), offset, lanes, total)

            if self.shape.lanes == 1:
                return repeat(self.valid, lambda offset: piece(offset, 1), "column")
            # Vectors as long as possible, whose lengths are powers of two.
            lengths = [1 << bit for bit in reversed(range(width.bit_length())) if width >> bit & 1]
            return sum((piece(sum(lengths[:n]), lanes) for n, lanes in enumerate(lengths)), ())

        return repeat(count, one_row, "row")

    def _vector(self, positions: dict[Var, Index], offset: Index, lanes: int, total: Expr) -> Block:
        values = {**positions, self.column: self.start + offset + lane(lanes), self.product.total: total}
        if lanes == 1:
            return substitute(self.product.epilogue, values)
        mask = first_lanes(lanes, self.valid - offset)
        body = Vectorizer(self.product.epilogue, values, lanes, mask).body
        return body if mask is TRUE else when(self.valid > offset, body)
