"""What Circle's operators share: the enums of their options, constant operands and fused activations.

An enum has only the members that are implemented, so a file that uses another one is refused by name.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Annotated, Any, Self

import numpy as np

from jitcore.errors import UnsupportedError, error_like
from jitcore.ir import scalar
from jitcore.ir.dtypes import INT32, INT64, DType, dtype_of
from jitcore.ir.expr import Index
from jitcore.ops.shapes import normalize_axis
from jitcore.tracing import primitives
from jitcore.tracing.array import Array

# Marks an operand that has to be known while tracing, such as a shape. Files hold it as an int32 constant.
Integers = Annotated[Array, "constant"]


class Choice(enum.IntEnum):
    """An enum of the schema. Its members may also be given by name, in either case."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        if isinstance(value, Array):
            return cls(value.__index__())
        name = np.dtype(value).name if isinstance(value, type | np.dtype) else str(value)
        if name.upper() not in cls.__members__:
            raise error_like(ValueError, f"{cls.__name__} {name} is not one of {', '.join(cls.__members__)}")
        return cls[name.upper()]


class Padding(Choice):
    SAME = 0
    VALID = 1


class Activation(Choice):
    NONE = 0
    RELU = 1
    RELU_N1_TO_1 = 2
    RELU6 = 3


class WeightsFormat(Choice):
    DEFAULT = 0
    SHUFFLED16X1FLOAT32 = 127


class TensorType(Choice):
    FLOAT32 = 0
    FLOAT16 = 1
    INT32 = 2
    UINT8 = 3
    INT64 = 4
    BOOL = 6
    INT16 = 7
    COMPLEX64 = 8
    INT8 = 9
    FLOAT64 = 10
    COMPLEX128 = 11
    UINT64 = 12
    UINT32 = 15
    UINT16 = 16

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.name.lower())


_LIMITS = {Activation.RELU: (0, None), Activation.RELU_N1_TO_1: (-1, 1), Activation.RELU6: (0, 6)}


def activated(array: Any, activation: Activation) -> Any:
    low, high = _LIMITS.get(Activation(activation), (None, None))
    array = array if low is None else np.maximum(array, low)
    return array if high is None else np.minimum(array, high)


def integers(operand: Array, role: str) -> list[int]:
    """The numbers in an operand that is marked as `Integers`."""
    data = primitives.constant_data(operand)
    if data is None:
        raise UnsupportedError(f"the {role} must be constant: a list or tuple of ints")
    if data.ndim > 1 or (data.size and data.dtype.kind not in "iu"):
        raise error_like(TypeError, f"the {role} must be a vector of integers")
    return [int(number) for number in data.flat]


def single_axis(operand: Array, rank: int) -> int:
    numbers = integers(operand, "axis")
    if len(numbers) != 1:
        raise error_like(ValueError, f"there must be one axis, not {len(numbers)}")
    return normalize_axis(numbers[0], rank)


def single_value(operand: Array, role: str) -> Array:
    """A scalar, which files may also store with axes of size one."""
    if any(extent != 1 for extent in operand.extents):
        raise error_like(ValueError, f"the {role} must be a single value, not of shape {operand.extents}")
    return operand.viewed((), lambda: (0,) * operand.ndim) if operand.ndim else operand


def position_type(choice: TensorType, *extents: Index) -> DType:
    """The type that an option asks for, which has to hold each of `extents`."""
    dtype = dtype_of(TensorType(choice).dtype)
    if dtype not in (INT32, INT64):
        raise error_like(TypeError, f"positions and sizes are int32 or int64, not {dtype}")
    for extent in extents:
        primitives.check(extent <= dtype.limits[1], ValueError, f"{{}} does not fit in {dtype}", extent)
    return dtype


def require_rank(rank: int, **operands: Array) -> None:
    for role, operand in operands.items():
        if operand.ndim != rank:
            raise error_like(ValueError, f"{role} must have {rank} dimensions, not {operand.ndim}")


def require_shape(operand: Array | None, shape: Sequence[Index], role: str) -> Array:
    """`operand`, with its sizes written as in `shape`."""
    if operand is None:
        raise error_like(TypeError, f"{role} must be given")
    require_rank(len(shape), **{role: operand})
    for axis, sizes in enumerate(zip(shape, operand.extents, strict=True)):
        message = f"dimension {axis} of {role} must be {{}}, not {{}}"
        primitives.check(scalar.equal(*sizes), ValueError, message, *sizes)
    return operand.viewed(shape, lambda *at: at)


def require_one_type(*operands: Array | None, floating: bool = False) -> None:
    """Circle never promotes."""
    types = list(dict.fromkeys(operand.element_type for operand in operands if operand is not None))
    if len(types) > 1 or (floating and not types[0].is_float):
        wanted = "one floating-point type" if floating else "one type"
        raise error_like(TypeError, f"the operands must have {wanted}, not {' and '.join(map(str, types))}")
