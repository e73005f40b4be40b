"""Object code for this processor from LLVM IR, for both CPU backends."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import queue
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import llvmlite
import llvmlite.binding as llvm
from llvmlite.binding import ffi

# A target machine serves one thread at a time, and its first module costs it a few milliseconds more.
_idle_machines: queue.SimpleQueue[Any] = queue.SimpleQueue()


@functools.cache
def host_processor() -> tuple[str, str, Any]:
    """The process's target triple, the processor's name and its features."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features()


def machine_fingerprint() -> str:
    triple, name, features = host_processor()
    return f"llvmlite {llvmlite.__version__} {triple} {name} {features.flatten()}"


def architecture() -> str:
    return host_processor()[0].split("-")[0].replace("arm64", "aarch64")


def new_machine() -> Any:
    triple, name, features = host_processor()
    return llvm.Target.from_triple(triple).create_target_machine(
        name, features.flatten(), opt=2, jit=True, reloc="pic", codemodel="small"
    )


@contextlib.contextmanager
def compiled_meanwhile(
    sources: Sequence[str], helpers: int, codes: dict[str, bytes], joins_in: bool = False
) -> Iterator[None]:
    """Threads put the object code of modules into `codes` during the block, whose end waits for them.

    What fails is left out. An executor would refuse the work once the main thread has ended.
    """
    waiting = sorted(sources, key=len)

    def work() -> None:
        with contextlib.suppress(IndexError, RuntimeError):
            while source := waiting.pop():
                codes[source] = _object_code(source)

    threads = []
    with contextlib.suppress(RuntimeError):  # the process may have all the threads that it is allowed
        for _ in range(min(helpers, len(sources) - joins_in)):
            (thread := threading.Thread(target=work, name="jitcore compiler")).start()
            threads.append(thread)
    try:
        yield
        if joins_in:
            work()
    finally:
        waiting.clear()
        for thread in threads:
            thread.join()


def object_codes(sources: Sequence[str], threads: int) -> list[bytes]:
    """Compiles modules side by side."""
    codes: dict[str, bytes] = {}
    with compiled_meanwhile(sources, threads - 1, codes, joins_in=True):
        pass
    return [codes.get(source) or _object_code(source) for source in sources]


def _object_code(source: str) -> bytes:
    try:
        machine = _idle_machines.get_nowait()
    except queue.Empty:
        machine = new_machine()
    # A context of its own, because a context never frees the constants and types of its modules.
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        code = _emit(machine, module)
    _idle_machines.put(machine)
    return code


def _emit(machine: Any, module: Any) -> bytes:
    """`machine.emit_object(module)` without llvmlite's one lock, which separate contexts do not need."""
    with ffi.OutputString() as problem:
        buffer = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, problem)
        if not buffer:
            raise RuntimeError(str(problem))
    code = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return code
