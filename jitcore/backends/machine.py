"""Object code for this processor from LLVM IR, for both CPU backends."""

from __future__ import annotations

import functools
from typing import Any

import llvmlite
import llvmlite.binding as llvm


@functools.cache
def host_processor() -> tuple[str, str, Any]:
    """The process's target triple, the processor's name and its features."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features()


def machine_fingerprint() -> str:
    triple, name, features = host_processor()
    return f"llvmlite {llvmlite.__version__} {triple} {name} {features.flatten()}"


def new_machine(**layout: str) -> Any:
    triple, name, features = host_processor()
    return llvm.Target.from_triple(triple).create_target_machine(
        name, features.flatten(), opt=2, jit=True, **layout
    )


def object_code(source: str, machine: Any) -> bytes:
    # A context of its own, because a context never frees the constants and types of its modules.
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        return bytes(machine.emit_object(module))
