"""Compiles the Python kernels with Numba."""

from __future__ import annotations

import functools
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core import compiler

from jitcore.backends.base import Artifact, CompileOptions, Listing
from jitcore.backends.llvm.entry import EntryWriter
from jitcore.backends.llvm.function import FunctionWriter, kernel_module, type_of_place
from jitcore.backends.llvm.native import NativeBackend
from jitcore.backends.machine import machine_fingerprint, new_machine
from jitcore.backends.numba.interpreter import defined
from jitcore.backends.numba.intrinsics import COMPILED_NAMES
from jitcore.backends.numba.source import KernelWriter
from jitcore.backends.python_source import python_names
from jitcore.environment import EnvironmentOptions, Tag
from jitcore.ir.dtypes import BOOL, UINT8
from jitcore.ir.loop import Kernel, LoopProgram
from jitcore.target import CpuTarget, usable_processors

# A few microseconds of code that may well be scalar.
_TASK_WORK = 20_000


class _WithoutAliases(compiler.Compiler):  # type: ignore[misc]
    """Tells LLVM that what a kernel writes through one pointer, it reaches through no other."""

    def define_pipelines(self) -> Any:
        self.state.flags.noalias = True
        return super().define_pipelines()


@functools.cache
def _helper(name: str, source: str) -> Any:
    return numba.njit(
        defined(Listing(name, source), dict(COMPILED_NAMES)), error_model="numpy", forceinline=True
    )


def _compiled(listing: Listing, helpers: dict[str, str], kernel: Kernel, fastmath: bool) -> Any:
    """A kernel as a C function on raw pointers, whose code can be stored without Numba's pickles."""
    stored = [UINT8 if buffer.dtype is BOOL else buffer.dtype for buffer in kernel.buffers]
    pointers = [numba.types.CPointer(numba.from_dtype(dtype.numpy)) for dtype in stored]
    scalars = [numba.from_dtype(var.dtype.numpy) for var in kernel.scalars]
    signature = numba.void(numba.int64, numba.int64, numba.types.CPointer(numba.int64), *pointers, *scalars)
    function = defined(
        listing, COMPILED_NAMES | {name: _helper(name, text) for name, text in helpers.items()}
    )
    flags = {"contract", "reassoc", "arcp", "afn"} if fastmath else False
    return numba.cfunc(signature, error_model="numpy", fastmath=flags, pipeline_class=_WithoutAliases)(
        function
    )


def _vectorize_straight_code(module: Any) -> None:
    """Numba only vectorizes loops, which leaves out tiles of sums and short runs of terms."""
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.slp_vectorization = True
    builder = llvm.create_pass_builder(machine := new_machine(), tuning)
    module.triple = machine.triple
    builder.getModulePassManager().run(module, builder)


def _module(program: LoopProgram, kernel: Kernel, name: str, compiled: Any) -> tuple[str, list[str]]:
    """Numba's code behind the function that the entry launches, and the symbols that it needs of Numba."""

    def call(writer: FunctionWriter) -> None:
        own = [(type_of_place(place), writer.values[place]) for place in kernel.buffers + kernel.scalars]
        head = ("i64", "%task"), ("i64", "%worker"), ("ptr", writer.status)
        writer.call("ptr", f'"{compiled.native_name}"', *head, *own)

    with llvm.create_context() as context, llvm.parse_assembly(compiled.inspect_llvm(), context) as module:
        module.link_in(llvm.parse_assembly(kernel_module(program, kernel, name, call), context))
        _vectorize_straight_code(module)
        symbols = [*module.functions, *module.global_variables]
        for symbol in symbols:
            if not symbol.is_declaration and symbol.name != name:
                symbol.linkage = "internal"
        needed = [symbol.name for symbol in symbols if symbol.is_declaration]
        return str(module), [symbol for symbol in needed if llvm.address_of_symbol(symbol)]


class NumbaBackend(NativeBackend):
    def __init__(self, options: EnvironmentOptions) -> None:
        threads = options.get(Tag.CPU_THREADS) or usable_processors()
        # The entry only counts and launches, so that Numba compiles all that touches an array.
        self.target = CpuTarget(threads, 0, 16, native_host=False, task_work=_TASK_WORK, stack_bytes=0)
        self.description = f"Numba {numba.__version__}, {threads} threads"
        self.fingerprint = f"numba {numba.__version__} {machine_fingerprint()}"
        # Makes Numba register the helper functions that its code may call.
        numba.core.registry.cpu_target.target_context.refresh()
        # Numba insists on linking a copy of each kernel itself, which never runs.
        llvm.add_symbol("jitcore_poll", 1)

    def build(self, program: LoopProgram, options: CompileOptions) -> Artifact:
        entry, names, externals = EntryWriter(program, inlines=False), python_names(), set()
        sources = [entry.module()]
        listings = [Listing("host", sources[0])]
        for kernel, name in entry.outlined.items():
            writer = KernelWriter(program, options.expand_math)
            writer.function(kernel, title := names(kernel))
            compiled = _compiled(Listing(title, writer.source), writer.helpers, kernel, options.fastmath)
            source, needed = _module(program, kernel, name, compiled)
            listings.append(Listing(title, "\n".join([writer.source, *writer.helpers.values()])))
            sources.append(source)
            externals.update(needed)
        return self.assemble(entry, sources, listings, sorted(externals))
