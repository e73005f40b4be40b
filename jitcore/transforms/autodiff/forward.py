"""Forward mode: each active value is joined by its tangent. Loops carry both, and store nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from jitcore.ir import graph, scalar
from jitcore.ir.expr import Expr, Var
from jitcore.ir.graph import Node, Region, Value
from jitcore.transforms import emission
from jitcore.transforms.autodiff import scalars
from jitcore.transforms.autodiff.activity import Activity
from jitcore.transforms.autodiff.markers import cotangents_by_rule, marker_of, operands_of
from jitcore.transforms.autodiff.reverse import pull_back
from jitcore.transforms.fragments import Cloner, tidied

# Their other inputs are masks and indices.
_LINEAR_INPUTS: dict[type, int] = {graph.Gather: 1, graph.Scatter: 2}


def push_forward(region: Region, tangents: Mapping[Value, Value], targets: Sequence[Value]) -> list[Value]:
    """Emits `region`, which is used up, and gives the tangents of `targets` from those of some parameters."""
    sweep = _Sweep(Activity(region, [*tangents], targets), tangents)
    sweep.run(region.nodes)
    return [*map(sweep.tangent, targets)]


class _Sweep:
    def __init__(self, activity: Activity, tangents: Mapping[Value, Value]) -> None:
        self.activity = activity
        # The terms of a tangent. Those of a product stay apart until they are summed, as two contractions.
        self.terms = {value: [tangent] for value, tangent in tangents.items()}

    def tangent(self, value: Value) -> Value:
        return (
            emission.added(self.terms[value])
            if value in self.terms
            else emission.filled(value.dtype, value.shape)
        )

    def run(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if isinstance(node, graph.Control):
                self._control(node)
                continue
            emission.keep(node)
            if not self.activity.values.isdisjoint(node.outputs):
                with emission.attributed_to(node.position):
                    self._node(node)

    def _node(self, node: Node) -> None:
        if marker_of(node):
            tangents = self._transposed_rule(node)
        elif isinstance(node, graph.Map):
            self.terms[node.outputs[0]] = self._map(node)
            return
        elif isinstance(node, graph.Check):
            tangents = [self.tangent(node.inputs[1])]
        elif isinstance(node, graph.Reduce):
            groups = (self.terms.get(value) or [self.tangent(value)] for value in node.inputs)
            tangents = [
                emission.added([emission.summed(term, node.axes) for term in terms]) for terms in groups
            ]
        else:
            # The rest is linear in its leading inputs.
            count = _LINEAR_INPUTS.get(type(node), len(node.inputs))
            inputs = [*map(self.tangent, node.inputs[:count]), *node.inputs[count:]]
            emission.keep(
                linear := replace(node, inputs=inputs, outputs=[value.like() for value in node.outputs])
            )
            tangents = linear.outputs
        self.terms.update({value: [tangent] for value, tangent in zip(node.outputs, tangents, strict=True)})

    def _map(self, node: graph.Map) -> list[Value]:
        slots = [slot for slot, value in enumerate(node.inputs) if value in self.activity]
        tangents = [self.tangent(node.inputs[slot]) for slot in slots]
        if self.activity.is_contracted(node):
            pairs = zip(tangents, (node.inputs[1 - slot] for slot in slots), strict=True)
            return [emission.mapped(lambda change, other: change * other, *pair) for pair in pairs]

        def element(result: Expr, *items: Expr) -> Expr:
            changes = {node.operands[slot]: item for slot, item in zip(slots, items, strict=False)}
            operands: dict[Var, Expr] = dict(zip(node.operands, items[len(slots) :], strict=True))
            fixed = scalar.substitution({var: item for var, item in operands.items() if var not in changes})
            return scalar.substitution(operands)(scalars.tangent_of(fixed(node.element), result, changes))

        return [emission.mapped(element, node.outputs[0], *tangents, *node.inputs)]

    def _transposed_rule(self, node: Node) -> list[Value]:
        """A rule is linear in its cotangents, so its own reverse derivative takes tangents forward."""
        blanks = [value.like() for value in node.outputs]
        with emission.recording() as nodes:
            shares = cotangents_by_rule(node, blanks, self.activity.values)
        pairs = [(share, value) for share, value in zip(shares, operands_of(node), strict=True) if share]
        rule = tidied(Region(blanks, nodes, [share for share, _ in pairs]))
        seeds = [
            (result, self.tangent(value)) for result, (_, value) in zip(rule.results, pairs, strict=True)
        ]
        with emission.recording() as backward:
            tangents = pull_back(rule, blanks, seeds)
        cloner = Cloner({blank: emission.filled(blank.dtype, blank.shape) for blank in blanks}, {})
        cloner.nodes(rule.nodes + backward)
        return [*map(cloner.value, tangents)]

    def _control(self, node: graph.Control) -> None:
        slots, count = self.activity.slots(node), len(node.carried)
        outputs, starts = (
            [*node.outputs],
            {slot: self.tangent(node.carried[slot]) for slot in slots if slot < count},
        )
        ends: dict[int, list[tuple[Value, Value]]] = {slot: [] for slot in slots}
        for region in node.regions if slots else ():
            blanks = {slot: outputs[slot].like() for slot in slots}
            self.terms.update({region.parameters[slot]: [blanks[slot]] for slot in starts})
            with emission.recording() as nodes:
                self.run(region.nodes)
                for slot in slots:
                    ends[slot].append((blanks[slot], self.tangent(region.results[slot])))
            region.nodes = nodes
        for slot in slots:
            self.terms[outputs[slot]] = [tangent := outputs[slot].like()]
            if slot in starts:
                emission.carry(node, starts[slot], ends[slot], tangent)
                continue
            node.outputs = [*node.outputs, tangent]
            for region, (_, result) in zip(node.regions, ends[slot], strict=True):
                region.results = [*region.results, result]
        emission.keep(node)
