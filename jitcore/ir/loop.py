"""The loop IR: the whole program as host statements that launch kernels. It is all that a backend sees.

Every buffer has rank one and a machine type. On a CPU a kernel runs once per task, on some worker thread.
On a GPU a task is a work-group and a worker is one of its work-items.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from numpy.typing import NDArray

from jitcore.errors import Failure
from jitcore.ir.buffer import Buffer, Space
from jitcore.ir.expr import Expr, Index, Var, walk
from jitcore.ir.graph import Node
from jitcore.ir.statement import (
    Allocate,
    Block,
    BlockMap,
    Callback,
    Check,
    ExprMap,
    Place,
    Signature,
    Statement,
    all_expressions,
    all_statements,
    reads_of,
    writes_of,
)


@dataclass(frozen=True, eq=False)
class Barrier(Statement):
    """Waits for the whole work-group, and makes its writes to these memory spaces visible within it."""

    spaces: frozenset[Space]


@dataclass(frozen=True, eq=False)
class Move(Statement):
    """Copies `count` adjacent elements between a private buffer and another, as one vector."""

    target: Buffer
    target_offset: Expr
    source: Buffer
    source_offset: Expr
    count: Expr
    aligned: bool  # whether both offsets are multiples of `count`

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return self.target_offset, self.source_offset, self.count

    @property
    def sources(self) -> tuple[Buffer, ...]:
        return (self.source,)

    @property
    def targets(self) -> tuple[Place, ...]:
        return (self.target,)

    def map(self, expression: ExprMap, block: BlockMap) -> Self:
        target_offset, source_offset = expression(self.target_offset), expression(self.source_offset)
        return replace(self, target_offset=target_offset, source_offset=source_offset)


@dataclass(frozen=True, eq=False)
class Attempt(Statement):
    """A block that work-items run apart. One whose check fails skips the rest; then the whole group stops."""

    body: Block

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)

    def map(self, expression: ExprMap, block: BlockMap) -> Self:
        return replace(self, body=block(self.body))


@dataclass(frozen=True, eq=False)
class Kernel:
    """`parameters` are variables whose values are fixed when the kernel is built."""

    name: str
    family: str
    task: Var
    worker: Var
    body: Block
    group_size: int = 1
    parameters: dict[Var, Expr] = field(default_factory=dict)
    only_copies: bool = False
    narrow: bool = False  # whether every index fits in 32 bits
    operations: frozenset[Node] = frozenset()  # the traced operations that it computes, or helps to

    @functools.cached_property
    def buffers(self) -> tuple[Buffer, ...]:
        """The buffers that the kernel is passed."""
        own = {item.buffer for item in all_statements(self.body) if isinstance(item, Allocate)}
        return tuple(buffer for buffer in buffers_in(self.body) if buffer not in own)

    @functools.cached_property
    def scalars(self) -> tuple[Var, ...]:
        """The variables that the kernel is passed. It never assigns them."""
        free = reads_of(self.body) - writes_of(self.body) - {self.task, self.worker, *self.parameters}
        return tuple(sorted((var for var in free if isinstance(var, Var)), key=lambda var: var.serial))

    @property
    def may_fail(self) -> bool:
        return any(Check in statement.kinds for statement in self.body)


@dataclass(frozen=True, eq=False)
class Launch(Statement):
    """Runs `kernel` for each of `tasks`, with `scalars` for its own. Later statements see its writes."""

    kernel: Kernel
    tasks: Expr
    scalars: tuple[Expr, ...]

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.tasks, *self.scalars)

    @property
    def sources(self) -> tuple[Buffer, ...]:
        return self.kernel.buffers

    @property
    def targets(self) -> tuple[Place, ...]:
        written = writes_of(self.kernel.body)
        return tuple(buffer for buffer in self.kernel.buffers if buffer in written)

    def map(self, expression: ExprMap, block: BlockMap) -> Self:
        return replace(self, tasks=expression(self.tasks), scalars=tuple(map(expression, self.scalars)))


@dataclass(frozen=True)
class Slot:
    """Memory that is set aside on entry and shared by buffers whose lives do not overlap."""

    size: Index  # in bytes, over the variables of the signature
    buffers: tuple[Buffer, ...]


@dataclass(frozen=True)
class Resources:
    """The Python objects that a program refers to by position. They are not part of its code."""

    constants: tuple[NDArray[Any], ...]
    failures: tuple[Failure, ...]
    functions: tuple[Callable[..., Sequence[Any]], ...]


@dataclass(frozen=True, eq=False)
class LoopProgram:
    """Buffers are arguments, constants or in `workspace`; any other comes to life at an `Allocate`."""

    signature: Signature
    body: Block
    workspace: tuple[Slot, ...]

    @functools.cached_property
    def kernels(self) -> tuple[Kernel, ...]:
        launches = (item for item in all_statements(self.body) if isinstance(item, Launch))
        return tuple(dict.fromkeys(launch.kernel for launch in launches))

    @functools.cached_property
    def constants(self) -> tuple[Buffer, ...]:
        return tuple(buffer for buffer in buffers_in(self.body) if buffer.space is Space.CONSTANT)

    @functools.cached_property
    def failures(self) -> tuple[Failure, ...]:
        """Compiled code reports a failure as its position here plus one."""
        blocks = (self.body, *(kernel.body for kernel in self.kernels))
        checks = (item for block in blocks for item in all_statements(block) if isinstance(item, Check))
        return tuple(dict.fromkeys(check.failure for check in checks))

    @functools.cached_property
    def callbacks(self) -> tuple[Callback, ...]:
        return tuple(item for item in all_statements(self.body) if isinstance(item, Callback))

    @property
    def resources(self) -> Resources:
        constants = tuple(buffer.data for buffer in self.constants if buffer.data is not None)
        return Resources(constants, self.failures, tuple(callback.function for callback in self.callbacks))


# A failure is reported as its number followed by this many integers for its message.
FAILURE_DETAILS = 3


def buffers_in(block: Iterable[Statement]) -> tuple[Buffer, ...]:
    """Every buffer that `block` mentions, in order of first appearance."""
    found: list[object] = []
    for statement in all_statements(block):
        nodes = walk(statement.expressions, lambda node: bool(node.buffers))
        found += [*(getattr(node, "buffer", None) for node in nodes), *statement.sources, *statement.targets]
    return tuple(dict.fromkeys(item for item in found if isinstance(item, Buffer)))


def nodes_in(block: Iterable[Statement]) -> list[Expr]:
    return walk(all_expressions(block))
