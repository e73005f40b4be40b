"""Sorting networks: comparisons in a fixed order, so that many short rows go side by side in vectors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from jitcore.ir import scalar
from jitcore.ir.expr import Expr


def _comparisons(count: int) -> Iterator[tuple[int, int]]:
    """Batcher's merge exchange, which takes any count."""
    top = 1 << max(count - 1, 1).bit_length() - 1
    for bit in (top >> shift for shift in range(top.bit_length())):
        larger = (top >> shift for shift in range((top // bit).bit_length() - 1))
        for distance, side in [(bit, 0), *((other - bit, bit) for other in larger)]:
            yield from ((at, at + distance) for at in range(count - distance) if at & bit == side)


def of_rank(rank: int, *items: Expr) -> Expr:
    """The item that a sort would put at `rank`, or a NaN if there is one."""
    places = list(items)
    for low, high in _comparisons(len(places)):
        a, b = places[low], places[high]
        places[low], places[high] = _ordered(a, b)
    result = places[rank]
    for item in items:
        result = scalar.select(scalar.is_nan(item), item, result)
    return result


def _ordered(a: Expr, b: Expr) -> Sequence[Expr]:
    if a.dtype.is_float:  # in this form, each is one instruction
        return scalar.select(b < a, b, a), scalar.select(a > b, a, b)
    return scalar.apply("minimum", a, b), scalar.apply("maximum", a, b)
