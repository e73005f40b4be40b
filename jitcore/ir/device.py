"""Statements that only a GPU's schedules make, beyond the barriers and vector moves of the loop IR."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

from jitcore.ir.buffer import Buffer
from jitcore.ir.expr import Expr, Var
from jitcore.ir.statement import BlockMap, ExprMap, Place, Statement, Store

WARP_SIZE = 32


class VolatileBuffer(Buffer):
    """Memory that other groups of the same launch write to, so that no access may be cached or left out."""


@dataclass(frozen=True, eq=False)
class Atomic(Store):
    """Merges an integer of 32 or 64 bits into an element that other items may be merging into as well."""

    operation: str = "add"  # or "minimum", "maximum", "and", "or", "xor"

    @property
    def sources(self) -> tuple[Buffer, ...]:
        return (self.buffer,)


@dataclass(frozen=True, eq=False)
class _Transfer(Statement):
    target: Buffer
    source: Buffer
    offsets: tuple[Expr, ...]  # in the target and the source

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return self.offsets

    @property
    def sources(self) -> tuple[Buffer, ...]:
        return (self.source,)

    @property
    def targets(self) -> tuple[Place, ...]:
        return (self.target,)

    def map(self, expression: ExprMap, block: BlockMap) -> Self:
        return replace(self, offsets=tuple(map(expression, self.offsets)))


@dataclass(frozen=True, eq=False)
class StartCopy(_Transfer):
    """Starts to copy 16 aligned bytes from device memory to local memory, as PTX's `cp.async` does."""


@dataclass(frozen=True, eq=False)
class LoadFragments(_Transfer):
    """A warp reads four 8 x 8 matrices of 16-bit elements from local memory, as PTX's `ldmatrix` does.

    Lane `8 * m + r` gives the offset of row `r` of matrix `m`. Lane `4 * r + c` gets elements `2 * c` and
    `2 * c + 1` of row `r`, or of column `r` if `transposed`, in one private word for each matrix.
    """

    transposed: bool


@dataclass(frozen=True, eq=False)
class MultiplyFragments(Statement):
    """A warp adds a product to a 16 x 8 matrix, as PTX's `mma` does and with its layout of fragments.

    Each lane holds four sums, four elements of the left operand and two of the right, in private buffers. The
    depth is 8 for "f64". For "f16" and "bf16" it is 16, and each element is a word of two.
    """

    format: str
    buffers: tuple[Buffer, Buffer, Buffer]  # sums, left and right
    offsets: tuple[Expr, ...]

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return self.offsets

    @property
    def sources(self) -> tuple[Buffer, ...]:
        return self.buffers

    @property
    def targets(self) -> tuple[Place, ...]:
        return self.buffers[:1]

    def map(self, expression: ExprMap, block: BlockMap) -> Self:
        return replace(self, offsets=tuple(map(expression, self.offsets)))


@dataclass(frozen=True, eq=False)
class SwapLanes(Statement):
    """Each lane of a warp gets a float32 variable's value from the lane whose number differs by `mask`."""

    variable: Var
    mask: int

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.variable,)

    @property
    def targets(self) -> tuple[Place, ...]:
        return (self.variable,)


@dataclass(frozen=True, eq=False)
class FinishCopies(Statement):
    """Waits for the copies that this item has started."""
