"""Keeps in variables what a loop would otherwise fetch from memory again and again."""

from __future__ import annotations

import functools
from collections.abc import Set
from dataclasses import replace

from jitcore.ir import index, scalar
from jitcore.ir.dtypes import INDEX
from jitcore.ir.expr import TRUE, Apply, Expr, Load, Var, as_expr, is_apply, loads_in
from jitcore.ir.stage import Stage
from jitcore.ir.statement import (
    Allocate,
    Assign,
    Block,
    Callback,
    Check,
    For,
    If,
    Place,
    Statement,
    Store,
    While,
    all_expressions,
    all_statements,
    contains,
    map_expressions,
    map_statements,
    reads_in,
)
from jitcore.lower import dependence
from jitcore.lower.dependence import is_inside

# Iterations that a stored value is remembered for.
_FURTHEST = 4
# Shared operands would be repeated, which this bounds.
_DEEPEST_CHAIN = 8


def promote_elements(loop: For) -> tuple[Block, For, Block]:
    """The loads that go before the loop, the loop, and the stores that go after it."""
    if contains(loop.body, Callback):
        return (), loop, ()
    branches = (item for item in all_statements(loop.body) if isinstance(item, If))
    always = (item for item in loop.body if isinstance(item, Store) and item.guard is TRUE)
    sometimes = (
        item for branch in branches for item in (*branch.then, *branch.otherwise) if isinstance(item, Store)
    )
    candidates = dict.fromkeys(Load(store.buffer, store.indices) for store in always)
    candidates |= dict.fromkeys(filter(is_inside, (Load(store.buffer, store.indices) for store in sometimes)))
    names = {
        element: Var(element.buffer.name, element.dtype)
        for element in candidates
        if _stays_put(element, loop)
    }
    if not names:
        return (), loop, ()

    def load(node: Expr) -> Expr:
        name = names.get(Load(node.buffer, node.indices)) if isinstance(node, Load) else None
        return node if name is None else scalar.select(node.operands[-1], name, 0)

    def store(statement: Statement) -> Block:
        if (
            not isinstance(statement, Store)
            or (name := names.get(Load(statement.buffer, statement.indices))) is None
        ):
            return (statement,)
        return (Assign.one(name, scalar.select(statement.guard, statement.value, name)),)

    body = map_statements(map_expressions(loop.body, scalar.Rewriter(load, lambda n: bool(n.buffers))), store)
    guards = {element: TRUE if is_inside(element) else as_expr(loop.axis.extent) > 0 for element in names}
    before = (Assign.one(name, scalar.guarded(guards[element])(element)) for element, name in names.items())
    after = (Store(element.buffer, element.indices, name, guards[element]) for element, name in names.items())
    return tuple(before), replace(loop, body=body), tuple(after)


def hoist_loads(loop: For) -> tuple[Block, For]:
    """Reads ahead of an innermost loop the elements that it never changes."""
    loads = [] if contains(loop.body, Stage, For, While, Callback) else loads_in(all_expressions(loop.body))
    names: dict[Expr, Expr] = {
        load: Var(load.buffer.name, load.dtype)
        for load in loads
        if reads_in(load).isdisjoint(loop.writes) and load.buffers == {load.buffer} and is_inside(load)
    }
    before = tuple(Assign.one(name, load) for load, name in names.items() if isinstance(name, Var))
    return before, replace(
        loop, body=map_expressions(loop.body, scalar.replacement(names))
    ) if names else loop


def carry_stores(loop: For) -> tuple[Block, For]:
    """What an innermost loop stored a few iterations ago comes from a variable rather than from memory."""
    if contains(loop.body, Stage, For, While, Callback, Allocate):
        return (), loop
    position, stores = loop.axis.var, [item for item in all_statements(loop.body) if isinstance(item, Store)]
    loads, before, body = {*loads_in(all_expressions(loop.body))}, list[Statement](), loop.body
    for store in (item for item in loop.body if isinstance(item, Store) and item.guard is TRUE):
        element = Load(store.buffer, store.indices)
        if reads_in(element) & loop.writes != {store.buffer, position} or any(
            item.buffers or index.linear_in(item, position) is None for item in store.indices
        ):
            continue
        past = [scalar.substitution({position: position - back})(element) for back in range(1, _FURTHEST + 1)]
        while past and past[-1] not in loads:
            past.pop()
        is_alone = sum(other.buffer is store.buffer for other in stores) == 1
        if not past or not is_alone or not all(isinstance(item, Load) and is_inside(item) for item in past):
            continue
        if not dependence.disjoint(element.indices, past[0].operands[:-1]):
            continue
        newest, *names = (Var(store.buffer.name, element.dtype) for _ in range(len(past) + 1))
        at_start = scalar.substitution({position: 0})
        entered = scalar.guarded(as_expr(loop.axis.extent) > 0)
        before.append(Assign(tuple(names), tuple(entered(at_start(item)) for item in past)))
        remembered = scalar.replacement(dict(zip(past, names, strict=True)))
        number = next(
            n for n, item in enumerate(body) if isinstance(item, Store) and item.buffer is store.buffer
        )
        body = map_expressions(body, remembered)
        (value,) = body[number].expressions[-2:-1]
        body = (
            *body[:number],
            Assign.one(newest, value),
            replace(store, value=newest),
            *body[number + 1 :],
            Assign(tuple(names), (newest, *names[:-1])),
        )
    return tuple(before), replace(loop, body=body) if before else loop


def shorten_chains(loop: For, carried: Set[Place]) -> For:
    """In a chain of integer minima, maxima or sums, what waits for the last iteration goes last."""

    def operands(node: Expr, operation: str) -> list[Expr]:
        return (
            [x for item in node.operands for x in operands(item, operation)]
            if is_apply(node, operation)
            else [node]
        )

    def rule(node: Expr) -> Expr:
        if (
            not is_apply(node, "minimum", "maximum", "add")
            or not node.dtype.is_integer
            or node.dtype is INDEX
        ):
            return node
        assert isinstance(node, Apply)
        if node.depth > _DEEPEST_CHAIN:
            return node
        ordered = sorted(
            operands(node, node.operation), key=lambda item: not item.variables.isdisjoint(carried)
        )
        return functools.reduce(functools.partial(scalar.apply, node.operation), ordered)

    rewriter = scalar.Rewriter(rule, lambda node: not node.variables.isdisjoint(carried))
    return replace(loop, body=map_expressions(loop.body, rewriter))


def _stays_put(element: Load, loop: For) -> bool:
    if not (reads_in(element) - {element.buffer}).isdisjoint(loop.writes):
        return False
    if any(item.buffers for item in element.indices) or (
        contains(loop.body, Check) and not is_inside(element)
    ):
        return False
    for statement in all_statements(loop.body):
        reallocates = not isinstance(statement, Store) and element.buffer in statement.targets
        if reallocates or (isinstance(statement, Stage) and element.buffer in statement.writes):
            return False
    others = {item.indices for item in dependence.accesses(loop.body) if item.buffer is element.buffer}
    return all(dependence.disjoint(element.indices, other) for other in others - {element.indices})
