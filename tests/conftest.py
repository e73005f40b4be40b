import os

import pytest

import jitcore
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
