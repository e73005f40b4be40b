"""The kernel of a stencil: loads a tile, runs the updates on it, and stores the part that is still right."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer, Space, dense_strides
from jitcore.ir.expr import TRUE, Expr, Index, Load, Var, as_expr
from jitcore.ir.index import Axis
from jitcore.ir.stage import Stage
from jitcore.ir.statement import Allocate, Assign, Block, For, Statement, Store, substitute, when
from jitcore.schedule.gpu.frame import LOCAL_BARRIER, ItemStage
from jitcore.schedule.gpu.stencils.grid import Grid, Point, Span, Update
from jitcore.schedule.gpu.stencils.tiling import Tiling, exchanges, local_slots, outside

Values = dict[Point, Expr]


def _inside(point: Sequence[Index], box: Sequence[Span]) -> Expr:
    pairs = zip(map(as_expr, point), box, strict=True)
    return scalar.all_of((at >= start) & (at < stop) for at, (start, stop) in pairs)


def _named(name: str, values: Values) -> tuple[Assign, Values]:
    names = [Var(name, value.dtype) for value in values.values()]
    return Assign(tuple(names), tuple(values.values())), dict(zip(values, names, strict=True))


class StencilKernel:
    """Runs the updates `count` times, or once if that is None."""

    def __init__(self, grid: Grid, tiling: Tiling, count: Var | None) -> None:
        self.grid, self.tiling, self.count = grid, tiling, count
        self.points = [*itertools.product(*map(range, tiling.block))]
        self.size, self.exchanges = math.prod(tiling.items), exchanges(grid)
        self.item = Axis.over(self.size, "item")
        self.place = index.unravel(self.item.var, tiling.items)
        before, after = ([far * (1 if count is None else count) for far in grid.reach(s)] for s in (-1, 1))
        pitch = [side - a - b for side, a, b in zip(tiling.tile, before, after, strict=True)]
        self.tiles = [
            Axis.over(index.ceil_divide(*pair), "tile") for pair in zip(grid.extents, pitch, strict=True)
        ]
        self.corner = [
            Var("corner", lower=-side, upper=extent)
            for side, extent in zip(tiling.tile, grid.extents, strict=True)
        ]
        starts = (tile.var * each - far for tile, each, far in zip(self.tiles, pitch, before, strict=True))
        self.locate = Assign(tuple(self.corner), tuple(starts))
        self.right = [(far, far + each) for far, each in zip(before, pitch, strict=True)]
        self.margins: dict[Buffer, Buffer] = {}
        self.slots = local_slots(grid, tiling.block)[0]
        self.spare = tiling.spare(grid.farthest)
        self.local = {
            dtype: Buffer.dense("edges", dtype, [slots * self.size + 2 * self.spare], Space.GROUP)
            for dtype, slots in self.slots.items()
        }

    def saved_margins(self, label: str) -> Block:
        """On a line, the little that a group reads of its neighbours is copied first, so that it can work in
        place."""
        (tile,), ((start, stop),), (side,) = self.tiles, self.right, self.tiling.tile
        point = Axis.over(side - (stop - start), "k")
        at = self._on_grid([point.var + scalar.select(point.var < start, 0, as_expr(stop - start))])
        self.margins = {
            field: Buffer.dense("margins", field.dtype, [tile.extent, point.extent])
            for field in self.grid.stored
        }
        copies = (
            Store.at(saved, [tile.var, point.var], Load(field, at, _inside(at, self.grid.box_of(field))))
            for field, saved in self.margins.items()
        )
        return (
            *map(Allocate, self.margins.values()),
            Stage((tile, point), (self.locate, *copies), label=label),
        )

    def stage(
        self,
        sources: Mapping[Buffer, Buffer],
        targets: Mapping[Buffer, Buffer],
        step: Var,
        first: Index,
        label: str,
    ) -> ItemStage:
        """Reads and writes fields in the buffers given for them. The time is `step`, which starts at
        `first`."""
        body: list[Statement] = [*map(Allocate, self.local.values()), self.locate]
        state: dict[Buffer, Values] = {}
        for field in self.grid.loaded:
            loaded, state[field] = _named(field.name, dict(self._loads(field, sources.get(field, field))))
            body.append(loaded)
        for field in self.grid.loaded:
            state[field] = self._transposed(field, state[field], body, is_loading=True)
        if self.count is None:
            body += self._updates(state, is_interior=False)
        else:
            edge, interior = (self._steps(state, step, first, self.count, flag) for flag in (False, True))
            body += when(self._is_interior(), interior, edge)
        for field, box in self.grid.stored.items():
            for point, value in self._transposed(field, state[field], body, is_loading=False).items():
                within = self._in_memory(point)
                guard = _inside(within, self.right) & _inside(at := self._on_grid(within), box)
                body.append(Store.at(targets.get(field, field), self.grid.indices(field, at), value, guard))
        return ItemStage((*self.tiles, self.item), tuple(body), label=label, family="stencil", size=self.size)

    def _in_block(self, point: Point) -> list[Index]:
        """Where in the tile a point of the item's block lies."""
        return [own * side + at for own, side, at in zip(self.place, self.tiling.block, point, strict=True)]

    def _in_memory(self, point: Point) -> list[Index]:
        """What the item loads and stores in its place, so that neighbouring items touch neighbouring
        elements."""
        return [*self._in_block(point)[:-1], point[-1] * self.tiling.items[-1] + self.place[-1]]

    def _on_grid(self, within: Sequence[Index]) -> list[Index]:
        return [corner + at for corner, at in zip(self.corner, within, strict=True)]

    def _neighbour(self, point: Point) -> int:
        """How many items further on the owner of a point is."""
        blocks = (at // side for at, side in zip(point, self.tiling.block, strict=True))
        return index.typical(index.dot(blocks, dense_strides(self.tiling.items)))

    def _loads(self, field: Buffer, source: Buffer) -> Iterator[tuple[Point, Expr]]:
        for point in self.points:
            at = self._on_grid(within := self._in_memory(point))
            is_own = _inside(within, self.right) if field in self.margins else TRUE
            value: Expr = Load(
                source, self.grid.indices(field, at), is_own & _inside(at, self.grid.box_of(field))
            )
            if field in self.margins:
                ((start, stop),), (place,) = self.right, map(as_expr, within)
                slot = place - scalar.select(place < start, 0, as_expr(stop - start))
                value = scalar.select(
                    is_own, value, Load(self.margins[field], [self.tiles[0].var, slot], ~is_own)
                )
            yield point, value

    def _transposed(self, field: Buffer, values: Values, body: list[Statement], is_loading: bool) -> Values:
        """From the arrangement of memory to that of blocks or back, as many lines at a time as there is room
        for."""
        local, lanes, width = self.local[field.dtype], self.tiling.items[-1], self.tiling.block[-1]
        if width == 1:
            return values
        each, result = self.slots[field.dtype] // width * width, Values()

        def offset(number: int, as_in_memory: bool) -> Index:
            line = number // width * width * self.size + self.item.var // lanes * lanes * width
            lane = self.item.var % lanes
            return line + (number % width * lanes + lane if as_in_memory else lane * width + number % width)

        for start in range(0, len(self.points), each):
            part = [*enumerate(self.points[start : start + each])]
            fetch, names = _named(
                field.name, {at: Load(local, [offset(n, not is_loading)]) for n, at in part}
            )
            stores = (Store.at(local, [offset(n, is_loading)], values[at]) for n, at in part)
            body += [LOCAL_BARRIER, *stores, LOCAL_BARRIER, fetch]
            result |= names
        return result

    def _is_thin(self, update: Update) -> bool:
        """Whether it is a boundary condition, which most tiles have no part in."""
        pairs = zip(update.box, self.grid.extents, strict=True)
        return any(2 * index.typical(stop - start) < index.typical(extent) for (start, stop), extent in pairs)

    def _is_interior(self) -> Expr:
        last = self._on_grid([side - 1 for side in self.tiling.tile])
        return scalar.all_of(
            ~scalar.all_of(
                (far >= start) & (near < stop)
                for near, far, (start, stop) in zip(self.corner, last, update.box, strict=True)
            )
            if self._is_thin(update)
            else _inside(self.corner, update.box) & _inside(last, update.box)
            for update in self.grid.updates
        )

    def _steps(
        self, state: dict[Buffer, Values], step: Var, first: Index, count: Var, is_interior: bool
    ) -> Block:
        after, turn = dict(state), Axis.over(count, "step")
        body = self._updates(after, is_interior)
        pairs = [(state[field][at], after[field][at]) for field in self.grid.stored for at in self.points]
        carry = Assign(tuple(old for old, _ in pairs if isinstance(old, Var)), tuple(new for _, new in pairs))
        return (For(turn, substitute((*body, carry), {step: first + turn.var})),)

    def _updates(self, state: dict[Buffer, Values], is_interior: bool) -> Block:
        body: list[Statement] = []
        for number, update in enumerate(self.grid.updates):
            body += self._exchange(self.exchanges[number], state) if number in self.exchanges else ()
            if is_interior and self._is_thin(update) and update.field in state:
                continue
            old, values = state.get(update.field), Values()
            for point in self.points:
                at = self._on_grid(self._in_block(point))
                inside = TRUE if is_interior and not self._is_thin(update) else _inside(at, update.box)
                names: dict[Var, Index] = dict(zip(self.grid.position, at, strict=True))
                for tap, (field, offset) in update.taps.items():
                    names[tap] = state[field][tuple(a + b for a, b in zip(point, offset, strict=True))]
                value = scalar.guarded(inside)(scalar.substitution(names)(update.value))
                values[point] = value if old is None else scalar.select(inside, value, old[point])
            computed, state[update.field] = _named(update.field.name, values)
            body.append(computed)
        return tuple(body)

    def _exchange(self, fields: Mapping[Buffer, list[Point]], state: dict[Buffer, Values]) -> Block:
        stores, fetches, used = list[Statement](), list[Statement](), dict.fromkeys(self.local, 0)
        for field, offsets in fields.items():
            homes, local = outside(self.tiling.block, offsets), self.local[field.dtype]
            slots = {
                home: self.spare + slot * self.size + self.item.var
                for slot, home in enumerate(dict.fromkeys(homes.values()), used[field.dtype])
            }
            used[field.dtype] += len(slots)
            stores += (Store.at(local, [offset], state[field][home]) for home, offset in slots.items())
            loads: Values = {
                at: Load(local, [slots[home] + self._neighbour(at)]) for at, home in homes.items()
            }
            fetch, names = _named("edge", loads)
            fetches.append(fetch)
            state[field] = state[field] | names
        return (LOCAL_BARRIER, *stores, LOCAL_BARRIER, *fetches)
