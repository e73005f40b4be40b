import os
from dataclasses import replace

import pytest

import jitcore
from jitcore.backends import registry
from jitcore.backends.llvm.backend import LlvmBackend
from jitcore.backends.numba.interpreter import InterpreterBackend

# Verifies the IR after every pass.
os.environ.setdefault("JITCORE_DEBUG", "1")
# Tests count compiles, and must not depend on what an earlier one left on disk.
os.environ.setdefault("JITCORE_COMPILER_CACHE_MAX_TOTAL_SIZE", "0")
jitcore.register_backend("interpreter", InterpreterBackend, priority=-1)

BACKENDS = ["llvm", "opencl", "numba"]


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param


@pytest.fixture(params=["llvm", *(pytest.param(name, marks=pytest.mark.exhaustive) for name in BACKENDS[1:])])
def quick_backend(request):
    """For broad tables of cases: the slower compilers only run them in the exhaustive matrix."""
    return request.param


@pytest.fixture(params=[(16, 32, False), (32, 16, True), (64, 32, True)], ids=["neon", "avx2", "avx512"])
def vector_backend(request, monkeypatch):
    """`llvm` with the schedules of each instruction set. LLVM cuts the vectors to what this processor has."""

    def start(options):
        backend, (width, registers, pairs) = LlvmBackend(options), request.param
        backend.target = replace(
            backend.target, vector_bytes=width, vector_registers=registers, sums_pairs=pairs
        )
        return backend

    monkeypatch.setattr(registry, "_entries", dict(registry._entries))
    jitcore.register_backend(
        name := f"llvm{request.param[0]}", start, priority=-1, tags=[jitcore.Tag.CPU_THREADS]
    )
    return name
