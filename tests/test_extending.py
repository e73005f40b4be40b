"""The conformance suite, the example backend and `jitcore devices`."""

import collections
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import jitcore
from jitcore import cli, extend, testing
from jitcore.backends import registry
from jitcore.backends.numba.interpreter import InterpreterBackend
from jitcore.ir import loop, scalar, statement
from jitcore.ir.expr import Apply

ROOT = Path(__file__).parent.parent
EXAMPLE = ROOT / "examples" / "pretend_backend"
CHOSEN_BY_TAG = """
import collections, numpy as np, jitcore, jitcore.testing
device = collections.Counter()
env = jitcore.Environment(system_runtime_handle=device)
double = jitcore.jit(lambda x: x * 2, env=env)
print(double(np.arange(3)), device["launches"], double.explain(np.arange(3)).reason)
"""


@pytest.fixture
def register(monkeypatch):
    monkeypatch.setattr(registry, "_entries", dict(registry._entries))
    return jitcore.register_backend


def python(*arguments, path=ROOT, **variables):
    variables = os.environ | variables | {"PYTHONPATH": os.pathsep.join(map(str, [ROOT, path, *sys.path]))}
    done = subprocess.run([sys.executable, *arguments], env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("case", testing.CASES, ids=str)
def test_built_in_backends_conform(case, quick_backend):
    case.check(quick_backend)


def test_the_example_conforms_from_a_dispatch_directory_and_meets_the_whole_ir(monkeypatch):
    programs, lower = [], jitcore.pipeline.lower
    monkeypatch.setattr(
        jitcore.pipeline, "lower", lambda *given: programs.append(lower(*given)) or programs[-1]
    )
    device = collections.Counter()
    testing.check_backend(None, {"dispatch_library_dir": EXAMPLE, "system_runtime_handle": device})
    assert device["launches"] > len(testing.CASES)
    bodies = [part.body for program in programs for part in (program, *program.kernels)]
    operations = {
        node.operation for body in bodies for node in loop.nodes_in(body) if isinstance(node, Apply)
    }
    assert {*scalar.OPERATIONS, "cast", "bitcast", "select"} - operations == set()
    kinds = {type(item).__name__ for body in bodies for item in statement.all_statements(body)}
    assert kinds >= {"Assign", "Store", "For", "While", "If", "Check", "Allocate", "Callback", "Launch"}


class Careless(InterpreterBackend):
    def compile(self, program, options):
        run = super().compile(program, options).run
        return extend.Executable(lambda *arguments: tuple(np.abs(item) for item in run(*arguments)))


def test_a_wrong_backend_is_found_out(register, monkeypatch):
    register("careless", Careless)
    cases = [case for case in testing.CASES if case.name in ("constants", "softmax", "scans")]
    monkeypatch.setattr(testing.conformance, "CASES", cases)
    with pytest.raises(ExceptionGroup, match="2 of 3 cases fail: constants, scans"):
        testing.check_backend("careless")
    with pytest.raises(jitcore.BackendError, match="no backend called"):
        testing.check_backend("absent")
    with pytest.raises(AssertionError, match="differs from its definition on careless"):
        testing.check_op(jitcore.op(lambda x: -x), np.arange(3), backends=["llvm", "careless"])
    assert {"llvm", "opencl", "careless"} < set(testing.available_backends())
    with pytest.raises(TypeError, match="your own"):
        testing.check_op(jitcore.ops.softmax, np.ones(3))


def test_entry_points_and_a_machine_without_opencl(tmp_path):
    shutil.copy(EXAMPLE / "jitcore_pretend.py", tmp_path)
    (tmp_path / "faulty.py").write_text("raise OSError('no driver')")
    (info := tmp_path / "plugins-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: plugins\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[jitcore.backends]\nfaulty = faulty\npretend = jitcore_pretend\n")
    output = python("-c", CHOSEN_BY_TAG + "import sys; assert 'pytest' not in sys.modules", path=tmp_path)
    assert output == "[0 2 4] 1 a pretend device: selected by SYSTEM_RUNTIME_HANDLE\n"
    (tmp_path / "pyopencl.py").write_text("raise ImportError('libOpenCL is missing')")
    report = python("-m", "jitcore", "devices", path=tmp_path)
    assert "pretend (priority 0): cannot serve: it needs a collections.Counter" in report
    assert "the plugin faulty is skipped: OSError: no driver" in report
    assert "opencl (priority 10): cannot serve" in report
    assert "OpenCL devices:\n  none: libOpenCL is missing" in report
    assert "for small work: llvm" in report


@pytest.mark.exhaustive
def test_the_example_conforms_when_installed(tmp_path):
    python("-m", "pip", "install", "--no-deps", "--target", tmp_path, EXAMPLE)
    output = python("-c", CHOSEN_BY_TAG + "jitcore.testing.check_backend(None, env)", path=tmp_path)
    assert "selected by SYSTEM_RUNTIME_HANDLE" in output


def test_devices(tmp_path):
    def report(**variables):
        result = CliRunner().invoke(cli.main, ["devices"], env=variables)
        assert result.exit_code == 0, result.output
        return result.output

    plain = report()
    assert "llvm (priority 30): ready" in plain and "opencl (priority 10): ready" in plain
    assert ", OpenCL " in plain and "fp64" in plain and "disk cache:\n  off" in plain
    assert "for small work: llvm (the first backend that runs on the arrays where they are" in plain
    named = report(
        JITCORE_BACKEND="numba",
        JITCORE_COMPILER_CACHE_DIR=str(tmp_path),
        JITCORE_COMPILER_CACHE_MAX_TOTAL_SIZE=str(3 << 20),
    )
    assert "small work: numba (named by JITCORE_BACKEND)" in named and f"{tmp_path}, up to 3 MiB" in named
    assert "small work: nothing (no registered backend takes METAL_DEVICE" in report(JITCORE_METAL_DEVICE="1")
