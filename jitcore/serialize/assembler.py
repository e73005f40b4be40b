"""Collects Circle operations. It shares equal ones, and rearranges constants instead of recording that."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError
from jitcore.ops.catalogue import circle_operators
from jitcore.serialize.subgraph import Operation, Tensor

_INT32 = np.iinfo(np.int32)


class Assembler:
    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self._known: dict[object, Tensor] = {}
        self._transposes: dict[Tensor, tuple[Tensor, Sequence[int]]] = {}

    def constant(self, data: Any) -> Tensor:
        data = np.asarray(data, order="C")
        key = data.dtype, data.shape, hashlib.sha256(data.reshape(-1).view(np.uint8).data).digest()
        return self._known.setdefault(key, Tensor(data.dtype, data.shape, data=data))

    def integers(self, numbers: Any) -> Tensor:
        # Only the ends of slices can lie beyond int32, and those are clamped anyway.
        return self.constant(np.clip(np.array(numbers, np.int64), _INT32.min, _INT32.max).astype(np.int32))

    def emit(
        self,
        builtin: str,
        inputs: Sequence[Tensor | None],
        shape: Sequence[int],
        dtype: Any = None,
        **options: Any,
    ) -> Tensor:
        """The one result of an operation. It has the type of the first input unless `dtype` is given."""
        if builtin not in circle_operators():
            raise UnsupportedError(f"the operator {builtin}")
        assert inputs[0] is not None
        result = Tensor(np.dtype(dtype or inputs[0].dtype), tuple(shape))
        key = builtin, *inputs, result.dtype, *options.items()
        if self._known.setdefault(key, result) is result:
            self.operations.append(Operation(circle_operators()[builtin], list(inputs), [result], options))
        return self._known[key]

    def reshaped(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        if tensor.shape == tuple(shape):
            return tensor
        if tensor.data is not None:
            return self.constant(tensor.data.reshape(shape))
        return self.emit("RESHAPE", [tensor, self.integers(shape)], shape, new_shape=tuple(shape))

    def transposed(self, tensor: Tensor, order: Sequence[int]) -> Tensor:
        if tensor in self._transposes:
            tensor, earlier = self._transposes[tensor]
            order = [earlier[axis] for axis in order]
        shape = [tensor.shape[axis] for axis in order]
        moving = [axis for axis in order if tensor.shape[axis] != 1]
        if moving == sorted(moving):
            return self.reshaped(tensor, shape)
        if tensor.data is not None:
            return self.constant(tensor.data.transpose(order))
        result = self.emit("TRANSPOSE", [tensor, self.integers(order)], shape)
        self._transposes[result] = tensor, order
        return result

    def sliced(self, tensor: Tensor, ranges: Sequence[range]) -> Tensor:
        """`ranges` lists the positions that are taken along each axis."""
        if list(ranges) == [*map(range, tensor.shape)]:
            return tensor
        if tensor.data is not None:
            return self.constant(tensor.data[np.ix_(*ranges)])
        # A negative end would count from the back, so a slice that runs down to zero leaves its end out.
        end_mask = sum(1 << axis for axis, taken in enumerate(ranges) if taken.stop < 0)
        vectors = zip(*((taken.start, taken.stop, taken.step) for taken in ranges), strict=True)
        inputs = [tensor, *map(self.integers, vectors)]
        return self.emit("STRIDED_SLICE", inputs, [*map(len, ranges)], end_mask=end_mask)

    def broadcast(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        if tensor.shape == tuple(shape):
            return tensor
        return self.emit("BROADCAST_TO", [tensor, self.integers(shape)], shape)

    def converted(self, tensor: Tensor, dtype: np.dtype[Any]) -> Tensor:
        if tensor.dtype == dtype:
            return tensor
        if tensor.data is not None and np.can_cast(tensor.dtype, dtype, "same_kind"):
            with np.errstate(all="ignore"):
                return self.constant(tensor.data.astype(dtype))
        return self.emit("CAST", [tensor], tensor.shape, dtype)

    def elementwise(self, builtin: str, inputs: Sequence[Tensor], dtype: np.dtype[Any]) -> Tensor:
        return self.emit(builtin, inputs, np.broadcast_shapes(*(item.shape for item in inputs)), dtype)
