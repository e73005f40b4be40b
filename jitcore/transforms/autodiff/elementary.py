"""Spells out the reductions, scans and scatters that are not linear, so that rules need only know sums.

A general combiner becomes a loop. That is also what makes a product with zeros come out right.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

from jitcore.ir import graph, scalar
from jitcore.ir.expr import Expr, Var, is_apply
from jitcore.ir.graph import Node, Region, Value
from jitcore.tracing.array import Array
from jitcore.transforms import emission
from jitcore.transforms.autodiff.markers import mark
from jitcore.transforms.emission import mapped, plus


def is_sum(node: Node) -> bool:
    return isinstance(node, graph.Reduce | graph.Scan) and all(
        map(node.combiner.is_sum, range(len(node.inputs)))
    )


def adds(node: graph.Scatter) -> bool:
    old, new = node.operands
    return old.dtype is new.dtype and node.element in (plus(old, new), plus(new, old))


def make_elementary(region: Region, active: set[Value]) -> bool:
    """Edits `region`, and tells whether there was anything to do."""
    changed = False
    with emission.recording() as nodes:
        for node in region.nodes:
            for region_inside in node.regions:
                changed |= make_elementary(region_inside, active)
            with emission.recording() as spelling:
                results = None if active.isdisjoint(node.outputs) else _spelled_out(node)
            for inner in graph.all_nodes(spelling):
                inner.position = node.position
            emission.keep(*([node] if results is None else spelling))
            for result, output in zip(results or (), node.outputs, strict=False):
                var, changed = Var("element", result.dtype), True
                fields = {"inputs": [result], "outputs": [output], "operands": (var,), "element": var}
                output.producer = graph.Map(position=node.position, **fields)  # type: ignore[arg-type]
                emission.keep(output.producer)
    region.nodes = nodes
    return changed


def _spelled_out(node: Node) -> list[Value] | None:
    if isinstance(node, graph.Scatter) and node.element is not node.operands[1] and not adds(node):
        return [_scatter_in_turn(node, node.inputs[0], node.inputs[1:])]
    if not isinstance(node, graph.Reduce | graph.Scan) or is_sum(node):
        return None
    if isinstance(node, graph.Scan):
        return _merge_in_turn(node, node.inputs, node.axis)
    (merged, *others), combiner = node.combiner.merged, node.combiner
    if (
        not others
        and is_apply(merged, "maximum", "minimum")
        and {*merged.operands} == {*combiner.left, *combiner.right}
    ):
        emission.keep(same := replace(node, outputs=[node.outputs[0].like()]))
        return mark(functools.partial(_shared_among_extremes, node.axes), node.inputs, same.outputs)
    values = node.inputs
    for axis in sorted(node.axes, reverse=True):
        values = _merge_in_turn(node, values, axis)
    return values


def _shared_among_extremes(
    axes: Sequence[int], cotangents: Sequence[Array], results: Sequence[Array], operands: Sequence[Array]
) -> list[Array]:
    """Elements that tie get equal shares."""
    terms = operands[0].read()

    def repeated(value: Value) -> Value:
        return emission.reindexed(
            value, terms.shape, lambda *at: [i for k, i in enumerate(at) if k not in axes]
        )

    def wins(term: Expr, extreme: Expr) -> Expr:
        return scalar.equal(term, extreme) | scalar.is_nan(term)

    winners = mapped(wins, terms, repeated(results[0].read()))
    count = emission.summed(mapped(lambda flag: scalar.cast(flag, terms.dtype), winners), axes)
    share = repeated(mapped(lambda cotangent, ties: cotangent / ties, cotangents[0].read(), count))
    return [Array.holding(mapped(lambda flag, part: scalar.select(flag, part, 0), winners, share))]


def _merge_in_turn(node: graph.Reduce | graph.Scan, terms: list[Value], axis: int) -> list[Value]:
    count, shape = len(terms), terms[0].shape

    def merged(number: int, *elements: Expr) -> Expr:
        return node.combiner(elements[:count], elements[count:])[number]

    def step(position: Var, state: list[Value]) -> list[Value]:
        operands = state[:count] + [emission.sliced(value, position, axis) for value in terms]
        partial = [mapped(functools.partial(merged, number), *operands) for number in range(count)]
        stores = zip(state[count:], partial, strict=False)
        return partial + [emission.with_slice(whole, part, position, axis) for whole, part in stores]

    layer = shape[:axis] + shape[axis + 1 :]
    state = [emission.tabulated(layer, lambda *_, start=start: start) for start in node.combiner.identity]
    state += [emission.empty(value.dtype, shape) for value in terms if isinstance(node, graph.Scan)]
    return emission.looped(shape[axis], step, state)[-count:]


def _scatter_in_turn(node: graph.Scatter, base: Value, others: list[Value]) -> Value:
    source, mask, *indices = others
    if source.shape and not node.unique:

        def step(position: Var, state: list[Value]) -> list[Value]:
            return [_scatter_in_turn(node, state[0], [emission.sliced(value, position) for value in others])]

        return emission.looped(source.shape[0], step, [base])[0]

    def element(*pair: Expr) -> Expr:
        return scalar.substitution(dict(zip(node.operands, pair, strict=True)))(node.element)

    merged = mapped(element, emission.gathered(base, indices, mask), source)
    return emission.scattered(base, merged, mask, indices, adds=False, unique=True)
