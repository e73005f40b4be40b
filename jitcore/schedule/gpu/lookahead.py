"""Sends out the loads of several steps of an item's loop together, rather than each after the step before."""

from __future__ import annotations

from jitcore.ir import index, scalar
from jitcore.ir.expr import Load, Var, loads_in, variables_of
from jitcore.ir.index import Axis
from jitcore.ir.statement import (
    Assign,
    Block,
    Check,
    For,
    Order,
    Statement,
    Store,
    all_expressions,
    contains,
    map_expressions,
    substitute,
)
from jitcore.lower import dependence
from jitcore.schedule.gpu.batches import is_light

_DOWN_COLUMNS, _FAR = 4, 32


def with_columns_ahead(loop: Statement) -> Block:
    """A reduction down a column misses the cache at every step."""
    if not isinstance(loop, For) or loop.order is not Order.STRICT or contains(loop.body, Store):
        return (loop,)
    slopes = (
        index.linear_in(load.indices[0], loop.axis.var) for load in loads_in(all_expressions(loop.body))
    )
    is_far = any(slope and abs(index.typical(slope[0])) >= _FAR for slope in slopes)
    return loading_ahead(loop, _DOWN_COLUMNS) if is_far else (loop,)


def loading_ahead(loop: For, count: int) -> Block:
    """`loop` in strides of `count` steps."""
    step, extent = loop.axis
    if index.typical(extent) < 2 * count or not is_light(loop.body) or contains(loop.body, Check):
        return (loop,)
    stores = [access for access in dependence.accesses(loop.body) if access.writes]

    def is_early(load: Load) -> bool:
        if any(item.buffers for item in load.operands) or load.variables & loop.writes != {step}:
            return False
        own = [store for store in stores if store.buffer is load.buffer]
        readers = [item for item in loop.body if load in loads_in(item.expressions)]
        writers = [number for number, item in enumerate(loop.body) if load.buffer in item.writes]
        if own and loop.body.index(readers[-1]) > writers[0]:
            return False
        later = [[*map(scalar.substitution({step: step + gap}), load.indices)] for gap in range(1, count)]
        is_plain = all(variables_of(store.indices) & loop.writes <= {step} for store in own)
        return is_plain and all(dependence.disjoint(at, store.indices) for at in later for store in own)

    early = [*filter(is_early, loads_in(all_expressions(loop.body)))]
    whole = Axis.over(index.maximum(extent, 0) // count, "steps")
    rest, fetches, body = Axis.over(index.maximum(extent, 0) % count, "step"), Block(), Block()
    for number in range(count):
        names, at = [Var("ahead", load.dtype) for load in early], {step: whole.var * count + number}
        fetches += substitute((Assign(tuple(names), tuple(early)),), at)
        body += substitute(
            map_expressions(loop.body, scalar.replacement(dict(zip(early, names, strict=True)))), at
        )
    return For(whole, fetches + body), For(
        rest, substitute(loop.body, {step: whole.extent * count + rest.var})
    )
