"""Replaces each named operator with its definition, so that only primitives remain."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace

from jitcore.ir.graph import Call, Graph, Node, Region
from jitcore.ir.origin import Origin


def decompose(graph: Graph) -> Graph:
    """Every node and region of the result is a copy, which later passes may edit."""
    return replace(graph, nodes=list(_primitives(graph.nodes)), writes=dict(graph.writes))


def _primitives(nodes: Sequence[Node], outermost: Node | None = None) -> Iterator[Node]:
    for node in nodes:
        if isinstance(node, Call):
            yield from _primitives(node.body, outermost or node)
            continue
        origin, node = Origin(node.position.file, node.position.line, outermost or node), copy.copy(node)
        node.position = origin
        for name, item in list(vars(node).items()):
            if isinstance(item, Region):
                inner = list(_primitives(item.nodes, outermost))
                setattr(node, name, Region(item.parameters, inner, item.results))
        yield node
