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

from jitcore.backends.base import Backend, Executable, Listing
from jitcore.backends.llvm.entry import EntryWriter
from jitcore.backends.llvm.function import ATTRIBUTES, kernel_function
from jitcore.backends.llvm.memory import ZEROS
from jitcore.backends.llvm.pool import pool_bytes, pool_source
from jitcore.errors import BackendError
from jitcore.ir.loop import LoopProgram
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
    """The IR of a program, and the objects that its entry expects as `self`."""
    declarations: dict[str, str] = {}
    writer = EntryWriter(program, declarations)
    functions = [writer.function()]
    for kernel, name in writer.outlined.items():
        functions.append(f"; {kernel.name!r}\n{kernel_function(program, kernel, name, declarations)}")
    likely = '!0 = !{!"branch_weights", i32 2000, i32 1}'
    return "\n\n".join(
        [*functions, "\n".join([*declarations.values(), ZEROS, ATTRIBUTES, likely])]
    ), writer.objects


class LlvmBackend(Backend):
    name = "llvm"
    target: CpuTarget

    def __init__(self) -> None:
        if (
            sys.implementation.name != "cpython"
            or sysconfig.get_config_var("Py_GIL_DISABLED")
            or sys.maxsize < 1 << 32
        ):
            raise BackendError("the native entry needs a 64-bit CPython with the GIL")
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
        self._architecture = triple.split("-")[0].replace("arm64", "aarch64")
        choices = [
            item for item in _VECTORS.get(self._architecture, ()) if not item[0] or features.get(item[0])
        ]
        if not choices:
            raise BackendError(f"there is no vector target for this {self._architecture} processor")
        _, vector_bytes, registers, extension = choices[0]
        self.target = CpuTarget(
            usable_processors(), vector_bytes, registers, native_host=True, task_work=_TASK_WORK
        )
        self.description = f"{llvm.get_host_cpu_name()}, {extension}, {self.target.threads} threads"
        self._machine = llvm.Target.from_triple(triple).create_target_machine(
            llvm.get_host_cpu_name(), features.flatten(), opt=2, reloc="pic", codemodel="small", jit=True
        )
        self._linker = llvm.create_lljit_compiler(use_jit_link=True)
        self._numbers = itertools.count()
        self._workspace = ctypes.c_void_p()
        capsule = importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API
        pointer = _python_function(
            "PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p
        )
        self._symbols = {
            name: pointer(capsule, None)[position] for name, position in _NUMPY_FUNCTIONS.items()
        }
        self._symbols["jitcore_workspace"] = ctypes.addressof(self._workspace)

    def _load(self, source: str, imports: dict[str, int], exports: Iterable[str]) -> Any:
        """The result maps `exports` to addresses, and unloads the code when it is dropped."""
        # A context of its own, because a context never frees the constants and types of its modules.
        with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
            module.triple, module.data_layout = self._machine.triple, str(self._machine.target_data)
            module.verify()
            library = (
                llvm.JITLibraryBuilder()
                .add_object_img(self._machine.emit_object(module))
                .add_current_process()
            )
        for name, address in imports.items():
            library.import_symbol(name, address)
        for name in exports:
            library.export_symbol(name)
        return library.link(self._linker, f"jitcore{next(self._numbers)}")

    @functools.cached_property
    def _pool(self) -> Any:
        threads = self.target.threads
        pool = self._load(pool_source(threads, self._architecture), {}, ("jitcore_launch", "jitcore_pool"))
        # Workers run this code until the process ends, so it must outlive the interpreter's clean-up.
        for item in (pool, self._linker):
            _python_function("Py_IncRef", None, ctypes.py_object)(item)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                after_in_child=lambda: ctypes.memset(pool["jitcore_pool"], 0, pool_bytes(threads))
            )
        return pool

    def compile(self, program: LoopProgram) -> Executable:
        source, objects = module_source(program)
        imports = self._symbols | (
            {"jitcore_launch": self._pool["jitcore_launch"]} if "@jitcore_launch" in source else {}
        )
        code = self._load(source, imports, ["entry"])
        method = _MethodDefinition(b"jitcore_program", code["entry"], _METH_FASTCALL, None)
        new_function = _python_function(
            "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
        )
        run = new_function(ctypes.addressof(method), (*objects, method, code), None)
        return Executable(run, (Listing("LLVM IR", source),), checks_arguments=True)


def create() -> Backend:
    return LlvmBackend()
