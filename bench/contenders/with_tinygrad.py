"""tinygrad's OpenCL backend, replayed by TinyJit."""

import ctypes
import importlib.metadata
import os

import pyopencl

# The same loader as ours, since those on one machine need not list the same drivers.
os.environ["OPENCL_PATH"] = pyopencl._cl.__file__

from tinygrad import Device, Tensor, TinyJit
from tinygrad.runtime.autogen import opencl
from tinygrad.runtime.ops_cl import CLDevice

from ..ports import tinygrad_ports
from ..references import leaves
from .base import Contender, Form, port_of, split_arguments


def _prefer_gpu():
    """Left alone, tinygrad looks only at the first platform, which may be PoCL beside a GPU's."""
    platforms, count = (opencl.cl_platform_id * 16)(), ctypes.c_uint32()
    opencl.clGetPlatformIDs(len(platforms), platforms, count)
    for platform in platforms[: count.value]:
        devices = (opencl.cl_device_id * 1)()
        if opencl.clGetDeviceIDs(platform, opencl.CL_DEVICE_TYPE_GPU, 1, devices, None) == 0:
            CLDevice.device_ids = devices
            return


class Tinygrad(Contender):
    # The first runs plainly, the second records, and the third replays.
    compiling_calls = 3

    def __init__(self, name, device, cache):
        super().__init__(name, device, cache)
        _prefer_gpu()
        if device == "gpu" and CLDevice.device_ids is None:
            raise RuntimeError("tinygrad's OpenCL loader lists no GPU")
        self.version = f"{importlib.metadata.version('tinygrad')} on {Device['CL'].device_name}"

    def forms(self, case):
        port = port_of(case, tinygrad_ports, Tensor)
        arrays, scalars = split_arguments(case, lambda array: Tensor(array, device="CL").realize())

        @TinyJit
        def call(*arrays):
            results = [result.contiguous() for result in leaves(port(*arrays, *scalars))]
            Tensor.realize(*results)
            return results

        yield Form(call, arrays)

    def wait(self, result):
        Device["CL"].synchronize()

    def fetch(self, array):
        return array.numpy()

    def release(self):
        Device["CL"].allocator.free_cache()
