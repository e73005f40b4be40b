"""What a backend has to offer."""

from __future__ import annotations

import abc
import contextlib
import types
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from jitcore.backends.array_interface import ArrayInterface
from jitcore.environment import Accelerator, Tag
from jitcore.errors import error_like
from jitcore.ir.expr import Expr
from jitcore.ir.loop import LoopProgram, Resources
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
    listings: tuple[Listing, ...] = ()
    checks_arguments: bool = False


@dataclass(frozen=True)
class CompileOptions:
    fastmath: bool = False
    build_options: tuple[str, ...] = ()
    # Gives an elementary function as plain arithmetic, and any other node as it is.
    expand_math: Callable[[Expr], Expr] = field(default=lambda node: node, repr=False, compare=False)


class Backend(abc.ABC):
    """Compiles loop programs. Creating one raises `BackendError` if it cannot serve on this machine."""

    target: Target
    description: str
    hardware: Accelerator = Accelerator.CPU
    # Whether it reads NumPy arrays where they are, rather than copying them to a device.
    shares_memory: bool = True
    # The handles that it created or adopted, which environments that use it get to see.
    handles: Mapping[Tag, Any] = types.MappingProxyType({})
    name: str  # set by the registry

    @abc.abstractmethod
    def compile(self, program: LoopProgram, options: CompileOptions) -> Executable: ...

    def expecting(self) -> contextlib.AbstractContextManager[object]:
        """Entered while a program is lowered for it, which gives it time to get ready on another thread."""
        return contextlib.nullcontext()

    def refusal(self, dtypes: Collection[np.dtype[Any]]) -> str | None:
        """Why it cannot compute in these types, if it cannot."""
        return None

    def synchronize(self) -> None:  # noqa: B027
        """Waits for queued work, and raises any error that it met."""

    def upload(self, array: NDArray[Any]) -> DeviceArray:
        raise NotImplementedError(f"the {self.name} backend has no memory of its own")


@dataclass(frozen=True)
class Artifact:
    """A built program, apart from its resources. `description` is JSON; `blobs` gives its binaries."""

    description: Any
    blobs: Callable[[], Sequence[bytes]]
    listings: tuple[Listing, ...] = ()


class CachingBackend(Backend):
    """A backend whose programs can go into the disk cache, because it builds and loads them in two steps."""

    # Everything beyond `target` that built code depends on: the processor or device, and the toolchain.
    fingerprint: str

    @abc.abstractmethod
    def build(self, program: LoopProgram, options: CompileOptions) -> Artifact: ...

    @abc.abstractmethod
    def load(self, artifact: Artifact, resources: Resources) -> Executable: ...

    def compile(self, program: LoopProgram, options: CompileOptions) -> Executable:
        return self.load(self.build(program, options), program.resources)


class DeviceArray(ArrayInterface):
    """An array in a device's memory. Results of calls on it stay there; `np.asarray` reads it back."""

    def __init__(
        self, backend: Backend, shape: tuple[int, ...], dtype: np.dtype[Any], steps: tuple[int, ...]
    ) -> None:
        self.backend, self.shape, self.dtype = backend, shape, dtype
        self.steps = steps  # strides in elements; the axes may be in any order

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(step * self.dtype.itemsize for step in self.steps)

    def __reduce__(self) -> NoReturn:
        raise error_like(TypeError, "a device array cannot be pickled; read it back with np.asarray")

    def __repr__(self) -> str:
        values = np.array2string(self.download(), separator=", ", prefix="DeviceArray(")
        return f"DeviceArray({values}, dtype={self.dtype}, backend={self.backend.name!r})"
