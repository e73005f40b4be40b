"""CuPy in NumPy's place, with cupy.fuse where that can take a whole workload."""

import os

import cupy

from ..ports import cupy_ports
from .base import Contender, Form, port_of, split_arguments


class CuPy(Contender):
    version = cupy.__version__

    def __init__(self, name, device, cache):
        super().__init__(name, device, cache)
        os.environ["CUPY_CACHE_DIR"] = str(cache / "cupy")

    def forms(self, case):
        port = port_of(case, cupy_ports, cupy)
        arrays, scalars = split_arguments(case, cupy.asarray)
        yield Form(port, (*arrays, *scalars))
        if case.name in cupy_ports.FUSED:
            yield Form(
                cupy.fuse(lambda *arrays: port(*arrays, *scalars), kernel_name=case.name), arrays, "fused"
            )

    def wait(self, result):
        cupy.cuda.runtime.deviceSynchronize()

    def fetch(self, array):
        return cupy.asnumpy(array)

    def release(self):
        cupy.get_default_memory_pool().free_all_blocks()
