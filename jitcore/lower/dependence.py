"""Which elements statements touch, and whether two accesses can meet."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from jitcore.ir import index, scalar
from jitcore.ir.buffer import Buffer
from jitcore.ir.dtypes import INDEX
from jitcore.ir.expr import Expr, Load, Var, loads_in, variables_of
from jitcore.ir.statement import Place, Statement, Store, all_statements


@dataclass(frozen=True)
class Access:
    buffer: Buffer
    indices: tuple[Expr, ...]
    writes: bool


def accesses(block: Iterable[Statement]) -> Iterator[Access]:
    for statement in all_statements(block):
        for load in loads_in(statement.expressions):
            yield Access(load.buffer, load.indices, False)
        if isinstance(statement, Store):
            yield Access(statement.buffer, statement.indices, True)


def is_inside(element: Load) -> bool:
    """Whether the element exists whatever the guard, and whatever has been checked so far.

    The bounds of a variable hold from where it is set, so this only speaks for places where they all are.
    """
    pairs = zip(element.indices, element.buffer.shape, strict=True)
    return all(index.proves(item >= 0) and index.proves(item < extent) for item, extent in pairs)


def conflict(first: Statement, second: Statement) -> bool:
    """Whether the order of two statements may matter."""
    return not (
        first.writes.isdisjoint(second.reads | second.writes) and second.writes.isdisjoint(first.reads)
    )


def renamed(indices: Sequence[Expr], varying: Iterable[Place]) -> tuple[Expr, ...]:
    """`indices` as another iteration would compute them: every `varying` variable may differ there."""
    varying = frozenset(varying)
    copies: dict[Var, Var] = {}

    def copy_of(var: Var) -> Var:
        if var not in copies:
            bounds = [bound for bound in (var.lower, var.upper) if isinstance(bound, Expr)]
            replace = scalar.substitution(
                {inner: copy_of(inner) for inner in variables_of(bounds) if inner in varying}
            )
            lower, upper = (
                None if bound is None else index.plain(replace(bound)) for bound in (var.lower, var.upper)
            )
            copies[var] = Var(var.name, var.dtype, lower, upper)
        return copies[var]

    changing = sorted((var for var in variables_of(indices) if var in varying), key=lambda var: var.serial)
    replace = scalar.substitution({var: copy_of(var) for var in changing})
    # What was loaded may have been overwritten in between.
    reloaded = scalar.Rewriter(
        lambda n: Var("loaded", n.dtype) if isinstance(n, Load) and n.buffer in varying else n
    )
    return tuple(replace(reloaded(item)) if item.buffers else replace(item) for item in indices)


def disjoint(first: Sequence[Expr], second: Sequence[Expr]) -> bool:
    """Whether two index tuples differ for all values of their variables."""
    return any(index.proves(~scalar.equal(a, b)) for a, b in zip(first, second, strict=True))


def _pins(position: Var, left: Expr, right: Expr, varying: frozenset[Place]) -> bool:
    """Whether two indices can only be equal when `position` is the same for both."""
    parts = index.linear_in(left, position), index.linear_in(right, position)
    if parts[0] is None or parts[1] is None or parts[0][0] != parts[1][0]:
        return False
    slope = parts[0][0]
    if not variables_of([slope]).isdisjoint(varying) or not index.proves(~scalar.equal(slope, 0)):
        return False
    # The rests must stay less than one step apart, as `j` does in `i * n + j`.
    (other,) = renamed([scalar.cast(parts[1][1], INDEX)], varying)
    gap = parts[0][1] - other
    step = index.maximum(slope, -slope)
    return index.proves(gap < step) and index.proves(-gap < step)


def independent(
    positions: Sequence[Var], pairs: Iterable[tuple[Access, Access]], varying: frozenset[Place]
) -> bool:
    """Whether no pair with a write can touch one element at different values of `positions`.

    `varying` is everything that may change between the two accesses, `positions` included.
    """
    for first, second in pairs:
        if first.buffer is not second.buffer or not (first.writes or second.writes):
            continue
        columns, free, changing = (
            list(zip(first.indices, second.indices, strict=True)),
            list(positions),
            varying,
        )
        # Once a position is pinned, the other indices can rely on it.
        while pinned := [var for var in free if any(_pins(var, a, b, changing) for a, b in columns)]:
            free, changing = [var for var in free if var not in pinned], changing - set(pinned)
        if free and not disjoint(first.indices, renamed(second.indices, changing)):
            return False
    return True
