"""Compiles a program to machine code with explicit vectors."""

from __future__ import annotations

import sys

from jitcore.backends.base import Artifact, CompileOptions, Listing
from jitcore.backends.llvm.entry import EntryWriter
from jitcore.backends.llvm.function import kernel_module
from jitcore.backends.llvm.native import NativeBackend
from jitcore.backends.machine import architecture, host_processor, machine_fingerprint
from jitcore.backends.polling import with_polls
from jitcore.environment import EnvironmentOptions, Tag
from jitcore.errors import BackendError
from jitcore.ir.loop import Kernel, LoopProgram
from jitcore.target import CpuTarget, usable_processors

# For each architecture, the vector extensions from best to worst: feature, bytes, registers, name.
_VECTORS = {
    "x86_64": [("avx512bw", 64, 32, "AVX-512"), ("avx2", 32, 16, "AVX2"), ("sse4.1", 16, 16, "SSE4.1")],
    "aarch64": [("", 16, 32, "NEON")],
}
# Three microseconds or so of vector code; a spinning worker joins in under one.
_TASK_WORK = 50_000


def _module(program: LoopProgram, kernel: Kernel, name: str) -> str:
    return kernel_module(program, kernel, name, lambda writer: writer.block(with_polls(kernel.body)))


def program_modules(program: LoopProgram) -> tuple[EntryWriter, list[Listing]]:
    """The entry, and the IR of it and of each kernel that it calls. Each is a module of its own."""
    entry = EntryWriter(program, inlines=True)
    host = Listing("host", entry.module())
    kernels = [
        Listing(kernel.name, _module(program, kernel, name)) for kernel, name in entry.outlined.items()
    ]
    return entry, [host, *kernels]


class LlvmBackend(NativeBackend):
    def __init__(self, options: EnvironmentOptions) -> None:
        if sys.implementation.name != "cpython" or sys.maxsize < 1 << 32:
            raise BackendError("the native entry needs a 64-bit CPython")
        _, processor, features = host_processor()
        choices = [item for item in _VECTORS.get(architecture(), ()) if not item[0] or features.get(item[0])]
        if not choices:
            raise BackendError(f"there is no vector target for this {architecture()} processor")
        _, vector_bytes, registers, extension = choices[0]
        threads = options.get(Tag.CPU_THREADS) or usable_processors()
        self.target = CpuTarget(
            threads,
            vector_bytes,
            registers,
            native_host=True,
            task_work=_TASK_WORK,
            sums_pairs=architecture() == "x86_64",
        )
        self.description = f"{processor}, {extension}, {threads} threads"
        self.fingerprint = machine_fingerprint()

    def build(self, program: LoopProgram, options: CompileOptions) -> Artifact:
        entry, listings = program_modules(program)
        return self.assemble(entry, [listing.source for listing in listings], listings)
