"""Statements that the stage IR and the loop IR have in common, and ways to traverse any statement."""

from __future__ import annotations

import abc
import enum
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from jitcore.errors import Failure
from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer, Space
from jitcore.ir.dtypes import DType
from jitcore.ir.expr import TRUE, Expr, Index, Load, Var, as_expr, variables_of
from jitcore.ir.index import Axis

Block = tuple["Statement", ...]
ExprMap = Callable[[Index], Expr]
BlockMap = Callable[[Block], Block]
Place = Buffer | Var


@dataclass(frozen=True, eq=False)
class Statement:
    @property
    def expressions(self) -> tuple[Expr, ...]:
        """What this statement evaluates itself, not counting its blocks."""
        return ()

    @property
    def blocks(self) -> tuple[Block, ...]:
        return ()

    @property
    def targets(self) -> tuple[Place, ...]:
        """What this statement changes itself, not counting its blocks."""
        return ()

    @property
    def sources(self) -> tuple[Buffer, ...]:
        """Buffers that it reads other than through its expressions."""
        return ()

    def map(self, expression: ExprMap, block: BlockMap) -> Self:
        """A copy with its own expressions and blocks replaced."""
        return self

    @functools.cached_property
    def writes(self) -> frozenset[Place]:
        return frozenset(self.targets).union(*(inner.writes for block in self.blocks for inner in block))

    @functools.cached_property
    def reads(self) -> frozenset[Place]:
        """Every variable and buffer read here or inside, with the sizes that lay the buffers out."""
        own: set[Place] = set(self.sources)
        for expr in self.expressions:
            own.update(expr.variables, expr.buffers)
        for place in (*own, *self.targets):
            if isinstance(place, Buffer):
                own.update(variables_of(place.strides))
        return frozenset(own).union(*(inner.reads for block in self.blocks for inner in block))

    @functools.cached_property
    def kinds(self) -> frozenset[type[Statement]]:
        """The classes of this statement and of all inside it."""
        return frozenset([type(self)]).union(*(inner.kinds for block in self.blocks for inner in block))


@dataclass(frozen=True, eq=False)
class Assign(Statement):
    """Evaluates every value, then sets every variable."""

    variables: tuple[Var, ...]
    values: tuple[Expr, ...]

    @staticmethod
    def one(variable: Var, value: Index) -> Assign:
        return Assign((variable,), (as_expr(value),))

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return self.values

    @property
    def targets(self) -> tuple[Place, ...]:
        return self.variables

    def map(self, expression: ExprMap, block: BlockMap) -> Self:
        return replace(self, values=tuple(map(expression, self.values)))


@dataclass(frozen=True, eq=False)
class Store(Statement):
    """Writes one element, or one per lane, where `guard` holds."""

    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr
    guard: Expr = TRUE

    @staticmethod
    def at(buffer: Buffer, indices: Iterable[Index], value: Expr, guard: Expr = TRUE) -> Store:
        return Store(buffer, tuple(map(as_expr, indices)), value, guard)

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (*self.indices, self.value, self.guard)

    @property
    def targets(self) -> tuple[Place, ...]:
        return (self.buffer,)

    def map(self, expression: ExprMap, block: BlockMap) -> Self:
        indices = tuple(map(expression, self.indices))
        return replace(self, indices=indices, value=expression(self.value), guard=expression(self.guard))


class Order(enum.Enum):
    """What is known about how the iterations of a loop depend on each other. Running them in turn is always
    right; `lower.recurrences` takes apart the loops that may run otherwise."""

    STRICT = "strict"
    SCAN = "scan"  # only through running values under associative operations
    ACCUMULATION = "accumulation"  # only through commutative updates of memory
    SETTLING = "settling"  # the body ends in a branch, and once that is not taken, nothing happens any more


@dataclass(frozen=True, eq=False)
class For(Statement):
    """Runs `body` for each position in order. `unroll` asks for that where the extent is a constant."""

    axis: Axis
    body: Block
    unroll: bool = False
    order: Order = Order.STRICT

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (as_expr(self.axis.extent),)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)

    @property
    def targets(self) -> tuple[Place, ...]:
        return (self.axis.var,)

    def map(self, expression: ExprMap, block: BlockMap) -> Self:
        return replace(self, axis=map_axis(self.axis, expression), body=block(self.body))


@dataclass(frozen=True, eq=False)
class While(Statement):
    condition: Expr
    body: Block

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.condition,)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)

    def map(self, expression: ExprMap, block: BlockMap) -> Self:
        return replace(self, condition=expression(self.condition), body=block(self.body))


@dataclass(frozen=True, eq=False)
class If(Statement):
    condition: Expr
    then: Block
    otherwise: Block = ()
    is_rare: bool = False  # whether `then` is the exception, which may be kept out of the way

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.condition,)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.then, self.otherwise

    def map(self, expression: ExprMap, block: BlockMap) -> Self:
        condition = expression(self.condition)
        return replace(self, condition=condition, then=block(self.then), otherwise=block(self.otherwise))


@dataclass(frozen=True, eq=False)
class Check(Statement):
    """Unless `condition` holds, nothing after this runs and the call raises `failure`."""

    condition: Expr
    failure: Failure
    details: tuple[Expr, ...]

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.condition, *self.details)

    def map(self, expression: ExprMap, block: BlockMap) -> Self:
        details = tuple(map(expression, self.details))
        return replace(self, condition=expression(self.condition), details=details)


@dataclass(frozen=True, eq=False)
class Allocate(Statement):
    """Starts a buffer's life, with undefined contents, until the end of the block or its next `Allocate`.

    `resize` restarts a buffer that was first allocated in an enclosing block, and keeps that scope.
    """

    buffer: Buffer
    resize: bool = False

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return tuple(map(as_expr, self.buffer.shape))

    @property
    def targets(self) -> tuple[Place, ...]:
        return (self.buffer,)


@dataclass(frozen=True)
class ArrayView:
    """How Python sees a buffer: as an array of this type and layout, with strides in its own elements."""

    buffer: Buffer
    dtype: DType
    shape: tuple[Index, ...]
    strides: tuple[Index, ...]

    @staticmethod
    def of(buffer: Buffer) -> ArrayView:
        return ArrayView(buffer, buffer.dtype, buffer.shape, buffer.strides)

    @property
    def origin(self) -> Index:
        """How far the first element lies from the lowest address, which is where the buffer starts."""
        backward = [index.maximum(-stride, 0) for stride in self.strides]
        return index.dot(backward, [index.maximum(extent - 1, 0) for extent in self.shape])

    @property
    def span(self) -> Index:
        """How many elements lie between the lowest and the highest address, inclusive."""
        if self.buffer.space is not Space.ARGUMENT or 0 in self.shape:
            return index.product(self.shape)
        return (
            index.dot(
                [index.maximum(step, -step) for step in self.strides], [extent - 1 for extent in self.shape]
            )
            + 1
        )


class Routine(abc.ABC):
    """The function of a callback, when it can also work in place and share out its work."""

    @abc.abstractmethod
    def __call__(self, *arguments: Any) -> Sequence[Any]: ...

    @abc.abstractmethod
    def fill(self, results: Sequence[Any], arguments: Sequence[Any], threads: int) -> None:
        """Leaves in `results` what a call would return."""


@dataclass(frozen=True, eq=False)
class Callback(Statement):
    """Calls Python with views of `arguments`, and copies what it returns into `results`."""

    function: Callable[..., Sequence[Any]]
    description: str
    arguments: tuple[ArrayView, ...]
    results: tuple[ArrayView, ...]

    @property
    def expressions(self) -> tuple[Expr, ...]:
        views = self.arguments + self.results
        return tuple(as_expr(size) for view in views for size in view.shape + view.strides)

    @property
    def sources(self) -> tuple[Buffer, ...]:
        return tuple(view.buffer for view in self.arguments)

    @property
    def targets(self) -> tuple[Place, ...]:
        return tuple(view.buffer for view in self.results)


@dataclass(frozen=True)
class ScalarArgument:
    """A Python or NumPy scalar of exactly `type`, whose machine values go into `variables`."""

    type: type
    dtype: DType
    variables: tuple[Var, ...]


@dataclass(frozen=True)
class Signature:
    """A program's arguments and results. An argument's sizes and strides bind the variables among them."""

    name: str
    arguments: tuple[ArrayView | ScalarArgument, ...]
    results: tuple[ArrayView, ...]
    written: frozenset[int]

    @property
    def variables(self) -> frozenset[Var]:
        """What is known on entry."""
        return variables_of(
            size
            for argument in self.arguments
            for size in (
                argument.shape + argument.strides if isinstance(argument, ArrayView) else argument.variables
            )
        )

    @property
    def stride_variables(self) -> frozenset[Var]:
        """The variables that only strides bind. Other strides follow from the sizes."""
        views = [argument for argument in self.arguments if isinstance(argument, ArrayView)]
        return variables_of(n for view in views for n in view.strides) - variables_of(
            n for view in views for n in view.shape
        )


def map_axis(axis: Axis, expression: ExprMap) -> Axis:
    return Axis(axis.var, index.plain(expression(axis.extent)))


def all_statements(block: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement in program order, each before its contents."""
    for statement in block:
        yield statement
        for inner in statement.blocks:
            yield from all_statements(inner)


def all_expressions(block: Iterable[Statement]) -> list[Expr]:
    return [expr for statement in all_statements(block) for expr in statement.expressions]


def reads_of(block: Iterable[Statement]) -> frozenset[Place]:
    return frozenset[Place]().union(*(statement.reads for statement in block))


def reads_in(*expressions: Expr) -> frozenset[Place]:
    """What a statement reads by evaluating `expressions`."""
    return Assign((), expressions).reads


def writes_of(block: Iterable[Statement]) -> frozenset[Place]:
    return frozenset[Place]().union(*(statement.writes for statement in block))


def allocation_sizes(block: Iterable[Statement]) -> frozenset[Var]:
    """The variables in the shapes of what `block` allocates, at any depth."""
    return variables_of(n for s in all_statements(block) if isinstance(s, Allocate) for n in s.buffer.shape)


def contains(block: Iterable[Statement], *kinds: type[Statement]) -> bool:
    return any(not statement.kinds.isdisjoint(kinds) for statement in block)


def map_expressions(block: Block, expression: ExprMap) -> Block:
    def recurse(inner: Block) -> Block:
        return tuple(statement.map(expression, recurse) for statement in inner)

    return recurse(block)


def map_blocks(statement: Statement, block: BlockMap) -> Statement:
    return statement.map(as_expr, block) if statement.blocks else statement


def map_statements(block: Block, rule: Callable[[Statement], Iterable[Statement]]) -> Block:
    """Replaces each statement with what `rule` gives for it, innermost first."""

    def recurse(inner: Block) -> Block:
        return tuple(new for statement in inner for new in rule(map_blocks(statement, recurse)))

    return recurse(block)


def substitute(block: Block, values: Mapping[Var, Index]) -> Block:
    """Replaces the reads of variables, but not in the shapes of buffers."""
    return map_expressions(block, scalar.substitution(values)) if values else block


def relocate(block: Block, moves: Mapping[Buffer, Callable[[tuple[Expr, ...]], Load | Var]]) -> Block:
    """Sends the loads and stores of some buffers to the element or variable that `moves` gives for them."""

    def load(node: Expr) -> Expr:
        if not isinstance(node, Load) or node.buffer not in moves:
            return node
        place = moves[node.buffer](node.indices)
        if isinstance(place, Var):
            return scalar.select(node.guard, place, 0)
        return Load(place.buffer, place.indices, node.guard)

    def store(statement: Statement) -> Iterable[Statement]:
        if not isinstance(statement, Store) or statement.buffer not in moves:
            return (statement,)
        place = moves[statement.buffer](statement.indices)
        if isinstance(place, Var):
            return (Assign.one(place, scalar.select(statement.guard, statement.value, place)),)
        return (replace(statement, buffer=place.buffer, indices=place.indices),)

    loads = scalar.Rewriter(load, lambda node: not node.buffers.isdisjoint(moves))
    return map_statements(map_expressions(block, loads), store) if moves else block


def shifted(buffer: Buffer, corner: Sequence[Index]) -> Callable[[tuple[Expr, ...]], Load]:
    """A move for `relocate`, to the part of `buffer` that starts at `corner`."""
    return lambda indices: Load(buffer, [start + at for start, at in zip(corner, indices, strict=True)])


def when(condition: Expr | bool, body: Iterable[Statement], otherwise: Iterable[Statement] = ()) -> Block:
    """An `If`, or just one of its blocks when the condition is known."""
    condition = scalar.truth(condition)
    if index.proves(condition) or index.proves(~condition):
        return tuple(body if index.proves(condition) else otherwise)
    return (If(condition, tuple(body), tuple(otherwise)),)


def repeat(
    extent: Index, body: Callable[[Index], Iterable[Statement]], name: str = "i", unroll: bool = False
) -> Block:
    """A `For` around `body(position)`, or less when the extent is zero or one."""
    if extent in (0, 1):
        return tuple(body(0)) if extent == 1 else ()
    axis = Axis.over(extent, name)
    return (For(axis, tuple(body(axis.var)), unroll),)


def nest(axes: Sequence[Axis], body: Block) -> Block:
    """One `For` inside another, the first outermost."""
    for axis in reversed(axes):
        body = (For(axis, body),)
    return body
