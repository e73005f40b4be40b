"""Turns the nodes that compute one element into nodes that compute every element at once.

Each value gains a leading axis for each index that it depends on, and no others, so what is the same along
a row is computed once for the row. Branches become selections: both sides run, so loads are kept in range
and checks only count where their side is taken.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from jitcore.ir import graph, index, scalar
from jitcore.ir.dtypes import INDEX, INT64, DType
from jitcore.ir.expr import Apply, Const, Expr, Index, Var, as_expr, variables_of, walk
from jitcore.ir.index import Axis
from jitcore.tracing.builder import current
from jitcore.tracing.view import positions_over

_PLAIN = (graph.Constant, graph.Iota, graph.Map, graph.Reindex, graph.Reduce, graph.Scan, graph.Check)
_DIVISIONS = ("quotient", "remainder", "floordiv", "mod")


def can_lift(nodes: Sequence[graph.Node], axes: Sequence[Axis], in_branch: bool = False) -> bool:
    indices = {axis.var for axis in axes}

    def is_liftable(node: graph.Node) -> bool:
        if not indices.isdisjoint(variables_of([size for value in node.outputs for size in value.shape])):
            return False
        if isinstance(node, graph.Call):
            return can_lift(node.body, axes, in_branch)
        if isinstance(node, graph.If):
            sides = (can_lift(region.nodes, axes, True) for region in node.regions)
            return not node.carried and not node.sizes and all(sides)
        return isinstance(node, _PLAIN) and not _may_trap(node, in_branch)

    return all(map(is_liftable, nodes))


def _may_trap(node: graph.Node, in_branch: bool) -> bool:
    """Whether `node` may rely on a branch or check before it, which would no longer stop it from running."""
    if isinstance(node, graph.Check):
        return in_branch and bool(node.outputs)
    return any(
        isinstance(item, Apply)
        and item.operation in _DIVISIONS
        and not isinstance(divisor := item.operands[1], Const)
        and not (divisor.dtype is INDEX and index.proves(divisor > 0))
        and (in_branch or divisor.dtype is INDEX)
        for item in walk(map(as_expr, node.expressions))
    )


class Lifted(NamedTuple):
    value: graph.Value
    axes: tuple[Axis, ...]  # what its leading axes run over


class Lifter:
    """Emits the lifted form of nodes that `can_lift` accepts. Values from elsewhere are used as they are."""

    def __init__(self, axes: Sequence[Axis]) -> None:
        self._axes = tuple(axes)
        self.lifted: dict[graph.Value, Lifted] = {}

    def whole(self, value: graph.Value) -> graph.Value:
        """A new array with a scalar's value at every index."""
        return self.map(lambda element: element, [self.find(value)], (), self._axes).value

    def lift(self, nodes: Sequence[graph.Node], path: Lifted | None = None) -> None:
        """`path` is true for the indices that reach `nodes`."""
        for node in nodes:
            if isinstance(node, graph.Call):
                self.lift(node.body, path)
                continue
            inputs = [*map(self.find, node.inputs)]
            if isinstance(node, graph.If):
                outputs = self._branch(node, inputs[0], path)
            elif isinstance(node, graph.Check):
                outputs = self._check(node, inputs, path)
            else:
                outputs = self.compute(node, inputs)
            self.lifted.update(zip(node.outputs, outputs, strict=True))

    def find(self, value: graph.Value) -> Lifted:
        return self.lifted.get(value) or Lifted(value, ())

    def _axes_of(self, inputs: Iterable[Lifted], symbols: Iterable[Var] = ()) -> tuple[Axis, ...]:
        used = {*symbols, *(axis.var for item in inputs for axis in item.axes)}
        return tuple(axis for axis in self._axes if axis.var in used)

    def compute(self, node: graph.Node, inputs: list[Lifted]) -> list[Lifted]:
        axes, shape, emit = self._axes_of(inputs, node.symbols), node.outputs[0].shape, current().emit
        if isinstance(node, graph.Map):
            operands, element = node.operands, node.element
            for axis in (axis for axis in axes if axis.var in element.variables):
                operands += (Var("index", INT64),)
                element = scalar.substitution({axis.var: scalar.cast(operands[-1], INDEX)})(element)
                inputs.append(counting(axis))

            def function(*items: Expr) -> Expr:
                return scalar.substitution(dict(zip(operands, items, strict=True)))(element)

            return [self.map(function, inputs, shape, axes)]
        outputs = [blank(value.dtype, axes, value.shape) for value in node.outputs]
        leading = positions_over([axis.extent for axis in axes])
        moved = scalar.substitution({axis.var: at for axis, at in zip(axes, leading, strict=True)})
        match node:
            case graph.Constant():
                emit(graph.Constant, [], outputs, data=node.data)
            case graph.Iota():
                emit(graph.Iota, [], outputs, positions=leading + node.positions, element=moved(node.element))
            case graph.Reindex():
                at = [*map(moved, node.indices)]
                limits = zip(at, node.inputs[0].shape, strict=True)
                valid = moved(node.valid) & scalar.all_of((i >= 0) & (i < extent) for i, extent in limits)
                indices = index.plain_all([*(moved(axis.var) for axis in inputs[0].axes), *at])
                fields = {"positions": leading + node.positions, "indices": indices, "valid": valid}
                emit(graph.Reindex, [inputs[0].value], outputs, **fields)
            case graph.Reduce():
                terms = [spread(item, axes, node.inputs[0].shape) for item in inputs]
                reduced = tuple(axis + len(axes) for axis in node.axes)
                emit(graph.Reduce, terms, outputs, axes=reduced, combiner=node.combiner)
            case graph.Scan():
                terms = [spread(item, axes, shape) for item in inputs]
                emit(graph.Scan, terms, outputs, axis=node.axis + len(axes), combiner=node.combiner)
        return [Lifted(value, axes) for value in outputs]

    def map(
        self,
        function: Callable[..., Expr],
        inputs: Sequence[Lifted],
        shape: graph.Shape,
        axes: tuple[Axis, ...] | None = None,
    ) -> Lifted:
        axes = self._axes_of(inputs) if axes is None else axes
        operands = tuple(Var("element", item.value.dtype) for item in inputs)
        element = function(*operands)
        output = blank(element.dtype, axes, shape)
        values = [spread(item, axes, shape) if item.value.shape else item.value for item in inputs]
        current().emit(graph.Map, values, [output], operands=operands, element=element)
        return Lifted(output, axes)

    def _branch(self, node: graph.If, condition: Lifted, path: Lifted | None) -> list[Lifted]:
        opposite = self.map(lambda holds: ~holds, [condition], ())
        for region, taken in zip(node.regions, (condition, opposite), strict=True):
            self.lift(region.nodes, self.map(lambda a, b: a & b, [path, taken], ()) if path else taken)
        return [
            self.map(scalar.select, [condition, self.find(first), self.find(second)], output.shape)
            for output, first, second in zip(
                node.outputs, node.then.results, node.otherwise.results, strict=True
            )
        ]

    def _check(self, node: graph.Check, inputs: list[Lifted], path: Lifted | None) -> list[Lifted]:
        shape = node.inputs[0].shape
        if path:
            inputs[0] = self.map(lambda holds, taken: holds | ~taken, [inputs[0], path], shape)
        # Nothing fails where there are no elements.
        axes = self._axes_of(inputs, (axis.var for axis in self._axes if not index.proves(axis.extent > 0)))
        outputs = [blank(value.dtype, axes, shape) for value in node.outputs]
        values = [spread(item, axes, shape) for item in inputs]
        current().emit(graph.Check, values, outputs, failure=node.failure)
        return [Lifted(value, axes) for value in outputs]


def blank(dtype: DType, axes: Sequence[Axis], shape: Sequence[Index]) -> graph.Value:
    return graph.Value(dtype, index.plain_all([*(axis.extent for axis in axes), *shape]))


def counting(axis: Axis) -> Lifted:
    output, positions = blank(INT64, [axis], ()), positions_over([axis.extent])
    current().emit(graph.Iota, [], [output], positions=positions, element=scalar.cast(positions[0], INT64))
    return Lifted(output, (axis,))


def spread(item: Lifted, axes: tuple[Axis, ...], shape: graph.Shape) -> graph.Value:
    """`item`, whose own shape is `shape` or that of a scalar, broadcast along `axes` and to `shape`."""
    output = blank(item.value.dtype, axes, shape)
    if len(item.value.shape) == len(output.shape):
        return item.value
    positions = positions_over(output.shape)
    leading = {axis.var: at for axis, at in zip(axes, positions, strict=False)}
    own = positions[len(axes) :] if len(item.value.shape) > len(item.axes) else ()
    indices = (*(leading[axis.var] for axis in item.axes), *own)
    current().emit(graph.Reindex, [item.value], [output], positions=positions, indices=indices)
    return output
