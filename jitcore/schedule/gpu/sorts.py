"""Sorts on the device: by counting what comes before each element of a short row, and otherwise by radix.

Both are stable. Where ties show and the sort need not be stable, their order is NumPy's own, so NumPy does
it.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer, Space
from jitcore.ir.device import Atomic
from jitcore.ir.dtypes import (
    BOOL,
    FLOAT16,
    FLOAT32,
    INDEX,
    INT32,
    INT64,
    UINT8,
    UINT16,
    UINT32,
    UINT64,
    same_size,
)
from jitcore.ir.expr import TRUE, Expr, Index, Load, Var, as_expr
from jitcore.ir.index import Axis
from jitcore.ir.stage import Reduction, Stage, StageProgram, make_stage
from jitcore.ir.statement import (
    Allocate,
    Assign,
    Block,
    Callback,
    For,
    Order,
    Statement,
    Store,
    map_statements,
    repeat,
    when,
)
from jitcore.lower.recurrences import Step
from jitcore.ops.ordering import Sort
from jitcore.schedule.gpu.frame import LOCAL_BARRIER, ItemStage
from jitcore.target import GpuTarget

_SHORT_ROW, _FEW_PAIRS = 768, 1 << 28
# An item's keys: few enough to count in four bits, and odd, so that neighbours start in different banks.
_KEYS = 15
_ITEMS = 128
_BUNDLE = 8  # tiles that one group counts, so that it writes whole sectors
_DIGITS, _FAN = 256, 16
_PAIRS = 8  # of 16-bit counters, one for each value of half a digit


def sort_on_device(program: StageProgram, target: GpuTarget) -> StageProgram:
    def rule(call: Statement) -> Block:
        if not isinstance(call, Callback) or not isinstance(sort := call.function, Sort):
            return (call,)
        source, result = call.arguments[0].buffer, call.results[0].buffer
        if source.dtype.is_complex or (sort.gives_positions and not sort.is_stable):
            return (call,)
        if (
            _ITEMS * (_KEYS * (source.dtype.size + 4) + 64) > target.local_bytes
            or target.max_group_size < _ITEMS
        ):
            return (call,)
        rows = _Rows(source, result, sort.axis, sort.gives_positions, call.description)
        is_short = (as_expr(rows.length) <= _SHORT_ROW) | (as_expr(source.size * rows.length) <= _FEW_PAIRS)
        is_short = is_short if isinstance(source.size, int) else as_expr(rows.length) <= _SHORT_ROW
        return when(is_short, rows.by_rank(), () if is_short is TRUE else _Radix(rows).passes())

    # A CPU's driver is no match for NumPy's own sort.
    return (
        StageProgram(program.signature, map_statements(program.body, rule))
        if target.nests_barriers
        else program
    )


def _key(value: Expr) -> Expr:
    """An unsigned integer that orders as `value` sorts: the zeros are equal, and so are the NaNs, which come
    last."""
    value = scalar.cast(value, {BOOL: UINT8, FLOAT16: FLOAT32}.get(value.dtype, value.dtype))
    dtype = same_size(value.dtype, "u")
    middle = scalar.constant(dtype, 0 if value.dtype is dtype else 1 << dtype.bits - 1)
    if not value.dtype.is_float:
        return scalar.cast(value, dtype) ^ middle
    size = scalar.bitcast(abs(value), dtype)
    return scalar.select(
        scalar.is_nan(value), dtype.limits[1], scalar.select(value < 0, middle - size, middle + size)
    )


class _Rows:
    def __init__(self, source: Buffer, result: Buffer, axis: int, gives_positions: bool, label: str) -> None:
        self.source, self.result, self.axis, self.label = source, result, axis, label
        self.gives_positions, self.length = gives_positions, source.shape[axis]
        self.axes = [Axis.over(extent) for number, extent in enumerate(source.shape) if number != axis]

    def at(self, position: Index) -> list[Index]:
        others: list[Index] = [axis.var for axis in self.axes]
        return [*others[: self.axis], position, *others[self.axis :]]

    def by_rank(self) -> Block:
        own, other, rank = Axis.over(self.length), Axis.over(self.length, "k"), Var("rank", INT32)
        mine, theirs = (_key(Load(self.source, self.at(axis.var))) for axis in (own, other))
        before = scalar.cast((theirs < mine) | (scalar.equal(theirs, mine) & (other.var < own.var)), INT32)
        counted = Stage((other,), (), Reduction(Step("add", before).combiner, (before,), (rank,)))
        item = scalar.cast(own.var, INT64) if self.gives_positions else Load(self.source, self.at(own.var))
        placed = Store.at(self.result, self.at(scalar.cast(rank, INDEX)), item)
        axes = [*self.axes[: self.axis], own, *self.axes[self.axis :]]
        return (Stage(tuple(axes), (counted, placed), label=self.label),)


class _Radix:
    """For each byte of the keys: counts its values in each tile, finds where each tile's run of a value ends,
    and moves the runs there. A group orders its tile first, so that it writes whole runs."""

    def __init__(self, rows: _Rows) -> None:
        self.rows, self.capacity = rows, _ITEMS * _KEYS
        self.item = Axis.over(_ITEMS, "item")
        self.tile = Axis.over(index.ceil_divide(rows.length, self.capacity), "tile")
        self.start = self.tile.var * self.capacity
        self.count = index.minimum(rows.length - self.start, self.capacity)
        self.turns = [turn * _ITEMS + self.item.var for turn in range(_KEYS)]
        dtype = INT32 if index.interval(rows.length)[1] < 1 << 31 else INT64
        shape = [*(axis.extent for axis in rows.axes), _DIGITS * self.tile.extent]
        self.counts, self.ends = (Buffer.dense(name, dtype, shape) for name in ("counts", "ends"))
        self.shift = Var("shift", _key(Var("value", rows.source.dtype)).dtype)

    def passes(self) -> Block:
        rows, total = self.rows, self.shift.dtype.size
        values = [Buffer.dense("values", rows.source.dtype, rows.source.shape) for _ in range(2)]
        places = [Buffer.dense("places", INT64, rows.source.shape) for _ in range(2)]
        (places if rows.gives_positions else values)[0] = rows.result
        spares = [item for item in values + places * rows.gives_positions if item is not rows.result]
        block: Block = (*map(Allocate, (self.counts, self.ends, *spares)),)
        for number in range(total):
            new, old = (total - 1 - number) % 2, (total - number) % 2
            source = values[old] if number else rows.source
            carried = (places[old] if number else None, places[new]) if rows.gives_positions else None
            block += (
                Assign.one(self.shift, scalar.constant(self.shift.dtype, 8 * number)),
                self._counted(source),
            )
            block += (*self._scanned(), self._moved(source, values[new], carried))
        return block

    def _stage(self, groups: Axis, body: Sequence[Statement]) -> ItemStage:
        axes = (*self.rows.axes, groups, self.item)
        return ItemStage(axes, tuple(body), label=self.rows.label, family="sort", size=_ITEMS)

    def _digit(self, value: Expr) -> Expr:
        return scalar.cast(scalar.cast(_key(value) >> self.shift, UINT8), UINT32)

    def _entry(self, digit: Index, tile: Index) -> list[Index]:
        return [*(axis.var for axis in self.rows.axes), digit * self.tile.extent + tile]

    def _fetched(self, source: Buffer, start: Index) -> Assign:
        loads = [Load(source, self.rows.at(start + at), start + at < self.rows.length) for at in self.turns]
        return _named("value", loads)

    def _counted(self, source: Buffer) -> Stage:
        bundle, pitch = Axis.over(index.ceil_divide(self.tile.extent, _BUNDLE), "bundle"), _DIGITS + 4
        table = Buffer.dense("table", UINT32, [_BUNDLE * pitch], Space.GROUP)
        zero, one = (scalar.constant(UINT32, number) for number in (0, 1))

        def tally(number: Index) -> Iterator[Statement]:
            yield (fetched := self._fetched(source, start := (bundle.var * _BUNDLE + number) * self.capacity))
            for value, at in zip(fetched.variables, self.turns, strict=True):
                yield Atomic(
                    table,
                    (number * pitch + _position(self._digit(value)),),
                    one,
                    start + at < self.rows.length,
                )

        entries = [
            ((first + self.item.var) // _BUNDLE, self.item.var % _BUNDLE)
            for first in range(0, _BUNDLE * _DIGITS, _ITEMS)
        ]
        cleared = (Store.at(table, [number * pitch + digit], zero) for digit, number in entries)
        totals = (
            Store.at(
                self.counts,
                self._entry(digit, bundle.var * _BUNDLE + number),
                scalar.cast(Load(table, [number * pitch + digit]), self.counts.dtype),
                bundle.var * _BUNDLE + number < self.tile.extent,
            )
            for digit, number in entries
        )
        tallies = repeat(index.minimum(self.tile.extent - bundle.var * _BUNDLE, _BUNDLE), tally, "tile")
        return self._stage(
            bundle, (Allocate(table), *cleared, LOCAL_BARRIER, *tallies, LOCAL_BARRIER, *totals)
        )

    def _scanned(self) -> Block:
        entry, running = Axis.over(self.counts.shape[-1]), Var("running", self.counts.dtype)
        at = [*(axis.var for axis in self.rows.axes), entry.var]
        step = Assign.one(running, running + Load(self.counts, at)), Store.at(self.ends, at, running)
        body = Assign.one(running, scalar.constant(running.dtype, 0)), For(entry, step, order=Order.SCAN)
        return make_stage(self.rows.axes, body, label=self.rows.label)

    def _moved(self, source: Buffer, target: Buffer, places: tuple[Buffer | None, Buffer] | None) -> Stage:
        """What gets ordered is a word for each element: its digit, and below that its position in the
        tile."""
        rows, fetched = self.rows, self._fetched(source, self.start)
        held = Buffer.dense("held", source.dtype, [self.capacity], Space.GROUP)
        words = Buffer.dense("words", UINT32, [self.capacity + 1], Space.GROUP)
        bases = Buffer.dense("bases", self.ends.dtype, [_DIGITS], Space.GROUP)
        counters, own = _Counters(self.item.var), [self.item.var * _KEYS + k for k in range(_KEYS)]
        digits = [scalar.select(at < self.count, self._digit(Load(held, [at])), _DIGITS - 1) for at in own]
        body: list[Statement] = [*map(Allocate, (held, words, bases, *counters.buffers)), fetched]
        body += (Store.at(held, [at], value) for at, value in zip(self.turns, fetched.variables, strict=True))
        first = _named("word", [d << 16 | scalar.cast(at, UINT32) for d, at in zip(digits, own, strict=True)])
        second = _named("word", [Load(words, [at]) for at in own])
        for taken, shift in ((first, 16), (second, 20)):
            ranking, ranks = counters.ranks([word >> shift & 15 for word in taken.variables])
            stores = (
                Store.at(words, [rank], word) for rank, word in zip(ranks, taken.variables, strict=True)
            )
            body += [LOCAL_BARRIER, taken, *ranking, *stores]
        ordered = _named("word", [Load(words, [at]) for at in self.turns])
        body += [LOCAL_BARRIER, ordered]
        digits = [_position(word >> 16) for word in ordered.variables]
        for at, word, digit in zip(self.turns, ordered.variables, digits, strict=True):
            is_last = scalar.equal(at + 1, self.count) | (
                (at < self.count) & (Load(words, [at + 1]) ^ word > 0xFFFF)
            )
            base = Load(self.ends, self._entry(digit, self.tile.var), is_last) - scalar.cast(
                at + 1, bases.dtype
            )
            body.append(Store.at(bases, [digit], base, is_last))
        body.append(LOCAL_BARRIER)
        for at, word, digit in zip(self.turns, ordered.variables, digits, strict=True):
            origin, inside = _position(word & 0xFFFF), at < self.count
            goal = rows.at(scalar.cast(Load(bases, [digit]) + scalar.cast(at, bases.dtype), INDEX))
            body.append(Store.at(target, goal, Load(held, [origin]), inside))
            if places:
                came = self.start + origin
                place = Load(places[0], rows.at(came), inside) if places[0] else scalar.cast(came, INT64)
                body.append(Store.at(places[1], goal, place, inside))
        return self._stage(self.tile, body)


class _Counters:
    """Ranks a tile by four bits. An item counts its own keys in one register, and the group sums those
    counts."""

    def __init__(self, item: Var) -> None:
        self.item = item
        # A spare element after each run puts neighbouring items in different memory banks.
        lengths = _ITEMS * (_PAIRS + 1), _ITEMS + _ITEMS // _FAN, _ITEMS // _FAN
        self.buffers = [Buffer.dense("counters", UINT32, [length], Space.GROUP) for length in lengths]

    def ranks(self, digits: Sequence[Expr]) -> tuple[Block, list[Expr]]:
        item, (table, runs, tops) = self.item, self.buffers
        counts, earlier, block = scalar.constant(UINT64, 0), [], list[Statement]()
        for digit in digits:
            shift = scalar.cast(digit << 2, UINT64)
            block.append(
                step := _named("count", [scalar.cast(counts >> shift, UINT32) & 15, counts + (1 << shift)])
            )
            earlier.append(step.variables[0])
            counts = step.variables[1]

        def cell(pair: Index) -> Index:
            return (pair * _ITEMS + item) // _PAIRS + pair * _ITEMS + item

        low, high = scalar.cast(counts, UINT32), scalar.cast(counts >> 32, UINT32)
        for pair in range(_PAIRS):
            block.append(Store.at(table, [cell(pair)], low >> 4 * pair & 15 | (high >> 4 * pair & 15) << 16))
        own = _named("count", [Load(table, [item * (_PAIRS + 1) + k]) for k in range(_PAIRS)])
        middle = _named("count", [Load(runs, [item * (_FAN + 1) + k]) for k in range(_FAN)])
        (*within, total), (*among, subtotal) = _prefixes(own.variables), _prefixes(middle.variables)
        scanned = (Store.at(runs, [item * (_FAN + 1) + k], value) for k, value in enumerate(among))
        block += [LOCAL_BARRIER, own, Store.at(runs, [item + item // _FAN], total), LOCAL_BARRIER]
        block += when(item < _ITEMS // _FAN, [middle, *scanned, Store.at(tops, [item], subtotal)])
        parts = [Load(tops, [k]) for k in range(_ITEMS // _FAN)]
        above = _prefixes([scalar.select(item // _FAN > k, part, 0) for k, part in enumerate(parts)])[-1]
        # The upper halves count the greater digits, which come after all that the lower halves count.
        base = _named("base", [above + Load(runs, [item + item // _FAN]) + (_prefixes(parts)[-1] << 16)])
        block += [LOCAL_BARRIER, base]
        block += (
            Store.at(table, [item * (_PAIRS + 1) + k], base.variables[0] + n) for k, n in enumerate(within)
        )
        starts = [Load(table, [cell(_position(digit & 7))]) >> (digit >> 3 << 4) & 0xFFFF for digit in digits]
        return (*block, LOCAL_BARRIER), [_position(a + b) for a, b in zip(starts, earlier, strict=True)]


def _position(value: Expr) -> Expr:
    """Of a value below 2 ** 16, which the narrower type tells the index algebra."""
    return scalar.cast(scalar.cast(value, UINT16), INDEX)


def _named(name: str, values: Sequence[Expr]) -> Assign:
    return Assign(tuple(Var(name, value.dtype) for value in values), tuple(values))


def _prefixes(values: Sequence[Expr]) -> list[Expr]:
    return [*itertools.accumulate(values, initial=scalar.constant(UINT32, 0))]
