"""Cheap work on the elements that a mask selects is done under the mask, without a list of their positions.

So `x[mask].sum()` is one pass with no scan, and `2 * x[mask]` writes its result as it counts.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from jitcore.ir import scalar
from jitcore.ir.buffer import Space
from jitcore.ir.dtypes import INT64
from jitcore.ir.expr import TRUE, Expr, Index, Load, Var, loads_in, variables_of
from jitcore.ir.index import Axis
from jitcore.ir.stage import Stage, StageProgram
from jitcore.ir.statement import Block, Statement, Store, all_statements, map_blocks, map_expressions
from jitcore.lower.dependence import is_inside
from jitcore.lower.scalars import tidy_scalars

# The work is repeated for the elements that are left out: in vectors for a reduction, else one at a time.
_REDUCTION_COST, _COPY_COST = 48, 12


@dataclass(frozen=True)
class _Listing:
    """A stage that writes the position of each selected element to that element's rank among them."""

    axis: Axis
    store: Store

    @staticmethod
    def of(statement: Statement) -> _Listing | None:
        match statement:
            case Stage(axes=(axis,), body=(Store(buffer=buffer) as store,), reduction=None):
                count = buffer.shape[0] if len(buffer.shape) == 1 else None
                counts = isinstance(count, Var) and "selection" in count.facts and store.guard is not TRUE
                if counts and buffer.space is Space.TEMPORARY and store.value is scalar.cast(axis.var, INT64):
                    return _Listing(axis, store)
        return None


def mask_selections(program: StageProgram) -> StageProgram:
    if not any(map(_Listing.of, all_statements(program.body))):
        return program
    return tidy_scalars(StageProgram(program.signature, _block(program.body)))


def _block(block: Block) -> Block:
    result: list[Statement] = []
    listings: list[_Listing] = []
    for statement in block:
        listings = [item for item in listings if item.store.reads.isdisjoint(statement.writes)]
        listings = [item for item in listings if item.store.buffer not in statement.writes]
        if not isinstance(statement, Stage):
            statement = map_blocks(statement, _block)
        elif listing := _Listing.of(statement):
            listings.append(listing)
        else:
            for listing in listings:
                statement = _under_mask(statement, listing) or statement
        result.append(statement)
    return tuple(result)


def _under_mask(stage: Stage, listing: _Listing) -> Stage | None:
    positions = listing.store.buffer
    if stage.extents != positions.shape or positions not in stage.reads:
        return None
    roots = [*stage.reduced_values, *(expr for item in stage.body for expr in item.expressions)]
    if not all(isinstance(item, Store) for item in stage.body) or (stage.reduction and stage.body):
        return None
    if scalar.cost(roots) > (_REDUCTION_COST if stage.reduction else _COPY_COST):
        return None
    listed = Load(positions, stage.positions)
    if any(load.buffer is positions and load is not listed for load in loads_in(roots)):
        return None
    if scalar.may_trap(roots):
        return None
    axis = Axis.over(listing.axis.extent)
    moved = scalar.substitution({listing.axis.var: axis.var})
    chosen, (rank,) = moved(listing.store.guard), map(moved, listing.store.indices)
    direct = scalar.Rewriter(lambda node: scalar.cast(axis.var, INT64) if node is listed else node)
    if stage.reduction and not variables_of(map(direct, roots)).isdisjoint(stage.positions):
        return None
    ranked = scalar.substitution({stage.positions[0]: rank})

    def guard(node: Expr) -> Expr:
        if not isinstance(node, Load) or (node.variables.isdisjoint(stage.positions) and is_inside(node)):
            return node
        return Load(node.buffer, node.indices, node.guard & chosen)

    guarded = scalar.Rewriter(guard, lambda node: bool(node.buffers))

    def place(expr: Index) -> Expr:
        return ranked(guarded(direct(expr)))

    stores = [item for item in map_expressions(stage.body, place) if isinstance(item, Store)]
    body = tuple(replace(store, guard=store.guard & chosen) for store in stores)
    if stage.reduction is None:
        return Stage((axis,), body, label=stage.label)
    pairs = zip(stage.reduction.values, stage.reduction.combiner.identity, strict=True)
    values = tuple(scalar.select(chosen, place(value), identity) for value, identity in pairs)
    return Stage((axis,), (), replace(stage.reduction, values=values), stage.label)
