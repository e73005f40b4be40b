"""Recycled results are ordinary arrays, and memory stays bounded."""

import pickle
import sys
import tracemalloc

import numpy as np
import pytest

import jitcore
from jitcore.backends.llvm.heap import KEPT_BYTES

from .support import assert_same, noise
from .test_process import CPU_BACKENDS, run_script

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def twice(x):
    return x * 2


@pytest.mark.parametrize("size", [0, 1, 100, 300_000])
@pytest.mark.parametrize("backend", CPU_BACKENDS)
def test_results_are_ordinary_arrays(size, backend):
    x = noise(size)
    result = jitcore.jit(twice, backend=backend)(x)
    assert result.base is None and result.flags == (x * 2).flags and result.ctypes.data % 64 == 0
    assert_same(pickle.loads(pickle.dumps(result)), x * 2)
    for length in (size + 9000, 3):
        result.resize(length, refcheck=False)
        assert_same(result, np.concatenate([x * 2, np.zeros(9000)])[:length])
    result.__setstate__(x.__reduce__()[2])
    assert_same(result, x)


def test_memory_is_recycled_once_nothing_can_see_it():
    jitted, x = jitcore.jit(twice), noise(1_000_000)
    first = jitted(x)
    address, view = first.ctypes.data, memoryview(first[5:])
    del first
    others = [jitted(x + 1) for _ in range(3)]
    assert address not in [other.ctypes.data for other in others] and view[0] == x[5] * 2
    del view
    taken = np.ones(1_000_000)  # would get that memory from the C library
    assert jitted(x).ctypes.data == address != taken.ctypes.data


def test_tracemalloc_sees_results():
    jitted, x = jitcore.jit(twice), noise(1_000_000)
    jitted(x)
    tracemalloc.start()
    try:
        jitted(x)
        now, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert now < x.nbytes <= peak


def result(x, n):
    return np.ones((n, n)) * x[0]


def workspace(x, n):
    table = np.cumsum(np.ones((n, n)) * x[0], axis=0)
    return (table * table.T[::-1]).sum()


def from_data(x, n):
    return workspace(x, int(x[0]) * n)


@pytest.mark.parametrize("function", [result, workspace, from_data])
@pytest.mark.parametrize("backend", CPU_BACKENDS)
def test_running_out_of_memory_is_an_error_that_passes(function, backend):
    jitted, x = jitcore.jit(function, backend=backend, strict=True), np.ones(2)
    with pytest.raises(MemoryError, match="unable to allocate") as caught:
        jitted(x, 1 << 28)
    assert isinstance(caught.value, jitcore.JitcoreError)
    # The number of bytes wraps around, to zero or a little more.
    for size in ((1 << 31) - 1, 1518500250, 1 << 31, 1 << 32):
        with pytest.raises((MemoryError, ValueError)):
            jitted(x, size)
    assert_same(jitted(x, 5), function(x, 5))


MEASURED = """
import gc, resource, sys, numpy as np, jitcore

def used(field=1):
    gc.collect()
    return int(open("/proc/self/statm").read().split()[field]) * resource.getpagesize()

def maps():
    return len(open("/proc/self/maps").readlines())

fill = jitcore.jit(lambda n: np.full(n, 1.0), backend="llvm", env={"cpu_threads": 1})
"""

LIMITED = """
fill(9)
for megabytes in (100, 120, 140):
    fill(megabytes << 17)
resource.setrlimit(resource.RLIMIT_AS, [used(0) + (20 << 20), resource.RLIM_INFINITY])
print(fill(300 << 17).sum() == 300 << 17)
try:
    fill(600 << 17)
except MemoryError:
    print(fill(9).sum())
"""


@on_linux
def test_kept_memory_is_given_up_before_a_call_fails(tmp_path):
    assert run_script(tmp_path, MEASURED + LIMITED) == ["True", "9.0"]


CAPPED = """
fill(9)
before = used()
for megabytes in [*range(1, 150, 9), 700]:
    fill(megabytes << 17)
print(used() - before)
"""


@on_linux
def test_kept_memory_has_a_cap(tmp_path):
    assert KEPT_BYTES / 2 < int(*run_script(tmp_path, MEASURED + CAPPED)) < KEPT_BYTES * 1.05


CALLS = """
def pick(x, i, gain):
    chosen = x[x > 0]
    return np.cumsum(x)[i] * gain, chosen, chosen.sum()

jitted, x = jitcore.jit(pick, backend=sys.argv[1], strict=True), np.ones(100)
for _ in range(2):
    before = used()
    for call in range(int(sys.argv[2])):
        try:
            jitted(x, 5 if call % 10 else 999, 0.5)
        except IndexError:
            pass
print(used() - before)
"""


@on_linux
@pytest.mark.parametrize(
    ("backend", "calls"),
    [
        ("llvm", 100_000),
        *(pytest.param(name, 10**6, marks=pytest.mark.exhaustive) for name in ("llvm", "numba")),
    ],
)
def test_memory_is_flat_over_many_calls(tmp_path, backend, calls):
    assert int(*run_script(tmp_path, MEASURED + CALLS, backend, str(calls))) < 256 << 10


FUNCTIONS = """
count = int(sys.argv[1])
for number in range(count):
    if number % 25 == 0:
        gc.collect()
    if number == count // 2:
        before = used(), maps()
    assert jitcore.jit(eval(f"lambda x: x + {number}"), backend="llvm")(np.zeros(3))[0] == number
print((used() - before[0]) // (count // 2), maps() - before[1])
"""


@on_linux
@pytest.mark.parametrize("count", [300, pytest.param(5000, marks=pytest.mark.exhaustive)])
def test_dropped_functions_give_their_code_back(tmp_path, count):
    each, maps = map(int, run_script(tmp_path, MEASURED + FUNCTIONS, str(count)))
    assert each < 4096 and maps < 20
