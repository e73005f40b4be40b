import os
import signal

import pytest

import jitcore
from jitcore.backends.numba.interpreter import InterpreterBackend
from tests.guarded import guarded_backend

# A shell starts background jobs with Ctrl-C ignored, and the tests that send it would wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)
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
def vector_backend(request):
    """`llvm` with the schedules of each instruction set. LLVM cuts the vectors to what this processor has."""
    width, registers, pairs = request.param
    return guarded_backend("llvm", None, vector_bytes=width, vector_registers=registers, sums_pairs=pairs)
