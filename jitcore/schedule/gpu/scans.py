"""Running sums and the like, in parallel. How terms are grouped depends on sizes alone, so results repeat."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer
from jitcore.ir.combiner import Combiner
from jitcore.ir.dtypes import BOOL, INT32, INT64
from jitcore.ir.expr import Expr, Index, Load, Var, as_expr, is_apply
from jitcore.ir.index import Axis
from jitcore.ir.stage import Reduction, Stage, make_stage
from jitcore.ir.statement import (
    Allocate,
    Assign,
    Block,
    Check,
    For,
    Order,
    Statement,
    Store,
    contains,
    map_blocks,
    reads_of,
    substitute,
)
from jitcore.lower.recurrences import Scan, Step, as_scan
from jitcore.schedule.access import pattern
from jitcore.schedule.gpu.frame import TeamStage, flat_position, power_of_two
from jitcore.schedule.gpu.mailboxes import Mailbox
from jitcore.target import GpuTarget

# Each item scans this many bytes of a tile by itself, and a group has at most this many items.
_RUN_BYTES, _ITEMS = 64, 256
_FAN = 16  # the runs of a tile's upper levels
_SHORT_SCAN = 32
# Up to this many tiles, one group is done before more launches would be.
_FEW_TILES = 4
_GROUPS_PER_UNIT, _ITEMS_PER_UNIT, _ITEM_PIECE = 8, 1024, 32


def _fresh(values: Sequence[Expr], name: str) -> tuple[Var, ...]:
    return tuple(Var(name, value.dtype) for value in values)


def _unchecked(block: Block) -> Block:
    return tuple(item for item in block if not isinstance(item, Check))


class _Tile:
    """A stretch of a scan in a group's local memory. Each level holds the totals of the runs of the one
    below."""

    def __init__(self, scan: Scan, stretch: int = 1) -> None:
        self.scan, self.terms, self.combiner = scan, scan.terms, scan.combiner
        (term, *others), is_sum = scan.terms, scan.combiner.is_sum(0)
        if (
            not others
            and is_sum
            and term.dtype is INT64
            and is_apply(term, "cast")
            and term.operands[0].dtype is BOOL
        ):
            self.terms = (scalar.cast(term.operands[0], INT32),)  # counts within a tile are small
            self.combiner, stretch = Step("add", self.terms[0]).combiner, 1
        most = stretch * min(
            power_of_two(_RUN_BYTES // sum(term.dtype.size for term in self.terms), 2, _RUN_BYTES), _FAN
        )
        self.length = power_of_two(index.typical(scan.axis.extent), 2 * _SHORT_SCAN, most * _ITEMS)
        self.items = max(self.length // most, _SHORT_SCAN)
        self.levels: list[tuple[int, int, list[Buffer]]] = []
        size, run = self.length, self.length // self.items
        while size > 1:
            # A spare element after each run puts neighbouring items in different memory banks.
            buffers = [Buffer.dense("lanes", term.dtype, [size + size // run]) for term in self.terms]
            self.levels.append((size, run, buffers))
            size, run = size // run, min(size // run, _FAN)

    def _at(self, level: int, position: Index) -> list[Load]:
        _, run, buffers = self.levels[level]
        return [Load(buffer, [position + position // run]) for buffer in buffers]

    def _set(self, level: int, position: Index, values: Sequence[Expr]) -> Block:
        pairs = zip(self._at(level, position), values, strict=True)
        return tuple(Store(place.buffer, place.indices, value) for place, value in pairs)

    def inclusive(self, position: Index, level: int = 0) -> tuple[Expr, ...]:
        own: tuple[Expr, ...] = tuple(self._at(level, position))
        if level + 1 < len(self.levels):
            run = position // self.levels[level][1]
            earlier = self.combiner(self.inclusive(index.maximum(run - 1, 0), level + 1), own)
            own = tuple(scalar.select(run > 0, *pair) for pair in zip(earlier, own, strict=True))
        return (
            own
            if level
            else tuple(scalar.cast(a, b.dtype) for a, b in zip(own, self.scan.running, strict=True))
        )

    def count(self, start: Index) -> Index:
        return index.plain(index.minimum(self.length, self.scan.axis.extent - start))

    def filled(self, start: Index) -> Block:
        """Reads the terms from `start` on and scans them. What lies beyond the last one reaches no result."""
        point = Axis.over(self.count(start), "k")
        body = substitute(
            (*self.scan.before, *self._set(0, point.var, self.terms)), {self.scan.axis.var: start + point.var}
        )
        block: Block = (
            *(Allocate(buffer) for *_, buffers in self.levels for buffer in buffers),
            Stage((point,), body),
        )
        for level, (size, run, _) in enumerate(self.levels):
            part, running = Axis.over(size // run, "run"), _fresh(self.terms, "running")
            steps: Block = (Assign(running, tuple(self._at(level, part.var * run))),)
            for position in (part.var * run + k for k in range(1, run)):
                steps += (Assign(running, self.combiner(running, self._at(level, position))),)
                steps += self._set(level, position, running)
            block += (
                Stage((part,), steps + (self._set(level + 1, part.var, running) if size > run else ())),
            )
        return block

    def finished(self, start: Index, carry: Sequence[Expr]) -> Stage:
        scan, point = self.scan, Axis.over(self.count(start), "k")
        running = _fresh(scan.running, "running")
        needed = (
            _unchecked(scan.before) if any(item.writes & reads_of(scan.after) for item in scan.before) else ()
        )
        after = substitute(scan.after, dict(zip(scan.running, running, strict=True)))
        body = (*needed, Assign(running, scan.combiner(carry, self.inclusive(point.var))), *after)
        return Stage((point,), substitute(body, {scan.axis.var: start + point.var}))

    def total(self, start: Index) -> tuple[Expr, ...]:
        return self.inclusive(self.count(start) - 1)


def _as_long_scan(statement: Statement) -> Scan | None:
    scan = as_scan(statement)
    return (
        scan
        if scan and index.typical(scan.axis.extent) > _SHORT_SCAN and not contains(scan.after, Stage)
        else None
    )


def scans_in_tiles(block: Block) -> Block:
    """For the body of a team: each long scan a tile at a time, as stages for the team to share."""
    result: list[Statement] = []
    for statement in block:
        if scan := _as_long_scan(statement):
            tile = _Tile(scan)
            number = Axis.over(index.ceil_divide(scan.axis.extent, tile.length), "tile")
            start = number.var * tile.length
            carry = Assign(scan.running, scan.combiner(scan.running, tile.total(start)))
            result.append(For(number, (*tile.filled(start), tile.finished(start, scan.running), carry)))
        else:
            result.append(
                statement if isinstance(statement, Stage) else map_blocks(statement, scans_in_tiles)
            )
    return tuple(result)


def spread_scan(statement: Statement, target: GpuTarget) -> Block | None:
    """A scan, or a stage of them, as kernels that keep the device busy. None if it needs no help."""
    stage = statement if isinstance(statement, Stage) else Stage((), (statement,))
    loop = next(filter(_as_long_scan, stage.body), None)
    if loop is None or stage.reduction or not (scan := as_scan(loop)):
        return None
    rows, length, tile = max(index.typical(stage.points), 1), index.typical(scan.axis.extent), _Tile(scan)
    across = min((pattern(loop, var).scattered for var in stage.positions), default=1 << 30)
    in_teams = pattern(loop, scan.axis.var).scattered < across or rows < _SHORT_SCAN
    in_teams &= target.nests_barriers
    setup = stage.body[:-1]
    can_cut = (
        loop is stage.body[-1]
        and all(isinstance(item, Assign) and item.reads.isdisjoint(loop.writes) for item in setup)
        and as_expr(scan.axis.extent).variables.isdisjoint(stage.writes)
    )
    pieces = target.compute_units * (_GROUPS_PER_UNIT if in_teams else _ITEMS_PER_UNIT) // rows
    if can_cut and pieces > 2 and length > _FEW_TILES * (tile.length if in_teams else _ITEM_PIECE):
        if in_teams and target.orders_groups and not contains([loop], Check):
            # Longer tiles wait for each other less often, if there are still enough of them.
            is_long = rows * length > 4 * tile.length * target.compute_units * _GROUPS_PER_UNIT
            return _chained(stage, _Tile(scan, 2) if is_long else tile)
        granule = tile.length if in_teams else _ITEM_PIECE
        return _in_pieces(stage, scan, pieces, granule, tile.items if in_teams else None, target)
    return (_as_team(stage, tile.items),) if in_teams and stage.axes else None


def _as_team(stage: Stage, items: int) -> Stage:
    return TeamStage(stage.axes, scans_in_tiles(stage.body), label=stage.label, family="scan", size=items)


def _stored(buffers: Sequence[Buffer], offset: Index, values: Sequence[Expr]) -> Block:
    return tuple(Store.at(buffer, [offset], value) for buffer, value in zip(buffers, values, strict=True))


def _scan_loop(
    axis: Axis,
    before: Block,
    combiner: Combiner,
    running: tuple[Var, ...],
    terms: Sequence[Expr],
    after: Block,
) -> For:
    return For(axis, (*before, Assign(running, combiner(running, terms)), *after), order=Order.SCAN)


def _in_pieces(
    stage: Stage, scan: Scan, pieces: int, granule: int, items: int | None, target: GpuTarget
) -> Block:
    """The total of each piece, a scan of those, and then each piece from where the one before it ends."""
    setup, combiner, extent, rows = stage.body[:-1], scan.combiner, scan.axis.extent, stage.points
    length = index.plain(index.maximum(index.ceil_divide(extent, pieces * granule), 1) * granule)
    piece = Axis.over(index.minimum(index.ceil_divide(index.maximum(extent, 0), length), pieces), "piece")
    part, row = Axis.over(index.minimum(length, extent - piece.var * length), "k"), flat_position(stage)
    totals, carries = (
        [Buffer.dense(name, var.dtype, [(pieces + 1) * rows]) for var in scan.running]
        for name in ("totals", "carries")
    )
    results, running = _fresh(scan.running, "total"), _fresh(scan.running, "running")
    names: dict[Var, Index] = {scan.axis.var: piece.var * length + part.var}
    summed = substitute((Stage((part,), scan.before, Reduction(combiner, scan.terms, results)),), names)
    first = Stage(
        (piece, *stage.axes),
        (*setup, *summed, *_stored(totals, piece.var * rows + row, results)),
        label=stage.label,
    )

    step = Axis.over(piece.extent, "piece")
    terms = [Load(buffer, [step.var * rows + row]) for buffer in totals]
    loop = _scan_loop(
        step, (), combiner, scan.running, terms, _stored(carries, (step.var + 1) * rows + row, scan.running)
    )
    second = make_stage(stage.axes, (*setup, *_stored(carries, row, scan.running), loop), label=stage.label)
    if (
        stage.axes
        and index.typical(rows) < target.compute_units * _GROUPS_PER_UNIT
        and isinstance(second[0], Stage)
    ):
        second = (_as_team(second[0], _ITEMS),)

    resumed = Assign(running, tuple(Load(buffer, [piece.var * rows + row]) for buffer in carries))
    loop = _scan_loop(part, _unchecked(scan.before), combiner, running, scan.terms, scan.after)
    rest = substitute((loop,), names | dict(zip(scan.running, running, strict=True)))
    third = Stage((piece, *stage.axes), (*setup, resumed, *rest), label=stage.label)
    return (*map(Allocate, totals + carries), first, *second, _as_team(third, items) if items else third)


def _chained(stage: Stage, tile: _Tile) -> Block:
    """One pass. A group waits for the totals of the tiles before it in its block, and of the blocks before
    that."""
    scan, combiner = tile.scan, tile.scan.combiner
    number = Axis.over(index.ceil_divide(index.maximum(scan.axis.extent, 0), tile.length), "tile")
    start, block, rank = number.var * tile.length, number.var // _ITEMS, number.var % _ITEMS
    each_row = number.extent + index.ceil_divide(number.extent, _ITEMS)
    mailbox, tiles = Mailbox(stage.points * each_row, combiner), flat_position(stage) * each_row
    own, near, far, carry = (_fresh(scan.running, name) for name in ("own", "near", "far", "carry"))
    body = (
        *stage.body[:-1],
        *tile.filled(start),
        Assign(own, tile.total(start)),
        *mailbox.post(tiles + number.var, own),
        mailbox.collect(rank, lambda sender: tiles + block * _ITEMS + sender, near),
        *mailbox.post(tiles + number.extent + block, combiner(near, own), scalar.equal(rank, _ITEMS - 1)),
        mailbox.collect(block, lambda sender: tiles + number.extent + sender, far),
        Assign(carry, combiner(scan.running, combiner(far, near))),
        tile.finished(start, carry),
    )
    team = TeamStage((*stage.axes, number), body, label=stage.label, family="scan", size=tile.items)
    if stage.axes:
        return (*mailbox.opened(stage.label), team)
    # The running values live on after a scan that is in no stage.
    ends = [Buffer.dense("end", var.dtype, [1]) for var in scan.running]
    is_last = scalar.equal(number.var, number.extent - 1)
    stores = (
        Store.at(end, [0], value, is_last) for end, value in zip(ends, combiner(carry, own), strict=True)
    )
    final = (
        scalar.select(number.extent > 0, Load(end, [0]), var)
        for end, var in zip(ends, scan.running, strict=True)
    )
    return (
        *map(Allocate, ends),
        *mailbox.opened(stage.label),
        replace(team, body=(*body, *stores)),
        Assign(scan.running, tuple(final)),
    )
