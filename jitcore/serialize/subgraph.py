"""A model as its file sees it: tensors, and the Circle operators between them in the order they run."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitcore.tracing.operator import Operator


@dataclass(eq=False)
class Tensor:
    """`data` makes it a constant. Along the `open_axes`, `shape` is only an example."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    name: str = ""
    data: NDArray[Any] | None = None
    open_axes: frozenset[int] = frozenset()

    @property
    def signature(self) -> tuple[int | None, ...]:
        return tuple(None if axis in self.open_axes else extent for axis, extent in enumerate(self.shape))

    def admits(self, shape: tuple[Any, ...]) -> bool:
        pairs = zip(self.signature, shape, strict=False)
        return len(shape) == len(self.shape) and all(own is None or own == other for own, other in pairs)


@dataclass(eq=False)
class Operation:
    """An input is None where an optional one is left out. Options that are not listed have their defaults."""

    operator: Operator
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Subgraph:
    name: str
    inputs: list[Tensor]
    operations: list[Operation]
    outputs: list[Tensor]
