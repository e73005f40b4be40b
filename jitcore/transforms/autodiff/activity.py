"""Which values of a region need a derivative, and the few forms that the rules expect to meet them in."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence

from jitcore.ir import graph
from jitcore.ir.dtypes import FLOAT16
from jitcore.ir.expr import is_apply
from jitcore.ir.graph import Node, Region, Value
from jitcore.transforms.autodiff import scalars
from jitcore.transforms.autodiff.elementary import is_sum, make_elementary
from jitcore.transforms.autodiff.markers import marker_of, no_derivative, operands_of
from jitcore.transforms.emission import is_expanded, is_inexact
from jitcore.transforms.fragments import carried_edges, nodes_in, reachable


class Activity:
    """A value is *active* if it changes smoothly with `sources`, and `targets` do with it.

    Raises if one has no derivative, and edits `region` so that every active node is elementary.
    """

    def __init__(self, region: Region, sources: Sequence[Value], targets: Sequence[Value]) -> None:
        self.values = _active(region, sources, targets)
        for node in nodes_in(region.nodes):
            if not self.values.isdisjoint(node.outputs):
                self._require_derivative(node)
        if make_elementary(region, self.values):
            self.values = _active(region, sources, targets)
        self._sums = {value for node in nodes_in(region.nodes) if is_sum(node) for value in node.inputs}
        self._readers = collections.Counter(region.results)
        for node in nodes_in(region.nodes):
            self._readers.update([*node.inputs, *(v for inner in node.regions for v in inner.results)])

    def __contains__(self, value: Value) -> bool:
        return value in self.values

    def is_contracted(self, node: Node) -> bool:
        """Whether `node` is the product in a matrix product or convolution, which has to stay a bare one."""
        return (
            isinstance(node, graph.Map)
            and is_apply(node.element, "multiply")
            and len(node.operands) == 2
            and set(node.element.operands) == set(node.operands)
            and all(value.shape for value in node.inputs)
            and any(map(is_expanded, node.inputs))
            and node.outputs[0] in self._sums
            and self._readers[node.outputs[0]] == 1
        )

    def slots(self, node: graph.Control) -> list[int]:
        """The outputs of `node` whose derivatives pass through its regions."""
        groups = [node.outputs, *(region.parameters for region in node.regions)]
        return sorted({slot for values in groups for slot, value in enumerate(values) if value in self})

    def _require_derivative(self, node: Node) -> None:
        if any(value.dtype is FLOAT16 and value in self for value in (*node.inputs, *node.outputs)):
            raise no_derivative(node, "a float16 value")
        if isinstance(node, graph.Callback):
            raise no_derivative(node, node.description)
        if isinstance(node, graph.Map):
            varying = [var for var, value in zip(node.operands, node.inputs, strict=True) if value in self]
            if any(is_apply(step, "bitcast") for step in scalars.path(node.element, varying)):
                raise no_derivative(node, "working on the bits of a float")


def _active(region: Region, sources: Sequence[Value], targets: Sequence[Value]) -> set[Value]:
    edges = [edge for node in nodes_in(region.nodes) for edge in _edges(node)]
    return reachable(edges, sources) & reachable([(b, a) for a, b in edges], targets)


def _edges(node: Node) -> Iterator[tuple[Value, Value]]:
    inputs = operands_of(node) if marker_of(node) else node.inputs
    match node:
        case graph.Control():
            yield from carried_edges(node)
        case graph.Map(outputs=[output]):
            varying = scalars.path(node.element, node.operands)
            yield from ((v, output) for var, v in zip(node.operands, inputs, strict=True) if var in varying)
        case graph.Reindex() | graph.Gather():
            yield inputs[0], node.outputs[0]
        case graph.Update() | graph.Scatter():
            yield from ((value, node.outputs[0]) for value in inputs[:2])
        case graph.Check():
            yield from zip(inputs[1:], node.outputs, strict=False)
        case _:
            if isinstance(node, graph.Reduce | graph.Scan):
                yield from zip(inputs, node.outputs, strict=True)
            if not is_sum(node):
                yield from (
                    (a, b) for a in filter(is_inexact, inputs) for b in filter(is_inexact, node.outputs)
                )
