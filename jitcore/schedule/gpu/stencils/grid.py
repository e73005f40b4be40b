"""Sees statements as updates of fields on one grid, each from nearby points of others."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer, memory_order
from jitcore.ir.expr import Expr, Index, Load, Var, loads_in, variables_of
from jitcore.ir.index import Axis
from jitcore.ir.stage import Stage
from jitcore.ir.statement import Allocate, Assign, Block, Store, relocate, substitute, writes_of

Point = tuple[int, ...]
Span = tuple[Index, Index]  # the first position and the one after the last
_MAX_OFFSET, _MAX_RANK, _MAX_UPDATES = 8, 4, 48


class _UnfitError(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise _UnfitError


@dataclass(frozen=True)
class Update:
    """Inside `box`, `field` becomes `value`, whose `taps` stand for fields at some distance from the
    point."""

    field: Buffer
    box: tuple[Span, ...]
    value: Expr
    taps: dict[Var, tuple[Buffer, Point]]


@dataclass(frozen=True)
class Grid:
    """Its dimensions are in the order of memory. Element `i` of a field lies at the point `i + shift`."""

    order: tuple[int, ...]
    position: tuple[Var, ...]
    updates: tuple[Update, ...]
    shifts: dict[Buffer, Point]
    loaded: tuple[Buffer, ...]
    stored: dict[Buffer, tuple[Span, ...]]

    def box_of(self, field: Buffer) -> tuple[Span, ...]:
        pairs = zip(self.shifts[field], self.order, strict=True)
        return tuple((shift, index.plain(shift + field.shape[axis])) for shift, axis in pairs)

    def indices(self, field: Buffer, point: Sequence[Index]) -> list[Index]:
        moved = [at - shift for at, shift in zip(point, self.shifts[field], strict=True)]
        return [moved[self.order.index(axis)] for axis in range(len(moved))]

    @property
    def extents(self) -> list[Index]:
        extents: list[Index] = [0] * len(self.order)
        for box in self.stored.values():
            extents = [index.plain(index.maximum(a, b)) for a, (_, b) in zip(extents, box, strict=True)]
        return extents

    @property
    def farthest(self) -> Point:
        """The longest distance of any tap along each dimension."""
        offsets = (offset for update in self.updates for _, offset in update.taps.values())
        return tuple(max(map(abs, column)) for column in zip(*offsets, strict=True))

    def reach(self, sign: int) -> Point:
        """How far one run of the updates carries a value along each dimension, upwards if `sign` is -1."""
        zero = (0,) * len(self.order)
        margins: dict[Buffer, Point] = {}
        for update in self.updates:
            carried = (
                [margin + sign * step for margin, step in zip(margins.get(field, zero), offset, strict=True)]
                for field, offset in update.taps.values()
            )
            margins[update.field] = tuple(
                map(max, zip(margins.get(update.field, zero), *carried, strict=True))
            )
        return tuple(map(max, zip(*(margins[field] for field in self.stored), strict=True)))


def as_grid(block: Block, kept: Set[Buffer], is_repeated: bool) -> Grid | None:
    """Of what `block` writes, only `kept` buffers are seen afterwards, or by its next run if it
    `is_repeated`."""
    try:
        return _Reader(block, kept).grid(is_repeated)
    except _UnfitError:
        return None


def _stores(block: Block, axes: tuple[Axis, ...]) -> Iterator[tuple[tuple[Axis, ...], Store]]:
    """Each store as a stage of its own. What a stage kept for each point gets a buffer for all of them."""
    positions = tuple(axis.var for axis in axes)
    while block:
        statement, block = block[0], block[1:]
        match statement:
            case Store():
                yield axes, statement
            case Stage(reduction=None):
                _require(type(statement) is Stage and variables_of(statement.extents).isdisjoint(positions))
                yield from _stores(statement.body, axes + statement.axes)
            case Allocate(buffer=row, resize=False) if axes:
                whole = Buffer.dense(row.name, row.dtype, [*(axis.extent for axis in axes), *row.shape])
                block = relocate(block, {row: lambda at, whole=whole: Load(whole, positions + at)})
            case Assign(variables=(var,), values=(value,)) if var not in writes_of(block) | value.variables:
                if value.buffers:
                    like = next((item for item in block if isinstance(item, Store)), None)
                    if like is None:
                        raise _UnfitError
                    held = Buffer(var.name, var.dtype, like.buffer.shape, like.buffer.strides)
                    yield axes, Store(held, like.indices, value)
                    value = Load(held, like.indices)
                block = substitute(block, {var: value})
            case _:
                _require(isinstance(statement, Allocate) and not statement.resize)


class _Reader:
    def __init__(self, block: Block, kept: Set[Buffer]) -> None:
        self.stores = [*itertools.islice(_stores(block, ()), _MAX_UPDATES + 1)]
        self.written = dict.fromkeys(store.buffer for _, store in self.stores)
        self.kept = [buffer for buffer in self.written if buffer in kept]
        _require(self.kept and len(self.stores) <= _MAX_UPDATES)
        self.order = memory_order(self.kept[0].strides)
        _require(0 < len(self.order) <= _MAX_RANK)
        _require(all(len(buffer.shape) == len(self.order) for buffer in self.written))
        self.position = tuple(Var("position") for _ in self.order)
        self.shifts = dict.fromkeys(self.kept, (0,) * len(self.order))
        self.plain = {
            load.buffer
            for _, store in self.stores
            for load in loads_in(store.expressions)
            if self._offset(load, store) is None or memory_order(load.buffer.strides) != self.order
        }
        _require(self.plain.isdisjoint(self.written))

    def _offset(self, load: Load, store: Store) -> Point | None:
        if len(load.indices) != len(self.order):
            return None
        gaps = [index.plain(load.indices[axis] - store.indices[axis]) for axis in self.order]
        near = tuple(gap for gap in gaps if isinstance(gap, int) and abs(gap) <= _MAX_OFFSET)
        return near if len(near) == len(gaps) else None

    def _update(self, axes: tuple[Axis, ...], store: Store) -> Update:
        shift = self.shifts.setdefault(store.buffer, (0,) * len(self.order))
        value = scalar.select(store.guard, store.value, Load(store.buffer, store.indices))
        loads = loads_in([value])
        # The margins hold meaningless values, which must not become addresses.
        addresses = [item for load in loads for item in load.operands] + [*store.indices]
        _require(all(item.buffers <= self.plain for item in addresses))
        offsets = {load: self._offset(load, store) or () for load in loads if load.buffer not in self.plain}
        taps, names = {}, dict[Expr, Expr]()
        for load, offset in offsets.items():
            # Readers come first, and a field lies where the last of them needs the fewest neighbours.
            columns = zip(*(at for other, at in offsets.items() if other.buffer is load.buffer), strict=True)
            centred = tuple(own - (min(at) + max(at)) // 2 for own, at in zip(shift, columns, strict=True))
            theirs = self.shifts.setdefault(load.buffer, centred)
            tap = Var(load.buffer.name, load.dtype)
            taps[tap] = load.buffer, tuple(a + b - c for a, b, c in zip(offset, theirs, shift, strict=True))
            names[load] = scalar.select(load.guard, tap, scalar.constant(tap.dtype, 0))

        box, extents, moved = list[Span](), dict(axes), dict[Var, Index]()
        for axis, position, by in zip(self.order, self.position, shift, strict=True):
            start, extent = store.indices[axis] + by, index.plain(1)
            for var in start.variables.intersection(extents):
                start, extent = start - var, extents.pop(var)
                moved[var] = position - start
            _require(start.variables.isdisjoint(moved) and len(moved) <= len(box) + 1 and not start.buffers)
            _require(len(store.indices[axis].variables.intersection(moved)) <= 1)
            box.append((index.plain(start), index.plain(start + extent)))
        _require(not extents)
        value = scalar.substitution(moved)(scalar.replacement(names)(value))
        return Update(store.buffer, tuple(box), value, taps)

    def grid(self, is_repeated: bool) -> Grid:
        updates = tuple(itertools.starmap(self._update, reversed(self.stores)))[::-1]
        read = dict.fromkeys(field for update in updates for field, _ in update.taps.values())
        given = [field for field in read if field not in self.written]
        loaded = (*given, *(self.kept if is_repeated else ()))
        grid, known = Grid(self.order, self.position, updates, self.shifts, loaded, {}), {*loaded}
        for update in updates:
            field = update.field
            _require(known.issuperset(source for source, _ in update.taps.values()))
            if field in self.kept and field not in grid.stored:
                is_alone = field not in read and sum(other.field is field for other in updates) == 1
                _require(is_repeated or is_alone or update.box == grid.box_of(field))
                grid.stored[field] = grid.box_of(field) if is_repeated else update.box
            known.add(field)
        return grid
