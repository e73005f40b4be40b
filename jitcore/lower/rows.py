"""Sees a sequence of statements as working on the numbered rows of a grid, as the stages of a stencil do."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from jitcore.ir import index
from jitcore.ir.buffer import Buffer, memory_order
from jitcore.ir.expr import Index, Var, variables_of
from jitcore.ir.index import Axis
from jitcore.ir.stage import Stage
from jitcore.ir.statement import Statement
from jitcore.lower.dependence import Access, accesses


@dataclass(frozen=True)
class Touch:
    """At its row `y`, a statement reads or writes row `y + offset` of a buffer."""

    buffer: Buffer
    offset: int
    writes: bool


@dataclass(frozen=True, eq=False)
class Rows:
    """A statement that works on each row of `axis` separately, or else on the single row `fixed`."""

    statement: Statement
    axis: Axis | None
    fixed: Index
    touches: frozenset[Touch]

    def between(self, first: Index, count: Index, name: str = "row") -> Stage:
        """The stage on `count` of its rows."""
        assert isinstance(self.statement, Stage) and self.axis is not None
        part, stage = Axis.over(count, name), self.statement
        return stage.reindexed(
            [part if axis is self.axis else axis for axis in stage.axes],
            [first + part.var if axis is self.axis else axis.var for axis in stage.axes],
        )

    def distances(self, earlier: Rows) -> list[int]:
        """For each dependence, how far the row of `earlier` lies past the row of this statement."""
        return [
            own.offset - other.offset
            for own in self.touches
            for other in earlier.touches
            if own.buffer is other.buffer and (own.writes or other.writes)
        ]


def estimated(name: str, typical: int, lower: Index | None = None, upper: Index | None = None) -> Var:
    """A variable whose usual value cost estimates can rely on."""
    var = Var(name, lower=lower, upper=upper)
    var.facts["typical"] = typical
    return var


def row_dimension(buffer: Buffer, side: int, skipped: Collection[int] = ()) -> int:
    """The outermost axis in memory if `side` is 0, and the innermost if it is -1."""
    order = memory_order(buffer.strides)
    axes = [axis for axis in order if buffer.shape[axis] != 1] or order
    others = [axis for axis in axes if axis not in skipped]
    return (others if len(others) > 1 else axes)[side]


def as_rows(
    statements: Sequence[Statement], buffers: Collection[Buffer], side: int, time: Var | None = None
) -> list[Rows] | None:
    """The rows are those of `buffers`, along their `row_dimension`.

    A history, which has a whole grid for each `time`, has the rows of that grid.
    """
    if not all(buffer.shape for buffer in buffers):
        return None
    used = [[item for item in {*accesses([statement])} if item.buffer in buffers] for statement in statements]
    timed: dict[Buffer, set[int]] = collections.defaultdict(set)
    for access in itertools.chain(*used):
        timed[access.buffer] |= {axis for axis, at in enumerate(access.indices) if time in variables_of([at])}
    dimensions = {buffer: row_dimension(buffer, side, timed[buffer]) for buffer in buffers}
    users = collections.Counter(buffer for own in used for buffer in {item.buffer for item in own})
    found = []
    for statement, own in zip(statements, used, strict=True):
        rows = _moving_rows(statement, own, dimensions) or _fixed_row(statement, own, dimensions, users)
        if rows is None:
            return None
        found.append(rows)
    return found


def _touches(used: Iterable[Access], dimensions: dict[Buffer, int], row: Index) -> frozenset[Touch] | None:
    touches = set()
    for access in used:
        offset = index.plain(access.indices[dimensions[access.buffer]] - row)
        if not isinstance(offset, int):
            return None
        touches.add(Touch(access.buffer, offset, access.writes))
    return frozenset(touches)


def _moving_rows(statement: Statement, used: list[Access], dimensions: dict[Buffer, int]) -> Rows | None:
    if isinstance(statement, Stage) and not statement.reduction:
        for axis in statement.axes:
            if touches := _touches(used, dimensions, axis.var):
                return Rows(statement, axis, 0, touches)
    return None


def _fixed_row(
    statement: Statement,
    used: list[Access],
    dimensions: dict[Buffer, int],
    users: collections.Counter[Buffer],
) -> Rows | None:
    # A buffer that no other statement touches, like a log of one row, only orders the statement after itself.
    shared = [access for access in used if users[access.buffer] > 1]
    if not shared or (isinstance(statement, Stage) and statement.reduction):
        return None
    candidates = [access.indices[dimensions[access.buffer]] for access in shared]
    row = max(candidates, key=lambda item: index.split(item)[1])
    own: frozenset[Var] = variables_of([row]) & statement.writes
    touches = _touches(shared, dimensions, row)
    return None if touches is None or own or row.buffers else Rows(statement, None, index.plain(row), touches)
