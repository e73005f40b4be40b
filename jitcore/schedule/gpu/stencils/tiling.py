"""Picks the shape of a stencil's tiles, and the steps to a launch, by estimating the cycles of each
choice."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer
from jitcore.ir.dtypes import DType
from jitcore.schedule.gpu.stencils.grid import Grid, Point
from jitcore.target import GpuTarget

_FEWEST_ITEMS, _MOST_ITEMS = 64, 256
# Along the last dimension they are odd, which puts neighbouring items in different memory banks.
_SIDES, _LAST_SIDES = (1, 2, 3, 4, 6, 8, 12), (1, 3, 5, 7, 15)
_STEPS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
# The most registers that fields take in one item and in one group, and the most operations of an item's step.
_ITEM_WORDS, _GROUP_WORDS, _MAX_CODE = 64, 16 << 10, 3000
# What one compute unit gets through in a cycle: operations, words of local memory and bytes of device memory.
_OPERATIONS, _WORDS, _BYTES = 128, 32, 13
# In cycles: one more launch, and the items' waiting for each other.
_LAUNCH, _EXCHANGE = 7000, 150
_LEAST_GAIN = 1.1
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


def choose_tiling(grid: Grid, steps: int | None, traffic: Sequence[int], target: GpuTarget) -> Tiling | None:
    """None unless it beats launches that move `traffic` bytes each. `steps` is None outside a time loop."""
    extents, units = [max(index.typical(extent), 1) for extent in grid.extents], target.compute_units
    reach = [low + high for low, high in zip(grid.reach(-1), grid.reach(1), strict=True)]
    operations = sum(scalar.cost([update.value]) for update in grid.updates)
    read, written = (sum(field.dtype.size for field in fields) for fields in (grid.loaded, grid.stored))
    words, waits = _live_words(grid, steps is not None), len(exchanges(grid))
    most = min(_ITEM_WORDS // words, _MAX_CODE // (operations + len(grid.updates)))
    moving = [far > 0 for far in reach[:-1]]
    best, chosen = sum(size / _BYTES / units + _LAUNCH for size in traffic) / _LEAST_GAIN, None
    counts = [count for count in _STEPS if count <= max((steps or 0) // 2, 1)]
    powers = [1 << bits for bits in range(10)]
    shapes = [*_shapes([*(powers if far else [1] for far in moving), powers[4:]], _FEWEST_ITEMS, _MOST_ITEMS)]
    for block in _shapes([*(_SIDES if far else [1] for far in moving), _LAST_SIDES], most // 6, most):
        (slots, moved), points = local_slots(grid, block), math.prod(block)
        local = sum(dtype.size * count for dtype, count in slots.items())
        for shape in shapes:
            items, tile = math.prod(shape), Tiling(shape, block).tile
            is_large = items * points * words > _GROUP_WORDS or items * local > target.local_bytes * 7 // 8
            registers = items * (8 * points * words // 5 + 28)
            resident = max(min(_UNIT_REGISTERS // registers, _UNIT_LOCAL_BYTES // (items * local)), 1)
            for count in () if is_large or items > target.max_group_size else counts:
                tiling = Tiling(shape, block, count)
                worst = 1 if steps is None else tiling.most_steps
                if any(far * worst >= side for far, side in zip(reach, tile, strict=True)):
                    break
                pitch = [side - far * count for far, side in zip(reach, tile, strict=True)]
                turns = -(-math.prod(-(-n // each) for n, each in zip(extents, pitch, strict=True)) // units)
                # Lines that start anywhere waste part of a sector at each end.
                useful = math.prod(pitch[:-1]) * (pitch[-1] + 8)
                memory = (read * (useful + items * points) / 2 + written * useful) / _BYTES
                edges = points * (read + written) / 4
                arithmetic = (count * (points * operations + moved) + 6 * edges) / _OPERATIONS
                busy = items * max(arithmetic, (count * moved + 3 * edges) / _WORDS)
                # A group loads, computes and stores in turn, and only the others on its unit fill the gaps.
                each = max(memory, busy) + (memory + busy) / min(resident, max(turns, 2))
                cycles = turns * each + count * waits * _EXCHANGE
                if (cycles + _LAUNCH) / count < best:
                    best, chosen = (cycles + _LAUNCH) / count, tiling
    return chosen
