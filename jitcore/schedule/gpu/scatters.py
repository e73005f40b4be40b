"""Loops whose iterations may write to the same element: histograms, `np.add.at` and `x[indices] = values`.

Only integer atomics are used, whose result does not depend on their order. So floats are summed in fixed
point, and of several plain writes the last is found before any is made.
"""

from __future__ import annotations

import abc
import collections
from collections.abc import Sequence
from dataclasses import replace

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer
from jitcore.ir.device import Atomic
from jitcore.ir.dtypes import FLOAT32, INT32, INT64, UINT32, DType, same_size
from jitcore.ir.expr import Apply, Const, Expr, Index, Load, Var, as_expr
from jitcore.ir.index import Axis
from jitcore.ir.stage import Stage
from jitcore.ir.statement import Allocate, Assign, Block, Check, For, Place, Store, reads_of, when
from jitcore.lower.recurrences import Step, Update, as_accumulation, perfect_nest
from jitcore.schedule.gpu.exact_sums import exact_sums, limb_count
from jitcore.schedule.gpu.frame import TeamStage, flat_position
from jitcore.target import GpuTarget

# One item is done with this many writes before more launches would be, and makes one in the time that the
# whole device takes to pass over this many elements.
_FEW_WRITES, _ELEMENTS_PER_WRITE = 48, 50_000
# A group's own copy of a small table takes at most this much local memory, and at least this many points.
_LOCAL_BYTES, _GROUP_POINTS = 16 << 10, 4096
_ITEMS, _GROUPS_PER_UNIT = 256, 32


def _filled(table: Buffer, value: Expr, size: Index | None = None) -> Stage:
    slot = Axis.over(table.size if size is None else size, "slot")
    return Stage((slot,), (Store.at(table, [slot.var], value),))


def _atomic(table: Buffer, store: Store, operation: str, value: Expr) -> Atomic:
    return Atomic(table, store.indices, value, store.guard, operation)


def _identity(atomic: Atomic) -> Expr:
    return Step(atomic.operation, atomic.value).combiner.identity[0]


class _Method(abc.ABC):
    """How updates reach `buffer`: by passes of atomics on tables of its size, which a last stage takes in."""

    passes = 1

    def __init__(self, buffer: Buffer, operation: str) -> None:
        self.buffer, self.operation = buffer, operation

    def table(self, name: str, dtype: DType) -> Buffer:
        return Buffer.dense(name, dtype, self.buffer.shape)

    @abc.abstractmethod
    def atomics(self, number: int, update: Update) -> Sequence[Atomic]: ...

    @abc.abstractmethod
    def total(self, slot: Var) -> Expr | None:
        """What the updates of an element merge into, if they have not reached it already."""


class _Direct(_Method):
    def atomics(self, number: int, update: Update) -> Sequence[Atomic]:
        return [_atomic(self.buffer, update.store, self.operation, update.term)]

    def total(self, slot: Var) -> None:
        return None


class _Widened(_Method):
    """Booleans and narrow integers."""

    def __init__(self, buffer: Buffer, operation: str) -> None:
        super().__init__(buffer, operation)
        self.wide = self.table("wide", INT32)

    def atomics(self, number: int, update: Update) -> Sequence[Atomic]:
        return [_atomic(self.wide, update.store, self.operation, scalar.cast(update.term, INT32))]

    def total(self, slot: Var) -> Expr:
        value, (low, high) = Load(self.wide, [slot]), self.buffer.dtype.limits
        if self.operation in ("minimum", "maximum"):
            return scalar.cast(
                scalar.apply("maximum", scalar.apply("minimum", value, high), low), self.buffer.dtype
            )
        return scalar.cast(value, self.buffer.dtype)


class _Extreme(_Method):
    """The least or greatest float, as integers in the same order. NaN is the one that wins."""

    def __init__(self, buffer: Buffer, operation: str) -> None:
        super().__init__(buffer, operation)
        self.keys = self.table("keys", same_size(buffer.dtype, "i"))

    def _flipped(self, bits: Expr) -> Expr:
        return bits ^ (bits >> bits.dtype.bits - 1 & bits.dtype.limits[1])

    def atomics(self, number: int, update: Update) -> Sequence[Atomic]:
        key, winner = self._flipped(scalar.bitcast(update.term, self.keys.dtype)), self.operation == "maximum"
        key = scalar.select(scalar.is_nan(update.term), self.keys.dtype.limits[winner], key)
        return [_atomic(self.keys, update.store, self.operation, key)]

    def total(self, slot: Var) -> Expr:
        key, step = Load(self.keys, [slot]), Step(self.operation, Load(self.buffer, [slot]))
        untouched = scalar.equal(key, self.keys.dtype.limits[self.operation == "minimum"])
        return scalar.select(
            untouched, step.combiner.identity[0], scalar.bitcast(self._flipped(key), self.buffer.dtype)
        )


class _FixedPoint(_Method):
    """Float sums. One pass finds each element's largest term, and another adds the terms as multiples of a
    unit far below its last digit, in as many integers as that takes. A key is the exponent field plus one, or
    zero for -0, or one of three more values for +inf, -inf and NaN."""

    passes = 2

    def __init__(self, buffer: Buffer, operation: str, terms: int) -> None:
        super().__init__(buffer, operation)
        self.digits, self.bias = (23, 127) if buffer.dtype is FLOAT32 else (52, 1023)
        self.width = 62 - min(terms.bit_length(), 48)  # the bits of one term in each limb
        self.keys, self.infinite = self.table("keys", INT32), 2 * self.bias + 2
        self.limbs = [self.table("limbs", INT64) for _ in range(-(-(self.digits + 8) // self.width))]

    def _scaled(self, value: Expr, key: Expr, sign: int) -> Expr:
        """In two steps, since the whole factor may lie outside the range of floats."""
        exponent, wide = (self.width + self.bias - key) * sign, same_size(value.dtype, "i")
        for part in (exponent >> 1, exponent - (exponent >> 1)):
            value = value * scalar.bitcast(scalar.cast(part + self.bias, wide) << self.digits, value.dtype)
        return value

    def atomics(self, number: int, update: Update) -> Sequence[Atomic]:
        term, store = update.term, update.store
        if number == 0:
            bits = scalar.bitcast(term, same_size(term.dtype, "i"))
            key = scalar.cast(bits >> self.digits & 2 * self.bias + 1, INT32) + 1
            key += scalar.cast(scalar.equal(term, -float("inf")), INT32) + 2 * scalar.cast(
                scalar.is_nan(term), INT32
            )
            return [
                _atomic(
                    self.keys,
                    store,
                    "maximum",
                    scalar.select(scalar.equal(bits, bits.dtype.limits[0]), 0, key),
                )
            ]
        key = Load(self.keys, store.indices, store.guard)
        # Where the sum is not finite, all that matters is whether +inf is among the terms.
        special = scalar.cast(scalar.equal(term, float("inf")), term.dtype)
        rest, atomics = scalar.select(key < self.infinite, self._scaled(term, key, 1), special), []
        for limb in self.limbs:
            whole = scalar.apply("rint", rest)
            atomic = _atomic(limb, store, "add", scalar.cast(whole, INT64))
            atomics.append(replace(atomic, guard=store.guard & scalar.not_equal(whole, 0)))
            rest = (rest - whole) * 2.0**self.width
        return atomics

    def total(self, slot: Var) -> Expr:
        dtype, key = self.buffer.dtype, Load(self.keys, [slot])
        value = scalar.constant(dtype, 0)
        for limb in reversed(self.limbs):
            value = value * 2.0**-self.width + scalar.cast(Load(limb, [slot]), dtype)
        infinity = scalar.constant(dtype, float("inf"))
        negative = scalar.equal(key, self.infinite + 1) & scalar.equal(value, 0)
        special = scalar.select(
            scalar.equal(key, self.infinite), infinity, scalar.select(negative, -infinity, float("nan"))
        )
        return scalar.select(
            key < self.infinite, scalar.select(key > 0, self._scaled(value, key, -1), -0.0), special
        )


def _method(update: Update, terms: int, target: GpuTarget) -> _Method | None:
    (merged,), buffer = update.combiner.merged, update.store.buffer
    assert isinstance(merged, Apply)
    operation, dtype = merged.operation, buffer.dtype
    is_sum = dtype.is_float and operation == "add"
    if operation == "multiply" or ((dtype.size == 8 or is_sum) and not target.wide_atomics):
        return None
    if dtype.is_float:
        return _FixedPoint(buffer, operation, terms) if is_sum else _Extreme(buffer, operation)
    return _Direct(buffer, operation) if dtype.size >= 4 else _Widened(buffer, operation)


def spread_accumulation(loop: For, target: GpuTarget) -> Block | None:
    tally = as_accumulation(loop)
    if tally is None:
        return None
    whole = Stage(tally.axes, tally.before)
    points, terms = index.typical(whole.points), index.interval(whole.points)[1] * len(tally.updates)
    methods = {update.store.buffer: _method(update, terms, target) for update in tally.updates}
    chosen = {buffer: method for buffer, method in methods.items() if method}
    swept = sum(
        index.typical(buffer.size) for buffer, method in chosen.items() if not isinstance(method, _Direct)
    )
    if len(chosen) < len(methods) or points < _FEW_WRITES + swept // _ELEMENTS_PER_WRITE:
        return None
    usual = _in_passes(whole, tally.updates, chosen, target)
    (update, *others), count = tally.updates, limb_count(terms)
    if (
        others
        or not count
        or not target.doubles
        or not isinstance(chosen[table := update.store.buffer], _FixedPoint)
    ):
        return usual
    # A small table is faster in local memory, and a large one would spend its time on limbs that stay empty.
    fits = (as_expr(table.size) > _LOCAL_BYTES // 8) & (as_expr(table.size * count) <= whole.points)
    return when(fits, exact_sums(whole, update, terms, count), usual) if table.dtype is FLOAT32 else usual


def _in_passes(
    whole: Stage, updates: Sequence[Update], chosen: dict[Buffer, _Method], target: GpuTarget
) -> Block:
    passes = [
        [
            atomic
            for update in updates
            if number < chosen[update.store.buffer].passes
            for atomic in chosen[update.store.buffer].atomics(number, update)
        ]
        for number in range(max(method.passes for method in chosen.values()))
    ]
    tables = {
        atomic.buffer: atomic for atomics in passes for atomic in atomics if atomic.buffer not in chosen
    }
    block: Block = (
        *map(Allocate, tables),
        *(_filled(table, _identity(atomic)) for table, atomic in tables.items()),
    )
    for atomics in passes:
        block += _tallied(whole, atomics, target)
        whole = _without_checks(whole)
    for buffer, method in chosen.items():
        slot = Axis.over(buffer.size, "slot")
        if (total := method.total(slot.var)) is not None:
            merged = scalar.apply(method.operation, Load(buffer, [slot.var]), total)
            block += (Stage((slot,), (Store.at(buffer, [slot.var], merged),)),)
    return block


def _without_checks(stage: Stage) -> Stage:
    """For a later pass, which does not run if an earlier one failed."""
    return replace(stage, body=tuple(item for item in stage.body if not isinstance(item, Check)))


def _tallied(stage: Stage, atomics: Sequence[Atomic], target: GpuTarget) -> Block:
    """Items that all aim at a few elements would queue for them, so each group first fills a table of its
    own."""
    direct = replace(stage, body=(*stage.body, *atomics))
    uses = collections.Counter(atomic.buffer for atomic in atomics)
    counts = {
        table: all(
            a.operation == "add" and isinstance(a.value, Const) and a.value.value == 1
            for a in atomics
            if a.buffer is table
        )
        for table in uses
    }
    types = {table: UINT32 if counts[table] else table.dtype for table in uses}
    capacity = min(_LOCAL_BYTES, target.local_bytes // 2) // sum(dtype.size for dtype in types.values())
    if index.typical(stage.points) < _GROUP_POINTS or not target.nests_barriers:
        return (direct,)
    most = target.compute_units * _GROUPS_PER_UNIT
    # Short enough for a count to fit in 32 bits.
    length = (
        index.clamp(index.ceil_divide(stage.points, most * _GROUP_POINTS), 1, (1 << 19) // len(atomics))
        * _GROUP_POINTS
    )
    piece = Axis.over(index.ceil_divide(stage.points, length), "piece")
    part = Axis.over(index.minimum(length, stage.points - piece.var * length), "k")
    own = {
        table: Buffer.dense(table.name, dtype, [min(index.interval(table.size)[1], capacity)])
        for table, dtype in types.items()
    }
    local = [replace(a, buffer=own[a.buffer], value=scalar.cast(a.value, types[a.buffer])) for a in atomics]
    counted = replace(stage, body=(*stage.body, *local))
    clears, merges = list[Stage](), list[Stage]()
    for table, atomic in dict(zip((a.buffer for a in atomics), local, strict=True)).items():
        slot = Axis.over(table.size, "slot")
        value = Load(own[table], [slot.var])
        changed = scalar.not_equal(value, _identity(atomic))
        clears.append(_filled(own[table], _identity(atomic), table.size))
        merges.append(
            Stage(
                (slot,),
                (Atomic(table, (slot.var,), scalar.cast(value, table.dtype), changed, atomic.operation),),
            )
        )
    body = (
        *map(Allocate, own.values()),
        *clears,
        counted.reindexed([part], index.unravel(piece.var * length + part.var, stage.extents)),
        *merges,
    )
    team = TeamStage((piece,), body, family="tally", size=_ITEMS)
    return when(scalar.all_of(as_expr(table.size) <= capacity for table in uses), [team], [direct])


def spread_overwrites(loop: For, shared: frozenset[Place], target: GpuTarget) -> Block | None:
    """A loop of plain writes, in which the last to each element wins. `shared` variables outlive an
    iteration."""
    axes, body = perfect_nest(loop)
    stores = [item for item in body if isinstance(item, Store)]
    whole = Stage(axes, tuple(item for item in body if isinstance(item, Assign | Check)))
    assigned = [var for item in whole.body for var in item.targets]
    buffers = dict.fromkeys(store.buffer for store in stores)
    if not stores or len(stores) + len(whole.body) < len(body) or not reads_of(body).isdisjoint(buffers):
        return None
    if len(assigned) > len({*assigned}) or not shared.isdisjoint(assigned):
        return None
    dtype = UINT32 if index.interval(whole.points * len(stores))[1] < 1 << 32 else INT64
    if index.typical(whole.points) < _FEW_WRITES or (dtype is INT64 and not target.wide_atomics):
        return None
    owners = {buffer: Buffer.dense("owners", dtype, buffer.shape) for buffer in buffers}
    zero = scalar.constant(dtype, 0)
    tickets = [
        scalar.cast(flat_position(whole) * len(stores) + number, dtype) for number in range(len(stores))
    ]

    def each(statements: Sequence[Store], checked: bool = False) -> Stage:
        stage = whole if checked else _without_checks(whole)
        return replace(stage, body=(*stage.body, *statements))

    def is_last(store: Store, ticket: Expr) -> Expr:
        return store.guard & scalar.equal(Load(owners[store.buffer], store.indices, store.guard), ticket)

    claims = [
        _atomic(owners[s.buffer], s, "maximum", ticket) for s, ticket in zip(stores, tickets, strict=True)
    ]
    writes = each([replace(s, guard=is_last(s, ticket)) for s, ticket in zip(stores, tickets, strict=True)])
    if sum(index.typical(buffer.size) for buffer in buffers) <= 8 * index.typical(whole.points):
        found = (*(_filled(table, zero) for table in owners.values()), each(claims, checked=True))
    else:
        found = (
            each([replace(claim, operation="and", value=zero) for claim in claims], checked=True),
            each(claims),
        )
    return (*map(Allocate, owners.values()), *found, writes)
