"""Removes what a decomposed graph computes twice, carries unchanged, or never uses."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from jitcore.ir import scalar
from jitcore.ir.expr import Var, variables_of
from jitcore.ir.graph import (
    Callback,
    Check,
    Control,
    Graph,
    If,
    Iota,
    Map,
    Node,
    Reduce,
    Region,
    Reindex,
    Symbol,
    Value,
    While,
    all_nodes,
)

Live = set[Value | Var]


def simplify(graph: Graph) -> Graph:
    """Edits the nodes that `decompose` copied."""
    kept = {*graph.outputs, *graph.writes.values()}
    kept.update(value for node in all_nodes(graph.nodes) for value in node.consumed if value.shape)
    whole = Region([], graph.nodes, [*graph.outputs, *graph.writes.values()])
    _Sharing(kept).region(whole, {})
    live: Live = {*whole.results, *variables_of(size for value in whole.results for size in value.shape)}
    count = len(graph.outputs)
    writes = dict(zip(graph.writes, whole.results[count:], strict=True))
    return replace(
        graph, nodes=_prune(whole.nodes, live, edit=True), outputs=whole.results[:count], writes=writes
    )


class _Sharing:
    """Common subexpressions. Values in `kept` need memory of their own, so they are never shared."""

    def __init__(self, kept: set[Value]) -> None:
        self.kept = kept
        self.same: dict[Value, Value] = {}
        self.placeholders: dict[object, Var] = {}

    def region(self, region: Region, seen: dict[object, Node]) -> None:
        seen, nodes = dict(seen), []
        for node in region.nodes:
            node.inputs = [self.same.get(value, value) for value in node.inputs]
            for inner in node.regions:
                self.region(inner, seen)
            if self.kept.isdisjoint(node.outputs):
                if isinstance(node, Map) and node.is_copy and not node.outputs[0].shape:
                    self.same[node.outputs[0]] = node.inputs[0]
                    continue
                if (key := self._key(node)) and (first := seen.setdefault(key, node)) is not node:
                    self.same.update(zip(node.outputs, first.outputs, strict=True))
                    continue
            nodes.append(node)
        region.nodes, region.results = nodes, [self.same.get(value, value) for value in region.results]

    def _key(self, node: Node) -> object:
        if isinstance(node, Reduce):
            local, expressions = node.combiner.left + node.combiner.right, node.combiner.merged
            extra: object = node.axes, node.combiner.identity
        elif isinstance(node, Iota | Map | Reindex):
            local = node.operands if isinstance(node, Map) else node.positions
            expressions, extra = tuple(node.expressions), None  # type: ignore[arg-type]
        elif isinstance(node, Check):
            return Check, tuple(node.inputs), len(node.outputs)
        else:
            return None
        names = {
            var: self.placeholders.setdefault((n, var.dtype), Var("_", var.dtype))
            for n, var in enumerate(local)
        }
        types = tuple((value.shape, value.order) for value in node.outputs)
        return (
            type(node),
            tuple(node.inputs),
            types,
            extra,
            tuple(map(scalar.substitution(names), expressions)),
        )


def _prune(nodes: Sequence[Node], live: Live, edit: bool) -> list[Node]:
    """The nodes that `live` needs or that have an effect. Adds what they use to `live`."""
    kept = []
    for node in reversed(nodes):
        if isinstance(node, Control):
            needed = _prune_control(node, live, edit)
        else:
            effect = isinstance(node, Check) or (isinstance(node, Callback) and not node.pure)
            needed = effect or not live.isdisjoint([node.var] if isinstance(node, Symbol) else node.outputs)
            if needed:
                live.update(node.inputs, node.symbols)
                if isinstance(node, Symbol):
                    live.update(
                        variables_of(bound for bound in (node.var.lower, node.var.upper) if bound is not None)
                    )
        if needed:
            kept.append(node)
    return kept[::-1]


def _prune_control(node: Control, live: Live, edit: bool) -> bool:
    """Keeps the carried values that are used afterwards, or that a kept one or an effect depends on."""

    def is_used(value: Value, users: Live) -> bool:
        return value in users or any(size in node.sizes and size in users for size in value.shape)

    slots = {slot for slot, value in enumerate(node.outputs) if is_used(value, live)}
    if not slots and not any(_prune(region.nodes, set(), edit=False) for region in node.regions):
        return False
    slots |= {0} if isinstance(node, While) else set()
    while True:
        used: Live = set()
        for region in node.regions:
            results = [region.results[slot] for slot in slots]
            used.update(results, variables_of(size for value in results for size in value.shape))
            _prune(region.nodes, used, edit=False)
        parameters = [pair for region in node.regions for pair in enumerate(region.parameters)]
        wanted = slots | {slot for slot, value in parameters if is_used(value, used)}
        if wanted == slots:
            break
        slots = wanted

    def chosen(values: Sequence[Value]) -> list[Value]:
        return [value for slot, value in enumerate(values) if slot in slots]

    inputs = (node.inputs[:1] if isinstance(node, If) else []) + chosen(node.carried)
    if edit:
        for region in node.regions:
            region.parameters, region.results = chosen(region.parameters), chosen(region.results)
            region.nodes = _prune(region.nodes, used, edit=True)
        node.inputs, node.outputs = inputs, chosen(node.outputs)
    live.update(
        used, inputs, variables_of([*node.expressions, *(n for value in inputs for n in value.shape)])
    )
    return True
