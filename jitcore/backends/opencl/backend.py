"""Builds kernels for an OpenCL device, and manages its memory."""

from __future__ import annotations

import collections
import contextlib
import threading
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.tools
from numpy.typing import NDArray

from jitcore.backends.base import Artifact, CachingBackend, CompileOptions, DeviceArray, Executable, Listing
from jitcore.backends.opencl.devices import open_queue, require_own_process
from jitcore.backends.opencl.failures import Ledgers
from jitcore.backends.opencl.memory import OpenCLArray, Transfers
from jitcore.backends.opencl.runtime import (
    BuiltKernel,
    Call,
    DriverError,
    OpenCLProgram,
    OtherQueueError,
    host_source,
)
from jitcore.backends.opencl.source import kernel_source, reports_failures
from jitcore.backends.python_host import load_host
from jitcore.build_options import BuildOptions
from jitcore.environment import Accelerator, EnvironmentOptions, Tag
from jitcore.environment.opencl import version_in
from jitcore.errors import BackendError, ForkedError, error_like
from jitcore.ir.dtypes import BOOL, INDEX
from jitcore.ir.loop import Barrier, LoopProgram, Resources
from jitcore.ir.statement import contains
from jitcore.target import GpuTarget

# Freed buffers are kept for reuse, up to this share of the device's memory.
_KEPT_SHARE = 4
_SMALL_BYTES = 1 << 20  # not worth a look at how much is kept
_KEPT_PROGRAMS = 256
_OUT_OF_MEMORY = {
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.INVALID_BUFFER_SIZE,
}
_DOT_PRODUCTS = {"cl_khr_integer_dot_product", "cl_arm_integer_dot_product_int8"}
_EXACT_DIVISION = cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
_WEAKNESSES = {
    _EXACT_DIVISION: "float32 division is inexact",
    cl.device_fp_config.DENORM: "float32 subnormals are flushed",
}


def device_options(device: Any, fastmath: bool) -> BuildOptions:
    """What every kernel is built with on `device`."""
    options, extensions = BuildOptions(["-w"]), set(device.extensions.split())
    options.add_option("-cl-std=CL{}.{}".format(*min(version_in(device.opencl_c_version), (1, 2))))
    options.add_option_if(bool(device.double_fp_config), "-DHAS_FP64")
    options.add_option_if("cl_khr_fp16" in extensions, "-DHAS_FP16")
    options.add_option_if(bool(extensions & _DOT_PRODUCTS), "-DHAS_DOT_PRODUCT")
    divides_exactly = device.single_fp_config & _EXACT_DIVISION and not fastmath
    options.add_option_if(divides_exactly, "-cl-fp32-correctly-rounded-divide-sqrt")
    options.add_option_if(fastmath, "-cl-mad-enable")
    return options


def hardware_of(device: Any) -> Accelerator:
    if device.type & cl.device_type.GPU:
        return Accelerator.GPU
    return Accelerator.CPU if device.type & cl.device_type.CPU else Accelerator.NPU


def target_of(device: Any) -> GpuTarget:
    extensions = set(device.extensions.split())
    # What rests on more than OpenCL promises is only used on the generation that it has been run on.
    is_hopper = "cl_nv_device_attribute_query" in extensions and device.compute_capability_major_nv == 9
    return GpuTarget(
        device.max_compute_units,
        min(device.max_work_group_size, device.max_work_item_sizes[0]),
        min(device.local_mem_size, 64 << 10),
        nests_barriers=hardware_of(device) is Accelerator.GPU,
        doubles=bool(device.double_fp_config),
        wide_atomics={"cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics"} <= extensions,
        orders_groups=is_hopper,
        tensor_cores=is_hopper,
    )


def describe(device: Any) -> str:
    weaknesses = [text for feature, text in _WEAKNESSES.items() if not device.single_fp_config & feature]
    return ", ".join([device.name.strip(), device.platform.name, *weaknesses])


class OpenCLBackend(CachingBackend):
    shares_memory = False
    target: GpuTarget

    def __init__(self, options: EnvironmentOptions) -> None:
        self.queue = open_queue(options)
        self.context, self.device = self.queue.context, self.queue.device
        device = self.device
        self.handles = {
            Tag.OPENCL_PLATFORM_ID: device.platform,
            Tag.OPENCL_DEVICE_ID: device,
            Tag.OPENCL_CONTEXT: self.context,
            Tag.OPENCL_COMMAND_QUEUE: self.queue,
        }
        self.hardware, self.description = hardware_of(device), describe(device)
        self.fingerprint = (
            f"{self.description} {device.platform.version} {device.version} {device.driver_version}"
        )
        self.target = target_of(device)
        # Threads take turns at the queue. It runs in order anyway, and NVIDIA's driver has crashed otherwise.
        self.lock = threading.RLock()
        self.transfers = Transfers(self.queue, self.lock, staged=not device.host_unified_memory)
        self.ledgers = Ledgers(self.queue, self.transfers)
        self._lost: str | None = None  # why the device no longer answers
        self._pool = pyopencl.tools.MemoryPool(pyopencl.tools.ImmediateAllocator(self.queue))
        self._kept_bytes = device.global_mem_size // _KEPT_SHARE
        self._programs: collections.OrderedDict[tuple[str, ...], Any] = collections.OrderedDict()

    def refusal(self, dtypes: Collection[np.dtype[Any]]) -> str | None:
        require_own_process()
        if not self.device.double_fp_config and any(dtype in (np.float64, np.complex128) for dtype in dtypes):
            return f"{self.description} has no float64; use float32 or the CPU"
        return self._lost

    # Errors

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """For work on the device: turns the driver's errors into ours."""
        require_own_process()
        if self._lost:
            raise BackendError(self._lost)
        try:
            yield
        except (cl.Error, DriverError) as error:
            raise self._explained(error) from None

    def _explained(self, error: Any) -> Exception:
        try:
            # Drivers differ in the code that they give for a lost device, so ask whether it still works.
            self.transfers.copy(np.empty(1, np.int64), self.ledgers.own.status)
        except cl.Error:
            self._lost = f"{self.description} was lost ({error}), and its arrays with it"
            return BackendError(self._lost)
        if error.code in _OUT_OF_MEMORY:
            return error_like(MemoryError, f"{self.description} is out of memory ({error})")
        return BackendError(f"{self.description} failed: {error}")

    # Memory

    def allocate(self, size: int) -> Any:
        pool = self._pool
        if size > _SMALL_BYTES and pool.managed_bytes - pool.active_bytes > self._kept_bytes:
            pool.free_held()
        try:
            with self.lock:  # a new buffer is written to, so that a lack of memory shows at once
                return pool.allocate(size or 1)
        except cl.Error as error:
            if error.code not in _OUT_OF_MEMORY:
                raise
            used, whole = pool.active_bytes, self.device.global_mem_size
            message = (
                f"cannot allocate {size:,} bytes on {self.description}: {used:,} of {whole:,} are in use"
            )
            raise error_like(MemoryError, message) from None

    def copy_in(self, memory: NDArray[Any]) -> Any:
        buffer = self.allocate(memory.nbytes)
        self.transfers.write(buffer, memory)
        return buffer

    def upload(self, array: NDArray[Any]) -> DeviceArray:
        steps = tuple(stride // array.itemsize for stride in array.strides)
        with self.reporting():
            layout = self.copy_in(array.reshape(-1)), array.dtype, array.shape, steps
            return OpenCLArray(self, layout, self.ledgers.own)

    def adopt(self, array: Any) -> DeviceArray:
        """A `pyopencl.array.Array` on this backend's queue, without a copy."""
        if not array.size:
            return self.upload(np.empty(array.shape, array.dtype))
        size, layout = array.dtype.itemsize, list(zip(array.shape, array.strides, strict=True))
        lowest = array.offset + sum(stride * (extent - 1) for extent, stride in layout if stride < 0)
        if lowest % (self.device.mem_base_addr_align // 8) or any(stride % size for _, stride in layout):
            raise BackendError(f"a view that starts {lowest} bytes into its buffer is not aligned; copy it")
        if array.events:
            cl.enqueue_barrier(self.queue, wait_for=array.events)
        whole = array.base_data
        part = cl.Buffer.from_int_ptr(whole.int_ptr)[lowest:] if lowest else whole
        steps = tuple(stride // size for _, stride in layout)
        adopted = OpenCLArray(self, (part, array.dtype, array.shape, steps), self.ledgers.own)
        adopted.owner = whole
        return adopted

    def synchronize(self) -> None:
        if self._lost is None:
            with contextlib.suppress(ForkedError), self.reporting():
                with self.lock:
                    self.queue.finish()
                self.ledgers.own.settle()

    # Programs

    def _program(self, source: str, options: Sequence[str], binary: Callable[[], bytes] | None = None) -> Any:
        key = source, *options
        if key not in self._programs:
            origin = (source,) if binary is None else ([self.device], [binary()])
            try:
                # Some drivers log remarks on every build, which users can do nothing about.
                with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                    built = cl.Program(self.context, *origin).build(
                        list(options), [self.device], cache_dir=False
                    )
            except cl.Error as error:
                raise BackendError(f"{self.description} could not build a kernel: {error}") from None
            self._programs[key] = built
            if len(self._programs) > _KEPT_PROGRAMS:
                self._programs.popitem(last=False)
        return self._programs[key]

    def build(self, program: LoopProgram, options: CompileOptions) -> Artifact:
        require_own_process()
        listings, kernels, built = [Listing("host", host_source(program))], [], []
        for kernel in program.kernels:
            # Returning early after a failure would put every barrier in a branch.
            waits = not self.target.nests_barriers and contains(kernel.body, Barrier)
            source, flags = kernel_source(program, kernel, waits)
            flags.add_options([*device_options(self.device, options.fastmath), *options.build_options])
            listings.append(Listing(kernel.name, source, flags.options()))
            built.append(self._program(source, flags.options()))
            spelled = {BOOL: "uint8", INDEX: "int32" if kernel.narrow else "int64"}
            types = [
                *[None] * len(kernel.buffers),
                *(spelled.get(var.dtype, var.dtype.name) for var in kernel.scalars),
            ]
            types += [None, "int64", "int64"] * reports_failures(program)
            kernels.append(
                [source, flags.options(), kernel.family, types, kernel.group_size, kernel.may_fail, waits]
            )

        def binary(number: int) -> bytes:
            return bytes(built[number].binaries[built[number].devices.index(self.device)])

        return Artifact(
            [listings[0].source, kernels, bool(program.signature.written)],
            lambda: [*map(binary, range(len(built)))],
            tuple(listings),
        )

    def load(self, artifact: Artifact, resources: Resources) -> Executable:
        source, described, writes_arguments = artifact.description
        host = load_host(source, resources)

        def kernel(number: int) -> BuiltKernel:
            source, options, name, types, *traits = described[number]
            native = cl.Kernel(self._program(source, options, lambda: artifact.blobs()[number]), name)
            native.set_scalar_arg_dtypes([item and np.dtype(item) for item in types])
            return BuiltKernel(self.queue, native, *traits)

        with self.reporting():
            kernels = [*map(kernel, range(len(described)))]
            constants = [*map(self.copy_in, resources.constants)]
        may_fail = any(kernel.may_fail for kernel in kernels)
        program = OpenCLProgram(kernels, constants, resources.failures, may_fail, writes_arguments)

        def run(*arguments: Any) -> Any:
            require_own_process()
            try:
                # A miss makes the caller place the call anew: on the CPU, if the device is lost.
                return NotImplemented if self._lost else host(Call(self, program), *arguments)
            except OtherQueueError:
                return NotImplemented
            except (cl.Error, DriverError) as error:
                raise self._explained(error) from None

        return Executable(run, artifact.listings)
