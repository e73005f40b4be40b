"""Regions as functions of values: what they use, copies of them, and their way back into a trace.

Derivatives and batching treat every value as lasting, so that a rule may read anything. Only `owned` restores
the graph's rule that a consumed value is gone, by copying those that turn out to be needed afterwards.
"""

from __future__ import annotations

import collections
import copy
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from jitcore.ir import graph, index, scalar
from jitcore.ir.dtypes import INDEX
from jitcore.ir.expr import TRUE, Index, Var, variables_of
from jitcore.ir.graph import Node, Region, Value
from jitcore.ir.index import Axis
from jitcore.tracing.array import Array, copy_value
from jitcore.tracing.view import View, positions_over
from jitcore.transforms.autodiff.library import library_rule
from jitcore.transforms.autodiff.markers import mark, marker_of, refresh
from jitcore.transforms.emission import attributed_to, keep, recording
from jitcore.transforms.simplify import simplify

Item = TypeVar("Item", bound=Hashable)


def nodes_in(nodes: Sequence[Node]) -> Iterator[Node]:
    """`nodes` and what their regions hold. The only calls in a fragment are markers, which count as one."""
    for node in nodes:
        yield node
        for region in node.regions:
            yield from nodes_in(region.nodes)


def free_values(*regions: Region) -> list[Value]:
    """The values from outside that `regions` use."""
    found: dict[Value, None] = {}
    for region in regions:
        own = {*region.parameters, *(value for node in region.nodes for value in node.outputs)}
        used = [value for node in region.nodes for value in uses(node)] + region.results
        found.update(dict.fromkeys(value for value in used if value not in own))
    return [*found]


def uses(node: Node) -> list[Value]:
    return [*node.inputs, *free_values(*node.regions)]


def symbols_bound(nodes: Iterable[Node]) -> list[Var]:
    """The symbols that `nodes` bind for those that follow them."""
    return [
        var
        for node in nodes
        for var in ([node.var] if isinstance(node, graph.Symbol) else getattr(node, "sizes", ()))
    ]


def is_effect(node: Node) -> bool:
    """Whether it shows if `node` runs twice, as with `print` and random numbers."""
    return isinstance(node, graph.Callback) and node.fallback and not node.pure


def reachable(edges: Iterable[tuple[Item, Item]], starts: Iterable[Item]) -> set[Item]:
    following = collections.defaultdict(list)
    for source, target in edges:
        following[source].append(target)
    found, pending = set(), [*starts]
    while pending:
        if (item := pending.pop()) not in found:
            found.add(item)
            pending += following[item]
    return found


def carried_edges(node: graph.Control) -> Iterator[tuple[Value, Value]]:
    """Each value that enters or leaves a region of `node`, with one that it may become."""
    for region in node.regions:
        yield from zip(node.carried, region.parameters, strict=True)
        yield from zip(region.results, node.outputs, strict=True)
        if not isinstance(node, graph.If):
            yield from zip(region.results, region.parameters, strict=True)
            yield from zip(node.carried, node.outputs, strict=True)


class Cloner:
    """Emits copies of nodes, with values and symbols of their own. `values` and `symbols` say what changes.

    Calls give way to their definitions and copies to their originals. What has a derivative of its own gets
    a marker.
    """

    def __init__(self, values: Mapping[Value, Value], symbols: Mapping[Var, Index]) -> None:
        self.values, self.symbols = dict(values), dict(symbols)

    def value(self, value: Value) -> Value:
        return self.values.get(value, value)

    def shape(self, shape: Sequence[Index]) -> graph.Shape:
        changed = {var: self.symbols[var] for var in variables_of(shape) if var in self.symbols}
        return index.plain_all(map(scalar.substitution(changed), shape) if changed else shape)

    def symbol(self, var: Var) -> Var:
        """A new symbol in place of `var`."""
        lower, upper = (None if bound is None else self.shape([bound])[0] for bound in (var.lower, var.upper))
        fresh = self.symbols[var] = Var(var.name, INDEX, lower, upper)
        fresh.facts.update({"typical": var.facts["typical"]} if "typical" in var.facts else {})
        return fresh

    def blank(self, value: Value) -> Value:
        """A new value in place of `value`."""
        self.values[value] = Value(value.dtype, self.shape(value.shape), value.order, value.name)
        return self.values[value]

    def region(self, region: Region) -> Region:
        parameters = [*map(self.blank, region.parameters)]
        with recording() as nodes:
            self.nodes(region.nodes)
        return Region(parameters, nodes, [*map(self.value, region.results)])

    def nodes(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            inputs, rule = [*map(self.value, node.inputs)], library_rule(node)
            if marker := marker_of(node):
                inputs, rule = inputs[: -len(node.outputs)], marker.rule
                self.values.update(
                    zip(node.outputs, map(self.value, node.inputs[len(inputs) :]), strict=True)
                )
            elif isinstance(node, graph.Call):
                self.nodes(node.body)
            elif _is_copy(node):
                self.values[node.outputs[0]] = inputs[0]
            else:
                keep(self._copy(node, inputs))
            if rule is not None:
                with attributed_to(node.position):
                    marked = mark(rule, inputs, [*map(self.value, node.outputs)])
                self.values.update(zip(node.outputs, marked, strict=True))

    def _copy(self, node: Node, inputs: list[Value]) -> Node:
        fields: dict[str, Any] = {"inputs": inputs}
        if isinstance(node, graph.Symbol):
            fields["var"] = self.symbol(node.var)
        elif isinstance(node, graph.Callback):
            fields["operator"] = None  # its marker, if it has one, is made once
        elif isinstance(node, graph.Control):
            fields["sizes"] = tuple(map(self.symbol, node.sizes))
            if isinstance(node, graph.For):
                fields["axis"] = Axis(self.symbol(node.axis.var), self.shape([node.axis.extent])[0])
            fields |= {
                name: self.region(item) for name, item in vars(node).items() if isinstance(item, Region)
            }
        elif changed := {var: self.symbols[var] for var in node.symbols if var in self.symbols}:
            if isinstance(node, graph.Iota | graph.Reindex | graph.Update):
                over = node.inputs[1] if isinstance(node, graph.Update) else node.outputs[0]
                fields["positions"] = positions_over(self.shape(over.shape))
                changed.update(zip(node.positions, fields["positions"], strict=True))
            replace = scalar.substitution(changed)
            fields |= {name: replace(vars(node)[name]) for name in ("element", "valid") if name in vars(node)}
            if isinstance(node, graph.Reindex | graph.Update):
                fields["indices"] = index.plain_all(map(replace, node.indices))
        clone = copy.copy(node)
        vars(clone).update(fields, outputs=[*map(self.blank, node.outputs)])
        for value in clone.outputs:
            value.producer = clone
        return clone


def _is_copy(node: Node) -> bool:
    if isinstance(node, graph.Reindex) and node.valid is TRUE:
        return View(node.outputs[0].shape, node.positions, node.indices).covers(node.inputs[0].shape)
    return isinstance(node, graph.Map) and node.is_copy


def tidied(region: Region) -> Region:
    """A copy with the same parameters that has only primitives and markers, each of them needed."""
    clone = Cloner({}, {}).region(Region([], region.nodes, region.results))
    simple = simplify(graph.Graph("fragment", [], clone.nodes, clone.results))
    for node in nodes_in(simple.nodes):
        if marker_of(node):
            refresh(node)
    return Region(region.parameters, simple.nodes, simple.outputs)


def traced(function: Callable[..., Sequence[Array]], parameters: Sequence[Value]) -> Region:
    """What `function` does to arrays that hold `parameters`."""
    with recording() as nodes:
        results = [array.read() for array in function(*map(Array.holding, parameters))]
    return tidied(Region([*parameters], nodes, results))


def owned(region: Region) -> Region:
    """`region`, edited so that it consumes only values that it has and no longer needs."""
    own = {*region.parameters, *(value for node in region.nodes for value in node.outputs)}
    needed = set(region.results)
    nodes: list[Node] = []
    for node in reversed(region.nodes):
        needed.update(free_values(*map(owned, node.regions)))
        first = len(node.inputs) - len(node.carried) if isinstance(node, graph.Control) else 0
        node.inputs = [*node.inputs]
        with recording() as copies, attributed_to(node.position):
            for slot, value in enumerate([*node.consumed], first):
                if value.shape and (value not in own or value in needed or node.inputs.count(value) > 1):
                    node.inputs[slot] = copy_value(value, value.order)
                    needed.add(value)
        needed.update(node.inputs)
        nodes += [node, *copies]
    region.nodes = nodes[::-1]
    return region


def inline(region: Region, arguments: Sequence[Value]) -> list[Value]:
    """Emits `region`, which is used up, on `arguments`, which are left as they are. Each result is new."""
    body = owned(Region([], region.nodes, region.results))
    graph.replace_uses(body, dict(zip(region.parameters, arguments, strict=True)))
    keep(*body.nodes)
    spare = {value for node in body.nodes for value in node.outputs}
    results = []
    for value in body.results:
        results.append(value if value in spare else copy_value(value, value.order))
        spare.discard(value)
    return results
