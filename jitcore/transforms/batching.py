"""`vmap`: turns a region that handles one sample into one that handles a batch.

A value that differs between samples gains a leading axis. An index that differs becomes a gather or scatter.
Where samples take different paths or have different sizes, they run one at a time in a loop, which lowering
makes parallel; so a branch that a sample does not take never runs for it.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from jitcore.errors import error_like
from jitcore.ir import graph, scalar
from jitcore.ir.dtypes import INDEX, INT64
from jitcore.ir.expr import Expr, Index, Var, variables_of
from jitcore.ir.graph import Node, Region, Value
from jitcore.ir.index import Axis
from jitcore.tracing.array import Array
from jitcore.tracing.lifting import Lifted, Lifter, blank, spread
from jitcore.tracing.view import View
from jitcore.transforms import emission
from jitcore.transforms.autodiff.markers import Rule, mark, marker_of
from jitcore.transforms.fragments import (
    Cloner,
    carried_edges,
    free_values,
    is_effect,
    nodes_in,
    reachable,
    symbols_bound,
    traced,
)

Batched = set[Value | Var]


def batch(region: Region, stacks: dict[Value, Value], extent: Index) -> list[Value]:
    """Emits `region`, which is used up, for `extent` samples, and gives its results with a leading axis.

    `stacks` has the samples of the parameters that differ.
    """
    edges = [edge for node in nodes_in(region.nodes) for edge in _edges(node)]
    batched: Batched = reachable(edges, stacks)
    while more := {v for node in region.nodes if _diverges(node, batched) for v in node.outputs} - batched:
        batched = reachable(edges, batched | more)
    batcher = _Batcher(Axis.over(extent, "sample"), batched, stacks)
    is_ragged = any(not _sizes_of(node.outputs).isdisjoint(batched) for node in region.nodes)
    if is_ragged or any(map(is_effect, nodes_in(region.nodes))):
        return batcher.in_turn(region.nodes, region.results)
    batcher.run(region.nodes)
    return [*map(batcher.stack, region.results)]


def _sizes_of(values: Sequence[Value]) -> frozenset[Var]:
    return variables_of(extent for value in values for extent in value.shape)


def _deciders(node: Node) -> list[Value | Var]:
    """What says whether, or how often, the regions of `node` run."""
    if isinstance(node, graph.For):
        return [*variables_of([node.axis.extent])]
    if isinstance(node, graph.While):
        return [node.body.parameters[0]]
    return [node.inputs[0]] if isinstance(node, graph.If) else []


def _edges(node: Node) -> Iterator[tuple[Value | Var, Value | Var]]:
    targets: list[Value | Var] = [*node.outputs, *symbols_bound([node])]
    sources: list[Value | Var] = [*node.inputs, *node.symbols]
    if isinstance(node, graph.Control):
        yield from carried_edges(node)
        # What is carried has one type throughout, even if a branch ignores it or leaves it alone.
        for region in node.regions:
            for parameter, output in zip(region.parameters, node.outputs, strict=False):
                yield from ((parameter, output), (output, parameter))
        for value, other in carried_edges(node):
            for extent, size in zip(value.shape, other.shape, strict=True):
                if isinstance(size, Var) and size in node.sizes:
                    yield from ((var, size) for var in variables_of([extent]))
        sources = _deciders(node)
    yield from ((source, target) for source in sources for target in targets)


def _diverges(node: Node, batched: Batched) -> bool:
    return any(
        not batched.isdisjoint([*_deciders(inner), *_sizes_of(inner.outputs)]) for inner in nodes_in([node])
    )


class _Batcher(Lifter):
    def __init__(self, axis: Axis, batched: Batched, stacks: dict[Value, Value]) -> None:
        super().__init__([axis])
        self.axis, self.batched = axis, batched
        self.symbols: dict[Var, Value] = {}  # the integers that symbols which differ were bound to
        self._record([*stacks], [*stacks.values()])

    def _record(self, values: Sequence[Value], stacks: Sequence[Value]) -> None:
        self.lifted.update({a: Lifted(b, (self.axis,)) for a, b in zip(values, stacks, strict=True)})

    def stack(self, value: Value) -> Value:
        """`value` for every sample, whether or not it differs."""
        return spread(self.find(value), (self.axis,), value.shape)

    def run(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            used = [*node.inputs, *free_values(*node.regions)]
            if self.batched.isdisjoint(
                [*used, *(var for inner in nodes_in([node]) for var in inner.symbols)]
            ):
                emission.keep(node)
                continue
            with emission.attributed_to(node.position):
                if isinstance(node, graph.Symbol):
                    self.symbols[node.var] = node.inputs[0]
                elif isinstance(node, graph.Callback) or _diverges(node, self.batched):
                    self._record(node.outputs, self.in_turn([node], node.outputs))
                elif isinstance(node, graph.Control):
                    self._control(node)
                elif isinstance(node, graph.Check):
                    self.lift([node])
                else:
                    self._record(node.outputs, self._node(node))

    def in_turn(self, nodes: list[Node], results: list[Value]) -> list[Value]:
        """The `results` of `nodes`, by a loop over the samples."""
        for node in nodes:
            if not _sizes_of(results).isdisjoint(symbols_bound([node])):
                message = "vmap cannot stack results whose size depends on the data of each sample"
                raise error_like(ValueError, node.position.describe(message))

        def step(sample: Var, stacks: list[Value]) -> list[Value]:
            cloner = Cloner({}, {})
            for value in [*self.symbols.values(), *free_values(Region([], nodes, results))]:
                if value in self.lifted:
                    cloner.values[value] = emission.sliced(self.lifted[value].value, sample)
            for var, value in self.symbols.items():
                emission.bind(cloner.symbol(var), cloner.value(value))
            cloner.nodes(nodes)
            pairs = zip(stacks, results, strict=True)
            return [emission.with_slice(stack, cloner.value(value), sample) for stack, value in pairs]

        stacks = [emission.empty(value.dtype, (self.axis.extent, *value.shape)) for value in results]
        return emission.looped(self.axis.extent, step, stacks)

    def _control(self, node: graph.Control) -> None:
        """Every sample takes the same path."""
        slots = {slot for slot, value in enumerate(node.outputs) if value in self.batched}

        def passed(values: Sequence[Value]) -> list[Value]:
            return [self.stack(value) if slot in slots else value for slot, value in enumerate(values)]

        def received(values: list[Value]) -> list[Value]:
            chosen = [value for slot, value in enumerate(values) if slot in slots]
            self._record(chosen, [blank(value.dtype, [self.axis], value.shape) for value in chosen])
            return passed(values)

        node.inputs = node.inputs[: len(node.inputs) - len(node.carried)] + passed(node.carried)
        for region in node.regions:
            region.parameters, outer = received(region.parameters), dict(self.symbols)
            with emission.recording() as nodes:
                self.run(region.nodes)
                region.results = passed(region.results)
            region.nodes, self.symbols = nodes, outer
        node.outputs = received(node.outputs)
        emission.keep(node)

    def _node(self, node: Node) -> list[Value]:
        if marker := marker_of(node):
            stacks, count = [*map(self.stack, node.inputs)], len(node.outputs)
            return mark(functools.partial(_batched_rule, marker.rule), stacks[:-count], stacks[-count:])
        shape, moves = node.outputs[0].shape, not node.symbols.isdisjoint(self.symbols)
        match node:
            case graph.Iota():
                return [self._evaluate(node.element, self._counting(node.positions, shape), shape)]
            case graph.Map() if moves:
                return [
                    self._evaluate(node.element, dict(zip(node.operands, node.inputs, strict=True)), shape)
                ]
            case graph.Reindex(inputs=[source]) if moves:
                at = self._counting(node.positions, shape)
                mask, *indices = (self._evaluate(item, at, shape) for item in (node.valid, *node.indices))
                return [self._gather(source, indices, mask)]
            case graph.Gather(inputs=[source, *indices]):
                return [self._gather(source, [*map(self.stack, indices)], self._everywhere(shape))]
            case graph.Update(inputs=[base, source]) if moves:
                at, mask = self._counting(node.positions, source.shape), self._everywhere(source.shape)
                indices = [_samples(mask), *(self._evaluate(item, at, source.shape) for item in node.indices)]
                return [emission.scattered(self.stack(base), self.stack(source), mask, indices, False, True)]
            case graph.Update(inputs=[base, source]):
                view = View(source.shape, node.positions, node.indices)
                return [
                    emission.updated(self.stack(base), self.stack(source), lambda n, *at: (n, *view.at(at)))
                ]
            case graph.Scatter():
                base, source, mask, *indices = map(self.stack, node.inputs)
                inputs = [base, source, mask, _samples(mask), *indices]
                emission.keep(node := replace(node, inputs=inputs, outputs=[base.like()]))
                return node.outputs
        return [item.value for item in self.compute(node, [*map(self.find, node.inputs)])]

    def _everywhere(self, shape: graph.Shape) -> Value:
        return emission.tabulated((self.axis.extent, *shape), lambda *_: scalar.truth(True))

    def _gather(self, source: Value, indices: list[Value], mask: Value) -> Value:
        found = self.find(source)
        return emission.gathered(found.value, [_samples(mask), *indices] if found.axes else indices, mask)

    @staticmethod
    def _counting(positions: Sequence[Var], shape: graph.Shape) -> dict[Var, Value]:
        return {
            var: emission.tabulated(shape, lambda *at, axis=axis: at[axis])
            for axis, var in enumerate(positions)
        }

    def _evaluate(self, element: Index, operands: dict[Var, Value], shape: graph.Shape) -> Value:
        """The stack of an expression over `operands` and symbols."""
        used = {var: v for var, v in (operands | self.symbols).items() if var in variables_of([element])}
        if not used:
            return emission.tabulated((self.axis.extent, *shape), lambda *_: element)

        def function(*items: Expr) -> Expr:
            typed = {var: scalar.cast(item, var.dtype) for var, item in zip(used, items, strict=True)}
            result = scalar.substitution(typed)(element)
            return scalar.cast(result, INT64) if result.dtype is INDEX else result

        return self.map(function, [*map(self.find, used.values())], shape, (self.axis,)).value


def _samples(like: Value) -> Value:
    return emission.tabulated(like.shape, lambda sample, *_: sample)


def _batched_rule(rule: Rule, *groups: Sequence[Array]) -> list[Any]:
    stacks = [array.read() for group in groups for array in group]
    samples = {Value(stack.dtype, stack.shape[1:]): stack for stack in stacks}
    answers: list[Any] = []

    def one_sample(*arrays: Array) -> list[Array]:
        supply = iter(arrays)
        answers.extend(rule(*([next(supply) for _ in group] for group in groups)))
        return [item for item in answers if isinstance(item, Array)]

    results = iter(batch(traced(one_sample, [*samples]), samples, stacks[0].shape[0]))
    return [Array.holding(next(results)) if isinstance(item, Array) else item for item in answers]
