"""The effect of each tag, of each requirement on an OpenCL device, and of each build option method."""

import concurrent.futures
import gc
import logging
import os
import shutil
import subprocess
import sys
import textwrap
import threading
import types

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest

import jitcore
from jitcore import Accelerator, BuildOptions, CLEnvironmentOptions, DeviceType, Environment, Tag
from jitcore.backends import registry
from jitcore.backends.numba.interpreter import InterpreterBackend
from jitcore.backends.opencl.backend import device_options
from jitcore.backends.opencl.devices import all_devices

from . import kernels
from .support import assert_same, noise


def double(x):
    return x * 2


def chosen(backend=None, env=None):
    return jitcore.jit(double, backend=backend, env=env).explain(noise(4)).backend


def in_child(code, **variables):
    command = [sys.executable, "-c", "import numpy as np, jitcore\n" + textwrap.dedent(code)]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_entries", dict(registry._entries))


@pytest.fixture
def queue():
    device = all_devices(None)[0]
    return cl.CommandQueue(cl.Context([device]))


# Options


def test_options_are_read_by_tag(tmp_path):
    env = Environment({Tag.CPU_THREADS: 3}, compiler_cache_dir=str(tmp_path), backend=None)
    assert env.get_options() == {Tag.CPU_THREADS: 3, Tag.COMPILER_CACHE_DIR: tmp_path}
    assert Environment(env.options).options.get_option(Tag.CPU_THREADS) == 3
    with pytest.raises(jitcore.JitcoreError, match="DISPATCH_LIBRARY_DIR is not set"):
        env.get_option(Tag.DISPATCH_LIBRARY_DIR)


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"cpu_threads": 0}, ValueError, "cpu_threads cannot be 0"),
        ({"cpu_threads": 1.5}, TypeError, "cpu_threads"),
        ({"cpu_threads": True}, ValueError, "cpu_threads"),
        ({"compiler_cache_dir": 5}, TypeError, "compiler_cache_dir"),
        ({"auto_register_accelerators": 8}, ValueError, "CPU, GPU, NPU"),
        ({"min_logger_severity": "loud"}, ValueError, "WARNING"),
        ({"opencl_context": object()}, TypeError, "pyopencl.Context"),
        ({"callback_on_gpu_env_destroy": 3}, TypeError, "function"),
        ({"magic_number_configs": [(1, 5)]}, ValueError, "at least 2"),
        ({"build_options": ["-DA=1 -Werror"]}, ValueError, "one option"),
        ({"compiler_cache_directory": "."}, TypeError, "did you mean compiler_cache_dir"),
    ],
)
def test_values_are_checked_when_the_environment_is_built(options, error, text):
    with pytest.raises(error, match=text):
        Environment(**options)


def test_precedence(monkeypatch):
    monkeypatch.setenv("JITCORE_BACKEND", "numba")
    with Environment(backend="opencl"), Environment(backend="interpreter"), Environment(cpu_threads=1):
        assert chosen() == "interpreter"
        assert chosen(env=Environment(backend="llvm")) == "llvm"
        assert chosen("opencl", Environment(backend="llvm")) == "opencl"
    assert chosen() == "numba"


def test_variables_ignore_letter_case(monkeypatch):
    monkeypatch.setenv("jitcore_cpu_threads", " 3 ")
    monkeypatch.setenv("JITCORE_AUTO_REGISTER_ACCELERATORS", "npu, Cpu")
    assert "3 threads" in jitcore.jit(double).explain(noise(4)).reason
    monkeypatch.setenv("JITCORE_MIN_LOGGER_SEVERITY", "chatty")
    with pytest.raises(ValueError, match="JITCORE_MIN_LOGGER_SEVERITY cannot be 'chatty'"):
        chosen()


def test_compiled_code_follows_the_block_it_is_called_in():
    jitted = jitcore.jit(double)
    for threads in (None, 1, 1, None, 3, 1):
        with Environment(cpu_threads=threads):
            assert_same(jitted(noise(4)), double(noise(4)))
    assert jitted.cache_info().traces == 3


def test_each_thread_has_its_own_blocks():
    both_inside = threading.Barrier(2)

    def run(name):
        with Environment(backend=name):
            both_inside.wait(20)
            return chosen()

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, ["llvm", "interpreter"])) == ["llvm", "interpreter"]


@pytest.mark.parametrize("threads", [1, 5])
def test_number_of_threads(threads):
    x, jitted = noise(500, 500), jitcore.jit(kernels.softmax, env=Environment(cpu_threads=threads))
    assert ("jitcore_launch" in jitted.explain(x).listings[0].source) == (threads > 1)
    assert_same(jitted(x), kernels.softmax(x))


@pytest.mark.parametrize(("severity", "count"), [("info", 1), (logging.WARNING, 0), ("silent", 0), (None, 0)])
def test_logger_severity(severity, count, caplog):
    jitcore.jit(double, env=Environment(min_logger_severity=severity))(noise(4))
    assert sum("double runs on llvm" in record.message for record in caplog.records) == count


def test_fastmath_allows_one_rounding(backend):
    x = noise(1000, dtype="f4")
    exact, fast = (
        jitcore.jit(lambda x: x * x - x * x, backend=backend, fastmath=flag) for flag in (False, True)
    )
    assert not exact(x).any()
    assert np.abs(fast(x)).max() < 1e-6
    assert fast.explain(x).listings != exact.explain(x).listings


# Choosing a backend


class Card(InterpreterBackend):
    """Stands in for a GPU as far as placement can tell."""

    hardware, shares_memory = Accelerator.GPU, False

    def __init__(self, options):
        super().__init__(options)
        self.received = options.get_options()


def test_accelerator_mask():
    jitcore.register_backend("card", Card, priority=15, hardware=Accelerator.GPU)
    assert chosen() == "llvm"
    assert chosen(env=Environment(auto_register_accelerators=Accelerator.GPU)) == "card"
    with Environment(backend="card"):
        assert chosen(env=Environment(auto_register_accelerators=Accelerator.CPU)) == "llvm"
    with pytest.raises(jitcore.BackendError, match="auto_register_accelerators=NPU"):
        chosen(env=Environment(auto_register_accelerators=Accelerator.NPU))


def test_arrays_go_to_a_device_only_when_the_work_pays(monkeypatch):
    jitcore.register_backend("card", Card, priority=15, hardware=Accelerator.GPU)
    monkeypatch.setattr(type(InterpreterBackend(jitcore.EnvironmentOptions()).target), "parallelism", 100)
    monkeypatch.setattr("jitcore.placement.usable_processors", lambda: 2)
    large = np.broadcast_to(np.float32(1), (4000, 4000))
    assert jitcore.jit(lambda x: x @ x).explain(large).backend == "card"
    assert jitcore.jit(double).explain(large).backend == "llvm"
    with Environment(auto_register_accelerators="cpu"):
        assert jitcore.jit(lambda x: x @ x).explain(large).backend == "llvm"


FOREIGN = [tag for tag in Tag if tag.selects and not tag.name.startswith(("OPENCL", "CL_"))]


@pytest.mark.parametrize("tag", FOREIGN, ids=lambda tag: tag.name)
def test_handle_of_another_api_selects_the_backend_that_takes_it(tag):
    handle, made = object(), []
    with pytest.raises(jitcore.BackendError, match=f"no registered backend takes {tag.name}"):
        chosen(env=Environment({tag: handle}))
    jitcore.register_backend("card", lambda options: made.append(Card(options)) or made[-1], tags=[tag])
    assert chosen(env=Environment({tag: handle}, cpu_threads=1)) == "card"
    assert made[0].received == {tag: handle}


def test_broken_backend_is_reported_and_skipped(caplog):
    jitcore.register_backend("typo", "no_such_module:Backend", priority=99)
    assert chosen() == "llvm"
    assert "the typo backend is broken" in caplog.text
    with pytest.raises(jitcore.BackendError, match="no_such_module"):
        chosen("typo")


def test_dispatch_directory(tmp_path, caplog):
    (tmp_path / "broken.py").write_text("raise ImportError('no vendor library')")
    (tmp_path / "mine.py").write_text(
        "import jitcore\n"
        "from jitcore.backends.numba.interpreter import InterpreterBackend\n"
        "jitcore.register_backend('mine', InterpreterBackend, priority=99)"
    )
    assert chosen(env=Environment(dispatch_library_dir=tmp_path)) == "mine"
    assert "no vendor library" in caplog.text
    assert chosen() == "llvm"
    with pytest.raises(NotADirectoryError, match="dispatch_library_dir"):
        chosen(env=Environment(dispatch_library_dir=tmp_path / "missing"))


def test_compiler_plugin_directory(tmp_path):
    (tmp_path / "reverse.py").write_text(
        "import dataclasses\ndef graph_pass(graph):\n"
        "    return dataclasses.replace(graph, outputs=graph.outputs[::-1])"
    )
    x, env = noise(3), Environment(compiler_plugin_library_dir=tmp_path)
    assert_same(jitcore.jit(lambda x: (x + 1, x + 2), env=env)(x), (x + 2, x + 1))


def test_runtime_directory_is_where_drivers_are_sought(tmp_path):
    code = "print(jitcore.jit(lambda x: x + 1, backend='opencl')(np.ones(1)))"
    # pyopencl's own loader also looks inside its package, where the PoCL wheel puts itself.
    if not os.path.isdir("/etc/OpenCL/vendors") or "pocl" in " ".join(os.listdir(cl.__path__[0] + "/.libs")):
        pytest.skip("the drivers are not all in the system's directory")
    assert (
        f"no OpenCL driver is installed in {tmp_path}"
        in in_child(code, JITCORE_RUNTIME_LIBRARY_DIR=str(tmp_path)).stderr
    )
    shutil.copytree("/etc/OpenCL/vendors", tmp_path, dirs_exist_ok=True)
    assert in_child(code, JITCORE_RUNTIME_LIBRARY_DIR=str(tmp_path)).stdout == "[2.]\n"


# OpenCL


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(
    "tag", [tag for tag in Tag if tag.name.startswith("OPENCL")], ids=lambda tag: tag.name
)
def test_opencl_handle_is_adopted_and_the_rest_are_published(tag, raw, queue):
    own = {
        Tag.OPENCL_PLATFORM_ID: queue.device.platform,
        Tag.OPENCL_DEVICE_ID: queue.device,
        Tag.OPENCL_CONTEXT: queue.context,
        Tag.OPENCL_COMMAND_QUEUE: queue,
    }
    env = Environment({tag: own[tag].int_ptr if raw else own[tag]})
    array = jitcore.to_device(noise(5), env=env)
    assert array.backend.handles[tag] == own[tag]
    assert_same(np.asarray(jitcore.jit(double, env=env)(array)), double(noise(5)))
    assert env.get_options().keys() == own.keys()
    del env, array
    gc.collect()
    assert pyopencl.array.to_device(queue, noise(5)).get()[0] == noise(5)[0]


def test_handles_that_disagree_are_refused(queue):
    with pytest.raises(jitcore.BackendError, match="does not belong"):
        chosen(env=Environment(opencl_command_queue=queue, opencl_context=cl.Context([queue.device])))
    with pytest.raises(jitcore.BackendError, match="does not match opencl_device_id"):
        chosen(env=Environment(opencl_device_id=8))


def test_runs_on_the_callers_own_arrays_without_a_copy(queue):
    host = noise(64, 32), noise(64, 32, seed=1)
    a, b = (pyopencl.array.to_device(queue, item) for item in host)
    with Environment(opencl_context=queue.context, opencl_command_queue=queue):
        jitcore.jit(kernels.jacobi)(3, a, b)
        result = jitcore.jit(lambda x, y: x + y)(a[32:], jitcore.to_device(noise(32))).to_pyopencl()
    kernels.jacobi(3, *host)
    assert_same((a.get(), b.get(), result.get()), (*host, host[0][32:] + noise(32)), exact=True)
    assert result.context == queue.context
    assert_same(np.asarray(jitcore.jit(double)(a.T)), double(host[0].T))
    with pytest.raises(jitcore.BackendError, match="share device memory"):
        jitcore.jit(kernels.jacobi)(3, a[:32], a[32:])


def test_destroy_callback_is_called_once_with_its_data():
    calls = []

    def environment(data):
        return Environment(
            callback_on_gpu_env_destroy=calls.append, callback_user_data_on_gpu_env_destroy=data
        )

    closed, dropped, unused = map(environment, ("closed", "dropped", "unused"))
    for env in (closed, dropped):
        with env:
            jitcore.jit(double, backend="opencl")(noise(3))
    assert not calls
    closed.close()
    closed.close()
    del closed, dropped, unused, env
    gc.collect()
    assert calls == ["closed", "dropped"]


def device(**changes):
    fields = {
        "available": True,
        "type": cl.device_type.CPU,
        "compiler_available": False,
        "extensions": "",
        "version": "OpenCL 1.2 vendor",
        "opencl_c_version": "OpenCL C 1.2",
        "double_fp_config": 0,
        "single_fp_config": 0,
    }
    result = types.SimpleNamespace(**fields | changes)
    result.platform = types.SimpleNamespace(get_devices=lambda: [result if changes.get("first") else None])
    return result


@pytest.mark.parametrize(
    ("require", "enough", "reason"),
    [
        (lambda b: b.set_cl_version("2.0"), {"version": "OpenCL 3.0 x"}, "older than OpenCL 2.0"),
        (lambda b: b.set_cl_version(2, 1), {"version": "OpenCL 2.1 x"}, "older than OpenCL 2.1"),
        (lambda b: b.device_default(), {"first": True}, "not DEFAULT"),
        (lambda b: b.device_cpu().device_gpu(), {"type": cl.device_type.GPU}, "not GPU"),
        (lambda b: b.device_accelerator(), {"type": cl.device_type.ACCELERATOR}, "not ACCELERATOR"),
        (
            lambda b: b.device_mask(DeviceType.GPU | DeviceType.ACCELERATOR),
            {"type": cl.device_type.GPU},
            "not GPU or ACCELERATOR",
        ),
        (lambda b: b.set_require_compiler(True), {"compiler_available": True}, "no compiler"),
        (lambda b: b.set_require_gl(True), {"extensions": "a cl_khr_gl_sharing"}, "OpenGL"),
        (lambda b: b.set_require_fp64(), {"double_fp_config": 63}, "no float64"),
        (lambda b: b.set_require_fp16(), {"extensions": "cl_khr_fp16 b"}, "no float16"),
    ],
)
def test_each_requirement_refuses_a_device_that_lacks_it(require, enough, reason):
    lenient = CLEnvironmentOptions.builder().set_require_compiler(False)
    assert lenient.build().refusal(device()) is None
    assert lenient.device_cpu().build().refusal(device(type=cl.device_type.GPU)) == "its type is not CPU"
    options = require(lenient.device_mask(DeviceType.ALL)).build()
    assert reason in options.refusal(device())
    assert options.refusal(device(**enough)) is None


def test_requirements_select_opencl_or_list_every_device():
    assert chosen(env=CLEnvironmentOptions.builder().build()) == "opencl"
    with pytest.raises(jitcore.BackendError) as caught:
        chosen(env=CLEnvironmentOptions.builder().device_accelerator().build())
    for item in all_devices(None):
        assert f"{item.name.strip()} ({item.platform.name}): its type is not ACCELERATOR" in str(caught.value)


def test_float64_is_never_narrowed(monkeypatch):
    backend = jitcore.to_device(noise(1)).backend
    monkeypatch.setattr(backend, "device", device())
    with pytest.raises(jitcore.BackendError, match="has no float64"):
        jitcore.jit(double, backend="opencl")(noise(3))


# Build options


def test_build_options_are_a_sorted_set():
    options = BuildOptions()
    options.add_option("-DZ=1")
    options.add_option_if(True, "-DY")
    options.add_option_if(False, "-DNO")
    options.add_option_if_else(False, "-DNO", "-DX=2")
    options.add_option_if_else(True, "-DW", "-DNO")
    options.add_options(["-DZ=1", "-w"])
    options.add_options_if(True, BuildOptions(["-DV"]))
    options.add_options_if(False, ["-DNO"])
    assert options.options() == ("-DV", "-DW", "-DX=2", "-DY", "-DZ=1", "-w")
    assert {options, BuildOptions(options.options()[::-1])} == {options} != {BuildOptions()}


def test_conflicting_options_change_nothing():
    options = BuildOptions(["-DX=1"])
    with pytest.raises(ValueError, match="-DX=2 conflicts with -DX=1"):
        options.add_options(["-DY", "-DX=2"])
    assert options == BuildOptions(["-DX=1"])


def test_floats_are_defined_exactly():
    options = BuildOptions()
    for name, value in {"A": 6.0, "B": 0.1, "C": np.float32(0.1), "D": -np.inf, "E": np.nan}.items():
        options.define(name, value)
    assert (
        " ".join(options) == "-DA=0x1.8p+2f -DB=0x1.999999999999ap-4 -DC=0x1.99999ap-4f -DD=-INFINITY -DE=NAN"
    )


def test_options_derived_from_the_device():
    able = device(
        double_fp_config=1, extensions="cl_khr_fp16 cl_khr_integer_dot_product", opencl_c_version="3.0"
    )
    assert set(device_options(able, False)) == {
        "-w",
        "-cl-std=CL1.2",
        "-DHAS_FP64",
        "-DHAS_FP16",
        "-DHAS_DOT_PRODUCT",
    }
    assert set(device_options(device(opencl_c_version="OpenCL C 1.1"), False)) == {"-w", "-cl-std=CL1.1"}


def test_users_build_options_are_shown_and_cannot_override_derived_ones():
    jitted = jitcore.jit(double, backend="opencl", env=Environment(build_options=["-DMINE=3"]))
    assert "-DMINE=3" in str(jitted.explain(noise(4)))
    with pytest.raises(ValueError, match="-DVEC_SIZE=7 conflicts"), Environment(build_options="-DVEC_SIZE=7"):
        chosen("opencl")
