"""Replaces each named operator with its definition, so that only primitives remain."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace

from jitcore.ir.graph import Call, Graph, Node, Region


def decompose(graph: Graph) -> Graph:
    """Every node and region of the result is a copy, which later passes may edit."""
    return replace(graph, nodes=list(_primitives(graph.nodes)), writes=dict(graph.writes))


def _primitives(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        if isinstance(node, Call):
            yield from _primitives(node.body)
            continue
        node = copy.copy(node)
        for name, item in list(vars(node).items()):
            if isinstance(item, Region):
                setattr(node, name, Region(item.parameters, list(_primitives(item.nodes)), item.results))
        yield node
