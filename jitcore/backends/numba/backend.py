"""Compiles the Python kernels with Numba."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, compiler
from numba.extending import intrinsic

from jitcore.backends.base import Artifact, CompileOptions, Listing
from jitcore.backends.llvm.entry import EntryWriter
from jitcore.backends.llvm.function import FunctionWriter, kernel_module, type_of_place
from jitcore.backends.llvm.native import NativeBackend
from jitcore.backends.machine import machine_fingerprint
from jitcore.backends.numba.interpreter import defined
from jitcore.backends.polling import with_polls
from jitcore.backends.python_source import (
    SPECIAL_FUNCTIONS,
    interpreter_namespace,
    kernel_source,
    python_names,
    truncated,
)
from jitcore.environment import EnvironmentOptions, Tag
from jitcore.ir.dtypes import BOOL, UINT8
from jitcore.ir.loop import Kernel, LoopProgram
from jitcore.target import CpuTarget, usable_processors

# A few microseconds of code that may well be scalar.
_TASK_WORK = 20_000


def _convert(context: Any, value: Any, kind: Any) -> Any:
    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return target.cast(builder, arguments[0], value, kind.instance_type)

    return kind.instance_type(value, kind), generate


def _reinterpret(context: Any, value: Any, source: Any, kind: Any) -> Any:
    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], target.get_value_type(kind.instance_type))

    return kind.instance_type(source.instance_type, source, kind), generate


def _first_to_fail(context: Any, status: Any, number: Any) -> Any:
    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, failure = arguments
        return builder.extract_value(builder.cmpxchg(pointer, failure.type(0), failure, "monotonic"), 1)

    return numba.boolean(status, numba.int64), generate


def _should_stop(context: Any, status: Any) -> Any:
    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(1), [arguments[0].type])
        poll = cgutils.get_or_insert_function(builder.module, kind, "jitcore_poll")
        poll.attributes.add("cold")
        return builder.call(poll, arguments)

    return numba.boolean(status), generate


_COMPILED_NAMES = {
    "first_to_fail": intrinsic(_first_to_fail),
    "should_stop": intrinsic(_should_stop),
    "convert": intrinsic(_convert),
    "power": np.power,
    "truncated": numba.njit(truncated, error_model="numpy"),
    "reinterpret": intrinsic(_reinterpret),
    **SPECIAL_FUNCTIONS,
}


class _WithoutAliases(compiler.Compiler):  # type: ignore[misc]
    """Tells LLVM that what a kernel writes through one pointer, it reaches through no other."""

    def define_pipelines(self) -> Any:
        self.state.flags.noalias = True
        return super().define_pipelines()


def _compiled(listing: Listing, kernel: Kernel, fastmath: bool) -> Any:
    """A kernel as a C function on raw pointers, whose code can be stored without Numba's pickles."""
    stored = [UINT8 if buffer.dtype is BOOL else buffer.dtype for buffer in kernel.buffers]
    pointers = [numba.types.CPointer(numba.from_dtype(dtype.numpy)) for dtype in stored]
    scalars = [numba.from_dtype(var.dtype.numpy) for var in kernel.scalars]
    signature = numba.void(numba.int64, numba.int64, numba.types.CPointer(numba.int64), *pointers, *scalars)
    function = defined(listing, interpreter_namespace() | _COMPILED_NAMES)
    flags = {"contract", "reassoc", "arcp", "afn"} if fastmath else False
    return numba.cfunc(signature, error_model="numpy", fastmath=flags, pipeline_class=_WithoutAliases)(
        function
    )


def _module(program: LoopProgram, kernel: Kernel, name: str, compiled: Any) -> tuple[str, list[str]]:
    """Numba's code behind the function that the entry launches, and the symbols that it needs of Numba."""

    def call(writer: FunctionWriter) -> None:
        own = [(type_of_place(place), writer.values[place]) for place in kernel.buffers + kernel.scalars]
        head = ("i64", "%task"), ("i64", "%worker"), ("ptr", writer.status)
        writer.call("ptr", f'"{compiled.native_name}"', *head, *own)

    with llvm.create_context() as context, llvm.parse_assembly(compiled.inspect_llvm(), context) as module:
        module.link_in(llvm.parse_assembly(kernel_module(program, kernel, name, call), context))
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
            text = kernel_source(program, replace(kernel, body=with_polls(kernel.body)), names(kernel))
            listings.append(Listing(names(kernel), text))
            source, needed = _module(program, kernel, name, _compiled(listings[-1], kernel, options.fastmath))
            sources.append(source)
            externals.update(needed)
        return self.assemble(entry, sources, listings, sorted(externals))
