"""NumPy's interface for an array in a device's memory. What computes is a compiled call on that device."""

from __future__ import annotations

import abc
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from jitcore.errors import error_like

DLPACK_CPU, DLPACK_OPENCL = 1, 4


def _method(name: str) -> Callable[..., Any]:
    member = getattr(np.ndarray, name)

    def method(self: ArrayInterface, /, *arguments: Any, **keywords: Any) -> Any:
        return ArrayInterface.apply(member, (self, *arguments), keywords)

    method.__name__, method.__doc__ = name, f"Like `numpy.ndarray.{name}`, on the device."
    return method


def _on_host(function: Any) -> Callable[..., Any]:
    return lambda self, /, *arguments: function(self.download(), *arguments)


class ArrayInterface(NDArrayOperatorsMixin, abc.ABC):
    # Calls a NumPy function on device arrays. The package sets it, since that takes the compiler.
    apply: ClassVar[Callable[[Any, Sequence[Any], Mapping[str, Any]], Any]]

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    # Where NumPy would give a view, a device gives a copy. Writing to that would miss the original.
    stands_for_view = False

    @abc.abstractmethod
    def download(self) -> NDArray[Any]:
        """A copy in the host's memory."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **keywords: Any) -> Any:
        if "out" in keywords and len(keywords["out"]) == 1:
            keywords["out"] = keywords["out"][0]
        return ArrayInterface.apply(
            ufunc if method == "__call__" else getattr(ufunc, method), inputs, keywords
        )

    def __array_function__(
        self, function: Any, types: Any, inputs: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Any:
        return ArrayInterface.apply(function, inputs, keywords)

    def __getitem__(self, key: Any) -> Any:
        return ArrayInterface.apply(operator.getitem, (self, key), {})

    def __setitem__(self, key: Any, value: Any) -> None:
        ArrayInterface.apply(operator.setitem, (self, key, value), {})

    def __len__(self) -> int:
        if not self.shape:
            raise error_like(TypeError, "len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    T, mT, real, imag = (property(_method(name)) for name in ("T", "mT", "real", "imag"))
    all, any, argmax, argmin, max, min = map(_method, ("all", "any", "argmax", "argmin", "max", "min"))
    sum, prod, mean, std, var, trace = map(_method, ("sum", "prod", "mean", "std", "var", "trace"))
    cumsum, cumprod, clip, round, conj, dot = map(
        _method, ("cumsum", "cumprod", "clip", "round", "conj", "dot")
    )
    reshape, ravel, flatten, squeeze = map(_method, ("reshape", "ravel", "flatten", "squeeze"))
    transpose, swapaxes, diagonal, repeat = map(_method, ("transpose", "swapaxes", "diagonal", "repeat"))
    astype, copy, fill, take, nonzero = map(_method, ("astype", "copy", "fill", "take", "nonzero"))
    sort, argsort, searchsorted = map(_method, ("sort", "argsort", "searchsorted"))
    __copy__ = copy

    def __deepcopy__(self, memo: object) -> Any:
        return self.copy("K")

    # These wait for the device, and read the array back.

    __bool__, __int__, __float__, __complex__ = map(_on_host, (bool, int, float, complex))
    __index__, __contains__, __str__, __format__ = map(
        _on_host, (operator.index, operator.contains, str, format)
    )
    item, tolist = map(_on_host, (np.ndarray.item, np.ndarray.tolist))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise error_like(ValueError, "a device array cannot be read without a copy")
        return np.asarray(self.download(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_OPENCL, 0

    def __dlpack__(
        self, *, dl_device: tuple[int, int] | None = None, copy: bool | None = None, **request: Any
    ) -> Any:
        """A copy on the CPU. A consumer of the buffer itself would need its context, which DLPack lacks."""
        if dl_device != (DLPACK_CPU, 0) or copy is False:
            raise error_like(BufferError, 'a device array can only be exported as a copy, with device="cpu"')
        return self.download().__dlpack__(**request)
