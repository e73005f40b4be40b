"""Collects the operations of one subgraph. It shares equal ones, and rearranges constants on the spot."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError
from jitcore.ir import index
from jitcore.ir.expr import Index, Var, as_expr
from jitcore.ir.graph import Shape
from jitcore.ops.catalogue import circle_operators
from jitcore.serialize import kernels
from jitcore.serialize.elements import evaluate
from jitcore.serialize.subgraph import Operation, Tensor

INT32 = np.dtype(np.int32)
# A constant that is broadcast to more elements than this is left for the runtime to fill in.
_LARGEST_FILLED = 4096


@dataclass(eq=False, kw_only=True)
class Operand(Tensor):
    """A tensor that knows its sizes as expressions, and which operation made it from what."""

    extents: Shape
    owner: Assembler | None = None
    builtin: str | None = None
    sources: Sequence[Any] = ()
    is_foldable: bool = False  # follows from constants and shapes alone

    @property
    def compact(self) -> Operand:
        """This tensor before it was broadcast."""
        return self.sources[0] if self.builtin == "BROADCAST_TO" else self

    @property
    def is_static(self) -> bool:
        return not self.open_axes

    @property
    def known(self) -> Any:
        """The elements of a constant, also one that is broadcast, or else None."""
        data = self.compact.data
        return np.broadcast_to(data, self.shape) if data is not None and self.is_static else None


def common_extents(operands: Sequence[Operand]) -> Shape:
    """Tracing has made sure that sizes which meet here are equal, unless one is the constant 1."""
    rank = max(len(item.extents) for item in operands)
    columns = zip(*((1,) * (rank - len(item.extents)) + item.extents for item in operands), strict=True)
    return tuple(next((extent for extent in column if extent != 1), 1) for column in columns)


class Assembler:
    """A tensor of an enclosing subgraph may be used freely: it is added to `captures`, to be passed in."""

    def __init__(self, narrow: bool, parent: Assembler | None = None) -> None:
        self.narrow = narrow
        self.symbols: dict[Var, Operand] = parent.symbols if parent else {}
        self.operations: list[Operation] = []
        self.captures: dict[Operand, Operand] = {}
        self.effects: set[Tensor] = set()  # results that are there because computing them may fail
        self._known: dict[object, Operand] = {}
        self._constants: dict[object, Operand] = parent._constants if parent else {}

    # Tensors

    def stored(self, dtype: Any) -> np.dtype[Any]:
        return kernels.stored_type(dtype, self.narrow)

    def blank(self, dtype: Any, extents: Sequence[Index]) -> Operand:
        extents = index.plain_all(extents)
        open_axes = frozenset(axis for axis, extent in enumerate(extents) if not isinstance(extent, int))
        shape = tuple(extent if isinstance(extent, int) else 1 for extent in extents)
        return Operand(self.stored(dtype), shape, open_axes=open_axes, extents=extents, owner=self)

    def constant(self, data: Any, dtype: Any = None) -> Operand:
        data = np.asarray(data, dtype)
        data = np.asarray(kernels.narrowed_data(data) if self.narrow else data, order="C")
        key = data.dtype, data.shape, hashlib.sha256(data.reshape(-1).view(np.uint8).data).digest()
        return self._constants.setdefault(
            key, Operand(data.dtype, data.shape, data=data, extents=data.shape, is_foldable=True)
        )

    def local(self, tensor: Operand) -> Operand:
        """What stands for `tensor` in this subgraph."""
        if tensor.data is None and tensor.known is not None and math.prod(tensor.shape) <= _LARGEST_FILLED:
            return self.constant(tensor.known)
        if tensor.owner in (None, self):
            return tensor
        return self.captures.setdefault(tensor, self.blank(tensor.dtype, tensor.extents))

    def integer(self, number: Index) -> Operand:
        return self.converted(evaluate(self, as_expr(number), {}), INT32)

    def integers(self, numbers: Sequence[Index]) -> Operand:
        numbers = index.plain_all(numbers)
        if all(isinstance(number, int) for number in numbers):
            return self.constant(numbers, INT32)
        count = len(numbers)
        return self.emit("PACK", [*map(self.integer, numbers)], [count], values_count=count, axis=0)

    def shape_of(self, tensor: Operand) -> Operand:
        if tensor.is_static:
            return self.integers(tensor.shape)
        return self.emit("SHAPE", [tensor], [len(tensor.shape)], INT32, out_type=INT32)

    def size_of(self, tensor: Operand, axis: int) -> Operand:
        return self.gathered(self.shape_of(tensor), self.integer(axis))

    def bind_sizes(self, tensors: Sequence[Operand], sizes: Sequence[Var]) -> None:
        """Gives each of `sizes` the value that it has as an extent of one of `tensors`."""
        for tensor in tensors:
            for axis, extent in enumerate(tensor.extents):
                if isinstance(extent, Var) and extent in sizes:
                    self.symbols[extent] = self.size_of(tensor, axis)

    # Operations

    def record(
        self, operator: Any, inputs: Sequence[Operand | None], outputs: Sequence[Operand], **options: Any
    ) -> Operation:
        if isinstance(operator, str):
            if operator not in circle_operators():
                raise UnsupportedError(f"the operator {operator}")
            operator = circle_operators()[operator]
        operands = [item and self.local(item) for item in inputs]
        for tensor in outputs:
            tensor.is_foldable = operator.builtin == "SHAPE" or all(
                item.is_foldable for item in operands if item
            )
        self.operations.append(Operation(operator, [*operands], [*outputs], options))
        return self.operations[-1]

    def emit(
        self,
        builtin: str,
        inputs: Sequence[Operand | None],
        extents: Sequence[Index],
        dtype: Any = None,
        **options: Any,
    ) -> Operand:
        """The one result of an operation. It has the type of the first input unless `dtype` is given."""
        assert inputs[0] is not None
        result = self.blank(inputs[0].dtype if dtype is None else dtype, extents)
        kernels.require_kernel(builtin, inputs[0].dtype)
        kernels.require_rank(builtin, len(extents))
        if builtin == "CAST":
            kernels.require_kernel(builtin, result.dtype)
        key = builtin, *inputs, result.dtype, result.extents, *options.items()
        if self._known.setdefault(key, result) is result:
            result.builtin, result.sources = builtin, inputs
            self.record(builtin, inputs, [result], **options)
        return self._known[key]

    def copied(self, tensor: Operand) -> Operand:
        """A new tensor with the same elements, which no runtime folds into a constant."""
        result = self.blank(tensor.dtype, tensor.extents)
        if self.local(tensor).is_foldable:
            self.record("SELECT_V2", [self.constant(True), tensor, tensor], [result])
        else:
            self.record("RESHAPE", [tensor, self.shape_of(tensor)], [result])
        return result

    def require(self, condition: Operand) -> None:
        """Makes the run fail unless `condition` holds throughout, by reshaping one element into two.

        Every runtime has to check that. Not every one checks an index: onert reads past the end.
        """
        if rank := len(condition.extents):
            condition = self.emit("REDUCE_ALL", [condition, self.integers(range(rank))], ())
        shape = self.elementwise("SUB", self.integers([2]), self.converted(condition, INT32))
        trap = self.emit("RESHAPE", [shape, shape], [1])
        trap.name = trap.name or f"check_{len(self.effects)}"
        self.effects.add(trap)

    # Arithmetic

    def converted(self, tensor: Operand, dtype: Any) -> Operand:
        dtype = self.stored(dtype)
        if tensor.dtype == dtype:
            return tensor
        if tensor.data is not None and np.can_cast(tensor.dtype, dtype, "same_kind"):
            with np.errstate(all="ignore"):
                return self.constant(tensor.data.astype(dtype))
        return self.emit("CAST", [tensor], tensor.extents, dtype)

    def widened(self, builtin: str, tensor: Operand) -> Operand:
        dtype = kernels.working_type(builtin, tensor.dtype)
        if dtype != tensor.dtype and self.stored(dtype) != dtype:
            raise UnsupportedError(f"{builtin} on {tensor.dtype} without int64")
        return self.converted(tensor, dtype)

    def elementwise(self, builtin: str, *inputs: Operand, dtype: Any = None) -> Operand:
        """The result has the type of the last input unless `dtype` is given, and may lack broadcast axes."""
        dtype = np.dtype(inputs[-1].dtype if dtype is None else dtype)
        operands = [self.widened(builtin, item.compact) for item in inputs]
        extents = common_extents(operands)
        if builtin == "ATAN2":
            operands = [self.broadcast(item, extents) for item in operands]
        working = dtype if dtype != inputs[-1].dtype else operands[-1].dtype
        return self.converted(self.emit(builtin, operands, extents, working), dtype)

    # Rearrangements

    def reshaped(self, tensor: Operand, extents: Sequence[Index]) -> Operand:
        extents = index.plain_all(extents)
        if tensor.builtin == "RESHAPE" and tensor.extents != extents:
            tensor = tensor.sources[0]
        if tensor.extents == extents:
            return tensor
        shape = self.integers(extents)
        if shape.data is None:
            return self.emit("RESHAPE", [tensor, shape], extents)
        if tensor.data is not None:
            return self.constant(tensor.data.reshape(shape.data))
        return self.emit("RESHAPE", [tensor, shape], extents, new_shape=extents)

    def flattened(self, tensor: Operand) -> Operand:
        return self.reshaped(tensor, [index.product(tensor.extents)])

    def transposed(self, tensor: Operand, order: Sequence[int]) -> Operand:
        if tensor.builtin == "TRANSPOSE":
            tensor, order = tensor.sources[0], tensor.sources[1].data[list(order)].tolist()
        extents = [tensor.extents[axis] for axis in order]
        moving = [axis for axis in order if tensor.extents[axis] != 1]
        if moving == sorted(moving):
            return self.reshaped(tensor, extents)
        if tensor.data is not None:
            return self.constant(tensor.data.transpose(order))
        return self.emit("TRANSPOSE", [tensor, self.integers(order)], extents)

    def sliced(self, tensor: Operand, ranges: Sequence[range]) -> Operand:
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

    def block(self, tensor: Operand, starts: Sequence[Index], extents: Sequence[Index]) -> Operand:
        if tuple(extents) == tensor.extents:
            return tensor
        return self.emit("SLICE", [tensor, self.integers(starts), self.integers(extents)], extents)

    def padded(self, tensor: Operand, widths: Sequence[Sequence[int]]) -> Operand:
        if not np.any(widths):
            return tensor
        extents = [extent + sum(pair) for extent, pair in zip(tensor.extents, widths, strict=True)]
        return self.emit("PAD", [tensor, self.constant(widths, INT32)], extents)

    def gathered(self, tensor: Operand, positions: Operand, axis: int = 0) -> Operand:
        known = positions.known
        if (
            tensor.data is not None
            and known is not None
            and np.all((known >= 0) & (known < tensor.shape[axis]))
        ):
            return self.constant(tensor.data.take(known, axis))
        extents = (*tensor.extents[:axis], *positions.extents, *tensor.extents[axis + 1 :])
        return self.emit("GATHER", [tensor, positions], extents, axis=axis)

    def updated(self, tensor: Operand, block: Operand, starts: Sequence[Index]) -> Operand:
        if block.extents == tensor.extents:
            return block
        return self.emit("DYNAMIC_UPDATE_SLICE", [tensor, block, self.integers(starts)], tensor.extents)

    def broadcast(self, tensor: Operand, extents: Sequence[Index]) -> Operand:
        extents = index.plain_all(extents)
        if tensor.extents == extents:
            return tensor
        return self.emit("BROADCAST_TO", [tensor.compact, self.integers(extents)], extents)

    def ramp(self, extent: Index) -> Operand:
        """0, 1, ..., `extent` - 1."""
        if isinstance(extent, int):
            return self.constant(np.arange(extent, dtype=INT32))
        return self.emit("RANGE", [self.integer(0), self.integer(extent), self.integer(1)], [extent])
