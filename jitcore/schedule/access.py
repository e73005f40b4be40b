"""How the loads and stores of a stage move through memory along each of its axes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from jitcore.ir import index
from jitcore.ir.expr import Var
from jitcore.ir.statement import Assign, Statement, all_statements
from jitcore.lower.dependence import accesses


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
    return found - {position}


def pattern(statement: Statement, position: Var) -> Pattern:
    adjacent = scattered = 0
    derived = dependents([statement], position)
    for access in set(accesses([statement])):
        (offset,) = access.indices
        parts = index.linear_in(offset, position) if offset.variables.isdisjoint(derived) else None
        if parts is None or parts[0] != 0:
            is_adjacent = (
                parts is not None and -1 <= index.interval(parts[0])[0] <= index.interval(parts[0])[1] <= 1
            )
            # The two parts of a complex number lie side by side, and are moved together.
            is_adjacent |= parts is not None and parts[0] == 2
            adjacent, scattered = adjacent + is_adjacent, scattered + (not is_adjacent)
    return Pattern(adjacent, scattered)
