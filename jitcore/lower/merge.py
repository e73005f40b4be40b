"""Fusion of loops: neighbouring stages that share their outer axes become one, and what they pass to each
other shrinks to a row or a variable.

That gives matrix products their epilogues, softmax its single row kernel, and sibling results one pass.
"""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer, Space, memory_order
from jitcore.ir.expr import TRUE, Expr, Index, Load, Var, loads_in, walk
from jitcore.ir.origin import Label
from jitcore.ir.stage import Reduction, Stage, StageProgram, as_product, make_stage, reduces_columns, work
from jitcore.ir.statement import (
    Allocate,
    Assign,
    Block,
    Callback,
    Check,
    For,
    If,
    Order,
    Statement,
    Store,
    While,
    all_expressions,
    all_statements,
    contains,
    map_blocks,
    map_statements,
    relocate,
)
from jitcore.lower import dependence

# How far back a stage looks for a partner, and how many operations a merged body may have.
_WINDOW = 40
_MAX_COST = 1000
# Every pair of statements is checked for dependences, so this keeps the time linear.
_MAX_STATEMENTS = 48
# Below this many operations, nothing is lost by running on one thread or work-group.
_SMALL_WORK = 1 << 15


def merge_stages(program: StageProgram, parallelism: int) -> StageProgram:
    """`parallelism` is how many independent rows it takes to keep the target busy."""
    body = _merge_block(program.body, parallelism)
    users = collections.Counter(
        place for statement in all_statements(body) for place in _own_buffers(statement)
    )
    return StageProgram(program.signature, map_statements(_contract_block(body, users), _forward_stores))


def _merge_block(block: Block, parallelism: int) -> Block:
    merged: list[Statement] = []
    for statement in block:
        if not (isinstance(statement, Stage | For) and _merge_backwards(merged, statement, parallelism)):
            merged.append(statement)
    return tuple(
        map_blocks(
            item, functools.partial(_merge_block, parallelism=1 if isinstance(item, Stage) else parallelism)
        )
        for item in merged
    )


def _is_ordered(first: Statement, second: Statement) -> bool:
    """Whether `second` has to stay after `first`. What follows a check may rely on it."""
    effects = contains([first], Callback) or contains([second], Callback)
    checks = contains([first], Check) and not isinstance(second, Allocate)
    return effects or checks or dependence.conflict(first, second)


def _merge_backwards(block: list[Statement], stage: Stage | For, parallelism: int) -> bool:
    for position in reversed(range(max(len(block) - _WINDOW, 0), len(block))):
        partner = block[position]
        if isinstance(partner, Stage) and isinstance(stage, Stage):
            combined: Statement | None = _merge(partner, stage, parallelism)
        else:
            combined = _merge_into_loop(partner, stage)
        if combined is None:
            continue
        # Of the statements in between, those that `stage` depends on go before the pair and the rest after.
        before: list[Statement] = []
        after: list[Statement] = []
        for other in reversed(block[position + 1 :]):
            needed = any(_is_ordered(other, later) for later in (stage, *before))
            (before if needed else after).insert(0, other)
        if not any(_is_ordered(partner, other) for other in before):
            block[position:] = [*before, combined, *after]
            return True
    return False


def _merge(first: Stage, second: Stage, parallelism: int) -> Stage | None:
    shared = {place for place in (first.reads | first.writes) & second.reads if isinstance(place, Buffer)}
    pairs = zip(first.extents, second.extents, strict=False)
    depth = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
    if not shared or not depth or len([*all_statements([first, second])]) > _MAX_STATEMENTS:
        return None
    if scalar.cost(all_expressions([first, second])) > _MAX_COST:
        return None
    if first.reduction and not second.reads.isdisjoint(first.reduction.results):
        return None
    if reduces_columns(first) or reduces_columns(second):
        # Such a reduction is reordered to run along rows, so it can only take on siblings and an epilogue.
        is_sibling = _inner_extents(first) == _inner_extents(second) and first.writes.isdisjoint(second.reads)
        if not reduces_columns(first) or not (is_sibling or second.is_innermost):
            return None
    for count in range(depth, 0, -1):
        complete = count == len(first.axes) == len(second.axes)
        if not complete:
            rows = index.typical(index.product(first.extents[:count]))
            too_few = rows < parallelism and index.typical(work(first) + work(second)) > _SMALL_WORK
            if too_few or first.reduction or second.reduction:
                return None
        if _is_tiled(second) or (
            _is_tiled(first) and not (complete and second.is_innermost and not second.reduction)
        ):
            return None
        aligned = second.reindexed(
            first.axes[:count] + second.axes[count:], first.positions[:count] + second.positions[count:]
        )
        if _may_interleave(first.positions[:count], first, aligned):
            return _join(first, aligned, count, complete)
    return None


def _may_interleave(positions: Sequence[Var], first: Statement, second: Statement) -> bool:
    """Whether `second` can have its turn at each of the `positions` as soon as `first` has had its own."""
    varying, later = first.writes | second.writes, {*dependence.accesses([second])}
    if not dependence.independent(
        positions, itertools.product({*dependence.accesses([first])}, later), varying
    ):
        return False
    checks = [item for item in all_statements([first]) if isinstance(item, Check)]
    if not checks or all(dependence.is_inside(Load(item.buffer, item.indices)) for item in later):
        return True
    # A check only vouches for its own point, so an address must not come from what another point tests.
    tested = walk((check.condition for check in checks), lambda node: not isinstance(node, Load))
    assigned = (item for item in all_statements([second]) if isinstance(item, Assign))
    sources = loads_in([*(at for item in later for at in item.indices), *all_expressions(assigned)])
    pairs = (
        (replace(checked, writes=True), dependence.Access(load.buffer, load.indices, False))
        for checked in dependence.accesses(checks)
        for load in sources
        if load.indices != checked.indices
    )
    return {*tested}.isdisjoint(positions) and dependence.independent(positions, pairs, varying)


def _is_tiled(stage: Stage) -> bool:
    """A matrix product, a filter of each channel by itself, or a vector times weights that can be packed."""
    if not (product := as_product(stage)) or not product.columns:
        return False
    weights = product.right.buffers
    is_constant = not product.batch and weights and all(buffer.data is not None for buffer in weights)
    return bool(product.rows or stage.axes[-1] in product.batch or is_constant)


def _merge_into_loop(first: Statement, second: Statement) -> For | None:
    """A scan takes on the pointwise stage after it, and any simple loop the checks before it."""
    if isinstance(first, For) and isinstance(second, Stage) and first.order is Order.SCAN:
        loop, stage = first, second
    elif isinstance(first, Stage) and isinstance(second, For) and first.kinds == {Stage, Check}:
        loop, stage = second, first
    else:
        return None
    if stage.extents != (loop.axis.extent,) or stage.reduction or not stage.is_innermost:
        return None
    shared = {place for place in (loop.reads | loop.writes) & stage.reads if isinstance(place, Buffer)}
    sees_state = any(isinstance(place, Var) for place in stage.reads & loop.writes - {*stage.positions})
    if not shared or sees_state or contains(loop.body, Stage, For, While, If, Callback, Allocate):
        return None
    aligned = stage.reindexed([loop.axis], [loop.axis.var])
    earlier, later = (loop, aligned) if loop is first else (aligned, loop)
    if not _may_interleave([loop.axis.var], earlier, later):
        return None
    return replace(loop, body=earlier.body + later.body)


def _inner_extents(stage: Stage) -> set[tuple[Index, ...]]:
    return {item.extents for item in stage.body if isinstance(item, Stage)}


def _join(first: Stage, second: Stage, count: int, complete: bool) -> Stage:
    reductions = [item.reduction for item in (first, second) if item.reduction]
    reduction = reductions[0] if reductions else None
    if len(reductions) == 2:
        one, other = reductions
        reduction = Reduction(
            one.combiner.beside(other.combiner), one.values + other.values, one.results + other.results
        )
    body = [s for item in (first, second) for s in make_stage(item.axes[count:], item.body, label=item.label)]
    if complete and first.reduction:
        # The first reduction's values are evaluated last, so they must not see the second body's stores.
        names = tuple(Var("term", value.dtype) for value in first.reduction.values)
        if any(not value.buffers.isdisjoint(second.writes) for value in first.reduction.values):
            assert reduction is not None
            body.insert(len(first.body), Assign(names, first.reduction.values))
            reduction = replace(reduction, values=names + reduction.values[len(names) :])
    return Stage(first.axes[:count], tuple(body), reduction, Label.joined(second.label, first.label))


def _own_buffers(statement: Statement) -> Iterable[Buffer]:
    places = {
        *statement.targets,
        *statement.sources,
        *(b for expr in statement.expressions for b in expr.buffers),
    }
    return [] if isinstance(statement, Allocate) else [place for place in places if isinstance(place, Buffer)]


def _contract_block(block: Block, users: collections.Counter[Buffer]) -> Block:
    """Moves each temporary that only one stage uses, a slice per point, into that stage."""
    local = {
        item.buffer for item in block if isinstance(item, Allocate) and item.buffer.space is Space.TEMPORARY
    }
    result: list[Statement] = []
    moved: set[Buffer] = set()
    for statement in block:
        if isinstance(statement, Stage) or (isinstance(statement, For) and statement.order is Order.SCAN):
            inside = collections.Counter(
                b for item in all_statements([statement]) for b in _own_buffers(item)
            )
            for buffer in (b for b, count in inside.items() if b in local and count == users[b]):
                if smaller := _privatize(statement, buffer, users):
                    statement = smaller
                    moved.add(buffer)
        result.append(map_blocks(statement, lambda inner: _contract_block(inner, users)))
    return tuple(item for item in result if not (isinstance(item, Allocate) and item.buffer in moved))


def _privatize(stage: Stage | For, buffer: Buffer, users: collections.Counter[Buffer]) -> Stage | For | None:
    positions = stage.positions if isinstance(stage, Stage) else (stage.axis.var,)
    used = {access.indices for access in dependence.accesses([stage]) if access.buffer is buffer}
    columns = [set(column) for column in zip(*used, strict=True)]
    if not all({var} in columns for var in positions):
        return None
    kept = [
        axis
        for axis, column in enumerate(columns)
        if buffer.shape[axis] != 1 and not any(column == {var} for var in positions)
    ]
    order = memory_order([buffer.strides[axis] for axis in kept])
    row = Buffer.dense(buffer.name, buffer.dtype, [buffer.shape[axis] for axis in kept], order=order)
    users[row] = users[buffer]
    var = Var(buffer.name, buffer.dtype)

    def place(indices: tuple[Expr, ...]) -> Load | Var:
        return Load(row, [indices[axis] for axis in kept]) if kept else var

    (moved,) = relocate((stage,), {buffer: place})
    assert isinstance(moved, Stage | For)
    if not kept and not _assigned_first(moved, var):
        return None
    return replace(moved, body=(Allocate(row), *moved.body) if kept else moved.body)


def _assigned_first(stage: Stage | For, var: Var) -> bool:
    """Whether `var` is set by the stage's own statements before any use, and never by an inner stage."""
    first = next((item for item in stage.body if var in item.reads | item.writes), None)
    inner = (item for item in all_statements(stage.body) if isinstance(item, Stage))
    return (
        isinstance(first, Assign) and var not in first.reads and not any(var in item.writes for item in inner)
    )


def _forward_stores(stage: Statement) -> Block:
    """Within one point of a stage, what was just stored is read from a variable instead of from memory."""
    if not isinstance(stage, Stage) or not stage.is_innermost or contains(stage.body, If):
        return (stage,)
    stored: dict[Expr, Var] = {}
    body: list[Statement] = []

    def forward(expr: Index) -> Expr:
        return scalar.Rewriter(lambda node: stored.get(node, node), lambda node: bool(node.buffers))(expr)

    for position, original in enumerate(stage.body):
        statement = original.map(forward, tuple)
        stored = {
            load: var
            for load, var in stored.items()
            if statement.writes.isdisjoint(load.buffers | load.variables)
        }
        if isinstance(statement, Store) and statement.guard is TRUE:
            element = Load(statement.buffer, statement.indices)
            later = loads_in([*all_expressions(stage.body[position + 1 :]), *stage.reduced_values])
            if element in later and not any(item.buffers for item in statement.indices):
                stored[element] = Var(statement.buffer.name, element.dtype)
                body.append(Assign.one(stored[element], statement.value))
                statement = replace(statement, value=stored[element])
        body.append(statement)
    result = replace(stage, body=()).map(forward, tuple)
    return (replace(result, body=tuple(body)),)
