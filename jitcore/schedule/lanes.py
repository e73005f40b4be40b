"""Chooses the axis of a stage that runs in vector lanes, by estimating the instructions of each choice."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterable

from jitcore.ir import index, scalar
from jitcore.ir.dtypes import BOOL, INDEX
from jitcore.ir.expr import variables_of, walk
from jitcore.ir.index import Axis
from jitcore.ir.stage import Stage, axes_of, work
from jitcore.ir.statement import (
    Allocate,
    For,
    Order,
    Statement,
    While,
    all_expressions,
    all_statements,
    contains,
)
from jitcore.lower.dependence import accesses
from jitcore.schedule.access import dependents, located, stride_along
from jitcore.schedule.packing import NEAR_STRIDE, panels_for

# The choice hardly depends on the true width, and this way it is the same for every target.
_VECTOR_BYTES = 32
# The most elements that each lane may keep of a temporary of its own.
_PRIVATE_ELEMENTS = 64
# Instructions to start a vector loop and to finish its tail, and for each halving of a reduction's lanes.
_LOOP_COST, _MERGE_COST = 6, 4
# With this many running values of a costly loop, a second vector of each would not find registers.
_MOST_SUMS = 3
_LONG_CHAIN = 24
_plans: weakref.WeakKeyDictionary[Stage, tuple[float, Axis | None]] = weakref.WeakKeyDictionary()


def lane_axis(stage: Stage) -> Axis | None:
    """The axis of `stage` to run in lanes, or None if that is better left to the stages inside it."""
    return _plan(stage)[1]


def _element_bytes(stage: Stage) -> int:
    nodes = walk(all_expressions([stage]))
    return max((n.dtype.size for n in nodes if n.dtype not in (INDEX, BOOL) and n.operands), default=1)


def lane_count(stage: Stage, axis: Axis, vector_bytes: int) -> int:
    lanes = max(vector_bytes // _element_bytes(stage), 2)
    # Several registers at once hide the latency of a chain, such as a sum's, while the registers last.
    cost = scalar.cost(all_expressions([stage]))
    chains = [
        item.reduction for item in all_statements([stage]) if isinstance(item, Stage) and item.reduction
    ]
    innermost = [item for item in all_statements([stage]) if isinstance(item, Stage) and item.is_innermost]
    is_light = len(innermost) == 1 and scalar.cost(all_expressions(innermost)) < 8
    derived = dependents([stage], axis.var)
    strides = (stride_along(access.indices[0], axis.var, derived) for access in accesses([stage]))
    is_regular = not stage.is_innermost or all(step is not None and step <= NEAR_STRIDE for step in strides)
    has_registers = sum(len(item.results) for item in chains) < _MOST_SUMS + 4 * is_light
    if is_regular and has_registers and not contains(stage.body, While):
        points = index.typical(stage.points)
        # Four copies of a long chain take longer to compile, which only a large stage pays back.
        is_long = stage.is_innermost and not chains and _LONG_CHAIN <= cost < 200 and points > 4000
        is_iterated = not chains and contains(stage.body, For) and cost < _LONG_CHAIN // 2
        lanes *= (
            4
            if (chains and is_light) or is_long or is_iterated
            else 2
            if cost < (400 if points > 1000 else 100)
            else 1
        )
    extent = max(index.typical(axis.extent), 1)
    while lanes > 64 or (lanes > 2 and (lanes >= 2 * extent or _wastes(extent, lanes, vector_bytes, stage))):
        lanes //= 2
    return lanes


def _wastes(extent: int, lanes: int, vector_bytes: int, stage: Stage) -> bool:
    """Whether a step of several registers leaves a fifth of its work idle."""
    return -extent % lanes * 4 > extent and lanes * _element_bytes(stage) > vector_bytes


def _trips(statements: Iterable[Statement]) -> int:
    return math.prod(max(index.typical(axis.extent), 1) for item in statements for axis in axes_of(item))


def _plan(stage: Stage) -> tuple[float, Axis | None]:
    if stage not in _plans:
        choices: list[tuple[float, Axis | None]] = []
        allocations = (item for item in all_statements(stage.body) if isinstance(item, Allocate))
        if not stage.coarse and all(map(_fits_in_lanes, allocations)):
            choices = [(_cost_in_lanes(stage, axis), axis) for axis in reversed(stage.axes)]
        _plans[stage] = min([*choices, (_cost_in_turn(stage), None)], key=lambda choice: choice[0])
    return _plans[stage]


def _fits_in_lanes(allocation: Allocate) -> bool:
    return isinstance(allocation.buffer.size, int) and allocation.buffer.size <= _PRIVATE_ELEMENTS


def _cost_in_turn(statement: Statement) -> float:
    inner = (item for block in statement.blocks for item in block)
    each = sum(_plan(item)[0] if isinstance(item, Stage) else _cost_in_turn(item) for item in inner)
    if isinstance(statement, While):
        return index.typical(work(statement))
    return _trips([statement]) * (each + scalar.cost(statement.expressions) + 1)


def _cost_in_lanes(stage: Stage, axis: Axis) -> float:
    lanes, extent = max(_VECTOR_BYTES // _element_bytes(stage), 2), max(index.typical(axis.extent), 1)
    derived = dependents([stage], axis.var)
    # Lanes whose loops differ in length wait for the longest, which only pays if nothing inside has vectors.
    for item in all_statements(stage.body):
        has_vectors = isinstance(item, Stage) or (isinstance(item, For) and item.order is Order.SCAN)
        if has_vectors and not variables_of(n for _, n in axes_of(item)).isdisjoint({axis.var, *derived}):
            return math.inf
    private = {item.buffer for item in all_statements(stage.body) if isinstance(item, Allocate)}
    packed = {(panel.load.buffer, panel.load.indices): panel for panel in panels_for(stage, axis)}
    total = float(index.typical(work(stage)))
    total += sum(_trips([stage]) * panel.size * lanes / panel.shared_by for panel in packed.values())
    for access, around in set(located(stage)):
        if access.buffer not in private and (access.buffer, access.indices) not in packed:
            stride = stride_along(access.indices[0], axis.var, derived)
            is_near = stride is not None and stride <= NEAR_STRIDE
            extra = (
                max(stride - 1, 0)
                if stride is not None and is_near
                else lanes * (2 if access.writes else 1.5)
            )
            total += _trips(around) * extra
    finish = len(stage.reduction.results) * _MERGE_COST * math.log2(lanes) if stage.reduction else 0
    return total * -(-extent // lanes) / extent + _LOOP_COST * _trips([stage]) / extent + finish
