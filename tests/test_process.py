"""Life inside somebody else's process: signals, threads, forks, exit and the number of threads."""

import contextlib
import os
import pathlib
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import jitcore
from jitcore.target import usable_processors

from . import kernels
from .support import assert_same, noise

CPU_BACKENDS = ["llvm", pytest.param("numba", marks=pytest.mark.exhaustive)]
ENDLESS = 1 << 60


def run_script(folder, text, *arguments, **variables):
    """What a script prints, which has to end well and say nothing on its error stream."""
    (folder / "script.py").write_text(text)
    paths = os.pathsep.join([str(pathlib.Path(__file__).parents[1]), *sys.path])
    run = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", folder / "script.py", *arguments],
        env=os.environ | {"PYTHONPATH": paths, "JITCORE_DEBUG": "0"} | variables,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert (run.returncode, run.stderr) == (0, "")
    return run.stdout.split()


@contextlib.contextmanager
def ticking(handler):
    """Calls `handler` as a signal handler for each 20 ms of processor time."""
    before = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02, 0.02)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def scalar_while(x, n):
    x[1], count = 2, 0
    while count < n:
        x[0] = x[0] * 0.5 + 1
        count += 1


def scalar_for(x, n):
    x[0] = 2
    for _ in range(n):
        x[1] = x[1] * 0.5 + 1


def sweeps(x, n):
    x[0] = 2
    for _ in range(n):
        x[:] = np.sqrt(x * x + 1) * 0.5


def small_sweeps(x, n):
    x[0] = 2
    for _ in range(n):
        x[:500] = x[:500] * 0.5 + 1


def last_row(x, n):
    """The calling thread runs out of tasks, and waits for the one that does not end."""
    for i in range(len(x)):
        value, count = x[i], 0
        while count < (n if i == len(x) - 1 else 9):
            value, count = value * 0.5 + 1, count + 1
        x[i] = value


@pytest.mark.parametrize("function", [scalar_while, scalar_for, sweeps, small_sweeps, last_row])
@pytest.mark.parametrize("backend", CPU_BACKENDS)
def test_ctrl_c_stops_an_endless_loop(function, backend):
    jitted = jitcore.jit(function, backend=backend, env={"cpu_threads": 3}, strict=True)
    x, expected = np.ones(100_000), np.ones(100_000)
    with pytest.raises(KeyboardInterrupt), ticking(interrupt_once_changed(x)):
        jitted(x, ENDLESS)
    x[:] = 1
    jitted(x, 3), function(expected, 3)
    assert_same(x, expected)


def interrupt_once_changed(x):
    """A handler that spares the compiler, and stops the compiled code."""

    def handler(number, frame):
        if (x[:2] != 1).any():
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            signal.default_int_handler(number, frame)

    return handler


def wait(flag, other):
    turns = 0
    while flag[other[turns % 2]] < 3:
        turns += 1
        flag[2] = 1
    return flag[0] + 10


@pytest.mark.parametrize("backend", ["llvm", "numba"])
def test_a_handler_that_returns_lets_the_loop_go_on(backend):
    def handler(number, frame):
        flag[:2] += flag[2]

    flag = np.zeros(3, np.int64)
    with ticking(handler):
        assert jitcore.jit(wait, backend=backend, strict=True)(flag, np.arange(2)) >= 13


@pytest.mark.parametrize("backend", CPU_BACKENDS)
def test_python_runs_while_another_thread_is_in_compiled_code(backend):
    flag = np.zeros(3, np.int64)
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(jitcore.jit(wait, backend=backend, strict=True), flag, np.arange(2))
        while not flag[2] and not call.done():
            time.sleep(0.001)
        flag[:2] = 3
        assert call.result() == 13


@pytest.mark.parametrize("backend", CPU_BACKENDS)
def test_concurrent_first_calls_and_calls(backend):
    functions = kernels.gelu, kernels.softmax
    shared = [jitcore.jit(function, backend=backend, strict=True) for function in functions]
    start = threading.Barrier(6)

    def work(number):
        x, function = noise(200, 500, seed=number), functions[number % 2]
        start.wait()
        own = jitcore.jit(function, backend=backend) if number < 2 else shared[number % 2]
        for result in [own(x) for _ in range(30)]:
            assert_same(result, function(x))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert [jitted.cache_info().compiles for jitted in shared] == [1, 1]


def test_concurrent_loads(tmp_path):
    x = noise(20, 30, dtype="f4")
    jitcore.save(jitcore.jit(kernels.softmax).trace(x), tmp_path / "model.circle")
    with ThreadPoolExecutor(6) as pool:
        for result in pool.map(lambda _: jitcore.load(tmp_path / "model.circle")(x), range(6)):
            assert_same(result, kernels.softmax(x))


PRELUDE = """
import atexit, multiprocessing, os, signal, sys, threading, numpy as np, jitcore
jit = jitcore.jit(backend=sys.argv[1], env={"cpu_threads": 3}, strict=True)
x = np.ones(1_000_000)

@jit
def twice(x):
    return x * 2

@jit
def endless(x):
    while x[0] > 0:
        x[:] = x * 0.5 + 1

def start_endless():
    y = x.copy()
    threading.Thread(target=endless, args=[y], daemon=True).start()
    while y[0] == 1:
        os.sched_yield()
"""

CHILDREN = """
def child(number):
    return int(twice(x).sum() + jit(lambda x: x + number)(x)[-1])

def interrupted(_):
    y = x.copy()
    signal.signal(signal.SIGALRM, lambda *_: y[0] == 1 or (signal.alarm(0), {}[0]))
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
    try:
        endless(y)
    except KeyError:
        return "stopped"

def compile_for_ever():
    while True:
        jitcore.jit(lambda x: x - 1, backend="llvm")(x[:9])

def start(method):
    with multiprocessing.get_context(method).Pool(2) as pool:
        print(*pool.map(child, [1, 2]), pool.apply(interrupted, [0]))

if __name__ == "__main__":
    twice(x)
    start("spawn")
    # The children are forked by another thread than the main one, while the pool and the compiler are busy.
    start_endless()
    threading.Thread(target=compile_for_ever, daemon=True).start()
    (thread := threading.Thread(target=start, args=["fork"])).start()
    thread.join()
"""


@pytest.mark.parametrize("backend", CPU_BACKENDS)
def test_fork_and_spawn_after_use(tmp_path, backend):
    assert run_script(tmp_path, PRELUDE + CHILDREN, backend) == ["2000002", "2000003", "stopped"] * 2


EXIT = """
def after_main():
    threading.main_thread().join()
    print(jit(lambda x: x * 3)(x)[0])

kept = twice(x)
atexit.register(lambda: print(jit(lambda x: x * 4)(x)[0]))
threading.Thread(target=after_main).start()
start_endless()
"""


@pytest.mark.parametrize("backend", CPU_BACKENDS)
def test_exit_is_clean_while_code_runs_and_compiles(tmp_path, backend):
    assert run_script(tmp_path, PRELUDE + EXIT, backend) == ["3.0", "4.0"]


@pytest.mark.parametrize(
    ("files", "variable", "expected"),
    [
        ({}, "", 16),
        ({}, "3", 3),
        ({}, "4,2", 4),
        ({}, "99", 16),
        ({}, "0", 16),
        ({"": "0::/", "cpu.max": "250000 100000"}, "many", 3),
        ({"": "0::/a/b", "a/b/cpu.max": "max 100000", "a/cpu.max": "50000 100000"}, "", 1),
        ({"": "0::/a", "a/cpu.max": "max 100000"}, "", 16),
        (
            {"": "5:memory:/x\n4:cpu,cpuacct:/docker/x"}
            | {"cpu,cpuacct/cpu.cfs_quota_us": "400000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            "8",
            4,
        ),
        ({"": "4:cpu:/", "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, "", 16),
    ],
)
def test_threads_respect_affinity_quotas_and_the_variable(tmp_path, monkeypatch, files, variable, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    for name, text in files.items():
        path = tmp_path / (f"sys/fs/cgroup/{name}" if name else "proc/self/cgroup")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    assert usable_processors(tmp_path) == expected
