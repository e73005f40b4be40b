"""Gives one work-item more to do at once: short loops written out, and several points side by side.

Either way its loads are independent of each other, so that many are in flight, and shared ones happen once.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer
from jitcore.ir.expr import TRUE, Const, Expr, Index, Load, Var, loads_in
from jitcore.ir.index import Axis
from jitcore.ir.stage import Stage
from jitcore.ir.statement import (
    Allocate,
    Assign,
    Block,
    Check,
    For,
    If,
    Order,
    Statement,
    Store,
    all_expressions,
    all_statements,
    contains,
    map_statements,
    relocate,
    substitute,
    when,
    writes_of,
)
from jitcore.lower.dependence import accesses
from jitcore.schedule.loops import as_loops
from jitcore.schedule.reductions import Accumulator

# The most points of a stage that are written out, and the most operations that this may leave.
_SHORT_STAGE, _WRITTEN_COST = 40, 700
# Written-out terms are summed in runs of this length, like NumPy's.
_RUN = 16
_STRIDE = 8  # the steps of a settling loop for each time that it counts
# Loads that one item should have in flight, and the operations beyond which it is not waiting for memory.
BATCH, _LIGHT_COST = 4, 120


def is_straight(block: Block) -> bool:
    return all(isinstance(item, Assign | Store | Check) for item in block)


def is_light(block: Block) -> bool:
    """Whether memory sets the pace of `block`, so that a batch of points pays."""
    return is_straight(block) and scalar.cost(all_expressions(block)) <= _LIGHT_COST


def item_loops(block: Block, read_later: Sequence[Expr] = ()) -> Block:
    """`block` for one item to run by itself."""
    block = map_statements(map_statements(block, _written_out), _in_strides)
    indices = collections.defaultdict[Buffer, list[Expr]](list)
    for access in accesses(block):
        indices[access.buffer] += access.indices
    rows = [item.buffer for item in block if isinstance(item, Allocate)] if is_straight(_rest(block)) else []
    rows = [row for row in rows if all(isinstance(offset, Const) for offset in indices[row])]
    rows = [row for row in rows if not any(row in value.buffers for value in read_later)]
    names = {row: {offset: Var(row.name, row.dtype) for offset in indices[row]} for row in rows}
    zeroed = [Assign.one(var, scalar.constant(var.dtype, 0)) for row in rows for var in names[row].values()]
    kept = tuple(item for item in block if not (isinstance(item, Allocate) and item.buffer in names))
    moves = {row: lambda at, own=names[row]: own[at[0]] for row in rows}
    return as_loops((*zeroed, *relocate(kept, moves)), 0)


def _in_strides(loop: Statement) -> Block:
    """A settling loop counts, in 64 bits, once for several steps."""
    if (
        not isinstance(loop, For)
        or loop.order is not Order.SETTLING
        or index.typical(loop.axis.extent) < 2 * _STRIDE
    ):
        return (loop,)
    (step, extent), (*setup, branch) = loop.axis, loop.body
    if setup or not isinstance(branch, If) or step in branch.reads:
        return (loop,)
    nested = branch
    for _ in range(_STRIDE - 1):
        nested = replace(branch, then=(*branch.then, nested))
    extent = index.maximum(extent, 0)
    return replace(loop, axis=Axis.over(extent // _STRIDE), body=(nested,)), replace(
        loop, axis=Axis.over(extent % _STRIDE)
    )


def _rest(block: Block) -> Block:
    return tuple(item for item in block if not isinstance(item, Allocate))


def _written_out(stage: Statement) -> Block:
    if not isinstance(stage, Stage) or not isinstance(stage.points, int) or not is_straight(stage.body):
        return (stage,)
    if stage.points > _SHORT_STAGE or stage.points * scalar.cost(all_expressions([stage])) > _WRITTEN_COST:
        return (stage,)
    points = [index.unravel(number, stage.extents) for number in range(stage.points)]

    def copies(body: Block, run: Iterable[Sequence[Index]]) -> Block:
        moved = (substitute(body, dict(zip(stage.positions, point, strict=True))) for point in run)
        return tuple(itertools.chain(*moved))

    if stage.reduction is None:
        return copies(stage.body, points)
    combiner, results, block = stage.reduction.combiner, stage.reduction.results, Block()
    for start in range(0, max(stage.points, 1), _RUN):
        part = Accumulator(combiner)
        block += part.around(
            copies((*stage.body, part.add(stage.reduced_values)), points[start : start + _RUN])
        )
        block += (Assign(results, combiner(results, part.values) if start else part.values),)
    return block


def predicated(block: Block, inside: Expr) -> Block:
    """Straight-line code that touches no memory and fails no check unless `inside` holds."""
    guard = scalar.guarded(inside)
    return tuple(_only_if(inside, item.map(guard, tuple)) for item in block)


def _only_if(inside: Expr, statement: Statement) -> Statement:
    if isinstance(statement, Store):
        return replace(statement, guard=statement.guard & inside)
    return (
        replace(statement, condition=statement.condition | ~inside)
        if isinstance(statement, Check)
        else statement
    )


def interleave(
    block: Block, copies: Sequence[Mapping[Var, Index]], inside: Sequence[Expr], results: Sequence[Expr] = ()
) -> tuple[Block, list[tuple[Expr, ...]]]:
    """`block` once for each of `copies`, statement by statement, and the value of `results` in each.

    A copy that is not `inside` has to repeat the position of one that is, and changes nothing. `block` must
    not allocate.
    """
    whole = Interleaving(
        (*block, Assign(names := tuple(Var("term", e.dtype) for e in results), tuple(results))),
        copies,
        inside,
    )
    return whole.statements(whole.block), [tuple(map(rename, names)) for rename in whole.renames]


class Interleaving:
    def __init__(self, block: Block, copies: Sequence[Mapping[Var, Index]], inside: Sequence[Expr]) -> None:
        self.block, self.inside = block, inside
        assigned = [
            var for item in all_statements(block) if isinstance(item, Assign) for var in item.variables
        ]
        self.varying = _varying(block, {*copies[0]})
        self.names = [
            {
                var: Var(var.name, var.dtype, lower=None)
                for var in dict.fromkeys(assigned)
                if var in self.varying
            }
            for _ in copies
        ]
        self.renames = [
            scalar.substitution({**copy, **names}) for copy, names in zip(copies, self.names, strict=True)
        ]
        loaded = {load.buffer for load in loads_in(all_expressions(block))}
        # A repeated point loads what its original does, unless a check or a store comes between.
        self.guards_loads = contains(block, Check) or not loaded.isdisjoint(writes_of(block))

    def statements(self, block: Block) -> Block:
        return tuple(itertools.chain(*map(self._statement, block)))

    def _copy(self, statement: Statement, number: int) -> Statement:
        def inner(block: Block) -> Block:
            return tuple(self._copy(item, number) for item in block)

        moved = statement.map(self.renames[number], inner)
        if not isinstance(moved, Assign):
            return moved
        return replace(moved, variables=tuple(self.names[number].get(var, var) for var in moved.variables))

    def _statement(self, statement: Statement) -> Block:
        numbers = range(len(self.inside))
        if self.varying.isdisjoint(statement.reads | statement.writes) and not isinstance(statement, Store):
            return (statement,) if statement.writes else (statement,)[: bool(statement.expressions)]
        if isinstance(statement, For) and self.varying.isdisjoint(statement.expressions[0].variables):
            return (replace(statement, body=self.statements(statement.body)),)
        if statement.blocks:
            return tuple(item for n in numbers for item in when(self.inside[n], [self._copy(statement, n)]))
        copies = [self._copy(statement, n) for n in numbers]
        copies = [
            predicated((item,), inside)[0] if self.guards_loads else _only_if(inside, item)
            for item, inside in zip(copies, self.inside, strict=True)
        ]
        early = {
            load: Var("loaded", load.dtype)
            for load in loads_in(all_expressions(copies))
            if not loads_in(load.operands)
        }
        if not early:
            return tuple(copies)
        hoisted = scalar.Rewriter(lambda node: early.get(node, node) if isinstance(node, Load) else node)
        return (Assign(tuple(early.values()), tuple(early)), *(item.map(hoisted, tuple) for item in copies))


def _varying(block: Block, positions: Set[Var]) -> set[Var]:
    """The variables that may differ between copies."""
    found, written = {*positions}, {place for place in writes_of(block) if isinstance(place, Buffer)}
    count = 0
    while count != len(found):
        count = len(found)
        for item in all_statements(block):
            reads = item.expressions[0].variables if isinstance(item, For) else item.reads
            # Only loops run in step; whatever else has blocks is copied whole, with all that it assigns.
            if (
                not found.isdisjoint(reads)
                or not written.isdisjoint(reads)
                or not found.isdisjoint(() if isinstance(item, For) else item.writes)
            ):
                found.update(
                    var
                    for inner in all_statements([item])
                    if isinstance(inner, Assign)
                    for var in inner.variables
                )
    return found


def shares_loads(block: Block, position: Var) -> bool:
    """Whether `block` has a loop that all points run in step, and that loads the same element for each."""
    varying = _varying(block, {position})
    loops = (
        item for item in block if isinstance(item, For) and varying.isdisjoint(item.expressions[0].variables)
    )
    return not contains(block, Allocate, Check) and any(
        varying.isdisjoint(load.variables) and load.guard is TRUE for load in loads_in(all_expressions(loops))
    )
