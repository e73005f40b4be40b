"""Arrays on a device, and copies to and from it."""

from __future__ import annotations

import concurrent.futures
import contextlib
import functools
import threading
from collections.abc import Iterator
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

# Of pinned memory; the least that is worth staging; and the least that is worth a thread.
_PAGE_BYTES, _STAGED_BYTES, _SLICE_BYTES = 32 << 20, 3 << 20, 1 << 20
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
    if `staged`, a large array passes through two pinned pages: several threads work on one while the other
    travels.
    """

    def __init__(self, queue: Any, lock: threading.RLock, staged: bool) -> None:
        self._queue, self._staged, self._lock = queue, staged, lock
        self._threads = min(usable_processors(), _STAGING_THREADS)
        self._workers = concurrent.futures.ThreadPoolExecutor(self._threads, "jitcore transfer")

    def copy(self, target: Any, source: Any, **offsets: int) -> None:
        with self._lock:
            cl.enqueue_copy(self._queue, target, source, **offsets)

    def write(self, buffer: Any, array: NDArray[Any]) -> None:
        if not self._is_staged(array):
            if array.size:
                self.copy(buffer, array)
            return
        with self._chunks(array) as chunks:
            travelling: list[Any] = []
            for number, (start, chunk, page) in enumerate(chunks):
                if number >= 2:
                    travelling[-2].wait()
                self._in_threads(page, chunk)
                travelling.append(
                    cl.enqueue_copy(self._queue, buffer, page, dst_offset=start, is_blocking=False)
                )
                self._queue.flush()
            travelling.clear()

    def read(self, array: NDArray[Any], buffer: Any) -> None:
        if not self._is_staged(array):
            if array.size:
                self.copy(array, buffer)
            return
        with self._chunks(array) as chunks:
            requests = (
                cl.enqueue_copy(self._queue, page, buffer, src_offset=start, is_blocking=False)
                for start, _, page in chunks
            )
            travelling = next(requests, None)
            for _, chunk, page in chunks:
                arriving, travelling = travelling, next(requests, None)
                cl.wait_for_events([arriving])
                self._in_threads(chunk, page)
                del arriving

    def download(self, layout: Layout) -> NDArray[Any]:
        memory, dtype, shape, strides = layout
        host = np.empty(span_of(shape, strides), dtype)
        self.read(host, memory)
        return strided(host, dtype, shape, strides)

    def _is_staged(self, array: NDArray[Any]) -> bool:
        # Once the main thread has ended, an executor takes no more jobs.
        return self._staged and array.nbytes >= _STAGED_BYTES and threading.main_thread().is_alive()

    @contextlib.contextmanager
    def _chunks(self, array: NDArray[Any]) -> Iterator[list[tuple[int, NDArray[Any], NDArray[Any]]]]:
        """Where each starts, its bytes and its page."""
        data, length = (
            array.reshape(-1).view(np.uint8),
            _PAGE_BYTES // (1 if array.nbytes > 2 * _PAGE_BYTES else 2),
        )
        with self._lock:
            parts = [(start, data[start : start + length]) for start in range(0, len(data), length)]
            try:
                yield [
                    (start, part, self._pages[n % 2][: len(part)]) for n, (start, part) in enumerate(parts)
                ]
            finally:
                self._queue.finish()  # even after Ctrl-C, the next user must find the pages at rest

    def _in_threads(self, target: NDArray[Any], source: NDArray[Any]) -> None:
        count = min(self._threads, -(-len(source) // _SLICE_BYTES))
        list(self._workers.map(np.copyto, np.array_split(target, count), np.array_split(source, count)))

    @functools.cached_property
    def _pages(self) -> list[NDArray[Any]]:
        buffers = (cl.Buffer(self._queue.context, cl.mem_flags.ALLOC_HOST_PTR, _PAGE_BYTES) for _ in range(2))
        access = cl.map_flags.READ | cl.map_flags.WRITE
        return [
            cl.enqueue_map_buffer(self._queue, item, access, 0, _PAGE_BYTES, np.uint8)[0] for item in buffers
        ]
