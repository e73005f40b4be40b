"""Memory that expressions load from and statements store to."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from jitcore.ir import index
from jitcore.ir.dtypes import DType
from jitcore.ir.expr import Index


class Space(enum.Enum):
    ARGUMENT = "argument"
    CONSTANT = "constant"
    RESULT = "result"
    TEMPORARY = "temporary"
    GROUP = "group"  # shared by the work-items of one work-group
    PRIVATE = "private"  # one thread's stack or registers


@dataclass(eq=False)
class Buffer:
    """An array in memory. Strides count elements; the loop IR only has buffers of rank one."""

    name: str
    dtype: DType
    shape: tuple[Index, ...]
    strides: tuple[Index, ...]
    space: Space = Space.TEMPORARY
    data: NDArray[Any] | None = None

    def __repr__(self) -> str:
        return self.name

    @staticmethod
    def dense(
        name: str,
        dtype: DType,
        shape: Iterable[Index],
        space: Space = Space.TEMPORARY,
        order: Sequence[int] | None = None,
    ) -> Buffer:
        extents = index.plain_all(shape)
        return Buffer(name, dtype, extents, dense_strides(extents, order), space)

    @property
    def size(self) -> Index:
        return index.product(self.shape)


def dense_strides(shape: Sequence[Index], order: Sequence[int] | None = None) -> tuple[Index, ...]:
    """Strides without gaps. `order` lists the axes from outermost to innermost; the default is row-major."""
    strides: list[Index] = [0] * len(shape)
    step: Index = 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = index.plain(step)
        step = step * shape[axis]
    return tuple(strides)


def memory_order(strides: Sequence[Index]) -> tuple[int, ...]:
    """The axes from the largest stride to the smallest. Axes that do not move keep their place."""
    moving = [axis for axis, stride in enumerate(strides) if stride != 0]
    ranked = iter(sorted(moving, key=lambda axis: -abs(index.typical(strides[axis]))))
    return tuple(next(ranked) if axis in moving else axis for axis in range(len(strides)))
