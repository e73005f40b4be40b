"""Takes the tests of positions, which padding, joining and rolling leave, out of a pointwise stage's vectors.

Thin borders go to a plain loop. A test that cuts the innermost axis into two real parts makes two stages.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from jitcore.ir import index, scalar
from jitcore.ir.dtypes import INDEX
from jitcore.ir.expr import Apply, Expr, Index, Var, as_expr, is_apply, walk
from jitcore.ir.index import Axis
from jitcore.ir.stage import Stage, make_stage
from jitcore.ir.statement import (
    Assign,
    Block,
    Statement,
    all_expressions,
    map_expressions,
    repeat,
    substitute,
    when,
)

# A border is thin if the axis is this many times as long.
_THIN = 8
# Shorter axes have too few vectors to gain from it.
_SHORTEST = 16
_MAX_CUTS = 3
_FEW_ROWS = 8


@dataclass(frozen=True)
class _Test:
    """`node` is `below` at the positions of `axis` under `edge`, and `above` from there on."""

    node: Expr
    axis: Axis
    edge: Index
    below: Expr
    above: Expr

    @property
    def margins(self) -> tuple[Index, Index]:
        return index.plain(self.edge), index.plain(self.axis.extent - self.edge)

    def is_thin(self, side: int) -> bool:
        margin = self.margins[side]
        return isinstance(margin, int) and margin * _THIN <= index.typical(self.axis.extent)

    def is_rare(self, side: int) -> bool:
        """In a band of rows, a margin depends on where the band lies, but is at most that of the grid."""
        margin = self.margins[side]
        return self.is_thin(side) or (not isinstance(margin, int) and index.proves(margin <= _FEW_ROWS))


def _tests(stage: Stage) -> list[_Test]:
    found = []
    axes = {axis.var: axis for axis in stage.axes}
    for node in walk(all_expressions([stage]), lambda node: not node.variables.isdisjoint(axes)):
        if (
            not is_apply(node, "less", "less_equal", "minimum", "maximum")
            or node.operands[0].dtype is not INDEX
        ):
            continue
        assert isinstance(node, Apply)
        left, right = node.operands
        slack = right - left - (node.operation == "less")
        moving = [*slack.variables & stage.writes]
        parts = index.linear_in(slack, moving[0]) if len(moving) == 1 and moving[0] in axes else None
        if parts is None or not isinstance(parts[0], int) or slack.buffers or index.may_overflow(slack):
            continue
        (slope, rest), axis = parts, axes[moving[0]]
        holds, fails = {"minimum": (left, right), "maximum": (right, left)}.get(
            node.operation, (scalar.truth(True), scalar.truth(False))
        )
        if index.typical(slope) > 0:
            found.append(_Test(node, axis, index.ceil_divide(-rest, slope), fails, holds))
        else:
            found.append(_Test(node, axis, index.plain(rest // -slope + 1), holds, fails))
    return found


def _decided(stage: Stage, outcomes: dict[Expr, Expr]) -> Stage:
    # An outcome may hold other tests, which are settled first.
    settled: dict[Expr, Expr] = {}
    for node in sorted(outcomes, key=lambda node: node.depth):
        settled[node] = scalar.replacement(settled)(outcomes[node])
    (result,) = map_expressions((stage,), scalar.replacement(settled))
    assert isinstance(result, Stage)
    return result


def _part(stage: Stage, start: Index, stop: Index) -> Stage:
    """The stage over a range of its last axis alone."""
    axis = Axis.over(stop - start, stage.positions[-1].name)
    return replace(stage, axes=stage.axes[-1:]).reindexed([axis], [start + axis.var])


def split_borders(stage: Statement, cuts: int = _MAX_CUTS) -> Block:
    if (
        not isinstance(stage, Stage)
        or stage.reduction
        or not stage.axes
        or not stage.is_innermost
        or index.typical(stage.extents[-1]) < _SHORTEST
    ):
        return (stage,)
    tests, (*outer, last) = _tests(stage), stage.axes
    own = [test for test in tests if test.axis is last]
    thick = [test for test in own if not test.is_thin(0) and not test.is_thin(1)]
    if thick and cuts:
        test = thick[len(thick) // 2]
        edge = index.clamp(test.edge, 0, last.extent)
        alike = [other for other in thick if other.edge == test.edge]
        parts = (
            _part(_decided(stage, {other.node: other.below for other in alike}), 0, edge),
            _part(_decided(stage, {other.node: other.above for other in alike}), edge, last.extent),
        )
        body = [item for part in parts for item in split_borders(part, cuts - 1)]
        return make_stage(outer, body, label=stage.label)
    if len(thick) == len(own):
        return (stage,)
    outcomes, margins, is_inside = {}, [0, 0], scalar.truth(True)
    for test in tests:
        is_narrow = test.is_thin if test.axis is last else test.is_rare
        if (side := next(filter(is_narrow, (0, 1)), None)) is None:
            continue
        outcomes[test.node] = test.below if side else test.above
        if test.axis is last:
            margins[side] = max(margins[side], index.typical(test.margins[side]))
        else:
            is_inside &= test.axis.var < test.edge if side else test.axis.var >= test.edge
    before, after = margins
    is_inside &= as_expr(last.extent) > before + after
    interior = _part(_decided(stage, outcomes), before, last.extent - after)
    skipped, position = Var("skipped", lower=0), Var(last.var.name, INDEX, last.var.lower, last.var.upper)
    skipped.facts["typical"] = index.typical(interior.points)

    def border(number: Index) -> Block:
        placed = Assign.one(position, number + scalar.select(as_expr(number) < before, 0, skipped))
        return (placed, *substitute(stage.body, {last.var: position}))

    counted = Assign.one(skipped, scalar.select(is_inside, as_expr(interior.points), 0))
    body = [counted, *when(is_inside, [interior]), *repeat(last.extent - skipped, border, "border")]
    return make_stage(outer, body, label=stage.label)
