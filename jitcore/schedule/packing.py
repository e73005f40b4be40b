"""Copies what the lanes of a vector would fetch one by one, again and again, into a panel of vectors.

That is how all pairs of two sets of points are compared at the speed of a matrix product.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer, dense_strides
from jitcore.ir.expr import Expr, Load, Var, as_expr, loads_in
from jitcore.ir.index import Axis
from jitcore.ir.stage import Stage, axes_of
from jitcore.ir.statement import (
    Allocate,
    Assign,
    Block,
    Check,
    Store,
    all_expressions,
    contains,
    map_expressions,
    nest,
    repeat,
    substitute,
)
from jitcore.schedule.access import dependents, located, stride_along

# Up to this stride, one wide load and a shuffle beat a load for each lane.
NEAR_STRIDE = 4
# Elements per lane. With the widest step, such a panel is the size of a second-level cache.
_MAX_ELEMENTS = 1024
# Points of the other axes that share a panel. More would stream their own data past it too often.
_BLOCK = 128


@dataclass(frozen=True)
class Panel:
    """The values of `load` at one point of a stage, over the inner `axes` that it moves with."""

    load: Load
    axes: tuple[Axis, ...]
    shared_by: int  # how many points of the stage's other axes need the same values

    @property
    def size(self) -> int:
        return math.prod(index.typical(axis.extent) for axis in self.axes)

    @property
    def contents(self) -> object:
        """Equal for panels that differ only in the names of their axes."""
        offset = self.load.indices[0]
        slopes = tuple((index.linear_in(offset, var) or (var,))[0] for var, _ in self.axes)
        start = scalar.substitution({var: 0 for var, _ in self.axes})(offset)
        return self.load.buffer, start, slopes, tuple(extent for _, extent in self.axes)


def panels_for(stage: Stage, lanes: Axis) -> list[Panel]:
    """The loads that are worth copying if `lanes` is the axis in vector lanes."""
    if contains(stage.body, Check) or (stage.is_innermost and len(stage.axes) == 1):
        return []
    derived, others = dependents([stage], lanes.var), [axis for axis in stage.axes if axis is not lanes]
    loads = {*loads_in(all_expressions([stage]))}
    found: list[tuple[Panel, int]] = []
    for access, around in dict.fromkeys(located(stage)):
        (offset,), load = access.indices, Load(access.buffer, access.indices)
        stride = stride_along(offset, lanes.var, derived)
        if load not in loads or load.buffer in stage.writes or offset.buffers or stride in (0, 1):
            continue
        inner = [axis for item in around[1:] for axis in axes_of(item)]
        axes = tuple(axis for axis in inner if axis.var in offset.variables)
        # The copy is made whether or not the load would have run, so nothing may stand in the load's way.
        is_certain = all(map(axes_of, around)) and all(index.proves(as_expr(a.extent) > 0) for a in inner)
        is_known = offset.variables & stage.writes <= {*stage.positions, *(axis.var for axis in axes)}
        if not is_certain or not is_known or not all(isinstance(axis.extent, int) for axis in axes):
            continue
        is_shared = others and not stage.reduction and offset.variables.isdisjoint(var for var, _ in others)
        shared_by = min(index.typical(index.product(n for _, n in others)), _BLOCK) if is_shared else 1
        panel = Panel(load, axes, max(shared_by, 1))
        uses = math.prod(index.typical(axis.extent) for axis in inner if axis not in axes) * panel.shared_by
        found += [(panel, uses)] if panel.size <= _MAX_ELEMENTS else []
    return [
        panel for panel, _ in found if sum(n for other, n in found if other.contents == panel.contents) > 1
    ]


def with_panels(stage: Stage, lanes: Axis) -> tuple[tuple[Axis, ...], Stage]:
    """Axes to loop over, and the stage inside them, whose body starts by filling its panels."""
    panels = panels_for(stage, lanes)
    shared = [panel for panel in panels if panel.shared_by > 1]
    fills: dict[object, tuple[Block, Buffer | Var]] = {}
    elements: dict[Expr, Expr] = {}
    for panel in panels:
        at = [index.dot([var for var, _ in panel.axes], dense_strides([n for _, n in panel.axes]))]
        if panel.contents not in fills and panel.axes:
            buffer = Buffer.dense("panel", panel.load.dtype, [panel.size])
            fills[panel.contents] = (
                (Allocate(buffer), *nest(panel.axes, (Store.at(buffer, at, panel.load),))),
                buffer,
            )
        elif panel.contents not in fills:
            var = Var(panel.load.buffer.name, panel.load.dtype)
            fills[panel.contents] = (Assign.one(var, panel.load),), var
        home = fills[panel.contents][1]
        elements[panel.load] = home if isinstance(home, Var) else Load(home, at)
    if not panels:
        return (), stage
    (moved,) = map_expressions((stage,), scalar.replacement(elements))
    assert isinstance(moved, Stage)
    early = dict.fromkeys(panel.contents for panel in shared)
    body = (*(item for key, (fill, _) in fills.items() if key not in early for item in fill), *moved.body)
    if not shared:
        return (), replace(moved, body=body)
    *outer, last = (axis for axis in stage.axes if axis is not lanes)
    block = Axis.over(index.ceil_divide(last.extent, _BLOCK), "block")
    count = index.plain(index.minimum(_BLOCK, last.extent - block.var * _BLOCK))
    points = repeat(count, lambda at: substitute(body, {last.var: block.var * _BLOCK + at}), last.var.name)
    return (*outer, block), Stage((lanes,), (*(item for key in early for item in fills[key][0]), *points))
