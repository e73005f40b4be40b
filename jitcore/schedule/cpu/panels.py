"""The right operand of a matrix product, as panels whose lines are each one row of a tile wide."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer, Space, dense_strides
from jitcore.ir.dtypes import INT8, INT16, INT32
from jitcore.ir.expr import TRUE, Expr, Index, Load, Var, is_apply, loads_in
from jitcore.ir.index import Axis
from jitcore.ir.stage import Contraction
from jitcore.ir.statement import Allocate, Assign, Block, Store, nest, repeat, when
from jitcore.schedule.cpu.narrowing import fits
from jitcore.schedule.cpu.tiles import TileShape, lane, positions_at, size_of, steps_by_one, transposed
from jitcore.schedule.vectorize import first_lanes

# The most registers that are transposed at once.
_MAX_SQUARE = 8
# Of a first-level cache: the size of a line, how far apart the lines of a set are, and how many it holds.
LINE_BYTES, SET_BYTES, WAYS = 64, 4096, 8
# A matrix of up to this size is about as quick to read where it is as from a panel.
NEAR_BYTES = 48 << 10


@dataclass(frozen=True)
class Step:
    """One line of a panel: the product's positions at its first term, and its number within the run."""

    positions: dict[Var, Index]
    line: Index


@dataclass(frozen=True)
class Run:
    """Stretch `number` of the depth. Axis `cut` goes in pieces of `length`, and those before it singly."""

    depth: tuple[Axis, ...]
    cut: int
    length: Index
    group: int
    number: Index = 0

    @property
    def _extents(self) -> list[Index]:
        *outer, last = self.length, *(axis.extent for axis in self.depth[self.cut + 1 :])
        return [*outer, index.ceil_divide(last, self.group)]

    @property
    def _pieces(self) -> Index:
        extent = self.depth[self.cut].extent
        return 1 if self.length == extent else index.maximum(index.ceil_divide(extent, self.length), 1)

    @property
    def _place(self) -> tuple[Index, Index]:
        """How far along the axes before the cut this run is, and where it starts on that one."""
        outer, piece = (
            (self.number // self._pieces, self.number % self._pieces) if self.cut else (0, self.number)
        )
        return outer, piece * self.length

    @property
    def count(self) -> Index:
        """How many runs there are. Even an empty depth has one, for the epilogue."""
        return index.plain(size_of(self.depth[: self.cut]) * self._pieces)

    @property
    def lines(self) -> Index:
        return index.product(self._extents)

    @property
    def first_line(self) -> Index:
        """Among the lines of the whole depth."""
        outer, start = self._place
        return (outer * self.depth[self.cut].extent + start) * index.product(self._extents[1:])

    def each(self, body: Callable[[Step], Block]) -> Block:
        """A last group that would be short starts earlier, and its panel has zeros for what is repeated."""
        outer, last = self._axes()
        whole = index.plain(last.extent // self.group)
        steps = repeat(whole, lambda number: body(self._step(outer, number, number * self.group)), "k")
        if last.extent % self.group != 0:
            steps += body(self._step(outer, whole, last.extent - self.group))
        return nest(outer, steps)

    def each_stretch(
        self, size: int, body: Callable[[Step], Block], single: Callable[[Step], Block]
    ) -> Block:
        """`body` gets the first of `size` neighbouring lines. The last such stretch may overlap the one
        before it, and an axis that is too short for any goes to `single`."""
        outer, last = self._axes()
        start = Var("k", lower=0, upper=last.extent - size)

        def stretch(number: Index) -> Block:
            moved = Assign.one(start, index.minimum(number * size, last.extent - size))
            return (moved, *body(self._step(outer, start, start)))

        stretches = nest(outer, repeat(index.ceil_divide(last.extent, size), stretch, "k"))
        return when(scalar.truth(last.extent >= size), stretches, self.each(single))

    def _axes(self) -> tuple[list[Axis], Axis]:
        extent = index.minimum(self.length, self.depth[self.cut].extent - self._place[1])
        *outer, last = Axis.over(extent, "k"), *self.depth[self.cut + 1 :]
        return outer, last

    def _step(self, outer: list[Axis], number: Index, term: Index) -> Step:
        (before, start), at = self._place, [*(axis.var for axis in outer), term]
        positions = positions_at(self.depth[: self.cut], before) if self.cut else {}
        positions |= {axis.var: item for axis, item in zip(self.depth[self.cut :], at, strict=True)}
        line = index.dot([*at[:-1], number], dense_strides(self._extents))
        return Step(positions | {self.depth[self.cut].var: start + at[0]}, line)


def stays_near(operand: Expr, run: Run) -> bool:
    """Whether a strip of the operand along one run is quick to read again and again where it is. Either the
    whole matrix is small, or the strip is short and its lines do not crowd into a few sets of the cache."""
    terms = index.typical(run.lines)
    for load in loads_in([operand]):
        if (slope := index.linear_in(load.indices[0], run.depth[-1].var)) is None:
            return False
        step = abs(index.typical(slope[0])) * load.dtype.size
        sets = SET_BYTES // max(math.gcd(step, SET_BYTES), LINE_BYTES)
        if terms * step > NEAR_BYTES and terms > min(sets * WAYS // 2, 128):
            return False
    return True


def narrow_source(operand: Expr) -> Load | None:
    """The load, if `operand` is just a widened int16."""
    source = operand.operands[0] if is_apply(operand, "cast") else None
    return source if isinstance(source, Load) and source.dtype is INT16 and source.guard is TRUE else None


def has_constant_panels(product: Contraction) -> bool:
    return _constant_matrices(product) is not None


def _constant_matrices(product: Contraction) -> list[Axis] | None:
    """If the right operand is constant, the axes that choose among its matrices. Some may be those of loops
    around the product, provided that their matrices hardly overlap."""
    right, own = product.right, (product.columns[-1], *product.depth)
    if not isinstance(right, Load) or right.buffer.data is None or right.guard is not TRUE:
        return None
    terms = index.split(right.indices[0])[0]
    known = [axis for axis in (*product.batch, *product.columns[:-1]) if axis.var in terms]
    around = [term for term in terms if term not in [axis.var for axis in (*known, *own)]]
    loops = [
        Axis(var, var.upper + 1)
        for var in around
        if isinstance(var, Var) and var.lower == 0 and var.upper is not None
    ]
    if len(loops) < len(around) or not all(isinstance(axis.extent, int) for axis in (*loops, *known, *own)):
        return None
    reach = index.interval(right.indices[0])
    is_inside = reach[0] >= 0 and reach[1] < right.buffer.data.size
    is_compact = index.typical(size_of([*loops, *known, *own])) <= 2 * right.buffer.data.size
    return [*loops, *known] if not loops or (is_inside and is_compact) else None


def constant_values(load: Load, axes: Sequence[Axis]) -> NDArray[Any]:
    """What `load` gives at each point of `axes`, in which its address is linear."""
    assert load.buffer.data is not None
    data, (terms, start) = load.buffer.data, index.split(load.indices[0])
    strides = [terms.get(axis.var, 0) * data.strides[0] for axis in axes]
    shape = [index.typical(axis.extent) for axis in axes]
    return np.lib.stride_tricks.as_strided(data[start:], shape, strides, writeable=False)


class Panels:
    """Reads the operand where it is. That suits a small one, or one that few tiles use."""

    def __init__(self, product: Contraction, shape: TileShape, first: Index) -> None:
        """A task's panels are numbered from `first`."""
        self.product, self.shape, self.first, self.column = product, shape, first, product.columns[-1]

    @property
    def allocations(self) -> Block:
        return ()

    def prepare(self, run: Run, count: Index) -> Block:
        return ()

    def is_whole(self, panel: Index) -> Expr:
        fits = scalar.truth((self.first + panel + 1) * self.shape.width <= self.column.extent)
        return fits | scalar.equal(self.column.extent % self.shape.width, 0)

    def valid_columns(self) -> Index:
        """How many columns there are in a panel that is not whole."""
        return index.plain(self.column.extent % self.shape.width)

    def vector(self, run: Run, step: Step, panel: Index, number: int, valid: Index) -> Expr:
        return self._source(step.positions, panel, number, valid)

    def _source(self, positions: dict[Var, Index], panel: Index, number: int, valid: Index) -> Expr:
        lanes, offset = self.shape.lanes, number * self.shape.lanes
        column = (self.first + panel) * self.shape.width + offset + lane(lanes)
        inside = first_lanes(lanes, valid - offset) if lanes > 1 else scalar.truth(offset < valid)
        value = scalar.substitution({**positions, self.column.var: column})(self.product.right)
        return scalar.guarded(inside)(value)

    def _in_line(self, line: Index, number: int) -> Index:
        length = self.shape.lanes * self.shape.group
        return (line * self.shape.vectors + number) * length + lane(length)


class PackedPanels(Panels):
    """Each task copies its own block of panels, which then stays in that core's cache."""

    def __init__(self, product: Contraction, shape: TileShape, first: Index, lines: Index) -> None:
        super().__init__(product, shape, first)
        dtype = INT16 if shape.group > 1 else product.total.dtype
        self.memory = Buffer.dense("packed", dtype, [lines * shape.width * shape.group])

    @property
    def allocations(self) -> Block:
        return (Allocate(self.memory),)

    def vector(self, run: Run, step: Step, panel: Index, number: int, valid: Index) -> Expr:
        return Load(self.memory, [self._in_line(panel * run.lines + step.line, number)])

    def prepare(self, run: Run, count: Index) -> Block:
        shape, last = self.shape, self.product.depth[-1].var

        def stores(step: Step, panel: Index, valid: Index) -> Block:
            block = []
            for number in range(shape.vectors):
                start = ((panel * run.lines + step.line) * shape.vectors + number) * shape.lanes
                for term in range(shape.group):
                    value = self._source(
                        step.positions | {last: step.positions[last] + term}, panel, number, valid
                    )
                    at = (start + lane(shape.lanes)) * shape.group + term
                    block.append(Store.at(self.memory, [at], scalar.cast(value, self.memory.dtype)))
            return tuple(block)

        def line(step: Step, panel: Index) -> Block:
            whole, partial = (stores(step, panel, n) for n in (shape.width, self.valid_columns()))
            return when(self.is_whole(panel), whole, partial)

        def squares(step: Step, panel: Index) -> Block:
            """Reads along the depth, and transposes in registers. Columns past the last repeat it."""
            along = step.positions | {last: step.positions[last] + lane(side)}

            def square(number: Index) -> Block:
                first = (self.first + panel) * shape.width + number * side
                columns = (index.minimum(first + n, self.column.extent - 1) for n in range(side))
                rows = [
                    scalar.substitution(along | {self.column.var: at})(self.product.right) for at in columns
                ]
                start = (panel * run.lines + step.line) * shape.width + number * side + lane(side)
                values = tuple(Var("line", self.memory.dtype, lanes=side) for _ in rows)
                stores = (Store.at(self.memory, [start + n * shape.width], x) for n, x in enumerate(values))
                return (Assign(values, transposed(rows)), *stores)

            return repeat(shape.width // side, square, "column")

        side = min(shape.lanes, _MAX_SQUARE)
        # Along the rows of the operand if they are contiguous, so that each cache line is fetched once.
        if steps_by_one(self.product.right, self.column.var):
            return run.each(lambda step: repeat(count, lambda panel: line(step, panel), "panel"))
        is_turned = side >= 4 and shape.group == 1 and steps_by_one(self.product.right, last)

        def one_panel(panel: Index) -> Block:
            single, several = (functools.partial(item, panel=panel) for item in (line, squares))
            return run.each_stretch(side, several, single) if is_turned else run.each(single)

        return repeat(count, one_panel, "panel")


class ConstantPanels(Panels):
    """Weights, which are packed now instead of on every call."""

    def __init__(self, product: Contraction, shape: TileShape, first: Index, is_streamed: bool) -> None:
        """Integers that few tiles use are kept in the fewest bytes, and widened as they are read."""
        super().__init__(product, shape, first)
        right, depth, group = product.right, product.depth, shape.group
        outer = _constant_matrices(product)
        assert isinstance(right, Load) and outer is not None
        is_narrow = right.dtype is INT32 and narrow_source(product.left) is not None
        narrower = [INT8] * is_streamed + [INT16] if is_narrow else []
        dtype = next((item for item in narrower if fits(right, item)), right.dtype)
        data = constant_values(right, (*outer, self.column, *depth))
        if rest := data.shape[-1] % group:
            data = np.insert(data, [data.shape[-1] - rest] * (group - rest), 0, axis=-1)
        data = data.reshape(index.typical(size_of(outer)), index.typical(self.column.extent), -1, group)
        self.lines, panels = data.shape[2], -(-data.shape[1] // shape.width)
        packed = np.zeros((len(data), panels, self.lines, shape.width, group), dtype.numpy)
        for panel in range(panels):
            columns = data[:, panel * shape.width :][:, : shape.width]
            packed[:, panel, :, : columns.shape[1]] = columns.swapaxes(1, 2)
        self.memory = Buffer.dense("packed", dtype, [packed.size], Space.CONSTANT)
        self.memory.data = packed.ravel()
        matrix = index.dot([axis.var for axis in outer], dense_strides([axis.extent for axis in outer]))
        self.origin = matrix * panels + first

    def vector(self, run: Run, step: Step, panel: Index, number: int, valid: Index) -> Expr:
        line = (self.origin + panel) * self.lines + run.first_line + step.line
        return Load(self.memory, [self._in_line(line, number)])
