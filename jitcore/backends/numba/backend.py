"""Compiles the Python kernels with Numba."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.extending import intrinsic

from jitcore.backends.base import Artifact, CachingBackend, CompileOptions, Executable, Listing
from jitcore.backends.machine import machine_fingerprint, new_machine, object_code
from jitcore.backends.numba.interpreter import ThreadedCall, defined, python_listings, python_target
from jitcore.backends.python_host import load_host
from jitcore.backends.python_source import SPECIAL_FUNCTIONS, interpreter_namespace, truncated
from jitcore.environment import EnvironmentOptions
from jitcore.ir.dtypes import BOOL, UINT8
from jitcore.ir.loop import Kernel, LoopProgram, Resources
from jitcore.target import CpuTarget


def _convert(context: Any, value: Any, kind: Any) -> Any:
    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return target.cast(builder, arguments[0], value, kind.instance_type)

    return kind.instance_type(value, kind), generate


def _reinterpret(context: Any, value: Any, source: Any, kind: Any) -> Any:
    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], target.get_value_type(kind.instance_type))

    return kind.instance_type(source.instance_type, source, kind), generate


_COMPILED_NAMES = {
    "convert": intrinsic(_convert),
    "power": np.power,
    "truncated": numba.njit(truncated, error_model="numpy"),
    "reinterpret": intrinsic(_reinterpret),
    **SPECIAL_FUNCTIONS,
}


def _object_for(listing: Listing, kernel: Kernel, fastmath: bool) -> tuple[str, bytes]:
    """A kernel as a C function on raw pointers, whose object code can be stored without Numba's pickles."""
    stored = [UINT8 if buffer.dtype is BOOL else buffer.dtype for buffer in kernel.buffers]
    pointers = [numba.types.CPointer(numba.from_dtype(dtype.numpy)) for dtype in stored]
    scalars = [numba.from_dtype(var.dtype.numpy) for var in kernel.scalars]
    signature = numba.void(numba.int64, numba.int64, numba.types.CPointer(numba.int64), *pointers, *scalars)
    function = defined(listing, interpreter_namespace() | _COMPILED_NAMES)
    flags = {"contract", "reassoc", "arcp", "afn"} if fastmath else False
    compiled = numba.cfunc(signature, error_model="numpy", fastmath=flags)(function)
    return compiled.native_name, object_code(compiled.inspect_llvm(), new_machine())


def _load_kernel(name: str, pointers: int, scalars: list[str], code: bytes) -> Callable[..., None]:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), new_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    types: list[Any] = [
        *[ctypes.c_int64] * 2,
        *[ctypes.c_void_p] * (1 + pointers),
        *map(np.ctypeslib.as_ctypes_type, scalars),
    ]
    # ctypes gives up the GIL for the length of the call.
    native = ctypes.CFUNCTYPE(None, *types)(engine.get_function_address(name))
    vars(native)["engine"] = engine

    def kernel(task: int, worker: int, *arguments: Any) -> None:
        addresses = [array.ctypes.data for array in arguments[: 1 + pointers]]
        native(task, worker, *addresses, *arguments[1 + pointers :])

    return kernel


class NumbaBackend(CachingBackend):
    target: CpuTarget

    def __init__(self, options: EnvironmentOptions) -> None:
        self.target = python_target(options)
        self.description = f"Numba {numba.__version__}, {self.target.threads} threads"
        self.fingerprint = f"numba {numba.__version__} {machine_fingerprint()}"
        # Makes Numba register the helper functions that its code may call.
        numba.core.registry.cpu_target.target_context.refresh()

    def build(self, program: LoopProgram, options: CompileOptions) -> Artifact:
        listings = python_listings(program)
        built = [
            _object_for(*pair, options.fastmath) for pair in zip(listings[1:], program.kernels, strict=True)
        ]
        kernels = [
            [name, len(kernel.buffers), [var.dtype.numpy.name for var in kernel.scalars]]
            for (name, _), kernel in zip(built, program.kernels, strict=True)
        ]
        return Artifact([listings[0].source, kernels], lambda: [code for _, code in built], listings)

    def load(self, artifact: Artifact, resources: Resources) -> Executable:
        source, described = artifact.description
        host = load_host(source, resources)
        kernels = [
            _load_kernel(name, pointers, scalars, code)
            for (name, pointers, scalars), code in zip(described, artifact.blobs(), strict=True)
        ]
        return Executable(
            lambda *items: host(ThreadedCall(resources, kernels, self.target.threads), *items),
            artifact.listings,
        )
