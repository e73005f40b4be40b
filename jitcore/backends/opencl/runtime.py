"""Device memory and launches for one call. A small call's time goes here, so it allocates few objects."""

from __future__ import annotations

import ctypes
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from jitcore.backends.opencl.memory import OpenCLArray
from jitcore.backends.python_host import Layout, Runtime, _HostWriter, memory_of, strided
from jitcore.backends.text import bare
from jitcore.errors import BackendError, Failure
from jitcore.ir.dtypes import BOOL
from jitcore.ir.expr import Expr, Load
from jitcore.ir.loop import Launch, LoopProgram
from jitcore.ir.statement import Statement

if TYPE_CHECKING:
    from jitcore.backends.opencl.backend import OpenCLBackend

# pyopencl asks for an event with every launch, which takes a third of its time. So this one function is
# called directly, in the loader that pyopencl is linked with.
_enqueue = ctypes.CDLL("OpenCL" if os.name == "nt" else cl._cl.__file__).clEnqueueNDRangeKernel
# A call gets at most twice this many launches ahead of the device, so Ctrl-C leaves little work behind.
_LEAD = 64


class DriverError(Exception):
    """A launch was refused. Like pyopencl's errors, it has the driver's `code`."""

    def __init__(self, code: int) -> None:
        super().__init__(f"clEnqueueNDRangeKernel failed: {cl.status_code.to_string(code, '%d')}")
        self.code = code


class BuiltKernel:
    def __init__(self, queue: Any, native: Any, group_size: int, may_fail: bool, waits: bool) -> None:
        self.waits = waits  # for the checks of earlier launches
        self.set_arguments, self.group_size, self.may_fail = native.set_args, group_size, may_fail
        self.items = ctypes.c_size_t()
        sizes = ctypes.byref(self.items), ctypes.byref(ctypes.c_size_t(group_size))
        handles = ctypes.c_void_p(queue.int_ptr), ctypes.c_void_p(native.int_ptr)
        self.request = (*handles, 1, None, *sizes, 0, None, None)


@dataclass(frozen=True)
class OpenCLProgram:
    kernels: Sequence[BuiltKernel]
    constants: Sequence[Any]
    failures: Sequence[Failure]
    reports_failures: bool
    writes_arguments: bool


class _Writer(_HostWriter):
    """Memory is the driver's own buffers, which cannot be indexed."""

    def spell(self, node: Expr, operands: list[str]) -> str:
        text = super().spell(node, operands)
        if not isinstance(node, Load):
            return text
        name, position = self.names(node.buffer), bare(operands[0])
        element = f"runtime.element({name}, {self.dtype(node.dtype.numpy)}, {position})"
        return text.replace(f"{name}[{position}]", element, 1)

    def other(self, statement: Statement, values: list[str]) -> None:
        if isinstance(statement, Launch):
            pairs = zip(statement.expressions, values, strict=True)
            values = [f"int({text})" if value.dtype is BOOL else text for value, text in pairs]
        super().other(statement, values)


def host_source(program: LoopProgram) -> str:
    writer = _Writer(program)
    writer.function()
    return writer.source


class Call(Runtime):
    """Results stay on the device if any argument is there, and then nothing waits for them."""

    on_device = False
    _launches = 0
    _marker: Any = None
    _written: tuple[tuple[NDArray[Any], Any], ...] = ()
    _owners: tuple[tuple[int, bool], ...] = ()

    def __init__(self, backend: OpenCLBackend, program: OpenCLProgram) -> None:
        self.backend, self.program = backend, program
        self.ledger = ledger = backend.ledgers.own
        self._first = ledger.launches + 1

    def argument(self, array: Any, dtype: np.dtype[Any], written: bool) -> Any:
        if type(array) is not OpenCLArray:
            buffer = self.backend.copy_in(memory_of(array))
            if written:
                self._written += ((array, buffer),)
            return buffer
        self.on_device = True
        if array.ledger is not self.ledger:
            if array.ledger.queue != self.ledger.queue:
                raise OtherQueueError
            array.ledger.settle()
            if written:
                array.ledger = self.ledger
        if self.program.writes_arguments:
            owner = array.owner.int_ptr
            if (owner, True) in self._owners or (written and (owner, False) in self._owners):
                raise BackendError("two arguments share device memory that the function writes to; copy one")
            self._owners += ((owner, written),)
        return array.memory

    def constant(self, number: int) -> Any:
        return self.program.constants[number]

    def allocate(self, size: int) -> Any:
        return self.backend.allocate(size)

    def typed(self, memory: Any, dtype: np.dtype[Any]) -> Any:
        return memory

    def element(self, memory: Any, dtype: np.dtype[Any], position: int) -> Any:
        self.ledger.settle()
        element = np.empty(1, dtype)
        self.backend.transfers.copy(element, memory, src_offset=position * dtype.itemsize)
        return element[0]

    def launch(self, number: int, tasks: int, *arguments: Any) -> None:
        if tasks <= 0:
            return
        program, ledger = self.program, self.ledger
        kernel = program.kernels[number]
        if not program.reports_failures:
            code = self._submit(kernel, tasks, arguments)
        else:
            with ledger.lock:
                if kernel.waits:
                    ledger.settle()
                ledger.launches += 1
                if kernel.may_fail:
                    ledger.expect(program.failures)
                code = self._submit(kernel, tasks, (*arguments, ledger.status, self._first, ledger.launches))
        if code:
            raise DriverError(code)
        self._launches += 1
        if not self._launches % _LEAD:
            with self.backend.lock:
                if self._marker is not None:
                    self._marker.wait()
                self._marker = cl.enqueue_marker(self.backend.queue)

    def _submit(self, kernel: BuiltKernel, tasks: int, arguments: tuple[Any, ...]) -> Any:
        # Arguments are state of the kernel object, which other threads share.
        with self.backend.lock:
            kernel.set_arguments(*arguments)
            kernel.items.value = tasks * kernel.group_size
            return _enqueue(*kernel.request)

    def fetch(self, layout: Layout) -> NDArray[Any]:
        self.ledger.settle()
        return self.backend.transfers.download(layout)

    def send(self, layout: Layout, array: Any) -> None:
        memory, dtype, shape, strides = layout
        host = np.empty(math.prod(shape), dtype)
        strided(host, dtype, shape, strides)[...] = array
        self.backend.transfers.write(memory, host)

    def finish(self, results: Sequence[Layout]) -> tuple[Any, ...]:
        backend = self.backend
        if self._written or not self.on_device:
            self.ledger.settle()
        for array, buffer in self._written:
            if array.flags.c_contiguous:
                backend.transfers.read(array, buffer)
            else:
                # Only the array's own elements: another thread may be writing to those in between.
                steps = tuple(stride // array.itemsize for stride in array.strides)
                array[...] = backend.transfers.download((buffer, array.dtype, array.shape, steps))
        if self.on_device:
            return tuple([OpenCLArray(backend, layout, self.ledger) for layout in results])
        return tuple(map(backend.transfers.download, results))


class OtherQueueError(Exception):
    """An argument lives where this program cannot reach it, so the call needs another."""
