"""Finds the freedom in the user's loops, from the inside out, so that schedules may spread them.

A loop whose iterations are independent becomes a stage, with a reduction for the state that folds. A loop
around a pointwise stage moves inside it, where its state stays in variables. Others are marked with what
little order they need.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import replace

from jitcore.ir import index, scalar
from jitcore.ir.expr import FALSE, TRUE, Index, Var, is_apply, variables_of, walk
from jitcore.ir.stage import Reduction, Stage, StageProgram, as_contraction
from jitcore.ir.statement import (
    Allocate,
    Assign,
    Block,
    Callback,
    For,
    If,
    Order,
    Place,
    Statement,
    all_statements,
    contains,
    map_blocks,
    map_expressions,
    reads_of,
    writes_of,
)
from jitcore.lower import dependence
from jitcore.lower.buffers import close_bound, with_steady_shapes
from jitcore.lower.folds import as_folds
from jitcore.lower.forward import forward_block, forward_values, outcome, without_branch
from jitcore.lower.recurrences import accumulation_in, as_extreme, as_scan
from jitcore.lower.registers import carry_stores, hoist_loads, promote_elements, shorten_chains

# NumPy itself sums fewer terms than this one after another.
_FEW_TERMS = 8


def parallelize_loops(program: StageProgram, parallelism: int) -> StageProgram:
    visitor = _Visitor(program.signature.variables, parallelism)
    return StageProgram(program.signature, forward_block(visitor.block(program.body), visitor.defined)[0])


class _Visitor:
    def __init__(self, known: frozenset[Var], parallelism: int) -> None:
        self.known, self.parallelism = known, parallelism
        self.defined: set[Place] = set(known)

    def block(self, block: Block) -> Block:
        result: list[Statement] = []
        added: set[Place] = set()
        for statement in block:
            statement = map_blocks(statement, self.block)
            if isinstance(statement, If):
                replacement = without_branch(statement, self.defined)
            else:
                statement = forward_values(statement, self.defined) if statement.blocks else statement
                replacement = self._loop(statement) if isinstance(statement, For) else (statement,)
            new = {place for item in replacement for place in item.targets if isinstance(place, Var)}
            added |= new - self.defined
            self.defined |= new
            result += replacement
        self.defined -= added
        return tuple(result)

    def _loop(self, loop: For) -> Block:
        if loop.order is not Order.STRICT:
            return (loop,)
        before, loop, after = promote_elements(loop)
        carried = frozenset(writes_of(loop.body) & self.defined | writes_of(before))
        if before:
            known = self.defined | carried | {place for item in loop.body for place in item.targets}
            body = (forward_values(item, known) if isinstance(item, If) else item for item in loop.body)
            loop = replace(loop, body=forward_block(tuple(body), carried)[0])
        return (*before, *self._freed(loop, carried), *after)

    def _freed(self, loop: For, carried: frozenset[Place]) -> Block:
        if not carried and self._is_parallel(loop):
            return (self._as_stage(loop.axis, with_steady_shapes(loop, self.known).body, None),)
        if not carried and accumulation_in(loop) and not _updates_slices(loop):
            return (replace(loop, order=Order.ACCUMULATION),)
        if not carried:
            return self._sunk(loop) or _in_registers(loop, carried)
        if index.interval(loop.axis.extent)[1] >= _FEW_TERMS:
            if (reduced := self._as_reduction(loop, carried)) is not None:
                return reduced
            marked = replace(loop, order=Order.SCAN)
            if (scan := as_scan(marked)) and carried == {*scan.running} and self._is_parallel(loop):
                others = (*scan.before, *scan.after)
                if carried.isdisjoint(reads_of(scan.before) | writes_of(others)):
                    return (with_steady_shapes(marked, self.known),)
        return _in_registers(loop, carried)

    def _is_parallel(self, loop: For) -> bool:
        """As far as memory goes, and if that leaves the work no worse spread than it is."""
        if contains(loop.body, Callback):
            return False
        allocations = [item for item in all_statements(loop.body) if isinstance(item, Allocate)]
        if any(item.resize or close_bound(item.buffer, self.known) is None for item in allocations):
            return False
        # Better left to the stages inside, when they have the schedule or the parallelism that this lacks.
        iterations = index.typical(loop.axis.extent)
        for stage in _stages(loop.body):
            points = index.typical(stage.points)
            if (as_contraction(stage) and points > 256) or iterations < min(self.parallelism, points):
                return False
        return _are_independent([loop.axis.var], loop)

    def _as_stage(self, axis: index.Axis, body: Block, reduction: Reduction | None) -> Stage:
        labels = (item.label for item in _stages(body))
        stage = forward_values(Stage((axis,), body, reduction, next(labels, "")), self.defined)
        assert isinstance(stage, Stage)
        inner = stage.body[0] if len(stage.body) == 1 else None
        if not isinstance(inner, Stage) or axis.var in variables_of(inner.extents):
            return stage
        if stage.reduction and inner.reduction:
            is_one = stage.reduction.values == inner.reduction.results
            is_one &= stage.reduction.combiner is inner.reduction.combiner
            joined = replace(inner.reduction, results=stage.reduction.results)
            return replace(inner, axes=(axis, *inner.axes), reduction=joined) if is_one else stage
        return stage if stage.reduction or inner.reduction else replace(inner, axes=(axis, *inner.axes))

    def _as_reduction(self, loop: For, carried: frozenset[Place]) -> Block | None:
        folded = as_folds(with_steady_shapes(loop, self.known), carried)
        if folded is None or not self._is_parallel(loop):
            return None
        body, reduction, finish = folded
        return self._as_stage(loop.axis, body, reduction), finish

    def _sunk(self, loop: For) -> Block | None:
        """`loop` inside the pointwise stage that it repeats, unless that would walk down columns."""
        *setup, stage = loop.body or (loop,)
        if not isinstance(stage, Stage) or stage.reduction or not stage.is_innermost:
            return None
        if not all(isinstance(item, Assign) for item in setup):
            return None
        if not reads_of(setup).isdisjoint(stage.writes) or not variables_of(stage.extents).isdisjoint(
            loop.writes
        ):
            return None
        if scalar.cost(expr for item in setup for expr in item.expressions) > _FEW_TERMS:
            return None
        moving = {loop.axis.var, *writes_of(setup)}
        for access in dependence.accesses([stage]):
            offset = index.dot(access.indices, access.buffer.strides)
            if not moving.isdisjoint(variables_of([offset])) and (
                access.writes or _walks_down_columns(offset, loop.axis.var, stage.positions)
            ):
                return None
        if not _are_independent(stage.positions, loop):
            return None
        inside = self._loop(replace(loop, body=(*setup, *stage.body)))
        return (forward_values(replace(stage, body=inside), self.defined),)


def _in_registers(loop: For, carried: frozenset[Place]) -> Block:
    """For a loop that has to run in order, where the wait from one iteration to the next is what counts."""
    earlier, loop = carry_stores(loop)
    carried |= writes_of(earlier)
    if not carried:
        return (loop,)
    loads, loop = hoist_loads(loop)
    if earlier:
        body = map_expressions(loop.body, scalar.Rewriter(as_extreme))
        loop = shorten_chains(replace(loop, body=forward_block(body, carried)[0]), carried)
    return (*earlier, *loads, _settling(loop, carried))


def _stages(block: Iterable[Statement]) -> list[Stage]:
    return [item for item in all_statements(block) if isinstance(item, Stage)]


def _updates_slices(loop: For) -> bool:
    """Whether each step is a large regular stage, like `out += ...`, which is faster than any tally."""
    written = (access for access in dependence.accesses(loop.body) if access.writes)
    is_regular = not any(at.buffers for access in written for at in access.indices)
    least = max(index.typical(loop.axis.extent), _FEW_TERMS)
    return is_regular and any(index.typical(stage.points) > least for stage in _stages(loop.body))


def _are_independent(positions: Iterable[Var], loop: For) -> bool:
    private = {item.buffer for item in all_statements(loop.body) if isinstance(item, Allocate)}
    shared = {access for access in dependence.accesses(loop.body) if access.buffer not in private}
    pairs = itertools.product([access for access in shared if access.writes], shared)
    return dependence.independent(list(positions), pairs, loop.writes)


def _walks_down_columns(offset: Index, step: Var, positions: tuple[Var, ...]) -> bool:
    """Whether each step reads a new slice of an array, far from the last."""
    slopes = [index.linear_in(offset, var) for var in (step, *positions)]
    strides = [abs(index.typical(slope[0])) for slope in slopes if slope]
    return len(strides) < len(slopes) or (all(strides[1:]) and strides[0] > max(strides[1:]))


def _settling(loop: For, carried: frozenset[Place]) -> For:
    """Puts the body under the condition without which it changes nothing, as in an escape-time iteration."""
    values = outcome(loop.body) if len(loop.body) < 4 * _FEW_TERMS else None
    if values is None or index.interval(loop.axis.extent)[1] <= _FEW_TERMS:
        return loop
    state = {var: value for var, value in values.items() if var in carried}
    selections = (node for node in walk(state.values()) if is_apply(node, "select"))
    for condition in dict.fromkeys(node.operands[0] for node in selections):
        if loop.axis.var in condition.variables or carried.isdisjoint(condition.variables):
            continue
        idle, busy = (scalar.replacement({condition: truth}) for truth in (FALSE, TRUE))
        if all(idle(value) is idle(var) for var, value in state.items()):
            branch = If(condition, (Assign(tuple(state), tuple(map(busy, state.values()))),))
            return replace(loop, body=(branch,), order=Order.SETTLING)
    return loop
