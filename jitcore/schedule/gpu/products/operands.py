"""Brings one operand of a product from device memory into a tile, by way of registers.

Loads are issued a whole step before anything is computed from them, so nothing waits for memory.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer, Space
from jitcore.ir.dtypes import UINT32
from jitcore.ir.expr import Expr, Index, Load, Var, as_expr, loads_in, walk
from jitcore.ir.index import Axis
from jitcore.ir.loop import Move
from jitcore.ir.statement import Allocate, Assign, Block, Store, repeat, when
from jitcore.schedule.gpu.frame import Frame
from jitcore.schedule.gpu.products.engines import Engine
from jitcore.schedule.gpu.vectors import VECTOR_BYTES


def located(frame: Frame, axes: Sequence[Axis], number: Index) -> Block:
    """Sets the positions of `axes` to their point `number`."""
    extents = [1, *frame.extents(axis.extent for axis in axes[1:])][: len(axes)]
    return (Assign(tuple(axis.var for axis in axes), tuple(map(as_expr, index.unravel(number, extents)))),)[
        : len(axes)
    ]


def _is_adjacent(load: Load, position: Var) -> bool:
    parts = index.linear_in(load.indices[0], position)
    return parts is not None and parts[0] == 1


class Operand:
    """`first` is where the group's tile starts along the side, and `sizes` are of the side and the depth."""

    def __init__(self, frame: Frame, engine: Engine, side: int, first: Index, sizes: Sequence[Index]) -> None:
        parts = engine.product.parts
        self.frame, self.engine, self.first, self.sizes = frame, engine, first, sizes
        self.value = engine.staged((parts.left, parts.right)[side])
        self.axes = (parts.rows, parts.columns)[side], parts.depth
        inside = walk([self.value], lambda node: not isinstance(node, Load))
        reached = (self.value, *(item for node in inside for item in node.operands))
        loads = [node for node in dict.fromkeys(reached) if isinstance(node, Load)]
        across, deep = (sum(_is_adjacent(load, axes[-1].var) for load in loads) for axes in self.axes)
        self.tile = engine.tile(side, deep >= across)
        self.along = int(self.tile.along_depth)
        self.extents = engine.sums.tile[side], engine.sums.depth

        position, extent = self.axes[self.along][-1]
        width = VECTOR_BYTES // max(item.dtype.size for item in (self.value, *loads))
        width = min(width, 8, index.typical(frame.actual(self.extents[self.along])))
        while width > 1 and index.known_multiple(extent) % width:
            width //= 2
        self.moved = [
            load
            for load in loads
            if _is_adjacent(load, position) and position not in load.guard.variables
            if not index.known_multiple(load.indices[0] - position) % width and not loads_in(load.operands)
            if width * load.dtype.size >= max(UINT32.size, 2 * load.dtype.size)
        ]
        self.width = width if self.moved else engine.shortest_run
        self.per_line = self.extents[self.along] // self.width
        self.turns = index.ceil_divide(self.extents[1 - self.along] * self.per_line, frame.group_size)
        self.registers = {load: self._registers(load) for load in loads}

    def _packing(self, load: Load) -> int:
        """How many elements share a register. Taking a vector of small ones apart would wait for it."""
        return max(UINT32.size // load.dtype.size, 1) if load in self.moved and load.dtype.is_integer else 1

    def _registers(self, load: Load) -> Buffer:
        packing = self._packing(load)
        size = self.turns * (self.width // packing)
        return Buffer.dense("fetched", UINT32 if packing > 1 else load.dtype, [size], Space.PRIVATE)

    @property
    def allocations(self) -> Block:
        return tuple(map(Allocate, (self.tile.buffer, *self.registers.values())))

    def _each_run(self, body: Callable[[Index, list[Index]], Block]) -> Block:
        """`body` gets the turn, and where in the tile its run starts."""
        frame, lines = self.frame, self.extents[1 - self.along]
        at_once = frame.group_size // self.per_line

        def turn(number: Index) -> Block:
            line, run = (
                number * at_once + frame.item // self.per_line,
                frame.item % self.per_line * self.width,
            )
            inside = scalar.truth(at_once <= lines) | (line < lines)
            return when(inside, body(number, [line, run] if self.along else [run, line]))

        return repeat(self.turns, turn, "turn", unroll=True)

    def _locate(self, start: Index, corner: Sequence[Index], lane: int) -> Block:
        """Positions beyond the operand are moved back inside it, which spares loads their guards."""
        block: Block = ()
        for side, first in enumerate((self.first, start)):
            step = lane if side == self.along else 0
            if self.moved and side == self.along:
                point = index.minimum(first + corner[side], self.sizes[side] - self.width) + step
            else:
                point = index.minimum(first + corner[side] + step, self.sizes[side] - 1)
            name = Var("point", lower=0)
            block += (Assign.one(name, point), *located(self.frame, self.axes[side], name))
        return block

    def fetch(self, start: Index) -> Block:
        """Loads the tile whose depth begins at `start`."""

        def run(turn: Index, corner: list[Index]) -> Block:
            block = self._locate(start, corner, 0) if self.moved else ()
            for load in self.moved:
                registers, count = self.registers[load], self.width // self._packing(load)
                zeros = (
                    Store.at(registers, [turn * count + k], scalar.constant(registers.dtype, 0))
                    for k in range(count)
                )
                move = Move(
                    registers, as_expr(turn * count), load.buffer, load.indices[0], as_expr(count), True
                )
                block += when(load.guard, [move], zeros)
            single = [load for load in self.registers if load not in self.moved]
            for lane in range(self.width if single else 0):
                stores = (Store.at(self.registers[load], [turn * self.width + lane], load) for load in single)
                block += (*self._locate(start, corner, lane), *stores)
            return block

        return self._each_run(run)

    def _fetched(self, load: Load, number: Index) -> Expr:
        packing = self._packing(load)
        word = Load(self.registers[load], [number // packing])
        if packing == 1:
            return word
        return scalar.cast(word >> scalar.cast(number % packing * load.dtype.bits, UINT32), load.dtype)

    def put(self, start: Index, page: Index, is_whole: Expr) -> Block:
        """Stores what was fetched, with zeros beyond the depth. None lie beyond it if it `is_whole`."""
        depth = self.sizes[1]

        def run(turn: Index, corner: list[Index]) -> Block:
            block: Block = ()
            names = [Var("element", self.value.dtype) for _ in range(self.width)]
            for lane, name in enumerate(names):
                held = {load: self._fetched(load, turn * self.width + lane) for load in self.registers}
                value = _replaced(self.value, held)
                if any(axis.var in value.variables for axes in self.axes for axis in axes):
                    block += self._locate(start, corner, lane)
                inside = is_whole | (start + corner[1] + lane * self.along * (not self.moved) < depth)
                block += (Assign.one(name, scalar.select(inside, value, 0)),)
            return block + self.engine.put(self.tile, page, corner[0], corner[1], names)

        return self._each_run(run)


def _replaced(value: Expr, loads: dict[Load, Expr]) -> Expr:
    """`value` with others in place of its outermost loads."""
    done: dict[Expr, Expr] = {**loads}  # type: ignore[dict-item]
    for node in walk([value], lambda node: node not in loads):
        done[node] = scalar.rebuild(node, [done[item] for item in node.operands])
    return done[value]
