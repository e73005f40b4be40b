"""What every GPU kernel has: its place in the grid, and the parameters that it is built with."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer, Space, dense_strides
from jitcore.ir.dtypes import INDEX, INT32
from jitcore.ir.expr import Affine, Expr, Index, Load, Var, as_expr, is_apply, walk
from jitcore.ir.loop import Barrier, Kernel, Move
from jitcore.ir.origin import operations_in
from jitcore.ir.stage import Stage
from jitcore.ir.statement import (
    Allocate,
    Assign,
    Block,
    Statement,
    Store,
    all_statements,
    contains,
    map_expressions,
    map_statements,
    relocate,
    repeat,
)
from jitcore.schedule.outline import outline
from jitcore.target import GpuTarget

# Half the range, which leaves room for positions that are rounded up to whole tiles.
_NARROW_LIMIT = 1 << 30
_PRIVATE_BYTES = 1 << 10
# With scratch memory for each group, only this many groups per compute unit run, and they share the work.
_RESIDENT_GROUPS = 8
_SCRATCH_BYTES = 1 << 30


@dataclass(frozen=True, eq=False)
class TeamStage(Stage):
    """A stage that was written for a group of `size` items to run each point, sharing out the stages
    inside."""

    family: str = "rows"
    size: int = 1

    @functools.cached_property
    def kinds(self) -> frozenset[type[Statement]]:
        return frozenset([Stage]).union(*(inner.kinds for inner in self.body))


@dataclass(frozen=True, eq=False)
class ItemStage(TeamStage):
    """A stage whose last axis is the items of a group. Its body has its own local memory and barriers."""


LOCAL_BARRIER = Barrier(frozenset([Space.GROUP]))


def flat_position(stage: Stage) -> Index:
    return index.dot(stage.positions, dense_strides(stage.extents))


class Frame:
    """Collects one kernel. Constants that vary with shapes become parameters, so kernels share sources."""

    def __init__(self, stage: Stage, family: str, group_size: int, target: GpuTarget, teams: int = 1) -> None:
        self.teams = teams  # how many points of the stage a group's items divide up between them
        self.stage, self.family, self.size, self.target = stage, family, group_size, target
        self.parameters: dict[Var, Expr] = {}
        self._named: dict[tuple[str, Expr], Var] = {}
        self.group = Var("group", lower=0)
        self.group_size = self.parameter("GROUP_SIZE", group_size)
        self.item = Var("item", lower=0, upper=self.group_size - 1)
        # The rest is for merging partial results.
        self._group_bytes = target.local_bytes * (7 if isinstance(stage, TeamStage) else 4) // 8

    def parameter(self, name: str, value: Index, most: int | None = None, least: int = 1) -> Index:
        """A name for a constant, numbered if it is taken. A value only known at run time is left as it is."""
        value = as_expr(value)
        if value.variables:
            return value
        if (name, value) not in self._named:
            taken = sum(other == name for other, _ in self._named)
            bounds = (least, most) if value.dtype is INDEX else ()
            var = self._named[name, value] = Var(f"{name}_{taken}" if taken else name, value.dtype, *bounds)
            self.parameters[var] = value
        return self._named[name, value]

    def extents(self, extents: Iterable[Index]) -> list[Index]:
        return [self.parameter("EXTENT", extent) for extent in extents]

    def actual(self, value: Index) -> Index:
        """`value` without parameters, as the host needs it."""
        return index.plain(scalar.substitution(self.parameters)(value))

    def each_group(self, groups: Index, body: Callable[[Index], Block]) -> tuple[Index, Block]:
        """The number of groups to launch, and the code that runs `body` for each of `groups`."""
        if not contains(self.stage.body, Allocate) or not self.stage.axes:
            return self.actual(groups), body(self.group)
        first = body(self.group)
        sizes = [item.buffer.size for item in _temporaries(first)]
        if self.fits(first):
            return self.actual(groups), first
        each = 8 * sum(map(index.typical, sizes)) * (1 if self.is_shared else self.size)
        count = max(min(self.target.compute_units * _RESIDENT_GROUPS, _SCRATCH_BYTES // max(each, 1)), 1)
        launched = self.parameter("GROUPS", count)

        turns = index.ceil_divide(groups - self.group, launched)
        body_of_turn = repeat(turns, lambda turn: body(turn * launched + self.group), "turn")
        return index.plain(index.minimum(self.actual(groups), count)), body_of_turn

    @property
    def is_shared(self) -> bool:
        """Whether temporaries belong to a whole group, rather than to one item."""
        return self.family != "pointwise"

    def fits(self, body: Block) -> bool:
        """Whether the temporaries of `body` need no scratch memory."""
        sizes = [item.buffer.size * item.buffer.dtype.size for item in _temporaries(body)]
        room = self._group_bytes if self.is_shared else _PRIVATE_BYTES
        return all(isinstance(size, int) for size in sizes) and sum(map(index.typical, sizes)) <= room

    def interleaved(self, body: Block) -> Block:
        """Makes what each item allocates one buffer of the group's, in which their elements take turns."""
        allocated = [item.buffer for item in _temporaries(body)]
        wider = {
            buffer: replace(buffer, shape=(index.plain(buffer.size * self.size),)) for buffer in allocated
        }

        def place(buffer: Buffer, indices: tuple[Expr, ...]) -> Load:
            return Load(wider[buffer], [indices[0] * self.size + self.item])

        def widened(item: Statement) -> Block:
            return (Allocate(wider.get(item.buffer, item.buffer)) if isinstance(item, Allocate) else item,)

        moves = {buffer: functools.partial(place, buffer) for buffer in allocated}
        return map_statements(relocate(body, moves), widened)

    def launch(self, groups: Index, body: Block, cells: Mapping[Var, Buffer], known: frozenset[Var]) -> Block:
        read = self.stage.reads
        live = (
            item
            for item in all_statements([self.stage])
            if not isinstance(item, Assign) or item.writes & read
        )
        nodes = walk(expr for item in live for expr in item.expressions)
        sizes = [*(node for node in nodes if node.dtype is INDEX and not _is_int(node)), self.stage.points]
        fits = self.fits(body)
        narrow = fits and all(max(map(abs, index.interval(size))) < _NARROW_LIMIT for size in sizes)
        body = body if fits or self.is_shared else self.interleaved(body)
        name = f"{self.family} {self.stage.label}"
        kernel = Kernel(
            name,
            self.family,
            self.group,
            self.item,
            self._name_strides(body),
            self.size,
            self.parameters,
            self.stage.only_copies,
            narrow,
            operations_in(self.stage),
        )
        place = self._group_or_scratch if self.is_shared else lambda _: Space.PRIVATE if fits else None
        return outline(kernel, groups, cells, known, place, groups, self.group)

    def _group_or_scratch(self, size: int) -> Space | None:
        if size > self._group_bytes:
            return None
        self._group_bytes -= size
        return Space.GROUP

    def _name_strides(self, body: Block) -> Block:
        def named(buffer: Buffer, offset: Expr) -> Expr:
            if not isinstance(offset, Affine) or buffer.space in (Space.GROUP, Space.PRIVATE):
                return offset
            terms = [
                (term * self.parameter("STRIDE", abs(scale)), 1 if scale > 0 else -1)
                if abs(scale) > 1
                else (term, scale)
                for term, scale in zip(offset.operands, offset.coefficients, strict=True)
            ]
            return index.combine(terms, offset.constant)

        def in_load(node: Expr) -> Expr:
            return (
                Load(node.buffer, [named(node.buffer, node.indices[0])], node.guard)
                if isinstance(node, Load)
                else node
            )

        def in_statement(item: Statement) -> Block:
            if isinstance(item, Move):
                offsets = named(item.target, item.target_offset), named(item.source, item.source_offset)
                return (Move(item.target, offsets[0], item.source, offsets[1], item.count, item.aligned),)
            if isinstance(item, Store):
                return (replace(item, indices=(named(item.buffer, item.indices[0]),)),)
            return (item,)

        return map_statements(map_expressions(body, scalar.Rewriter(in_load)), in_statement)


def _is_int(node: Expr) -> bool:
    return is_apply(node, "cast") and node.operands[0].dtype is INT32


def _temporaries(block: Block) -> list[Allocate]:
    return [
        item
        for item in all_statements(block)
        if isinstance(item, Allocate) and item.buffer.space is Space.TEMPORARY
    ]


def power_of_two(at_least: int, lowest: int, highest: int) -> int:
    return min(max(1 << max(at_least - 1, 0).bit_length(), lowest), 1 << highest.bit_length() - 1)
