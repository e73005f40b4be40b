"""A loop around one product is a single product: a deeper one if it keeps adding to an array, and a taller
one if it fills other rows from the same right operand.

That is how a convolution is written with slices or by pixels. The sums then stay in registers, and the right
operand is packed once.
"""

from __future__ import annotations

import itertools
from dataclasses import replace

from jitcore.ir import index, scalar
from jitcore.ir.expr import TRUE, Const, Load, is_apply, variables_of
from jitcore.ir.index import Axis
from jitcore.ir.stage import Stage, as_contraction
from jitcore.ir.statement import (
    Allocate,
    Block,
    Callback,
    Check,
    For,
    Statement,
    Store,
    contains,
    map_blocks,
    map_expressions,
    when,
)
from jitcore.lower import dependence

_SHORTEST_RUN = 16


def join_product_loops(block: Block) -> Block:
    """Needs flat memory."""
    result: list[Statement] = []
    for original in block:
        for statement in _as_product(map_blocks(original, join_product_loops)):
            before = next((item for item in reversed(result) if not isinstance(item, Allocate)), None)
            if before and (started := _started_from(before, statement)):
                result.remove(before)
                statement = started
            result.append(statement)
    return tuple(result)


def _as_product(loop: Statement) -> Block:
    if not isinstance(loop, For) or len(loop.body) != 1 or not as_contraction(stage := loop.body[0]):
        return (loop,)
    assert isinstance(stage, Stage) and isinstance(stage.body[0], Stage)
    if loop.axis.var in variables_of([*stage.extents, *stage.body[0].extents]):
        return (loop,)
    return _deeper(loop.axis, stage) or _taller(loop.axis, stage) or (loop,)


def _taller(axis: Axis, stage: Stage) -> Block | None:
    taller = replace(stage, axes=(axis, *stage.axes))
    product = as_contraction(taller)
    if product is None or axis not in product.rows or contains(product.epilogue, Check, Callback):
        return None
    accesses = {*dependence.accesses(product.epilogue)}
    pairs = itertools.product(accesses, accesses)
    return (taller,) if dependence.independent(taller.positions, pairs, taller.writes) else None


def _update(stage: Statement) -> Store | None:
    """The store of a product that only adds its total to an array, or subtracts it."""
    product = as_contraction(stage)
    store = product.epilogue[0] if product and len(product.epilogue) == 1 else None
    if product is None or not isinstance(store, Store) or store.guard is not TRUE:
        return None
    old, total = Load(store.buffer, store.indices), product.total
    if (
        not is_apply(store.value, "add", "subtract")
        or store.indices[0].buffers
        or old.dtype is not total.dtype
    ):
        return None
    return store if store.value in (old + total, total + old, old - total) else None


def _deeper(axis: Axis, stage: Stage) -> Block | None:
    store, inner = _update(stage), stage.body[0]
    if store is None or axis.var in variables_of(store.indices):
        return None
    assert isinstance(inner, Stage) and inner.reduction is not None
    # NumPy adds up short sums here, which is more accurate than one long sum.
    run = inner.reduction.run or max(index.typical(inner.points), _SHORTEST_RUN)
    inner = replace(inner, reduction=replace(inner.reduction, run=run))
    deeper = replace(stage, body=(_joined(replace(inner, axes=(axis, *inner.axes))), store))
    return when(scalar.truth(axis.extent > 0), [deeper])


def _joined(reduction: Stage) -> Stage:
    """With its first two axes as one, if every operand steps through them evenly."""
    outer, inner, *rest = reduction.axes
    both = Axis.over(outer.extent * inner.extent, "k")
    if not isinstance(inner.extent, int) or not all(isinstance(axis.extent, int) for axis in rest):
        return reduction
    positions = [both.var // inner.extent, both.var % inner.extent, *(axis.var for axis in rest)]
    joined = reduction.reindexed([both, *rest], positions)
    return (
        joined if scalar.cost(joined.reduced_values) <= scalar.cost(reduction.reduced_values) else reduction
    )


def _started_from(fill: Statement, stage: Statement) -> Stage | None:
    """The product with the constant that `fill` stores in place of the array, if both cover all of it."""
    first = fill.body[0] if isinstance(fill, Stage) and len(fill.body) == 1 and not fill.reduction else None
    if not isinstance(first, Store) or not isinstance(first.value, Const) or first.guard is not TRUE:
        return None
    if (store := _update(stage)) is None or store.buffer is not first.buffer:
        return None
    assert isinstance(fill, Stage) and isinstance(stage, Stage)
    is_whole = all(index.plain(item.points - store.buffer.size) == 0 for item in (fill, stage))
    if not is_whole or first.indices != fill.positions:
        return None
    epilogue = map_expressions((store,), scalar.replacement({Load(store.buffer, store.indices): first.value}))
    return replace(stage, body=(stage.body[0], *epilogue))
