"""Gives the stage IR the machine's view of memory: buffers of rank one, and no compound types.

A complex element becomes two adjacent reals and a float16 its bits. Axes that walk through memory as one
are joined.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer
from jitcore.ir.combiner import Combiner
from jitcore.ir.dtypes import INDEX
from jitcore.ir.expr import Affine, Expr, Index, Load, Var, as_expr, variables_of, walk
from jitcore.ir.index import Axis
from jitcore.ir.stage import Reduction, Stage, StageProgram, as_contraction
from jitcore.ir.statement import (
    Allocate,
    ArrayView,
    Assign,
    Block,
    Callback,
    Place,
    ScalarArgument,
    Statement,
    Store,
    all_expressions,
    map_statements,
)
from jitcore.lower.buffers import bounded_size


def flatten_memory(program: StageProgram) -> StageProgram:
    flattener, signature = _Flattener(program.signature.variables), program.signature
    arguments = tuple(
        flattener.view(item)
        if isinstance(item, ArrayView)
        else ScalarArgument(item.type, item.dtype, flattener.variables(item.variables))
        for item in signature.arguments
    )
    signature = replace(signature, arguments=arguments, results=tuple(map(flattener.view, signature.results)))
    return StageProgram(signature, map_statements(flattener.block(program.body), _join_axes))


class _Flattener:
    def __init__(self, known: frozenset[Var]) -> None:
        self._known = known
        self._positions: set[Place] = set()
        self._flat: dict[Buffer, tuple[Buffer, Index]] = {}
        self._parts: dict[Var, tuple[Var, ...]] = {}
        self._expression = scalar.Rewriter(self._node)

    def _buffer(self, buffer: Buffer) -> tuple[Buffer, Index]:
        if buffer not in self._flat:
            view, parts = ArrayView.of(buffer), buffer.dtype.parts
            flat = Buffer.dense(buffer.name, parts[0], [view.span * len(parts)], buffer.space)
            if not variables_of(flat.shape).isdisjoint(self._positions):
                # Schedules replace a stage's variables, so a size inside one must not depend on them.
                size = bounded_size(flat, self._known)
                flat.shape = flat.shape if size is None else (size,)
            flat.data = None if buffer.data is None else buffer.data.reshape(-1).view(parts[0].numpy)
            # One that is flat already stays, for the sake of a schedule's own statements on it.
            is_flat = (flat.dtype, flat.shape, flat.strides) == (buffer.dtype, buffer.shape, buffer.strides)
            self._flat[buffer] = buffer if is_flat else flat, view.origin
        return self._flat[buffer]

    def _offsets(self, buffer: Buffer, indices: Iterable[Index]) -> tuple[Buffer, list[Index]]:
        (flat, origin), count = self._buffer(buffer), len(buffer.dtype.parts)
        return flat, [(index.dot(indices, buffer.strides) + origin) * count + part for part in range(count)]

    def view(self, view: ArrayView) -> ArrayView:
        return replace(view, buffer=self._buffer(view.buffer)[0])

    def variables(self, variables: Iterable[Var]) -> tuple[Var, ...]:
        variables = list(variables)
        for var in variables:
            if var not in self._parts:
                parts = [Var(var.name, part) for part in var.dtype.parts] if var.dtype.is_compound else [var]
                self._parts[var] = tuple(parts)
        return tuple(part for var in variables for part in self._parts[var])

    def _values(self, values: Iterable[Expr]) -> tuple[Expr, ...]:
        return tuple(part for value in values for part in scalar.parts(self._expression(value)))

    def _node(self, node: Expr) -> Expr:
        if isinstance(node, Var):
            return scalar.assemble(node.dtype, self.variables([node]))
        if isinstance(node, Load):
            flat, offsets = self._offsets(node.buffer, node.indices)
            return scalar.assemble(node.dtype, [Load(flat, [offset], node.guard) for offset in offsets])
        return node

    def block(self, block: Block) -> Block:
        return tuple(new for statement in block for new in self._statement(statement))

    def _statement(self, statement: Statement) -> Block:
        if isinstance(statement, Stage):
            self._positions |= statement.writes - {
                *(statement.reduction.results if statement.reduction else ())
            }
        match statement:
            case Assign():
                return (Assign(self.variables(statement.variables), self._values(statement.values)),)
            case Store():
                flat, offsets = self._offsets(statement.buffer, [*map(self._expression, statement.indices)])
                values, guard = self._values([statement.value]), self._expression(statement.guard)
                if len(values) == 1:
                    at = (as_expr(offsets[0]),)
                    return (replace(statement, buffer=flat, indices=at, value=values[0], guard=guard),)
                # Both parts are computed before either is stored, since they may read this very element.
                names = tuple(Var("part", value.dtype) for value in values)
                stores = (
                    Store.at(flat, [offset], name, guard) for offset, name in zip(offsets, names, strict=True)
                )
                return (Assign(names, values), *stores)
            case Allocate():
                return (replace(statement, buffer=self._buffer(statement.buffer)[0]),)
            case Callback():
                arguments, results = (
                    tuple(map(self.view, statement.arguments)),
                    tuple(map(self.view, statement.results)),
                )
                return (replace(statement, arguments=arguments, results=results),)
            case Stage(reduction=Reduction(combiner=old) as reduction):
                sides = self.variables(old.left), self.variables(old.right)
                combiner = Combiner(*sides, self._values(old.merged), self._values(old.identity))
                split = Reduction(combiner, self._values(reduction.values), self.variables(reduction.results))
                return (
                    replace(
                        replace(statement, reduction=None).map(self._expression, self.block), reduction=split
                    ),
                )
        return (statement.map(self._expression, self.block),)


def _join_axes(statement: Statement) -> Block:
    if isinstance(statement, Stage):
        was_contraction = as_contraction(statement) is not None
        for number in reversed(range(1, len(statement.axes))):
            outer, inner = statement.axes[number - 1 : number + 1]
            if _are_contiguous(statement, outer, inner):
                joined = Axis.over(outer.extent * inner.extent, outer.var.name)
                # Every index moves with `outer * extent + inner`, so one position can do the work of both.
                positions = [
                    0 if var is outer.var else joined.var if var is inner.var else var
                    for var in statement.positions
                ]
                candidate = statement.reindexed(
                    [*statement.axes[: number - 1], joined, *statement.axes[number + 1 :]], positions
                )
                statement = candidate if not was_contraction or as_contraction(candidate) else statement
    return (statement,)


def _are_contiguous(stage: Stage, outer: Axis, inner: Axis) -> bool:
    pair = {outer.var, inner.var}
    roots = all_expressions([stage])
    nodes = walk(roots, lambda node: not pair.isdisjoint(node.variables))
    uses = [
        *roots,
        *(
            item
            for node in nodes
            if not isinstance(node, Affine) and not _is_product(node)
            for item in node.operands
        ),
    ]
    for use in uses:
        if use.dtype is INDEX and not pair.isdisjoint(use.variables):
            slopes = index.linear_in(use, outer.var), index.linear_in(use, inner.var)
            if (
                slopes[0] is None
                or slopes[1] is None
                or slopes[0][0] != index.plain(slopes[1][0] * inner.extent)
            ):
                return False
    return True


def _is_product(node: Expr) -> bool:
    return node.dtype is INDEX and len(index.factors(node)) > 1
