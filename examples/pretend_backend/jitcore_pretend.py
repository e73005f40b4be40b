"""A backend for a pretend device, which runs each kernel's Python text and counts the launches.

The device is a `collections.Counter`, given as the environment's `system_runtime_handle`. Install this
package, or name its folder as `dispatch_library_dir`.
"""

import collections
import functools

import numpy as np

from jitcore import Accelerator, BackendError, Tag, extend


class PretendCall(extend.ThreadedCall):
    """The memory and launches of one call. A real device's driver would be called from here."""

    def __init__(self, resources, kernels, device):
        super().__init__(resources, kernels, threads=1)
        self.device = device

    def launch(self, number, tasks, *arguments):
        self.device.update(launches=1, tasks=tasks)
        with np.errstate(all="ignore"):
            super().launch(number, tasks, *arguments)


class PretendBackend(extend.Backend):
    description = "a pretend device"
    hardware = Accelerator.NPU
    # The schedules shape the kernels for this: one thread, no vectors, and a host that only launches.
    target = extend.CpuTarget(
        threads=1, vector_bytes=0, vector_registers=16, native_host=False, task_work=1 << 19, stack_bytes=0
    )

    def __init__(self, options):
        self.device = options.get(Tag.SYSTEM_RUNTIME_HANDLE)
        if not isinstance(self.device, collections.Counter):
            raise BackendError("it needs a collections.Counter as system_runtime_handle")

    def compile(self, program, options):
        listings = extend.python_listings(program)
        host = extend.load_host(listings[0].source, program.resources)
        kernels = [extend.defined(listing, extend.interpreter_namespace()) for listing in listings[1:]]
        new_call = functools.partial(PretendCall, program.resources, kernels, self.device)
        return extend.Executable(lambda *arguments: host(new_call(), *arguments), listings)


extend.register_backend("pretend", PretendBackend, hardware=Accelerator.NPU, tags=[Tag.SYSTEM_RUNTIME_HANDLE])
