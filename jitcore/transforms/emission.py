"""Adds primitives to the graph being traced, in terms of values rather than arrays.

Nothing here minds what is consumed: `fragments.owned` adds the copies that this leaves out.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jitcore.errors import Position
from jitcore.ir import graph, index, scalar
from jitcore.ir.dtypes import INDEX, INT64, DType
from jitcore.ir.expr import TRUE, Expr, Index, Var
from jitcore.ir.graph import Node, Value
from jitcore.ir.index import Axis
from jitcore.ops.arithmetic import add
from jitcore.ops.folds import fold
from jitcore.tracing import primitives
from jitcore.tracing.array import Array
from jitcore.tracing.builder import Scope, current
from jitcore.tracing.view import IndexMap, View


@contextlib.contextmanager
def recording() -> Iterator[list[Node]]:
    """Collects the nodes that are emitted inside, instead of adding them to the graph."""
    with current().inside(Scope()) as scope:
        yield scope.nodes


@contextlib.contextmanager
def attributed_to(position: Position) -> Iterator[None]:
    """Gives the user's line to what is emitted inside, but not to what that holds in regions."""
    nodes = current().scope.nodes
    start = len(nodes)
    yield
    for node in nodes[start:]:
        node.position = position


def keep(*nodes: Node) -> None:
    """Emits nodes that exist already."""
    current().scope.nodes.extend(nodes)


def is_inexact(value: Value) -> bool:
    return value.dtype.kind in "fc"


def typical_size(shape: Sequence[Index]) -> int:
    return int(np.prod([max(index.typical(extent), 1) for extent in shape], dtype=object))


def is_expanded(value: Value) -> bool:
    """Whether `value` repeats the elements of a smaller one, as a broadcast does."""
    node = value.producer
    return isinstance(node, graph.Reindex) and typical_size(value.shape) > typical_size(node.inputs[0].shape)


def uniform(value: Value) -> Expr | None:
    """The expression over symbols that every element equals, if that is how `value` was made."""
    node = value.producer
    is_uniform = isinstance(node, graph.Iota) and node.element.variables.isdisjoint(node.positions)
    return node.element if is_uniform and isinstance(node, graph.Iota) else None


def tabulated(shape: Sequence[Index], element: Callable[..., Index]) -> Value:
    return primitives.iota(shape, element).read()


def filled(dtype: DType, shape: Sequence[Index], number: Any = 0) -> Value:
    return tabulated(shape, lambda *_: scalar.constant(dtype, number))


def empty(dtype: DType, shape: Sequence[Index]) -> Value:
    return primitives.empty(shape, dtype).read()


def bind(var: Var, value: Value) -> Var:
    current().emit(graph.Symbol, [value], [], var=var)
    return var


def mapped(function: Callable[..., Expr], *values: Value) -> Value:
    """`function` of the elements of values that have one shape, or rank zero. It reads only those it uses."""
    shape = max((value.shape for value in values), key=len)
    elements = {
        value: Var("element", value.dtype) if (known := uniform(value)) is None else known for value in values
    }
    element = function(*(elements[value] for value in values))
    element = scalar.cast(element, INT64) if element.dtype is INDEX else element
    used = {
        value: var
        for value, var in elements.items()
        if isinstance(var, Var) and var in element.variables and uniform(value) is None
    }
    if not used:
        return tabulated(shape, lambda *_: element)
    if (same := next(iter(used))).shape == shape and used[same] is element:
        return same
    orders = {value.order for value in used if value.shape}
    output = Value(element.dtype, shape, orders.pop() if len(orders) == 1 else None)
    current().emit(graph.Map, [*used], [output], operands=(*used.values(),), element=element)
    return output


def plus(*terms: Expr) -> Expr:
    """The sum of real or complex numbers."""
    return functools.reduce(add.element, terms)


def added(values: Sequence[Value]) -> Value:
    return mapped(plus, *values)


def summed(value: Value, axes: Sequence[int]) -> Value:
    return fold(np.add, Array.holding(value), axes).read() if axes else value


def reindexed(
    value: Value, shape: Sequence[Index], index_map: IndexMap, valid: Callable[..., Expr] = lambda *_: TRUE
) -> Value:
    """`output[p] = value[index_map(*p)]` where `valid(*p)`, and zero elsewhere."""
    view = View.of(shape, index_map)
    inside = valid(*view.positions)
    if inside is TRUE and view.covers(value.shape):
        return value
    if (known := uniform(value)) is not None:
        return tabulated(shape, lambda *at: scalar.select(valid(*at), known, 0))
    output = Value(value.dtype, view.shape)
    fields = {"positions": view.positions, "indices": view.indices, "valid": inside}
    current().emit(graph.Reindex, [value], [output], **fields)
    return output


def resized(value: Value, shape: Sequence[Index]) -> Value:
    """`value` with its shape spelled as `shape`, which is the same at run time."""
    return reindexed(value, shape, lambda *at: at)


def _inserting(axis: int, position: Index) -> IndexMap:
    return lambda *at: (*at[:axis], position, *at[axis:])


def sliced(value: Value, position: Index, axis: int = 0) -> Value:
    return reindexed(value, value.shape[:axis] + value.shape[axis + 1 :], _inserting(axis, position))


def updated(base: Value, source: Value, index_map: IndexMap) -> Value:
    """`base` with `source[p]` at `index_map(*p)`."""
    view, output = View.of(source.shape, index_map), base.like()
    current().emit(graph.Update, [base, source], [output], positions=view.positions, indices=view.indices)
    return output


def with_slice(base: Value, source: Value, position: Index, axis: int = 0) -> Value:
    return updated(base, source, _inserting(axis, position))


def gathered(source: Value, indices: Sequence[Value], mask: Value) -> Value:
    """`source[indices]` where `mask`, and zero elsewhere, whatever the indices are there."""
    if uniform(mask) is not TRUE:
        indices = [mapped(lambda keep, at: scalar.select(keep, at, 0), mask, item) for item in indices]
        source = reindexed(
            source,
            [index.maximum(extent, 1) for extent in source.shape],
            lambda *at: at,
            lambda *_: scalar.all_of(extent > 0 for extent in source.shape),
        )
    output = Value(source.dtype, mask.shape)
    current().emit(graph.Gather, [source, *indices], [output])
    return mapped(lambda keep, element: scalar.select(keep, element, 0), mask, output)


def scattered(
    base: Value, source: Value, mask: Value, indices: Sequence[Value], adds: bool, unique: bool = False
) -> Value:
    """`base` with `source` added to, or else written over, its elements at `indices` where `mask`."""
    old, new, output = Var("old", base.dtype), Var("new", source.dtype), base.like()
    fields = {"operands": (old, new), "element": plus(old, new) if adds else new, "unique": unique}
    current().emit(graph.Scatter, [base, source, mask, *indices], [output], **fields)
    return output


def looped(
    extent: Index, step: Callable[[Var, list[Value]], list[Value]], state: Sequence[Value]
) -> list[Value]:
    """The state after `state = step(position, state)` for each position below `extent`."""
    if extent == 0:
        return [*state]
    axis, parameters = Axis.over(extent), [value.like() for value in state]
    with recording() as nodes:
        results = step(axis.var, [*parameters])
    body, outputs = graph.Region(parameters, nodes, results), [value.like() for value in state]
    return current().emit(graph.For, state, outputs, axis=axis, body=body).outputs


def carry(node: graph.Control, start: Value, ends: Sequence[tuple[Value, Value]], output: Value) -> None:
    """Has `node` carry one more value. `ends` has its parameter and result for each region."""
    slot = len(node.carried)
    node.inputs = [*node.inputs, start]
    node.outputs = [*node.outputs[:slot], output, *node.outputs[slot:]]
    output.producer = node
    for region, (parameter, result) in zip(node.regions, ends, strict=True):
        region.parameters = [*region.parameters, parameter]
        region.results = [*region.results[:slot], result, *region.results[slot:]]
