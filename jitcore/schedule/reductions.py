"""Reductions as loops that keep their accuracy, and as pieces that can run side by side."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer
from jitcore.ir.combiner import Combiner
from jitcore.ir.dtypes import INDEX, INT32, DType
from jitcore.ir.expr import FALSE, TRUE, Expr, Index, Load, Var, as_expr, is_apply, variables_of
from jitcore.ir.index import Axis
from jitcore.ir.stage import Reduction, Stage, make_stage
from jitcore.ir.statement import Allocate, Assign, Block, Statement, Store, nest, repeat, when

# Terms that a float accumulator takes before it is added to a compensated total. NumPy's pairwise sum has
# runs of the same length, and then a tree.
_RUN = 16
# So few runs are added up as they are, which rounds no more often than that tree.
_PLAIN_RUNS = 4
# Rows that are read side by side. Many more would be beyond the prefetcher, and the ways of the cache.
_BAND = 8


class Accumulator:
    """The running state of a reduction: one value per element of its tuple, in each of `lanes`."""

    def __init__(self, combiner: Combiner, lanes: int = 1, terms_per_step: int = 1) -> None:
        self._run = max(_RUN // terms_per_step, 1)
        self.combiner = combiner
        self.values = tuple(Var("partial", item.dtype, lanes=lanes) for item in combiner.identity)
        self._sums = [
            var for number, var in enumerate(self.values) if var.dtype.is_float and combiner.is_sum(number)
        ]
        self._totals = [Var("sum", var.dtype, lanes=lanes) for var in self._sums]
        self._errors = [Var("lost", var.dtype, lanes=lanes) for var in self._sums]
        self._runs = 1

    def add(self, terms: Sequence[Expr], active: Expr = TRUE) -> Statement:
        merged = [
            scalar.apply("multiply_add", *term.operands, var)
            if var in self._sums and is_apply(term, "multiply")
            else value
            for var, term, value in zip(self.values, terms, self.combiner(self.values, terms), strict=True)
        ]
        return Assign(
            self.values, tuple(scalar.select(active, *pair) for pair in zip(merged, self.values, strict=True))
        )

    def loop(
        self,
        steps: Index,
        body: Callable[[Index], Block],
        before: Index = 1,
        name: str = "k",
        unroll: bool = False,
    ) -> Block:
        """Runs `body`, which calls `add`, for each step. The loop itself is run `before` times."""
        if not self._sums or index.interval(steps * before)[1] <= self._run:
            return repeat(steps, body, name, unroll)
        self._runs = max(self._runs, index.interval(before * index.ceil_divide(steps, self._run))[1], 2)

        def run(number: Index) -> Block:
            count = index.plain(index.minimum(self._run, steps - number * self._run))
            # The last run is left to `around`, so a short sum has no more to pay than this test.
            flushing = when(as_expr(number) > 0, [self._flush()])
            return (*flushing, *repeat(count, lambda step: body(number * self._run + step), name))

        runs = repeat(index.ceil_divide(steps, self._run), run, "run")
        return runs if before == 1 else (*runs, self._flush())

    def _flush(self) -> Statement:
        zeros = [scalar.constant(var.dtype, 0) for var in self._sums]
        if self._runs <= _PLAIN_RUNS:
            return Assign(
                (*self._totals, *self._sums), (*map(operator.add, self._totals, self._sums), *zeros)
            )
        totals, errors = [], []
        for part, total, error in zip(self._sums, self._totals, self._errors, strict=True):
            # Knuth's two-sum: the rounding error of an addition is itself a float, and can be found exactly.
            totals.append(total + part)
            taken = totals[-1] - total
            errors.append(error + ((total - (totals[-1] - taken)) + (part - taken)))
        return Assign((*self._totals, *self._errors, *self._sums), (*totals, *errors, *zeros))

    def around(self, loops: Block) -> Block:
        """`loops` with the start and finish that leave the reduction in `values`."""
        start = Assign(self.values, self.combiner.identity)
        if self._runs == 1:
            return (start, *loops)
        extra = (*self._totals, *self._errors)
        finished = [
            total
            + (part + scalar.select(scalar.is_finite(error), error, 0) if self._runs > _PLAIN_RUNS else part)
            for part, total, error in zip(self._sums, self._totals, self._errors, strict=True)
        ]
        zeroed = Assign(extra, tuple(scalar.constant(var.dtype, 0) for var in extra))
        return (start, zeroed, *loops, Assign(tuple(self._sums), tuple(finished)))


def in_order(stage: Stage) -> Combiner:
    """The stage's combiner for terms that arrive in order, when a position among them never decreases."""
    assert stage.reduction is not None
    combiner, decided = stage.reduction.combiner, dict[Expr, Expr]()
    parts = combiner.left, combiner.right, combiner.merged, combiner.identity, stage.reduction.values
    for left, right, merged, start, term in zip(*parts, strict=True):
        is_chosen = is_apply(merged, "select") and {*merged.operands[1:]} == {left, right}
        if (
            len(stage.axes) == 1
            and is_chosen
            and is_apply(term, "cast")
            and start is scalar.constant(term.dtype, 0)
        ):
            (position,) = term.operands
            line = index.linear_in(position, stage.positions[0]) if position.dtype is INDEX else None
            fits = term.dtype.is_integer and index.interval(position)[1] <= term.dtype.limits[1]
            if line and fits and index.nonnegative(position) and line[0] == 1:
                is_steady = not position.buffers and variables_of([line[1]]).isdisjoint(stage.writes)
                decided |= {right < left: FALSE} if is_steady else {}
    assume = scalar.replacement(decided)
    return replace(combiner, merged=tuple(map(assume, combiner.merged))) if decided else combiner


def with_narrow_sums(stage: Stage) -> Block:
    """Counts and other small sums are taken in 32 bits, for twice the lanes, and widened afterwards."""
    if (reduction := stage.reduction) is None:
        return (stage,)
    most = index.interval(stage.points)[1]
    narrow = [
        value.dtype.is_integer
        and value.dtype.size > INT32.size
        and reduction.combiner.is_sum(number)
        and max(map(abs, index.interval(value))) * most <= INT32.limits[1]
        for number, value in enumerate(reduction.values)
    ]
    if not any(narrow):
        return (stage,)

    def converted(items: Sequence[Expr], like: Sequence[Expr] | None = None) -> list[Expr]:
        types = [item.dtype for item in like] if like else [INT32] * len(items)
        return [
            _cast(x, dtype) if wanted else x for x, dtype, wanted in zip(items, types, narrow, strict=True)
        ]

    def merge(left: Sequence[Expr], right: Sequence[Expr]) -> list[Expr]:
        others = reduction.combiner(converted(left, reduction.results), converted(right, reduction.results))
        return [
            a + b if wanted else other
            for a, b, other, wanted in zip(left, right, others, narrow, strict=True)
        ]

    values = tuple(converted(reduction.values))
    results = tuple(Var("count", value.dtype) for value in values)
    return (
        replace(
            stage,
            reduction=Reduction(Combiner.of(converted(reduction.combiner.identity), merge), values, results),
        ),
        Assign(reduction.results, tuple(converted(results, reduction.results))),
    )


def _cast(value: Expr, dtype: DType) -> Expr:
    if is_apply(value, "select"):
        return scalar.select(value.operands[0], *(_cast(arm, dtype) for arm in value.operands[1:]))
    is_widened = is_apply(value, "cast") and not value.operands[0].dtype.is_float
    return scalar.cast(value.operands[0] if is_widened and dtype is INT32 else value, dtype)


def slice_stage(stage: Stage, pieces: Index, granule: int = 1) -> tuple[Axis, Stage]:
    """Cuts a stage into about `pieces`: an axis over them, and the piece at its position.

    Leading axes too short to cut are spread over the pieces whole. When the cut reaches the last axis,
    it falls on multiples of `granule`.
    """
    cut, leading = 0, 1
    while cut + 1 < len(stage.axes) and leading * index.typical(stage.extents[cut]) < index.typical(pieces):
        leading, cut = leading * max(index.typical(stage.extents[cut]), 1), cut + 1
    extent, granule = stage.extents[cut], granule if cut + 1 == len(stage.axes) else 1
    wanted = index.ceil_divide(pieces, leading)
    length = index.plain(
        index.maximum(index.ceil_divide(index.ceil_divide(extent, wanted), granule), 1) * granule
    )
    # A thread has the same part of each leading row, as it does when their reductions are split.
    counts = [index.minimum(index.ceil_divide(extent, length), wanted), *stage.extents[:cut]]
    piece = Axis.over(index.product(counts), "task")
    number, *outer = index.unravel(piece.var, counts)
    part = Axis.over(index.minimum(length, extent - number * length), stage.positions[cut].name)
    positions = [*outer, number * length + part.var, *stage.positions[cut + 1 :]]
    return piece, stage.reindexed([part, *stage.axes[cut + 1 :]], positions)


def split_reduction(stage: Stage, pieces: Index, granule: int) -> Block:
    """Two steps for a stage that reduces, or whose body starts with one: partial results, then the rest.

    The pieces depend on sizes alone, so the result is the same from run to run.
    """
    outer, inner = ((), stage) if stage.reduction else (stage.axes, stage.body[0])
    assert isinstance(inner, Stage) and inner.reduction is not None
    reduction = inner.reduction
    piece, part = slice_stage(inner, pieces, granule)
    assert part.reduction is not None
    results = tuple(Var(var.name, var.dtype) for var in reduction.results)
    part = replace(part, reduction=replace(part.reduction, results=results))
    extents, positions = [axis.extent for axis in outer], [axis.var for axis in outer]
    size = index.product(extents)
    offset = index.dot(positions, [index.product(extents[number + 1 :]) for number in range(len(outer))])
    partials = [Buffer.dense("partials", var.dtype, [piece.extent * size]) for var in results]
    stores = [
        Store.at(buffer, [piece.var * size + offset], var)
        for buffer, var in zip(partials, results, strict=True)
    ]
    first = Stage((piece, *outer), (part, *stores), label=stage.label, coarse=not outer)
    again = Axis.over(piece.extent, "k")
    values = tuple(Load(buffer, [again.var * size + offset]) for buffer in partials)
    second = make_stage([again], (), replace(reduction, values=values), stage.label)
    if outer:
        second = (replace(stage, body=(*second, *stage.body[1:])),)
    return (*map(Allocate, partials), first, *second)


def by_rows(stage: Stage) -> Block:
    """A stage that `reduces_columns`, reordered to read a few whole rows at a time into a row of results."""
    inner, (*outer, across) = stage.body[0], stage.axes
    assert isinstance(inner, Stage) and inner.reduction is not None
    combiner, results, (*before, down) = inner.reduction.combiner, inner.reduction.results, inner.axes
    rows = [Buffer.dense("row", var.dtype, [across.extent]) for var in results]
    kept = tuple(Load(row, [across.var]) for row in rows)

    def keep(values: Sequence[Expr]) -> Block:
        names = tuple(Var(var.name, var.dtype) for var in results)
        stores = (Store.at(row, [across.var], name) for row, name in zip(rows, names, strict=True))
        return (Assign(names, tuple(values)), *stores)

    def band(number: Index) -> Block:
        part = Axis.over(index.minimum(_BAND, down.extent - number * _BAND), "k")
        reduced = inner.reindexed([part], [*inner.positions[:-1], number * _BAND + part.var])
        return (Stage((across,), (reduced, *keep(combiner(kept, results)))),)

    bands = nest(before, repeat(index.ceil_divide(down.extent, _BAND), band, "band"))
    start, finish = (
        Stage((across,), keep(combiner.identity)),
        Stage((across,), (Assign(results, kept), *stage.body[1:])),
    )
    return nest(outer, (*map(Allocate, rows), start, *bands, finish))
