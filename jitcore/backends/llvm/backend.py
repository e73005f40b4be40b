"""Compiles a program to machine code in this process, and wraps it as a builtin function."""

from __future__ import annotations

import ctypes
import functools
import importlib
import itertools
import os
import sys
import sysconfig
from collections.abc import Iterable
from typing import Any

import llvmlite.binding as llvm

from jitcore.backends.base import Artifact, CachingBackend, CompileOptions, Executable, Listing
from jitcore.backends.llvm.entry import EntryWriter
from jitcore.backends.llvm.function import ATTRIBUTES, kernel_function
from jitcore.backends.llvm.memory import ZEROS
from jitcore.backends.llvm.objects import resolve
from jitcore.backends.llvm.pool import pool_bytes, pool_source
from jitcore.backends.machine import host_processor, machine_fingerprint, new_machine, object_code
from jitcore.environment import EnvironmentOptions, Tag
from jitcore.errors import BackendError
from jitcore.ir.loop import LoopProgram, Resources
from jitcore.target import CpuTarget, usable_processors

# For each architecture, the vector extensions from best to worst: feature, bytes, registers, name.
_VECTORS = {
    "x86_64": [("avx512bw", 64, 32, "AVX-512"), ("avx2", 32, 16, "AVX2"), ("sse4.1", 16, 16, "SSE4.1")],
    "aarch64": [("", 16, 32, "NEON")],
}
# Positions in NumPy's table of C functions, which are fixed for all of NumPy 2 (see __multiarray_api.h).
_NUMPY_FUNCTIONS = {"PyArray_NewFromDescr": 94, "PyArray_EquivTypes": 182}
_METH_FASTCALL = 0x80
# Three microseconds or so of vector code; a spinning worker joins in under one.
_TASK_WORK = 50_000


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _python_function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def module_source(program: LoopProgram) -> tuple[str, list[Any]]:
    """The IR of a program, and a description of each object that its entry expects as `self`."""
    declarations: dict[str, str] = {}
    writer = EntryWriter(program, declarations)
    functions = [writer.function()]
    for kernel, name in writer.outlined.items():
        functions.append(f"; {kernel.name!r}\n{kernel_function(program, kernel, name, declarations)}")
    likely = '!0 = !{!"branch_weights", i32 2000, i32 1}'
    return "\n\n".join(
        [*functions, "\n".join([*declarations.values(), ZEROS, ATTRIBUTES, likely])]
    ), writer.objects


class _Linker:
    """Loads object code into this process. There is one, and workers run its code until the process ends."""

    def __init__(self) -> None:
        self.machine = new_machine(reloc="pic", codemodel="small")
        self._jit = llvm.create_lljit_compiler(use_jit_link=True)
        self._numbers = itertools.count()
        self._workspace = ctypes.c_void_p()
        self._pools: dict[int, Any] = {}
        capsule = importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API
        pointer = _python_function(
            "PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p
        )
        self.symbols = {name: pointer(capsule, None)[position] for name, position in _NUMPY_FUNCTIONS.items()}
        self.symbols["jitcore_workspace"] = ctypes.addressof(self._workspace)
        _python_function("Py_IncRef", None, ctypes.py_object)(self)  # outlives the interpreter's clean-up

    def link(self, code: bytes, imports: dict[str, int], exports: Iterable[str]) -> Any:
        """The result maps `exports` to addresses, and unloads the code when it is dropped."""
        library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name, address in imports.items():
            library.import_symbol(name, address)
        for name in exports:
            library.export_symbol(name)
        return library.link(self._jit, f"jitcore{next(self._numbers)}")

    def launcher(self, threads: int, code: bytes) -> int:
        """The address of `jitcore_launch` in the pool of this many threads, whose object code is given."""
        if threads not in self._pools:
            pool = self._pools[threads] = self.link(code, {}, ("jitcore_launch", "jitcore_pool"))
            if hasattr(os, "register_at_fork"):
                os.register_at_fork(
                    after_in_child=lambda: ctypes.memset(pool["jitcore_pool"], 0, pool_bytes(threads))
                )
        return int(self._pools[threads]["jitcore_launch"])


_linker = functools.cache(_Linker)


class LlvmBackend(CachingBackend):
    target: CpuTarget

    def __init__(self, options: EnvironmentOptions) -> None:
        if (
            sys.implementation.name != "cpython"
            or sysconfig.get_config_var("Py_GIL_DISABLED")
            or sys.maxsize < 1 << 32
        ):
            raise BackendError("the native entry needs a 64-bit CPython with the GIL")
        triple, processor, features = host_processor()
        self._architecture = triple.split("-")[0].replace("arm64", "aarch64")
        choices = [
            item for item in _VECTORS.get(self._architecture, ()) if not item[0] or features.get(item[0])
        ]
        if not choices:
            raise BackendError(f"there is no vector target for this {self._architecture} processor")
        _, vector_bytes, registers, extension = choices[0]
        threads = options.get(Tag.CPU_THREADS) or usable_processors()
        self.target = CpuTarget(threads, vector_bytes, registers, native_host=True, task_work=_TASK_WORK)
        self.description = f"{processor}, {extension}, {threads} threads"
        self.fingerprint = machine_fingerprint()

    @functools.cached_property
    def _pool_code(self) -> bytes:
        return object_code(pool_source(self.target.threads, self._architecture), _linker().machine)

    def build(self, program: LoopProgram, options: CompileOptions) -> Artifact:
        source, objects = module_source(program)
        # The pool is small, and a process that finds a program on disk should have nothing left to compile.
        blobs = [
            object_code(source, _linker().machine),
            *([self._pool_code] if "@jitcore_launch" in source else []),
        ]
        return Artifact(objects, lambda: blobs, (Listing("LLVM IR", source),))

    def load(self, artifact: Artifact, resources: Resources) -> Executable:
        linker, (program, *pools) = _linker(), artifact.blobs()
        imports = dict(linker.symbols)
        if pools:
            imports["jitcore_launch"] = linker.launcher(self.target.threads, *pools)
        code = linker.link(program, imports, ["entry"])
        method = _MethodDefinition(b"jitcore_program", code["entry"], _METH_FASTCALL, None)
        new_function = _python_function(
            "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
        )
        objects = [resolve(description, resources) for description in artifact.description]
        run = new_function(ctypes.addressof(method), (*objects, method, code), None)
        return Executable(run, artifact.listings, checks_arguments=True)
