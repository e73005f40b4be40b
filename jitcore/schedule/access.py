"""How the loads and stores of a stage move through memory along each of its axes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass

from jitcore.ir import index
from jitcore.ir.expr import Expr, Var, loads_in
from jitcore.ir.stage import Stage
from jitcore.ir.statement import Assign, Statement, Store, all_statements
from jitcore.lower.dependence import Access, accesses


@dataclass(frozen=True)
class Pattern:
    """How many accesses step to the next element, and how many jump, when a position grows by one."""

    adjacent: int
    scattered: int

    @property
    def score(self) -> int:
        return self.adjacent - 2 * self.scattered


def dependents(block: Iterable[Statement], position: Var) -> set[Var]:
    """The variables assigned in `block` from values that change with `position`."""
    found = {position}
    for statement in all_statements(block):
        if isinstance(statement, Assign):
            pairs = zip(statement.variables, statement.values, strict=True)
            found.update([var for var, value in pairs if not value.variables.isdisjoint(found)])
        elif isinstance(statement, Stage) and statement.reduction and not statement.reads.isdisjoint(found):
            found.update(statement.reduction.results)
    return found - {position}


def stride_along(offset: Expr, position: Var, derived: Set[Var]) -> int | None:
    """The distance between neighbouring positions, or None if it is irregular or not known to be small."""
    parts = index.linear_in(offset, position) if offset.variables.isdisjoint(derived) else None
    if parts is None:
        return None
    low, high = index.interval(parts[0])
    return max(-low, high) if low == high or -1 <= low <= high <= 1 else None


def pattern(statement: Statement, position: Var) -> Pattern:
    derived = dependents([statement], position)
    strides = [stride_along(access.indices[0], position, derived) for access in set(accesses([statement]))]
    # The two parts of a complex number lie side by side, and are moved together.
    adjacent = sum(stride in (1, 2) for stride in strides)
    return Pattern(adjacent, len(strides) - adjacent - strides.count(0))


def located(
    statement: Statement, around: tuple[Statement, ...] = ()
) -> Iterator[tuple[Access, tuple[Statement, ...]]]:
    """Each access, with the statements that it lies in from the outside in."""
    inside = (*around, statement) if statement.blocks else around
    for load in loads_in(statement.expressions):
        yield Access(load.buffer, load.indices, False), inside
    if isinstance(statement, Store):
        yield Access(statement.buffer, statement.indices, True), inside
    for block in statement.blocks:
        for inner in block:
            yield from located(inner, inside)
