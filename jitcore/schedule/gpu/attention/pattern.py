"""Recognises the three stages, and restates them over the positions of the last."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer
from jitcore.ir.dtypes import FLOAT32
from jitcore.ir.expr import TRUE, Expr, Index, Load, Var, is_apply, loads_in
from jitcore.ir.index import Axis
from jitcore.ir.stage import Stage, as_contraction
from jitcore.ir.statement import Allocate, Assign, Block, Check, Store, contains, substitute
from jitcore.lower.forward import outcome


@dataclass(frozen=True)
class Attention:
    """`total` sums `softmax(score) * value` over the keys, where `score` is a function of `raw`, which sums
    `query * key` over the features."""

    batch: tuple[Axis, ...]
    row: Axis
    keys: Axis
    features: Axis
    column: Axis
    query: Expr
    key: Expr
    value: Expr
    raw: Var
    score: Expr
    total: Var
    epilogue: Block
    skipped: frozenset[Buffer]  # what passed between the stages


def _softmax(stage: Stage, key: Axis) -> tuple[Store, Expr] | None:
    """The stage's one store, and the expression that it holds the softmax of, with `key` along the row."""
    known: dict[Expr, Expr] = {}
    reductions, stores, own = [], [], set[Buffer]()
    for item in stage.body:
        inner = item if isinstance(item, Stage) else None
        if inner and (inner.extents != (key.extent,) or not inner.is_innermost):
            return None
        inner = inner and inner.reindexed([key], [key.var])
        for statement in inner.body if inner else [item]:
            expanded = statement.map(scalar.replacement(known), tuple)
            if isinstance(expanded, Allocate):
                own.add(expanded.buffer)
            elif isinstance(expanded, Assign):
                known.update(zip(expanded.variables, expanded.values, strict=True))
            elif not isinstance(expanded, Store) or expanded.guard is not TRUE:
                return None
            elif expanded.buffer in own:
                known[Load(expanded.buffer, expanded.indices)] = expanded.value
            else:
                stores.append(expanded)
        if inner and inner.reduction:
            reductions.append((inner.reduction, [*map(scalar.replacement(known), inner.reduced_values)]))
    match reductions, stores:
        case [(greatest, [score]), (summed, [weight])], [store] if score.buffers.isdisjoint(own):
            merged, sides = greatest.combiner.merged[0], {*greatest.combiner.left, *greatest.combiner.right}
            is_greatest = is_apply(merged, "maximum") and {*merged.operands} == sides
            if is_greatest and summed.combiner.is_sum(0) and score.dtype is FLOAT32:
                is_softmax = weight is scalar.apply("exp", score - greatest.results[0])
                return (store, score) if is_softmax and store.value is weight / summed.results[0] else None
    return None


def _matched(stored: Sequence[Expr], loaded: Sequence[Expr], axes: Sequence[Axis]) -> dict[Var, Index] | None:
    """The positions at which a stage over `axes` stored the element that is loaded."""
    names: dict[Var, Index] = {a: b for a, b in zip(stored, loaded, strict=True) if isinstance(a, Var)}
    is_whole = [*map(scalar.substitution(names), stored)] == [*loaded] and {*names} == {
        axis.var for axis in axes
    }
    return names if is_whole else None


def as_attention(first: Stage, second: Stage, third: Stage) -> Attention | None:
    scoring, mixing = as_contraction(first), as_contraction(third)
    if not scoring or not mixing or not scoring.epilogue or second.reduction or contains([third], Check):
        return None
    weights, (*setup, scored) = mixing.left, scoring.epilogue
    if (len(scoring.depth), len(mixing.depth), len(mixing.columns)) != (1, 1, 1) or not isinstance(
        weights, Load
    ):
        return None
    along = Axis.over(mixing.depth[0].extent)
    found, values = _softmax(second, along), outcome(setup)
    if (
        not found
        or values is None
        or not isinstance(scored, Store)
        or not scored.guard is weights.guard is TRUE
    ):
        return None
    store, score = found
    loads = [load for load in loads_in([score]) if load.buffer is scored.buffer]
    if store.buffer is not weights.buffer or len(loads) != 1 or loads[0].guard is not TRUE:
        return None
    outer = _matched(store.indices, weights.indices, [*second.axes, along])
    inner = _matched(scored.indices, loads[0].indices, first.axes)
    if outer is None or inner is None or outer[along.var] is not mixing.depth[0].var:
        return None
    factors = Assign((), (scoring.left, scoring.right, scalar.substitution(values)(scored.value)))
    ((query, key, raw),) = (item.expressions for item in substitute((factors,), inner))
    moved = map(scalar.substitution(outer), (query, key, scalar.replacement({loads[0]: raw})(score)))
    (query, key, score), row, skipped = moved, mixing.rows[-1], frozenset([scored.buffer, store.buffer])
    used = (*query.buffers, *key.buffers, *score.buffers, *mixing.right.buffers)
    if (
        mixing.depth[0].var in query.variables
        or row.var in key.variables
        or not third.writes.isdisjoint(used)
    ):
        return None
    if not skipped.isdisjoint(used) or any(not skipped.isdisjoint(item.reads) for item in mixing.epilogue):
        return None
    sizes = index.plain_all([scoring.depth[0].extent, mixing.columns[0].extent])
    if not all(isinstance(size, int) for size in sizes) or {query.dtype, mixing.total.dtype} != {FLOAT32}:
        return None
    batch = tuple(axis for axis in third.axes if axis not in (row, *mixing.columns))
    axes = row, mixing.depth[0], scoring.depth[0], mixing.columns[0]
    return Attention(
        batch, *axes, query, key, mixing.right, scoring.total, score, mixing.total, mixing.epilogue, skipped
    )
