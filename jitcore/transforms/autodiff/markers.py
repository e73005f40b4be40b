"""A *marker* passes on some results, and says that their derivative is given by a rule of their own.

It is a `Call` whose inputs are operands followed by results, and whose definition copies the results. What
computed those is then not differentiated.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jitcore.errors import error_like
from jitcore.ir import graph
from jitcore.ir.graph import Node, Value
from jitcore.tracing.array import Array, copy_value
from jitcore.tracing.builder import current
from jitcore.tracing.operator import Operator
from jitcore.transforms.emission import recording

# From cotangents, results and operands to the cotangent of each operand: an array of its shape and type,
# None for zero, or text that names what has no derivative.
Rule = Callable[[Sequence[Array], Sequence[Array], Sequence[Array]], Sequence[Array | str | None]]


class Marker(Operator):
    def __init__(self, rule: Rule) -> None:
        super().__init__(rule, "derivative")
        self.rule = rule


def marker_of(node: Node) -> Marker | None:
    operator: Any = getattr(node, "operator", None)
    return operator if isinstance(operator, Marker) else None


def mark(rule: Rule, operands: Sequence[Value], results: Sequence[Value]) -> list[Value]:
    with recording() as body:
        outputs = [copy_value(value, value.order) for value in results]
    inputs = [*operands, *results]
    fields = {"operator": Marker(rule), "arguments": [*range(len(inputs))], "options": {}, "body": body}
    return current().emit(graph.Call, inputs, outputs, **fields).outputs


def operands_of(node: Node) -> list[Value]:
    return node.inputs[: -len(node.outputs)]


def refresh(node: Node) -> None:
    """Has the definition of a marker read its inputs again, after a pass replaced those."""
    assert isinstance(node, graph.Call)
    for inner, value in zip(node.body, node.inputs[-len(node.outputs) :], strict=True):
        inner.inputs = [value]


def no_derivative(node: Node, what: str) -> Exception:
    advice = "put it in a `jitcore.op` with a `derivative`, or pass its input through `jitcore.stop_gradient`"
    return error_like(TypeError, node.position.describe(f"{what} has no derivative; {advice}"))


def cotangents_by_rule(node: Node, cotangents: Sequence[Value], wanted: set[Value]) -> list[Value | None]:
    """Emits the rule of a marker. An operand that is not `wanted` gets None."""
    marker, operands, nodes = marker_of(node), operands_of(node), current().scope.nodes
    assert marker is not None
    start = len(nodes)
    answers = marker.rule(*([*map(Array.holding, group)] for group in (cotangents, node.outputs, operands)))
    for inner in graph.all_nodes(nodes[start:]):
        if isinstance(inner, graph.Callback) and inner.outputs and not inner.fallback:
            inner.pure = True  # nobody asked for the error that it might raise
    results: list[Value | None] = []
    for operand, answer in zip(operands, answers, strict=True):
        if operand in wanted and isinstance(answer, str):
            raise no_derivative(node, answer)
        results.append(answer.read() if operand in wanted and isinstance(answer, Array) else None)
    return results
