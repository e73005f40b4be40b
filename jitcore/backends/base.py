"""What a backend has to offer."""

from __future__ import annotations

import abc
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitcore.ir.loop import LoopProgram
from jitcore.target import Target


@dataclass(frozen=True)
class Listing:
    """A piece of generated source, and the options that it is built with."""

    title: str
    source: str
    options: tuple[str, ...] = ()


@dataclass(frozen=True)
class Executable:
    """A compiled program. `run` takes the arguments of its signature and returns a tuple of its results.

    If it `checks_arguments`, it returns `NotImplemented` for any that do not fit the signature, or that
    overlap one it writes to.
    """

    run: Callable[..., Any]
    listings: tuple[Listing, ...]
    checks_arguments: bool = False


class Backend(abc.ABC):
    """Compiles loop programs. Creating one raises `BackendError` if it cannot serve on this machine."""

    name: str
    target: Target
    description: str
    # Whether it reads NumPy arrays where they are, rather than copying them to a device.
    shares_memory: bool = True

    @abc.abstractmethod
    def compile(self, program: LoopProgram) -> Executable: ...

    def synchronize(self) -> None:  # noqa: B027
        """Waits for queued work, and raises any error that it met."""

    def upload(self, array: NDArray[Any]) -> DeviceArray:
        raise NotImplementedError(f"the {self.name} backend has no memory of its own")


class DeviceArray(abc.ABC):
    """An array in a device's memory. Results of calls on it stay there; `np.asarray` reads it back."""

    def __init__(
        self, backend: Backend, shape: tuple[int, ...], dtype: np.dtype[Any], steps: tuple[int, ...]
    ) -> None:
        self.backend, self.shape, self.dtype = backend, shape, dtype
        self.steps = steps  # strides in elements; there are no gaps, but the axes may be in any order

    @abc.abstractmethod
    def download(self) -> NDArray[Any]: ...

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(step * self.dtype.itemsize for step in self.steps)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a device array cannot be read without a copy")
        return np.asarray(self.download(), dtype)

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, backend={self.backend.name!r})"
