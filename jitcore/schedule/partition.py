"""Divides a program between a host that cannot touch arrays cheaply and the kernels that it launches.

Large stages become kernels of their own. Each run of small statements, loops included, becomes one
kernel for a single task: a `Stage` with no axes. A variable that such a kernel sets lives in a cell of
memory, which the host reads back only if its own control flow or sizes need it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from jitcore.ir.buffer import Buffer, Space
from jitcore.ir.expr import Index, Load, Var, variables_of
from jitcore.ir.stage import Stage, StageProgram
from jitcore.ir.statement import (
    Allocate,
    Assign,
    Block,
    Callback,
    For,
    Place,
    Statement,
    Store,
    While,
    all_statements,
    contains,
    map_blocks,
    writes_of,
)
from jitcore.lower.buffers import close_bound
from jitcore.lower.dependence import conflict


@dataclass(frozen=True)
class Partition:
    body: Block
    cells: dict[Var, Buffer]


def partition(program: StageProgram, is_small: Callable[[Statement], bool]) -> Partition:
    produced: set[Place] = set()

    def fits(statement: Statement) -> bool:
        allocations = [item for item in all_statements([statement]) if isinstance(item, Allocate)]
        planned = all(
            not item.resize and close_bound(item.buffer, program.signature.variables) is not None
            for item in allocations
        )
        return planned and not contains([statement], Callback) and is_small(statement)

    def needs_kernel(statement: Statement) -> bool:
        places = statement.reads | statement.writes
        touches = any(isinstance(place, Buffer) for place in places) or not produced.isdisjoint(places)
        return touches or contains([statement], Stage, For, While)

    def waits(statement: Statement, earlier: Statement) -> bool:
        """The flat size of an empty result says nothing of its other extents, which allocating it needs."""
        views = (view for view in program.signature.results if view.buffer in statement.targets)
        extents = variables_of(extent for view in views for extent in view.shape)
        return conflict(earlier, statement) or not extents.isdisjoint(earlier.writes)

    def group(block: Block) -> Block:
        result: list[Statement] = []
        run: list[Statement] = []

        def close() -> None:
            if run:
                labels = (item.label for item in all_statements(run) if isinstance(item, Stage))
                result.append(Stage((), tuple(run), label=next(labels, "")))
                produced.update(place for place in writes_of(run) if isinstance(place, Var))
                run.clear()

        for statement in block:
            movable = isinstance(statement, Allocate) or (
                isinstance(statement, Assign) and not needs_kernel(statement)
            )
            if movable and not any(waits(statement, earlier) for earlier in run):
                result.append(statement)
            elif isinstance(statement, Allocate):
                close()
                result.append(statement)
            elif fits(statement) and (run or needs_kernel(statement)):
                run.append(statement)
            elif isinstance(statement, Stage) and statement.reduction:
                # Its results need cells too. It runs alone, once the host knows the sizes of its temporaries.
                close()
                run.append(statement)
                close()
            else:
                close()
                result.append(statement if isinstance(statement, Stage) else map_blocks(statement, group))
        close()
        return tuple(result)

    count = -1
    while count != len(produced):
        count = len(produced)
        body = group(program.body)
    return _add_cells(body, program, produced)


def _host_statements(block: Block) -> list[Statement]:
    inner = (
        item for s in block if not isinstance(s, Stage) for b in s.blocks for item in _host_statements(b)
    )
    return [*block, *inner]


def _add_cells(body: Block, program: StageProgram, produced: set[Place]) -> Partition:
    on_host = set(variables_of(size for view in program.signature.results for size in view.shape))
    seen: set[Place] = set()
    shared: set[Place] = set()
    for statement in _host_statements(body):
        on_host.update(variables_of(statement.expressions))
        if isinstance(statement, Stage):
            if statement.axes:
                # Launch sizes and scratch memory are worked out from the extents inside as well.
                nested = (
                    item for item in all_statements([statement]) if isinstance(item, Stage | For | Allocate)
                )
                on_host.update(variables_of(expr for item in nested for expr in _sizes(item)))
            else:
                buffers = (item.buffer for item in all_statements([statement]) if isinstance(item, Allocate))
                loose = (item for item in buffers if close_bound(item, program.signature.variables) is None)
                on_host.update(variables_of(size for item in loose for size in item.shape) - statement.writes)
            places = (
                statement.reads - statement.writes if statement.axes else statement.reads | statement.writes
            )
            shared |= places & seen
            seen |= places
    wanted = sorted(
        (var for var in produced & (shared | on_host) if isinstance(var, Var)), key=lambda var: var.serial
    )
    cells = {var: Buffer.dense(f"{var.name}_cell", var.dtype, [1], Space.TEMPORARY) for var in wanted}

    def publish(block: Block) -> Block:
        result: list[Statement] = []
        for statement in block:
            if not isinstance(statement, Stage):
                result.append(map_blocks(statement, publish))
                continue
            changed = [] if statement.axes else [var for var in cells if var in statement.writes]
            # Part of the body, so that a team's barriers keep its loads ahead of its stores.
            loads = tuple(Assign.one(var, Load(cells[var], [0])) for var in changed)
            stores = tuple(Store.at(cells[var], [0], var) for var in changed)
            result.append(replace(statement, body=loads + statement.body + stores) if changed else statement)
            result += [Assign.one(var, Load(cells[var], [0])) for var in changed if var in on_host]
        return tuple(result)

    return Partition((*map(Allocate, cells.values()), *publish(body)), cells)


def _sizes(statement: Statement) -> Sequence[Index]:
    return statement.extents if isinstance(statement, Stage) else statement.expressions
