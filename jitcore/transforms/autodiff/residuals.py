"""Chooses what a loop or branch stores for its reversed form, and what that computes again.

It is the smallest cut of the region's data flow between what cannot be computed again and what is needed. So
a step that reads one row of a large array stores that row, a stencil stores its field once rather than each
shifted view, and an inner loop is run again if its starting state is smaller than its own record.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Hashable, Sequence

from jitcore.ir import graph
from jitcore.ir.graph import Node, Region, Value
from jitcore.transforms.emission import typical_size
from jitcore.transforms.fragments import is_effect, nodes_in, uses

_NEEDED, _ORIGIN = "needed", "origin"


def plan_residuals(
    region: Region, needed: Sequence[Value], transient: frozenset[Value], repeats: int
) -> tuple[list[Value], list[Node]]:
    """The values of `region` to store in each of about `repeats` runs, and the nodes to run again.

    A value from outside costs nothing, unless it is `transient`: then an enclosing loop stores it once.
    """
    producers = {value: node for node in region.nodes for value in node.outputs}
    own = {*region.parameters, *producers}
    # Each value is an edge from "wanted" to "made", which costs its bytes to cut.
    capacities: dict[Hashable, dict[Hashable, float]] = collections.defaultdict(dict)
    capacities[_NEEDED] = {("wanted", value): math.inf for value in needed}
    pending, seen = [*needed], dict[Value, None]()
    while pending:
        if (value := pending.pop()) in seen or not (value in own or value in transient):
            continue
        seen[value] = None
        size = typical_size(value.shape) * value.dtype.size
        capacities["wanted", value]["made", value] = size * (2 * repeats if value in own else 1)
        node = producers.get(value)
        if node is None or not _is_repeatable(node):
            capacities["made", value][_ORIGIN] = math.inf
        else:
            inputs = uses(node)
            capacities["made", value].update({("wanted", item): math.inf for item in inputs})
            pending += inputs
    near = _near_side(capacities)
    stored = [
        value for value in seen if value in own and ("wanted", value) in near and ("made", value) not in near
    ]
    return stored, [node for node in region.nodes if any(("made", value) in near for value in node.outputs)]


def _is_repeatable(node: Node) -> bool:
    """A reduction or a library call is dear for the size of its result, so that is stored."""
    if isinstance(node, graph.Control):
        return not node.sizes and not any(map(is_effect, nodes_in([node])))
    return not isinstance(node, graph.Reduce | graph.Callback)


def _near_side(capacities: dict[Hashable, dict[Hashable, float]]) -> set[Hashable]:
    """The vertices before the first smallest cut, by the method of Edmonds and Karp."""
    while True:
        previous: dict[Hashable, Hashable] = {_NEEDED: None}
        queue = collections.deque(previous)
        while queue and _ORIGIN not in previous:
            for vertex, capacity in capacities[start := queue.popleft()].items():
                if capacity and vertex not in previous:
                    previous[vertex] = start
                    queue.append(vertex)
        if _ORIGIN not in previous:
            return set(previous)
        route: list[tuple[Hashable, Hashable]] = [(previous[_ORIGIN], _ORIGIN)]
        while (vertex := route[-1][0]) != _NEEDED:
            route.append((previous[vertex], vertex))
        flow = min(capacities[start][end] for start, end in route)
        for start, end in route:
            capacities[start][end] -= flow
            capacities[end][start] = capacities[end].get(start, 0) + flow
