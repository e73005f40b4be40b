"""Arrays on a device, and copies to and from it."""

from __future__ import annotations

import concurrent.futures
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from jitcore.backends.base import DeviceArray
from jitcore.backends.python_host import Layout, span_of, strided
from jitcore.target import usable_processors

if TYPE_CHECKING:
    from jitcore.backends.opencl.backend import OpenCLBackend
    from jitcore.backends.opencl.failures import Ledger

_CHUNK_BYTES = 4 << 20
_STAGING_THREADS = 8


class OpenCLArray(DeviceArray):
    backend: OpenCLBackend

    def __init__(self, backend: OpenCLBackend, layout: Layout, ledger: Ledger) -> None:
        self.backend, self.ledger = backend, ledger  # where a failure of the call that wrote it would be
        self.memory, self.dtype, self.shape, self.steps = layout
        self.owner = self.memory  # the allocation that `memory` is, or is part of

    def download(self) -> NDArray[Any]:
        with self.backend.reporting():
            self.ledger.settle()
            return self.backend.transfers.download((self.memory, self.dtype, self.shape, self.steps))

    def to_pyopencl(self) -> Any:
        """The same memory as a `pyopencl.array.Array` on the backend's queue."""
        import pyopencl.array  # slow to import, and few callers need it

        with self.backend.reporting():
            self.ledger.settle()
        return pyopencl.array.Array(
            self.backend.queue, self.shape, self.dtype, data=self.memory, strides=self.strides
        )


class Transfers:
    """Blocking copies between the start of a buffer and a contiguous array.

    A card only reaches the speed of its bus from pinned memory, and one thread cannot fill that as fast. So
    if `staged`, several threads each pass chunks of a large array through a pinned buffer of their own.
    """

    def __init__(self, queue: Any, staged: bool) -> None:
        self._queue, self._staged, self._own = queue, staged, threading.local()
        self._workers = concurrent.futures.ThreadPoolExecutor(min(usable_processors(), _STAGING_THREADS))

    def write(self, buffer: Any, array: NDArray[Any]) -> None:
        def stage(pinned: NDArray[Any], chunk: NDArray[Any], start: int) -> None:
            pinned[...] = chunk
            cl.enqueue_copy(self._queue, buffer, pinned, dst_offset=start)

        if array.size and not self._in_chunks(array, stage):
            cl.enqueue_copy(self._queue, buffer, array)

    def read(self, array: NDArray[Any], buffer: Any) -> None:
        def stage(pinned: NDArray[Any], chunk: NDArray[Any], start: int) -> None:
            cl.enqueue_copy(self._queue, pinned, buffer, src_offset=start)
            chunk[...] = pinned

        if array.size and not self._in_chunks(array, stage):
            cl.enqueue_copy(self._queue, array, buffer)

    def download(self, layout: Layout) -> NDArray[Any]:
        memory, dtype, shape, strides = layout
        host = np.empty(span_of(shape, strides), dtype)
        self.read(host, memory)
        return strided(host, dtype, shape, strides)

    def _in_chunks(self, array: NDArray[Any], stage: Callable[[Any, Any, int], None]) -> bool:
        if not self._staged or array.nbytes <= 2 * _CHUNK_BYTES:
            return False
        data = array.reshape(-1).view(np.uint8)

        def move(start: int) -> None:
            chunk = data[start : start + _CHUNK_BYTES]
            stage(self._pinned()[: len(chunk)], chunk, start)

        list(self._workers.map(move, range(0, len(data), _CHUNK_BYTES)))
        return True

    def _pinned(self) -> Any:
        if not hasattr(self._own, "pinned"):
            buffer = cl.Buffer(self._queue.context, cl.mem_flags.ALLOC_HOST_PTR, _CHUNK_BYTES)
            access = cl.map_flags.READ | cl.map_flags.WRITE
            self._own.pinned, _ = cl.enqueue_map_buffer(
                self._queue, buffer, access, 0, _CHUNK_BYTES, np.uint8
            )
        return self._own.pinned
