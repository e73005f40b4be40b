"""Scans as pieces that can run side by side, and as vectors."""

from __future__ import annotations

from collections.abc import Sequence

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer
from jitcore.ir.expr import TRUE, Expr, Index, Lane, Load, Shuffle, Var
from jitcore.ir.index import Axis
from jitcore.ir.stage import Reduction, Stage
from jitcore.ir.statement import Allocate, Assign, Block, For, Order, Store, repeat, substitute, when
from jitcore.lower.recurrences import Scan
from jitcore.schedule.vectorize import Vectorizer, first_lanes


def _like(variables: Sequence[Var], lanes: int = 1) -> tuple[Var, ...]:
    return tuple(Var(var.name, var.dtype, lanes=lanes) for var in variables)


def split_scan(scan: Scan, pieces: Index, length: Index) -> Block:
    """Rounds of `pieces` pieces of `length`: the total of each, their running totals, and then each piece.

    A round that fits in the cache is read from memory only once.
    """
    piece = Axis.over(pieces, "task")
    starts = [Buffer.dense("starts", var.dtype, [pieces]) for var in scan.running]
    stored = tuple(Load(buffer, [piece.var]) for buffer in starts)
    totals, running = _like(scan.running), _like(scan.running)

    def keep(values: Sequence[Expr]) -> Block:
        return tuple(
            Store.at(buffer, [piece.var], value) for buffer, value in zip(starts, values, strict=True)
        )

    def one_round(number: Index) -> Block:
        first = (number * pieces + piece.var) * length
        part = Axis.over(index.clamp(scan.axis.extent - first, 0, length), scan.axis.var.name)
        summing = Stage((part,), scan.before, Reduction(scan.combiner, scan.terms, totals))
        stepping = (*scan.before, Assign(running, scan.combiner(running, scan.terms)), *scan.after)
        place = {scan.axis.var: first + part.var, **dict(zip(scan.running, running, strict=True))}
        carrying = (
            Assign(totals, stored),
            *keep(scan.running),
            Assign(scan.running, scan.combiner(scan.running, totals)),
        )
        return (
            Stage((piece,), (*substitute((summing,), place), *keep(totals)), coarse=True),
            For(piece, carrying),
            Stage(
                (piece,),
                (Assign(running, stored), For(part, substitute(stepping, place), order=Order.SCAN)),
                coarse=True,
            ),
        )

    return (
        *map(Allocate, starts),
        *repeat(index.ceil_divide(scan.axis.extent, pieces * length), one_round, "round"),
    )


def _prefixes(scan: Scan, values: Sequence[Expr], lanes: int) -> Sequence[Expr]:
    """The running merge across lanes. In each round, the upper half of a block takes in the lower's last."""
    for level in range(lanes.bit_length() - 1):
        half = 1 << level
        sources = tuple(max(lane // half * half - 1, lane // (2 * half) * 2 * half) for lane in range(lanes))
        is_upper = scalar.equal(Lane(lanes) // half % 2, 1)
        lower = [
            scalar.select(is_upper, Shuffle(value, sources), identity)
            for value, identity in zip(values, scan.combiner.identity, strict=True)
        ]
        values = scan.combiner(lower, values)
    return values


def scan_in_lanes(scan: Scan, lanes: int) -> Block:
    terms, local, carried = _like(scan.running), _like(scan.running, lanes), _like(scan.running, lanes)
    naming = (*scan.before, Assign(terms, scan.terms))

    def step(start: Index, mask: Expr = TRUE) -> Block:
        before = Vectorizer(naming, {scan.axis.var: start + Lane(lanes)}, lanes, mask)
        pairs = zip(terms, scan.combiner.identity, strict=True)
        filled = Assign(local, tuple(scalar.select(mask, before.value(term), empty) for term, empty in pairs))
        known: dict[Var, Index] = {
            var: before.value(var) for item in naming for var in item.targets if isinstance(var, Var)
        }
        known |= {
            scan.axis.var: start + Lane(lanes),
            **dict(zip(scan.running, scan.combiner(carried, local), strict=True)),
        }
        # The total is taken from the vector's own prefixes, so that the loop waits for only one operation.
        totals = [Shuffle(vector, (lanes - 1,) * lanes) for vector in local]
        return (
            *before.body,
            filled,
            Assign(local, tuple(_prefixes(scan, local, lanes))),
            *Vectorizer(scan.after, known, lanes, mask).body,
            Assign(carried, scan.combiner(carried, totals)),
        )

    extent = scan.axis.extent
    rest = index.plain(extent % lanes)
    return (
        Assign(carried, scan.running),
        *repeat(index.plain(extent // lanes), lambda number: step(number * lanes), scan.axis.var.name),
        *(when(rest > 0, step(extent - rest, first_lanes(lanes, rest))) if rest != 0 else ()),
        Assign(scan.running, tuple(Shuffle(vector, (0,)) for vector in carried)),
    )
