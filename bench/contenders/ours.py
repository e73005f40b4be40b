"""jitcore, with default settings, on the workloads as they are."""

import os

import jitcore

from .base import Contender, Form, placed

BACKENDS = {
    "llvm": "llvm",
    "opencl": "opencl",
    "opencl-host": "opencl",
    "jitcore-numba": "numba",
    "auto": None,
}


class Jitcore(Contender):
    def __init__(self, name, device, cache):
        super().__init__(name, device, cache)
        os.environ["JITCORE_COMPILER_CACHE_DIR"] = str(cache / "jitcore")
        self.backend, self.is_resident = BACKENDS[name], name == "opencl"
        self.version = f"on {jitcore.to_device([0]).backend.device.name}" if self.backend == "opencl" else ""

    def forms(self, case):
        workload = case.workload
        if workload.model:
            function = jitcore.load(workload.model, self.backend)
        else:
            function = jitcore.jit(workload.function, backend=self.backend, strict=True)
        is_placed = self.is_resident and not workload.spoils
        yield Form(function, placed(case, jitcore.to_device) if is_placed else case.arguments())

    def wait(self, result):
        if self.is_resident:
            jitcore.synchronize()
