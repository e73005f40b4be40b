"""Selecting the elements where a mask is true, whose number is only known at run time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitcore.errors import error_like
from jitcore.ir import graph, index, scalar
from jitcore.ir.dtypes import BOOL, INDEX, INT64, DType
from jitcore.ir.expr import TRUE, Expr, Index, Var, variables_of
from jitcore.ops.folds import fold, running_fold
from jitcore.ops.library import implements
from jitcore.ops.shapes import regrouped
from jitcore.tracing import primitives
from jitcore.tracing.array import Array, copy_value
from jitcore.tracing.builder import current
from jitcore.tracing.view import positions_over

# How many operations back two masks are compared, or a compacted value is followed.
_REACH = 64


def flattened(array: Array) -> Array:
    """The elements in row-major order. Unlike `ravel` it is always a view, so it can be written to."""
    return regrouped(array, [index.product(array.extents)])


def running_count(mask: Array) -> Array:
    """For each element of a flat mask, how many true ones there are up to it, less one."""
    counts = running_fold(np.add, primitives.converted(mask, INT64), 0)
    return primitives.elementwise(lambda count: count - 1, counts)


def unraveled(flat: Array, shape: Sequence[Index]) -> list[Array]:
    """New arrays with the row-major coordinates of the positions `flat`, which lie inside `shape`."""
    # An empty shape has no positions, but must not put a division by zero into the program.
    extents = [index.plain(index.maximum(extent, 1)) for extent in shape]

    def coordinate(axis: int) -> Array:
        return primitives.elementwise(
            lambda at: scalar.cast(index.unravel(scalar.cast(at, INDEX), extents)[axis], INT64), flat
        )

    return [coordinate(axis) for axis in range(len(shape))]


class Selection:
    """Where a mask is true. The parts that nothing uses are dropped with the rest of the dead code."""

    def __init__(self, mask: Array, identity: object) -> None:
        self.identity, self.shape = identity, mask.extents
        flat = flattened(mask)
        total = fold(np.add, primitives.converted(mask, INT64), range(mask.ndim))
        self.count = primitives.symbol(total, 0, flat.extents[0], "count")
        self.count.facts["selection"] = self
        self.positions = primitives.empty([self.count], INT64)
        everywhere = primitives.iota(flat.extents, lambda at: at)
        primitives.scatter(self.positions, [running_count(flat)], everywhere, mask=flat, unique=True)
        # For each result of indexing with this mask: the array it came from, and the axis that was compacted.
        self.origins: dict[graph.Value, tuple[graph.Value, int]] = {}

    @staticmethod
    def of(mask: Array) -> Selection:
        """Equal masks share one selection, so what they select has provably the same size.

        That holds within one region only: a loop may change an outer mask later in its body.
        """
        value, nodes = mask.read(), current().scope.nodes
        identity = _identity(value)
        for node in nodes:
            found: Selection | None = (
                node.var.facts.get("selection") if isinstance(node, graph.Symbol) else None
            )
            if found and found.identity == identity:
                return found
        return Selection(mask, identity)

    def coordinates(self) -> list[Array]:
        return unraveled(self.positions, self.shape)

    def expanded(self, array: Array, axis: int) -> Array | None:
        """`array`, whose `axis` runs over the selection, computed over the whole mask instead.

        This is possible if it was computed elementwise from arrays that the mask selected from, and
        those still exist. No element operation traps, so the extra elements do no harm.
        """
        value = array.read()
        result = _Expansion(self).expand(value, axis, _REACH)
        return None if result is None else Array.holding(copy_value(result, result.order))


def local_values() -> set[graph.Value]:
    return {value for node in graph.all_nodes(current().scope.nodes) for value in node.outputs}


@functools.cache
def _placeholder(number: int, dtype: DType) -> Var:
    return Var(f"operand_{number}", dtype)


def _identity(root: graph.Value) -> object:
    """Something equal for values that this region computes in the same way, like `~mask` written twice."""
    local, values = local_values(), [root]
    steps: list[object] = []
    for value in values:  # the list grows as inputs are found
        node = value.producer
        if (
            isinstance(node, graph.Iota | graph.Map | graph.Reindex)
            and value in local
            and len(steps) < _REACH
        ):
            own = node.operands if isinstance(node, graph.Map) else node.positions
            rename = scalar.substitution({var: _placeholder(n, var.dtype) for n, var in enumerate(own)})
            values += [item for item in dict.fromkeys(node.inputs) if item not in values]
            inputs = [*map(values.index, node.inputs)]
            steps.append((type(node), value.shape, [*map(rename, node.expressions)], inputs))
        else:
            steps.append(value)
    return steps


class _Expansion:
    """Repeats the nodes behind a compacted value, with the axes of the mask in place of the compacted one."""

    def __init__(self, selection: Selection) -> None:
        self.selection, self.local = selection, local_values()
        self.consumed = {value for node in current().scope.nodes for value in node.consumed}
        self.done: dict[tuple[graph.Value, int], graph.Value | None] = {}

    def expand(self, value: graph.Value, axis: int, depth: int) -> graph.Value | None:
        if (value, axis) not in self.done:
            self.done[value, axis] = (
                self._expand(value, axis, depth) if depth and value in self.local else None
            )
        return self.done[value, axis]

    def _expand(self, value: graph.Value, axis: int, depth: int) -> graph.Value | None:
        source, compacted = self.selection.origins.get(value, (None, None))
        if compacted == axis:
            return None if source in self.consumed else source
        node, width = value.producer, len(self.selection.shape)
        shape = (*value.shape[:axis], *self.selection.shape, *value.shape[axis + 1 :])
        output = graph.Value(value.dtype, shape)
        if isinstance(node, graph.Map):
            found = [self.expand(item, axis, depth - 1) if item.shape else item for item in node.inputs]
            inputs = [item for item in found if item is not None and item not in self.consumed]
            if len(inputs) < len(found):
                return None
            current().emit(graph.Map, inputs, [output], operands=node.operands, element=node.element)
            return output
        if not isinstance(node, graph.Iota | graph.Reindex):
            return None
        old, positions = node.positions[axis], positions_over(shape)
        kept = (*positions[:axis], old, *positions[axis + width :])
        place: Callable[[Index], Expr] = scalar.substitution(dict(zip(node.positions, kept, strict=True)))
        if isinstance(node, graph.Iota):
            if old in node.element.variables:
                return None
            current().emit(graph.Iota, [], [output], positions=positions, element=place(node.element))
            return output
        source, indices = node.inputs[0], [*map(place, node.indices)]
        if old in indices and source.shape[inner := indices.index(old)] is self.selection.count:
            source = self.expand(source, inner, depth - 1)
            indices[inner : inner + 1] = positions[axis : axis + width]
        if (
            source is None
            or source in self.consumed
            or node.valid is not TRUE
            or old in variables_of(indices)
        ):
            return None
        # Anything else of that size would be read even when nothing is selected and it has no elements.
        if self.selection.count in variables_of(source.shape):
            return None
        current().emit(
            graph.Reindex, [source], [output], positions=positions, indices=index.plain_all(indices)
        )
        return output


def as_mask(item: Any) -> Array:
    return primitives.converted(primitives.as_array(item), BOOL)


@implements(np.nonzero, np.ndarray.nonzero)
def nonzero(a: Any) -> tuple[Array, ...]:
    mask = as_mask(a)
    if not mask.ndim:
        raise error_like(ValueError, "Calling nonzero on 0d arrays is not allowed.")
    return tuple(Selection.of(mask).coordinates())


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> Array:
    mask = as_mask(a)
    return Selection.of(mask if mask.ndim else flattened(mask)).positions.copied()


@implements(np.argwhere)
def argwhere(a: Any) -> Array:
    mask = as_mask(a)
    selection = Selection.of(mask if mask.ndim else flattened(mask))
    result = primitives.empty([selection.count, mask.ndim], INT64, (1, 0))
    for axis, coordinate in enumerate(selection.coordinates()[: mask.ndim]):
        result[:, axis] = coordinate
    return result
