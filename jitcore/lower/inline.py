"""Fusion by substitution: a pointwise stage is computed where it is read, instead of being stored.

Producers are visited from last to first, so each one's readers have already found the statement that they
end up in. A producer is inlined when that repeats little work and nothing it reads is overwritten before
those statements are done.
"""

from __future__ import annotations

import bisect
import collections
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer, Space
from jitcore.ir.expr import TRUE, Const, Expr, Load, Var, as_expr, is_apply, loads_in, walk
from jitcore.ir.origin import Label
from jitcore.ir.stage import Stage, StageProgram, axes_of
from jitcore.ir.statement import Allocate, Block, For, Place, Statement, Store, While
from jitcore.lower import dependence
from jitcore.lower.short_axes import is_short

# Operations per element that are cheaper to repeat than to store and load again.
_RECOMPUTE_LIMIT = 8
# Chains are cut at this many operations, since compilers take more than linear time over one long block.
_MAX_CHAIN = 200
_MAX_USES = 32


@dataclass(frozen=True)
class _Site:
    """A statement that evaluates expressions, with the loops around it from the outside in."""

    statement: Statement
    loops: tuple[Statement, ...]


@dataclass(frozen=True)
class _Use:
    """A load, in terms of the site that it ends up in."""

    site: _Site
    indices: tuple[Expr, ...]
    chain: int = field(compare=False)


def inline_producers(program: StageProgram, widens_freely: bool = False) -> StageProgram:
    """With `widens_freely`, an array that is only widened is read narrow, however often that is."""
    plan = _Plan(program.body, frozenset(), widens_freely)
    # Copying several shifted views to keep an in-place update safe is worse than storing its result first.
    pinned = frozenset(
        load.buffer for site in plan.overlapping for load in loads_in(site.statement.expressions)
    )
    if pinned:
        plan = _Plan(program.body, pinned, widens_freely)
    return StageProgram(program.signature, plan.rewrite(program.body))


def _as_producer(statement: Statement) -> Store | None:
    """The store of a statement that does nothing but fill a whole temporary."""
    body = statement.body if isinstance(statement, Stage) and not statement.reduction else (statement,)
    store = body[0] if len(body) == 1 else None
    if not isinstance(store, Store) or store.buffer.space is not Space.TEMPORARY or store.guard is not TRUE:
        return None
    extents = dict[Expr, object](axes_of(statement)) | {as_expr(0): 1}
    return store if [extents.get(item) for item in store.indices] == list(store.buffer.shape) else None


def _producers(block: Block) -> Iterator[tuple[Store, Statement]]:
    """The stores and their statements that come before every read, because they are the first to use what
    their own block allocates. What a loop or a branch stores in an `np.empty` from outside it does not."""
    untouched: set[Place] = set()
    for statement in block:
        untouched -= statement.reads
        if (store := _as_producer(statement)) and store.buffer in untouched:
            yield store, statement
        if isinstance(statement, Allocate) and not statement.resize:
            untouched.add(statement.buffer)
        for inner in statement.blocks:
            yield from _producers(inner)


def _only_widens(value: Expr) -> bool:
    """Or subtracts a zero point as well."""
    is_shifted = is_apply(value, "subtract") and isinstance(value.operands[1], Const)
    wide = value.operands[0] if is_shifted else value
    return any(
        load.dtype.size < wide.dtype.size and scalar.cast(load, wide.dtype) is wide
        for load in loads_in([wide])
    )


class _Plan:
    def __init__(self, body: Block, pinned: frozenset[Buffer], widens_freely: bool) -> None:
        self.widens_freely = widens_freely
        self.numbers: dict[Statement, int] = {}
        self.ends: dict[Statement, int] = {}
        self.sites: list[_Site] = []
        self.writers: dict[Place, list[_Site]] = collections.defaultdict(list)
        self._number(body, ())
        self.uses: dict[Buffer, dict[_Use, None]] = collections.defaultdict(dict)
        self.inlined: dict[Buffer, Store] = {}
        self.dropped: set[Statement] = set()
        self.copied_for: collections.Counter[_Site] = collections.Counter()
        pinned |= {buffer for site in self.sites for buffer in site.statement.sources}
        producers = dict(_producers(body))
        for site in reversed(self.sites):
            store = site.statement
            if isinstance(store, Store) and store in producers and store.buffer not in pinned:
                outside = site.loops if producers[store] is store else site.loops[:-1]
                if self._inline(store, outside):
                    self.dropped.add(producers[store])
                    continue
            for load in loads_in(site.statement.expressions):
                self.uses[load.buffer][_Use(site, load.indices, 0)] = None
        self.labels: dict[Buffer, str] = {}
        for buffer, store in reversed(self.inlined.items()):
            self.labels[buffer] = self._label(producers[store])
        self.overlapping = [site for site, count in self.copied_for.items() if count > 1]
        gone = frozenset(self.inlined)  # `isdisjoint` would go through all of a dict
        self.expand = scalar.Rewriter(self._expand, lambda node: not node.buffers.isdisjoint(gone))

    def _number(self, block: Block, loops: tuple[Statement, ...]) -> None:
        for statement in block:
            inside = (*loops, statement) if isinstance(statement, Stage | For | While) else loops
            # A stage evaluates what it reduces after its body.
            if isinstance(statement, Stage):
                self._number(statement.body, inside)
            self.numbers[statement] = len(self.sites)
            self.sites.append(site := _Site(statement, inside))
            if not isinstance(statement, Allocate) or statement.resize:
                for place in statement.targets:
                    self.writers[place].append(site)
            for inner in () if isinstance(statement, Stage) else statement.blocks:
                self._number(inner, inside)
            self.ends[statement] = len(self.sites) - 1

    def _inline(self, store: Store, outside: tuple[Statement, ...]) -> bool:
        uses = list(self.uses[store.buffer])
        if (
            len(self.writers[store.buffer]) > 1
            or len(uses) > _MAX_USES
            or any(use.chain > _MAX_CHAIN for use in uses)
        ):
            return False
        loads = loads_in([store.value])
        if uses and not self._pays(store, uses, outside):
            return False
        cost = max(scalar.cost([store.value]) - len(loads), 2)
        moved = [(use, self._place(store, use.indices)) for use in uses]
        if not all(
            self._is_safe(store, use, [place(load) for load in loads], outside) for use, place in moved
        ):
            return False
        for use, place in moved:
            for load in loads:
                self.uses[load.buffer][_Use(use.site, tuple(map(place, load.indices)), use.chain + cost)] = (
                    None
                )
        self.inlined[store.buffer] = store
        return True

    @staticmethod
    def _place(store: Store, indices: tuple[Expr, ...]) -> scalar.Rewriter:
        pairs = zip(store.indices, indices, strict=True)
        return scalar.substitution({var: item for var, item in pairs if isinstance(var, Var)})

    def _pays(self, store: Store, uses: list[_Use], outside: tuple[Statement, ...]) -> bool:
        value = store.value
        if not value.operands or (
            isinstance(value, Load) and value.guard is TRUE and len(loads_in([value])) == 1
        ):
            return True
        if self.widens_freely and _only_widens(value):
            return True
        evaluations = 0.0
        for use in uses:
            loops = [loop for loop in use.site.loops if loop not in outside]
            positions = {axis.var for loop in loops for axis in axes_of(loop)}
            extents, repeats = [], 1
            for loop in loops:
                repeats *= index.TYPICAL_SIZE if isinstance(loop, While) else 1
                for var, extent in axes_of(loop):
                    extents.append(max(index.typical(extent), 1))
                    moved = [item.variables & positions for item in use.indices if var in item.variables]
                    # A user's loop that only shifts another position reads the same elements again.
                    advances = {var} in moved if isinstance(loop, For) else bool(moved)
                    repeats *= 1 if advances else extents[-1]
            # Overlapping windows and gathers mention every position, yet read elements many times.
            points = index.product(extents)
            assert isinstance(points, int)
            # A constant index reads only its share of the elements, as each term of `x + y + z` does.
            pairs = zip(use.indices, store.buffer.shape, strict=True)
            share = index.typical(
                index.product(n for at, n in pairs if isinstance(at, Const) and is_short(n))
            )
            evaluations += max(repeats / share, points / max(index.typical(store.buffer.size), 1))
        if evaluations < 1.5:
            return True
        cost = scalar.cost([value])
        if not value.buffers:
            return cost <= _RECOMPUTE_LIMIT
        # Repeating this stage would repeat whatever is inlined into it, so it has to be near its inputs.
        return (evaluations - 1) * self._chain_cost(store, _RECOMPUTE_LIMIT) <= _RECOMPUTE_LIMIT

    def _chain_cost(self, store: Store, budget: int) -> int:
        total = scalar.cost([store.value])
        for load in loads_in([store.value]):
            # What is broadcast this widely stays where it is, unless it costs next to nothing.
            if index.typical(load.buffer.size) * _RECOMPUTE_LIMIT < index.typical(store.buffer.size):
                continue
            writers = self.writers[load.buffer]
            source = writers[0].statement if len(writers) == 1 else None
            if total <= budget and isinstance(source, Store) and source.buffer.space is Space.TEMPORARY:
                total += self._chain_cost(source, budget - total) - 1
        return total

    def _is_safe(self, store: Store, use: _Use, loads: list[Expr], outside: tuple[Statement, ...]) -> bool:
        """Whether the producer's inputs still hold the same values when `use` reads them."""
        loops = [loop for loop in use.site.loops if loop not in outside]
        start, end = (
            self.numbers[store],
            self.ends[loops[0]] if loops else self.numbers[use.site.statement] - 1,
        )
        for place in store.reads - {store.buffer, *store.indices}:
            writers = self.writers.get(place, [])
            first = bisect.bisect_right(writers, start, key=lambda site: self.numbers[site.statement])
            for site in writers[first:]:
                writer = site.statement
                if self.numbers[writer] > end:
                    break
                if not isinstance(writer, Store):
                    return False
                own = site is use.site and all(isinstance(loop, Stage) for loop in loops)
                varying = [place for loop in site.loops if loop not in outside for place in loop.writes]
                written = dependence.renamed(writer.indices, varying)
                for load in (node for node in walk(loads) if isinstance(node, Load) and node.buffer is place):
                    same_element = (
                        own and load.indices == writer.indices and not any(i.buffers for i in load.indices)
                    )
                    if not same_element and not dependence.disjoint(load.indices, written):
                        whole = index.typical(store.buffer.size) * 2 > index.typical(
                            index.product(a.extent for loop in loops for a in axes_of(loop))
                        )
                        self.copied_for[use.site] += own and whole
                        return False
        return True

    def _expand(self, node: Expr) -> Expr:
        if not isinstance(node, Load) or node.buffer not in self.inlined:
            return node
        store = self.inlined[node.buffer]
        value = self.expand(scalar.guarded(node.guard)(self._place(store, node.indices)(store.value)))
        return value if isinstance(value, Load) else scalar.select(node.guard, value, 0)

    def rewrite(self, block: Block) -> Block:
        kept = (
            s
            for s in block
            if s not in self.dropped and not (isinstance(s, Allocate) and s.buffer in self.inlined)
        )
        labelled = (replace(s, label=self._label(s)) if isinstance(s, Stage) else s for s in kept)
        return tuple(statement.map(self.expand, self.rewrite) for statement in labelled)

    def _label(self, statement: Statement) -> str:
        absorbed = (self.labels[x] for x in statement.reads if isinstance(x, Buffer) and x in self.labels)
        return Label.joined(statement.label if isinstance(statement, Stage) else "", *absorbed)
