"""How reductions and scans merge two partial results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from jitcore.ir import scalar
from jitcore.ir.expr import Expr, Var, is_apply

Merge = Callable[[Sequence[Expr], Sequence[Expr]], Sequence[Expr]]


@dataclass(frozen=True)
class Combiner:
    """An associative function on tuples of scalars, with its identity. Reductions need it commutative too."""

    left: tuple[Var, ...]
    right: tuple[Var, ...]
    merged: tuple[Expr, ...]
    identity: tuple[Expr, ...]

    @staticmethod
    def of(identity: Sequence[Expr], merge: Merge) -> Combiner:
        left, right = (tuple(Var(name, item.dtype) for item in identity) for name in ("left", "right"))
        return Combiner(left, right, tuple(merge(left, right)), tuple(identity))

    def __call__(self, left: Sequence[Expr], right: Sequence[Expr]) -> tuple[Expr, ...]:
        replace = scalar.substitution(dict(zip(self.left + self.right, (*left, *right), strict=True)))
        return tuple(map(replace, self.merged))

    def beside(self, other: Combiner) -> Combiner:
        """Both at once, on the joined tuple."""
        count = len(self.identity)
        return Combiner.of(
            self.identity + other.identity,
            lambda left, right: self(left[:count], right[:count]) + other(left[count:], right[count:]),
        )

    def is_sum(self, position: int) -> bool:
        """Whether this element of the tuple is a plain sum, on which no other element depends."""
        pair = {self.left[position], self.right[position]}
        others = self.merged[:position] + self.merged[position + 1 :]
        merged = self.merged[position]
        alone = all(pair.isdisjoint(other.variables) for other in others)
        return alone and is_apply(merged, "add") and set(merged.operands) == pair
