"""Device memory and launches for one call."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from jitcore.backends.base import DeviceArray
from jitcore.backends.opencl.devices import require_own_process
from jitcore.backends.opencl.source import FAILED_LAUNCH
from jitcore.backends.python_host import Layout, Runtime, memory_of, span_of, strided
from jitcore.errors import BackendError, Failure

if TYPE_CHECKING:
    from jitcore.backends.opencl.backend import OpenCLBackend


@dataclass(frozen=True)
class OpenCLProgram:
    kernels: Sequence[tuple[Any, int, bool]]  # each with its group size, and whether it may fail
    constants: Sequence[tuple[Any, np.dtype[Any]]]
    failures: Sequence[Failure]
    reports_failures: bool


class OpenCLArray(DeviceArray):
    backend: OpenCLBackend

    def __init__(
        self,
        backend: OpenCLBackend,
        memory: Any,
        dtype: np.dtype[Any],
        shape: tuple[int, ...],
        steps: tuple[int, ...],
    ) -> None:
        super().__init__(backend, shape, dtype, steps)
        self.memory = memory
        self.owner = memory  # the allocation that `memory` is, or is part of

    def download(self) -> NDArray[Any]:
        require_own_process()
        return download(self.backend, (self.memory, self.dtype, self.shape, self.steps))

    def to_pyopencl(self) -> Any:
        """The same memory as a `pyopencl.array.Array` on the backend's queue."""
        import pyopencl.array  # slow to import, and few callers need it

        return pyopencl.array.Array(
            self.backend.queue, self.shape, self.dtype, data=self.memory, strides=self.strides
        )


def download(backend: OpenCLBackend, layout: Layout) -> NDArray[Any]:
    memory, dtype, shape, strides = layout
    span = span_of(shape, strides)
    host = np.empty(span, dtype)
    if span:
        cl.enqueue_copy(backend.queue, host, memory)
    return strided(host, dtype, shape, strides)


class _Memory:
    """A buffer whose elements the host can read."""

    __slots__ = ("buffer", "call", "dtype")

    def __init__(self, call: Call, buffer: Any, dtype: np.dtype[Any]) -> None:
        self.call, self.buffer, self.dtype = call, buffer, dtype

    def __getitem__(self, position: int) -> Any:
        self.call.raise_failure()
        element = np.empty(1, self.dtype)
        cl.enqueue_copy(
            self.call.backend.queue, element, self.buffer, src_offset=position * self.dtype.itemsize
        )
        return element[0]


def _as_scalar(item: Any) -> Any:
    return int(item) if type(item) is np.bool_ else item


class Call(Runtime):
    """Results stay on the device if any argument is there."""

    def __init__(self, backend: OpenCLBackend, compiled: OpenCLProgram) -> None:
        self.backend, self.compiled = backend, compiled
        self.on_device = self._unchecked = False
        self._written: list[tuple[NDArray[Any], Any]] = []
        self._owners: dict[int, bool] = {}
        self._launches = 0
        self._status = (
            backend.copy_in(np.zeros(FAILED_LAUNCH + 1, np.int64)) if compiled.reports_failures else None
        )

    def argument(self, array: Any, dtype: np.dtype[Any], written: bool) -> _Memory:
        if isinstance(array, OpenCLArray):
            self.on_device, owner = True, array.owner.int_ptr
            if owner in self._owners and (written or self._owners[owner]):
                raise BackendError("two arguments share device memory that the function writes to; copy one")
            self._owners[owner] = written
            return _Memory(self, array.memory, dtype)
        buffer = self.backend.copy_in(memory_of(array))
        if written:
            self._written.append((array, buffer))
        return _Memory(self, buffer, dtype)

    def constant(self, number: int) -> _Memory:
        return _Memory(self, *self.compiled.constants[number])

    def allocate(self, size: int) -> Any:
        return self.backend.allocate(size)

    def typed(self, memory: Any, dtype: np.dtype[Any]) -> _Memory:
        return _Memory(self, memory, dtype)

    def launch(self, number: int, tasks: int, *arguments: Any) -> None:
        if tasks <= 0:
            return
        native, group_size, may_fail = self.compiled.kernels[number]
        values = [item.buffer if type(item) is _Memory else _as_scalar(item) for item in arguments]
        if self._status is not None:
            self._launches += 1
            self._unchecked |= may_fail
            values += [self._status, self._launches]
        # Arguments are state of the kernel object, which other threads share.
        with self.backend.lock:
            native(self.backend.queue, (tasks * group_size,), (group_size,), *values)

    def raise_failure(self) -> None:
        if self._unchecked:
            self._unchecked = False
            status = np.empty(FAILED_LAUNCH + 1, np.int64)
            cl.enqueue_copy(self.backend.queue, status, self._status)
            if number := status.view(np.int32)[0]:
                raise self.compiled.failures[number - 1].exception(status[1:FAILED_LAUNCH].tolist())

    def fetch(self, layout: Layout) -> NDArray[Any]:
        self.raise_failure()
        return download(self.backend, (layout[0].buffer, *layout[1:]))

    def send(self, layout: Layout, array: Any) -> None:
        memory, dtype, shape, strides = layout
        host = np.empty(math.prod(shape), dtype)
        strided(host, dtype, shape, strides)[...] = array
        if host.size:
            cl.enqueue_copy(self.backend.queue, memory.buffer, host)

    def finish(self, results: Sequence[Layout]) -> tuple[Any, ...]:
        self.raise_failure()
        for array, buffer in self._written:
            if array.size and array.flags.c_contiguous:
                cl.enqueue_copy(self.backend.queue, array, buffer)
            else:
                # Only the array's own elements: another thread may be writing to those in between.
                steps = tuple(stride // array.itemsize for stride in array.strides)
                array[...] = download(self.backend, (buffer, array.dtype, array.shape, steps))
        if self.on_device:
            return tuple(OpenCLArray(self.backend, layout[0].buffer, *layout[1:]) for layout in results)
        return tuple(map(self.fetch, results))
