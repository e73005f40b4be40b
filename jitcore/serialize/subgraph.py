"""What a model computes: tensors, and the Circle operators between them in the order they run."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitcore.tracing.operator import Operator


@dataclass(frozen=True, eq=False)
class Quantization:
    """`real = scale * (stored - zero_point)`. Both are vectors of one item, or one per slice of `axis`."""

    scale: NDArray[np.float32]
    zero_point: NDArray[np.int64]
    axis: int = 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quantization) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[object, ...]:
        return self.scale.tobytes(), self.zero_point.tobytes(), self.axis


@dataclass(eq=False)
class Tensor:
    """`data` makes it a constant, or is the first value of a variable, which is kept between calls.

    Along the `open_axes`, `shape` is only an example.
    """

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    name: str = ""
    data: NDArray[Any] | None = None
    open_axes: frozenset[int] = frozenset()
    quantization: Quantization | None = None
    is_variable: bool = False

    @property
    def signature(self) -> tuple[int | None, ...]:
        return tuple(None if axis in self.open_axes else extent for axis, extent in enumerate(self.shape))

    def first_value(self) -> NDArray[Any]:
        """Of a variable. Without data it starts at what stands for zero."""
        zero = self.quantization.zero_point[0] if self.quantization else 0
        return np.full(self.shape, zero, self.dtype) if self.data is None else self.data

    def admits(self, shape: tuple[Any, ...]) -> bool:
        """A size that is only known at run time may be any."""
        pairs = zip(self.signature, shape, strict=False)
        fits = all(own is None or not isinstance(other, int) or own == other for own, other in pairs)
        return len(shape) == len(self.shape) and fits


@dataclass(eq=False)
class Operation:
    """An input is None where an optional one is left out. Options that are not listed have their defaults.

    IF has its two branches as `subgraphs`, and WHILE its condition and its body.
    `intermediates` only carry the quantization of values inside an operator.
    """

    operator: Operator
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: dict[str, Any] = field(default_factory=dict)
    subgraphs: tuple[Subgraph, ...] = ()
    intermediates: tuple[Tensor, ...] = ()


@dataclass(eq=False)
class Subgraph:
    """`unsupported` has the kind and name of all that keeps it, or a subgraph that it calls, from running."""

    name: str
    inputs: list[Tensor]
    operations: list[Operation]
    outputs: list[Tensor]
    unsupported: dict[tuple[str, str], None] = field(default_factory=dict)

    @functools.cached_property
    def operators(self) -> set[Operator]:
        """Those that it and the subgraphs it calls use."""
        called = {called for operation in self.operations for called in operation.subgraphs}
        return {item.operator for item in self.operations}.union(*(item.operators for item in called))

    @functools.cached_property
    def variables(self) -> list[Tensor]:
        """The state that it and the subgraphs it calls use. An input is no state: the caller supplies it."""
        found = [item for item in self.outputs if item.is_variable]
        for operation in self.operations:
            found += [item for item in operation.inputs if item and item.is_variable]
            found += [item for called in operation.subgraphs for item in called.variables]
        inputs = set(self.inputs)
        return [item for item in dict.fromkeys(found) if item not in inputs]
