"""Turns a graph into Circle operations, node by node. `idioms` then joins those that are one operator."""

from __future__ import annotations

import collections
import functools
from collections.abc import Sequence

import numpy as np

from jitcore.errors import ModelError, UnsupportedError
from jitcore.ir import graph, index, scalar
from jitcore.ir.dtypes import INT64
from jitcore.ir.expr import Expr, Var, is_apply
from jitcore.serialize import folds, regions, scattering
from jitcore.serialize.assembler import Assembler, Operand
from jitcore.serialize.calls import export_call
from jitcore.serialize.elements import evaluate
from jitcore.serialize.joins import as_concatenation
from jitcore.serialize.subgraph import Subgraph
from jitcore.serialize.views import export_view, over_positions
from jitcore.tracing.view import View


def export(whole: graph.Graph, narrow: bool) -> Subgraph:
    """`whole` has been through `calls.expanded`, and has no dead code. `narrow` halves 64-bit types."""
    values = [*whole.outputs, *whole.writes.values()]
    if not values:
        raise ModelError(f"{whole.name} returns no arrays, and writes to none")
    assembler, exporter = Assembler(narrow), _Exporter()
    parameters = [item.value for item in whole.inputs]
    inputs = _blanks(assembler, parameters)
    for item, tensor in zip(whole.inputs, inputs, strict=True):
        if item.symbol is not None:
            _bind_argument(assembler, item.symbol, tensor)
    _require_equal_sizes(assembler, inputs)
    results = exporter.region(graph.Region(parameters, whole.nodes, values), assembler, inputs)
    subgraph = regions.finished(assembler, whole.name, inputs, results)
    names = [value.name or f"in{number}" for number, value in enumerate(parameters)]
    # A view has the name of its base, and the items of a list argument have one name.
    names += ["" if value.name in names else value.name for value in whole.outputs]
    names += [f"{value.name}_out" for value in whole.writes]
    taken: set[str] = set()
    for number, (named, name) in enumerate(zip(subgraph.inputs + subgraph.outputs, names, strict=True)):
        named.name = name or f"out{number - len(inputs)}"
        while named.name in taken:
            named.name += "_"
        taken.add(named.name)
    return subgraph


def _blanks(assembler: Assembler, values: Sequence[graph.Value]) -> list[Operand]:
    return [assembler.blank(value.dtype.numpy, value.shape) for value in values]


def _require_equal_sizes(assembler: Assembler, inputs: Sequence[Operand]) -> None:
    """A shape signature cannot say that two open sizes are one, and a runtime would broadcast a size of 1."""
    places = collections.defaultdict(list)
    for tensor in inputs:
        for axis in sorted(tensor.open_axes):
            places[tensor.extents[axis]].append((tensor, axis))
    for first, *others in places.values():
        for other in others:
            sizes = (assembler.size_of(*place) for place in (first, other))
            assembler.require(assembler.elementwise("EQUAL", *sizes, dtype=bool))


def _bind_argument(assembler: Assembler, symbol: Var, tensor: Operand) -> None:
    """The graph holds only for ints within the symbol's bounds, so a model has to check them too."""
    number, (low, high) = Var("number", INT64), index.interval(symbol)
    limits = np.iinfo(tensor.dtype)
    conditions = [number >= low] * (low > limits.min) + [number <= high] * (high < limits.max)
    if conditions:
        assembler.require(evaluate(assembler, scalar.all_of(conditions), {number: tensor}))
    assembler.symbols[symbol] = tensor


class _Exporter:
    def __init__(self) -> None:
        self._tensors: dict[graph.Value, Operand] = {}

    def region(
        self, region: graph.Region, assembler: Assembler, arguments: Sequence[Operand]
    ) -> list[Operand]:
        self._receive(assembler, region.parameters, arguments)
        for node in region.nodes:
            try:
                results = self._node(assembler, node, [self._tensors[value] for value in node.inputs])
            except UnsupportedError as error:
                raise ModelError(node.position.describe(f"cannot save {error}")) from None
            self._receive(
                assembler, node.outputs, results, node.sizes if isinstance(node, graph.Control) else ()
            )
        return [self._tensors[value] for value in region.results]

    def _receive(
        self,
        assembler: Assembler,
        values: Sequence[graph.Value],
        tensors: Sequence[Operand],
        rebound: Sequence[Var] = (),
    ) -> None:
        """A size that appears here for the first time, or is `rebound`, is read from its tensor."""
        self._tensors.update(zip(values, tensors, strict=True))
        sizes = [size for tensor in tensors for size in tensor.extents if isinstance(size, Var)]
        assembler.bind_sizes(
            tensors, [size for size in sizes if size not in assembler.symbols or size in rebound]
        )

    def _node(self, assembler: Assembler, node: graph.Node, inputs: list[Operand]) -> list[Operand]:
        match node:
            case graph.Symbol():
                is_wide = inputs[0].dtype.kind == "i" and inputs[0].dtype.itemsize >= 4
                assembler.symbols[node.var] = (
                    inputs[0] if is_wide else assembler.converted(inputs[0], np.int64)
                )
                return []
            case graph.Check():
                assembler.require(inputs[0])
                return inputs[1:2] if node.outputs else []
            case graph.Callback():
                raise UnsupportedError(f"a call of {node.description}, which runs in Python")
            case graph.Control():
                return self._control(assembler, node, inputs)
        blanks = _blanks(assembler, node.outputs)
        if all(item.is_static and 0 in item.shape for item in blanks):
            return [assembler.constant(np.empty(item.shape, item.dtype)) for item in blanks]
        match node:
            case graph.Call():
                return export_call(assembler, node, inputs)
            case graph.Reduce():
                return folds.export_reduce(assembler, inputs, node.axes, node.combiner)
            case graph.Scan():
                return folds.export_scan(assembler, inputs, node.axis, node.combiner)
        return [assembler.broadcast(_elements(assembler, node, inputs), node.outputs[0].shape)]

    def _control(self, assembler: Assembler, node: graph.Control, inputs: list[Operand]) -> list[Operand]:
        models = _blanks(assembler, node.outputs)
        if isinstance(node, graph.If):
            paths = [functools.partial(self.region, region, arguments=inputs[1:]) for region in node.regions]
            return regions.choose(assembler, inputs[0], paths, models)
        body = functools.partial(self.region, node.regions[0])
        if isinstance(node, graph.For):
            return regions.repeat(assembler, node.axis, inputs, body, models)
        return regions.loop(assembler, inputs, models, lambda _, carried: [carried[0]], body)


def _elements(assembler: Assembler, node: graph.Node, inputs: list[Operand]) -> Operand:
    """The one result of a node, which may have yet to be broadcast."""
    result = node.outputs[0]
    match node:
        case graph.Constant():
            return assembler.constant(node.data)
        case graph.Empty():
            return assembler.constant(0, result.dtype.numpy)
        case graph.Iota():
            return over_positions(assembler, node.element, node.positions, result.shape)
        case graph.Map():
            return _mapped(assembler, node.element, dict(zip(node.operands, inputs, strict=True)))
        case graph.Reindex():
            view = View(result.shape, node.positions, node.indices)
            return export_view(assembler, inputs[0], view, node.valid, node.inputs[0].order)
        case graph.Gather():
            return scattering.export_gather(assembler, inputs[0], inputs[1:])
        case graph.Update():
            view = View(node.inputs[1].shape, node.positions, node.indices)
            return (
                inputs[0]
                if 0 in view.shape
                else scattering.export_update(assembler, inputs[0], inputs[1], view)
            )
    assert isinstance(node, graph.Scatter)
    return scattering.export_scatter(assembler, node, inputs)


def _mapped(assembler: Assembler, element: Expr, variables: dict[Var, Operand]) -> Operand:
    if is_apply(element, "select") and not any(item.operands for item in element.operands):
        condition, x, y = (evaluate(assembler, item, variables) for item in element.operands)
        extents = max((item.extents for item in variables.values()), key=len)
        x, y = (assembler.broadcast(item, extents) for item in (x, y))
        if (joined := as_concatenation(assembler, condition, x, y)) is not None:
            return joined
    return evaluate(assembler, element, variables)
