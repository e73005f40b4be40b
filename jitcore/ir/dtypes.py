"""Element types."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitcore.errors import UnsupportedError


@dataclass(frozen=True, eq=False)
class DType:
    """An element type. There is one instance of each, so they compare by identity."""

    name: str
    numpy: np.dtype[Any]
    kind: str
    size: int

    def __repr__(self) -> str:
        return self.name

    @functools.cached_property
    def bits(self) -> int:
        return 8 * self.size

    @functools.cached_property
    def is_float(self) -> bool:
        return self.kind == "f"

    @functools.cached_property
    def is_integer(self) -> bool:
        return self.kind in "iu"

    @functools.cached_property
    def is_complex(self) -> bool:
        return self.kind == "c"

    @functools.cached_property
    def parts(self) -> tuple[DType, ...]:
        """The machine types that hold one element. Backends see nothing else."""
        return _COMPOUND.get(self, (self,))

    @functools.cached_property
    def is_compound(self) -> bool:
        return self in _COMPOUND

    @functools.cached_property
    def limits(self) -> tuple[int, int]:
        """The smallest and largest value of an integer or boolean type."""
        if self.kind == "i":
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return 0, 1 if self.kind == "b" else (1 << self.bits) - 1


def _define(name: str, storage: str | None = None) -> DType:
    numpy = np.dtype(storage or name)
    return DType(name, numpy, numpy.kind, numpy.itemsize)


BOOL = _define("bool")
INT8, INT16, INT32, INT64 = (_define(f"int{bits}") for bits in (8, 16, 32, 64))
UINT8, UINT16, UINT32, UINT64 = (_define(f"uint{bits}") for bits in (8, 16, 32, 64))
FLOAT16, FLOAT32, FLOAT64 = (_define(f"float{bits}") for bits in (16, 32, 64))
COMPLEX64, COMPLEX128 = _define("complex64"), _define("complex128")
# Sizes and positions. Unlike int64 they never wrap, so the integer algebra may reason about their order.
INDEX = _define("index", "int64")

ELEMENT_TYPES = (
    *(BOOL, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64),
    *(FLOAT16, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128),
)
_COMPOUND = {FLOAT16: (UINT16,), COMPLEX64: (FLOAT32, FLOAT32), COMPLEX128: (FLOAT64, FLOAT64)}
_BY_NUMPY = {dtype.numpy: dtype for dtype in ELEMENT_TYPES}


def dtype_of(like: Any) -> DType:
    """The element type for anything that `np.dtype` accepts."""
    if isinstance(like, DType):
        return like
    numpy = np.dtype(like)
    if numpy not in _BY_NUMPY:
        raise UnsupportedError(f"arrays of dtype {numpy} cannot be compiled")
    return _BY_NUMPY[numpy]


def same_size(dtype: DType, kind: str) -> DType:
    """The type of `kind` ("i", "u" or "f") that has as many bits as `dtype`."""
    return dtype_of(f"{kind}{dtype.size}")
