"""The registry, device arrays, and what is particular to each backend."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import jitcore
from jitcore.backends import registry
from jitcore.backends.llvm.backend import program_modules
from jitcore.backends.numba.interpreter import InterpreterBackend
from jitcore.pipeline import lower
from jitcore.target import CpuTarget

from . import kernels
from .support import assert_same, noise


def test_unknown_backend_lists_the_known_ones():
    with pytest.raises(jitcore.BackendError, match=r"'cuda'.*llvm, numba, opencl"):
        jitcore.jit(kernels.gelu, backend="cuda")(noise(3))


def test_argument_comes_before_variable_and_default(monkeypatch):
    assert jitcore.jit(kernels.gelu).explain(noise(3)).backend == "llvm"
    monkeypatch.setenv("JITCORE_BACKEND", "Interpreter")
    assert jitcore.jit(kernels.gelu).explain(noise(3)).backend == "interpreter"
    assert jitcore.jit(kernels.gelu, backend="llvm").explain(noise(3)).backend == "llvm"


def test_backend_that_cannot_serve_is_passed_over_unless_named(monkeypatch):
    def broken(options):
        raise jitcore.BackendError("no such chip")

    monkeypatch.setattr(registry, "_entries", dict(registry._entries))
    jitcore.register_backend("chip", broken, priority=100)
    jitcore.register_backend("plain", InterpreterBackend, priority=90)
    explanation = jitcore.jit(kernels.gelu).explain(noise(3))
    assert explanation.backend == "plain" and "chip: no such chip" in explanation.reason
    with pytest.raises(jitcore.BackendError, match="no such chip"):
        jitcore.jit(kernels.gelu, backend="chip")(noise(3))


def test_results_of_device_arrays_stay_on_the_device():
    x, w, b = kernels.ARGUMENTS[kernels.dense](20, "f4")
    hidden = jitcore.jit(kernels.dense)(jitcore.to_device(x), jitcore.to_device(w), b)
    result = jitcore.jit(lambda x: kernels.softmax(x.T).T * 2)(jitcore.jit(lambda x: x.T + 1)(hidden))
    jitcore.synchronize()
    assert isinstance(hidden, jitcore.DeviceArray) and isinstance(result, jitcore.DeviceArray)
    assert_same(np.asarray(result), kernels.softmax(kernels.dense(x, w, b) + 1).T * 2)


def test_device_arrays_are_written_in_place():
    a, b = noise(9, 11), noise(9, 11, seed=1)
    on_device = jitcore.to_device(a), jitcore.to_device(b)
    jitcore.jit(kernels.jacobi)(4, *on_device)
    kernels.jacobi(4, a, b)
    assert_same([*map(np.asarray, on_device)], [a, b], exact=True)


def test_cpu_backend_refuses_device_arrays():
    with pytest.raises(jitcore.BackendError, match=r"np\.asarray"):
        jitcore.jit(kernels.gelu, backend="llvm")(jitcore.to_device(noise(3)))


def opencl_kernel(function, *arguments):
    (kernel,) = jitcore.jit(function, backend="opencl").explain(*arguments).listings[1:]
    return kernel


def test_types_and_sizes_are_build_options():
    def scale(x, y):
        return x * y + x

    single, double = (opencl_kernel(scale, *[noise(n, dtype=t)] * 2) for n, t in [(1003, "f4"), (70, "f8")])
    assert single.source == double.source
    assert {"-DDATA_TYPE=float", "-DVEC_SIZE=4", "-DVEC_SIZE_LEFTOVER=3"} <= set(single.options)
    assert {"-DDATA_TYPE=double", "-DVEC_SIZE=2", "-DVEC_SIZE_LEFTOVER=0"} <= set(double.options)
    assert list(single.options) == sorted(single.options)


def test_tiles_and_activation_are_build_options():
    plain = opencl_kernel(lambda x, w, b: x @ w + b, *kernels.ARGUMENTS[kernels.dense](40, "f4"))
    clamped = opencl_kernel(kernels.dense, *kernels.ARGUMENTS[kernels.dense](44, "f4"))
    assert plain.source == clamped.source
    assert {"-DACTIVATION_MIN=-INFINITY", "-DSIZE_M=40", "-DBATCH=1"} <= set(plain.options)
    assert {"-DACTIVATION_MIN=0x0p+0f", "-DSIZE_M=44"} <= set(clamped.options)


def test_names_that_opencl_reserves_are_harmless():
    def clash(kernel, half, step, M_PI):
        return kernel + half * step - M_PI

    arguments = [noise(5, seed=seed) for seed in range(4)]
    assert_same(jitcore.jit(clash, backend="opencl")(*arguments), clash(*arguments))


def test_numba_kernels_are_readable_python():
    explanation = jitcore.jit(kernels.softmax, backend="numba").explain(noise(4, 5))
    assert "exp_float64(x[" in explanation.listings[1].source


@pytest.mark.parametrize(
    ("triple", "features", "vector_bytes", "instruction"),
    [
        ("x86_64-unknown-linux-gnu", "+avx2,+fma", 32, r"vfmadd\w+ps.*%ymm"),
        ("x86_64-unknown-linux-gnu", "+avx512f,+avx512bw,+avx512dq", 64, r"vfmadd\w+ps.*%zmm"),
        ("aarch64-unknown-linux-gnu", "+neon", 16, r"fmla\s+v\d+\.4s"),
    ],
)
def test_each_instruction_set_gets_its_vectors(triple, features, vector_bytes, instruction):
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = llvm.Target.from_triple(triple).create_target_machine(features=features)
    except RuntimeError:
        pytest.skip(f"this llvmlite cannot generate code for {triple}")
    target = CpuTarget(2, vector_bytes, 16 if vector_bytes == 32 else 32, native_host=True, task_work=50_000)
    for kernel in (kernels.gelu, kernels.dense):
        program = lower(jitcore.jit(kernel).trace(*kernels.ARGUMENTS[kernel](99, "f4")), target)
        modules = (llvm.parse_assembly(listing.source) for listing in program_modules(program)[1])
        assert re.search(instruction, "".join(map(machine.emit_assembly, modules)))


def test_a_call_keeps_no_reference():
    x, jitted = noise(40), jitcore.jit(lambda x, i: x[i] * 2, backend="llvm")
    good, bad = np.array([1, 2]), np.array([1, 99])
    jitted(x, good)
    before = sys.getrefcount(x), sys.getrefcount(x.dtype)
    for _ in range(200):
        result = jitted(x, good)
        with pytest.raises(IndexError):
            jitted(x, bad)
    assert sys.getrefcount(result) == 2
    del result
    assert sys.getrefcount(x) == before[0] and abs(sys.getrefcount(x.dtype) - before[1]) < 50


@pytest.mark.exhaustive
@pytest.mark.skipif(not shutil.which("oclgrind"), reason="Oclgrind is not installed")
def test_kernels_have_no_races_and_stay_in_bounds(tmp_path):
    code = """
from tests import kernels, support
for kernel, make in kernels.ARGUMENTS.items():
    for size in (7, 70):
        support.check(kernel, *make(size, "f4"), backend="opencl")
"""
    log = tmp_path / "log"
    environment = os.environ | {"OCLGRIND_LOG": str(log)}
    root = os.path.dirname(os.path.dirname(__file__))
    subprocess.run(
        ["oclgrind", "--data-races", sys.executable, "-c", code], env=environment, cwd=root, check=True
    )
    assert log.read_text() == ""
