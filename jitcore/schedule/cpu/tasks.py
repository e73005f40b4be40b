"""The loops of one task of a matrix product, down to the tile of sums in registers."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer
from jitcore.ir.dtypes import INT32
from jitcore.ir.expr import (
    Affine,
    Apply,
    Expr,
    Index,
    Lane,
    Load,
    Shuffle,
    Var,
    as_expr,
)
from jitcore.ir.index import Axis
from jitcore.ir.stage import Contraction
from jitcore.ir.statement import Allocate, Assign, Block, Store, repeat, when
from jitcore.schedule.cpu.panels import (
    Panels,
    Run,
    Step,
    stays_near,
)
from jitcore.schedule.cpu.tiles import (
    Cut,
    Finish,
    finishes_in_registers,
    multiply_add,
    positions_at,
    size_of,
    steps_by_one,
)


@dataclass(frozen=True)
class Rows:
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


class Task:
    """The loops of one task: a block of panels, for a chunk of the tiles of rows."""

    def __init__(
        self, product: Contraction, rows: Rows, right: Panels, runs: Index, tiles: Cut, panels: Cut
    ) -> None:
        self.product, self.rows, self.right, self.shape = product, rows, right, right.shape
        self.runs, self.tiles, self.panels, self.per_block = runs, tiles, panels.length, panels.longest
        self.in_registers = runs == 1 and self.shape.lanes > 1 and finishes_in_registers(product)
        kept = 1 if runs == 1 else tiles.longest * panels.longest
        self.sums = Buffer.dense("sums", product.total.dtype, [kept * self.shape.height * self.shape.width])

    def body(self, run: Run) -> Block:
        left, gathered = self.product.left, None
        # Rows whose elements lie far apart would touch a cache line for each, again for every panel.
        if self.per_block != 1 and not stays_near(left, run):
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
            if height > 1 and is_shifted and len(rows.tiled) == 1 and self.shape.lanes > 1:
                place = scalar.substitution(step.positions | row_at(start + Lane(height)))
                if steps_by_one(self.product.left, rows.tiled[0].var):
                    first = slots(step)[0]
                    return (
                        Store.at(first.buffer, [first.indices[0] + Lane(height)], place(self.product.left)),
                    )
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
