"""Finds an OpenCL device, and builds kernels for it."""

from __future__ import annotations

import functools
import os
import threading
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.tools
from numpy.typing import NDArray

from jitcore.backends.base import Backend, DeviceArray, Executable, Listing
from jitcore.backends.opencl.runtime import Call, OpenCLArray
from jitcore.backends.opencl.source import kernel_source, reports_failures, uses_doubles
from jitcore.backends.python_host import compile_host
from jitcore.errors import BackendError, ForkedError
from jitcore.ir.dtypes import BOOL, INDEX
from jitcore.ir.loop import Kernel, LoopProgram
from jitcore.target import GpuTarget

# Freed buffers are kept for reuse, up to this share of the device's memory.
_KEPT_SHARE = 4


@dataclass(frozen=True)
class OpenCLProgram:
    program: LoopProgram
    kernels: tuple[Any, ...]
    constants: tuple[Any, ...]
    reports_failures: bool


def _find_device() -> Any:
    """The first GPU with a compiler, or else the first device of any kind with one."""
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        raise BackendError(f"no OpenCL driver is installed ({error})") from None
    devices = [device for platform in platforms for device in platform.get_devices()]
    usable = [device for device in devices if device.available and device.compiler_available]
    if not usable:
        raise BackendError(f"none of the {len(devices)} OpenCL devices is available with a compiler")
    return min(usable, key=lambda device: not device.type & cl.device_type.GPU)


class OpenCLBackend(Backend):
    name = "opencl"
    shares_memory = False

    def __init__(self) -> None:
        self._process = os.getpid()
        self.device = device = _find_device()
        self.context = cl.Context([device])
        self.queue = cl.CommandQueue(self.context)
        self.lock = threading.Lock()
        self._pool = pyopencl.tools.MemoryPool(pyopencl.tools.ImmediateAllocator(self.queue))
        self._kept_bytes = device.global_mem_size // _KEPT_SHARE
        group_size = min(device.max_work_group_size, device.max_work_item_sizes[0])
        self.target = GpuTarget(device.max_compute_units, group_size, min(device.local_mem_size, 64 << 10))
        self._has_doubles = bool(device.double_fp_config)
        self._divides_exactly = bool(
            device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        )
        weaknesses = [] if self._divides_exactly else ["float32 division is inexact"]
        weaknesses += (
            [] if device.single_fp_config & cl.device_fp_config.DENORM else ["float32 subnormals are flushed"]
        )
        self.description = ", ".join([device.name.strip(), device.platform.name, *weaknesses])
        self._build = functools.lru_cache(maxsize=256)(self._build_now)

    def require_own_process(self) -> None:
        if os.getpid() != self._process:
            raise ForkedError("OpenCL was started before this process was forked, and cannot be used in it")

    def allocate(self, size: int) -> Any:
        if self._pool.managed_bytes - self._pool.active_bytes > self._kept_bytes:
            self._pool.free_held()
        return self._pool.allocate(max(size, 1))

    def copy_in(self, memory: NDArray[Any]) -> Any:
        buffer = self.allocate(memory.nbytes)
        if memory.size:
            cl.enqueue_copy(self.queue, buffer, memory)
        return buffer

    def upload(self, array: NDArray[Any]) -> DeviceArray:
        self.require_own_process()
        steps = tuple(stride // array.itemsize for stride in array.strides)
        return OpenCLArray(self, self.copy_in(array.reshape(-1)), array.dtype, array.shape, steps)

    def synchronize(self) -> None:
        if os.getpid() == self._process:
            self.queue.finish()

    def _build_now(self, source: str, options: tuple[str, ...]) -> Any:
        try:
            # Some drivers log remarks on every build, which users can do nothing about.
            with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                return cl.Program(self.context, source).build(list(options), cache_dir=False)
        except cl.Error as error:
            raise BackendError(f"{self.description} could not build a kernel: {error}") from None

    def _kernel(self, program: LoopProgram, kernel: Kernel) -> tuple[Any, Listing]:
        if uses_doubles(kernel) and not self._has_doubles:
            raise BackendError(
                f"{self.description} has no float64, which {kernel.name} needs; use float32 or the CPU"
            )
        source, options = kernel_source(program, kernel)
        options.add_options(["-cl-std=CL1.2", "-w"])
        options.add_option_if(self._has_doubles, "-DHAS_FP64")
        options.add_option_if(self._divides_exactly, "-cl-fp32-correctly-rounded-divide-sqrt")
        native = cl.Kernel(self._build(source, options.options()), kernel.family)
        spelled = {BOOL: np.uint8, INDEX: np.int32 if kernel.narrow else np.int64}
        types = [
            *[None] * len(kernel.buffers),
            *(spelled.get(var.dtype, var.dtype.numpy) for var in kernel.scalars),
        ]
        native.set_scalar_arg_dtypes(types + [None, np.int64] * reports_failures(program))
        return native, Listing(kernel.name, source, options.options())

    def compile(self, program: LoopProgram) -> Executable:
        self.require_own_process()
        host, listing = compile_host(program)
        built = [self._kernel(program, kernel) for kernel in program.kernels]
        constants = tuple(
            self.copy_in(buffer.data) for buffer in program.constants if buffer.data is not None
        )
        compiled = OpenCLProgram(
            program, tuple(native for native, _ in built), constants, reports_failures(program)
        )

        def run(*arguments: Any) -> tuple[Any, ...]:
            self.require_own_process()
            return host(Call(self, compiled), *arguments)

        return Executable(run, (listing, *(listing for _, listing in built)))


def create() -> Backend:
    return OpenCLBackend()
