"""Picks the shape of a stencil's tiles, and the steps to a launch, by estimating the cycles of each
choice."""

from __future__ import annotations

import collections
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer
from jitcore.ir.dtypes import DType
from jitcore.schedule.gpu.stencils.grid import Grid, Point
from jitcore.target import GpuTarget

_FEWEST_ITEMS, _MOST_ITEMS = 128, 256
# Along the last dimension they are odd, which puts neighbouring items in different memory banks.
_SIDES, _LAST_SIDES = (1, 2, 3, 4, 6, 8, 12), (1, 3, 5, 7, 15)
_STEPS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
# The most registers that fields take in one item, and the most operations of an item's step.
_ITEM_WORDS, _MAX_CODE = 48, 3000
# What one compute unit gets through in a cycle: operations, words of local memory and bytes of device memory.
_OPERATIONS, _WORDS, _BYTES = 128, 32, 13
# In cycles: one more launch, and the items' waiting for each other.
_LAUNCH, _EXCHANGE = 7000, 150
_LEAST_GAIN, _ALIGNMENT = 1.1, 256
# The elements by which a line that starts anywhere is longer, in what it costs.
_LINE_ENDS = 16
_UNHIDDEN = 0.5
_UNIT_REGISTERS, _UNIT_LOCAL_BYTES = 64 << 10, 200 << 10


@dataclass(frozen=True)
class Tiling:
    items: Point
    block: Point
    steps: int = 1  # the best number for a launch

    @property
    def tile(self) -> Point:
        return tuple(a * b for a, b in zip(self.items, self.block, strict=True))

    @property
    def most_steps(self) -> int:
        """A launch takes up to this many if that saves others."""
        return -(-3 * self.steps // 2)

    def spare(self, farthest: Point) -> int:
        """Items at the ends of the tile look up to this many places beyond it for neighbours, and may find
        anything."""
        blocks = (-(-far // side) for far, side in zip(farthest, self.block, strict=True))
        return sum(count * math.prod(self.items[axis + 1 :]) for axis, count in enumerate(blocks))


def exchanges(grid: Grid) -> dict[int, dict[Buffer, list[Point]]]:
    """Before which updates the items pass on their edges, of which fields, and for taps at what distances."""
    found: dict[int, dict[Buffer, list[Point]]] = {}
    changed: dict[Buffer, int] = {}
    for number, update in enumerate(grid.updates):
        for field, offset in update.taps.values():
            if any(offset):
                at = next((at for at in found if at > changed.get(field, -1)), number)
                found.setdefault(at, {}).setdefault(field, []).append(offset)
        changed[update.field] = number
    return found


def outside(block: Point, offsets: Sequence[Point]) -> dict[Point, Point]:
    """The points that a block needs from others, each with its place in its own block."""
    needed = {
        tuple(a + b for a, b in zip(point, offset, strict=True))
        for point in itertools.product(*map(range, block))
        for offset in {*offsets}
    }
    homes = {point: tuple(a % b for a, b in zip(point, block, strict=True)) for point in sorted(needed)}
    return {point: home for point, home in homes.items() if point != home}


def local_slots(grid: Grid, block: Point) -> tuple[dict[DType, int], int]:
    """The elements of local memory that each item needs, and the words that it moves there in a step."""
    slots = {field.dtype: block[-1] for field in (*grid.loaded, *grid.stored)}
    moved = 0
    for fields in exchanges(grid).values():
        used = collections.Counter[DType]()
        for field, offsets in fields.items():
            homes = outside(block, offsets).values()
            used[field.dtype] += len({*homes})
            moved += (len(homes) + len({*homes})) * _words(field)
        slots |= {dtype: max(count, slots.get(dtype, 0)) for dtype, count in used.items()}
    return slots, moved


def _words(field: Buffer) -> int:
    return max(field.dtype.size // 4, 1)


def _live_words(grid: Grid, is_repeated: bool) -> int:
    """The most registers that one point needs at once."""
    lasting = {*grid.stored, *(grid.loaded if is_repeated else ())}
    needed, most = {*lasting}, sum(map(_words, lasting))
    for update in reversed(grid.updates):
        # A field that is updated from another takes over that one's registers.
        needed = needed - {update.field} | {field for field, _ in update.taps.values()}
        most = max(most, sum(map(_words, needed)))
    return most


def _shapes(sides: Sequence[Sequence[int]], least: int, most: int) -> Iterator[Point]:
    return (shape for shape in itertools.product(*sides) if least <= math.prod(shape) <= most)


class _Model:
    """Estimates in cycles."""

    def __init__(self, grid: Grid, is_repeated: bool, target: GpuTarget) -> None:
        self.grid, self.target, self.is_repeated = grid, target, is_repeated
        self.extents = [max(index.typical(extent), 1) for extent in grid.extents]
        self.reach = [low + high for low, high in zip(grid.reach(-1), grid.reach(1), strict=True)]
        self.operations = sum(scalar.cost([update.value]) for update in grid.updates)
        self.read, self.written = (sum(item.dtype.size for item in own) for own in (grid.loaded, grid.stored))
        self.words, self.waits = _live_words(grid, is_repeated), len(exchanges(grid))
        self.farthest = grid.farthest
        self._slots = functools.cache(functools.partial(local_slots, grid))

    def _local_bytes(self, block: Point) -> int:
        return sum(dtype.size * count for dtype, count in self._slots(block)[0].items())

    def _fits(self, tiling: Tiling) -> bool:
        ends = 2 * tiling.spare(self.farthest) * sum(dtype.size for dtype in self._slots(tiling.block)[0])
        return (
            math.prod(tiling.items) * self._local_bytes(tiling.block) + ends + _ALIGNMENT
            <= self.target.local_bytes
        )

    def candidates(self, steps: int) -> Iterator[Tiling]:
        most = min(_ITEM_WORDS // self.words, _MAX_CODE // (self.operations + len(self.grid.updates)))
        powers, limit = [1 << bits for bits in range(9)], min(_MOST_ITEMS, self.target.max_group_size)
        shapes = [
            *_shapes([*(powers if far else [1] for far in self.reach[:-1]), powers[4:]], _FEWEST_ITEMS, limit)
        ]
        blocks = _shapes([*(_SIDES if far else [1] for far in self.reach[:-1]), _LAST_SIDES], most // 6, most)
        for block, shape in itertools.product(blocks, shapes):
            if self._fits(Tiling(shape, block)):
                for count in (count for count in _STEPS if count <= max(steps // 2, 1)):
                    tiling = Tiling(shape, block, count)
                    worst = tiling.most_steps if self.is_repeated else 1
                    if all(far * worst < side for far, side in zip(self.reach, tiling.tile, strict=True)):
                        yield tiling

    def launch(self, tiling: Tiling, count: int) -> float:
        items, points, moved = math.prod(tiling.items), math.prod(tiling.block), self._slots(tiling.block)[1]
        pitch = [side - far * count for far, side in zip(self.reach, tiling.tile, strict=True)]
        tiles = math.prod(-(-extent // each) for extent, each in zip(self.extents, pitch, strict=True))
        turns = -(-tiles // self.target.compute_units)
        useful = math.prod(pitch[:-1]) * (pitch[-1] + _LINE_ENDS)
        memory = (self.read * (useful + items * points) / 2 + self.written * useful) / _BYTES
        edges = points * (self.read + self.written) / 4
        arithmetic = (count * (points * self.operations + moved) + 6 * edges) / _OPERATIONS
        busy = items * max(arithmetic, (count * moved + 3 * edges) / _WORDS)
        registers, local = (
            items * (8 * points * self.words // 5 + 28),
            items * self._local_bytes(tiling.block),
        )
        resident = max(min(_UNIT_REGISTERS // registers, _UNIT_LOCAL_BYTES // local, max(turns, 2)), 1)
        # A group loads, computes and stores in turn, and only the others on its unit fill the gaps.
        each = max(memory, busy) + (memory + busy) * _UNHIDDEN / resident
        return turns * each + count * self.waits * _EXCHANGE + _LAUNCH

    def step(self, tiling: Tiling) -> float:
        counts = (tiling.steps, tiling.most_steps) if self.is_repeated else (1,)
        return sum(self.launch(tiling, count) / count for count in counts) / len(counts)


def choose_tiling(grid: Grid, steps: int | None, traffic: Sequence[int], target: GpuTarget) -> Tiling | None:
    """None unless it beats launches that move `traffic` bytes each. `steps` is None outside a time loop."""
    model = _Model(grid, steps is not None, target)
    best = min(model.candidates(steps or 1), key=model.step, default=None)
    untiled = sum(size / _BYTES / target.compute_units + _LAUNCH for size in traffic)
    return best if best and model.step(best) * _LEAST_GAIN < untiled else None
