"""The printers and verifiers of the three levels, and the direction of imports."""

import ast
import dataclasses
import pathlib
import subprocess
import sys

import numpy as np
import pytest

import jitcore
from jitcore import pipeline
from jitcore.errors import InternalError
from jitcore.ir import graph
from jitcore.ir.printer import Names, Printer
from jitcore.ir.stage import Stage
from jitcore.ir.statement import Allocate
from jitcore.ir.verify import verify_graph, verify_loops, verify_stages
from jitcore.lower.stages import lower_stages
from jitcore.target import CpuTarget
from jitcore.transforms.decompose import decompose

from . import kernels
from .support import noise

TARGET = CpuTarget(4, 32, 16, native_host=True, task_work=1000)


def shift(x):
    x[1:] = np.exp(x[:-1])


def test_graph_text_shows_operators_regions_and_lines():
    text = str(jitcore.jit(kernels.jacobi).trace(3, noise(5, 6), noise(5, 6)))
    assert text.startswith("graph jacobi(%steps: int64[], %A: float64[5, 6], %B: float64[5, 6]):")
    for part in ("= for[", "region(", "= update[", "= multiply[", "# kernels.py:", "%A <- "):
        assert part in text


def test_lowering_is_deterministic():
    def text():
        traced = jitcore.jit(kernels.softmax).trace(noise(50, 70))
        return Printer().program(pipeline.lower(traced, TARGET))

    assert "launch rows" in text()
    assert text() == text()


def test_use_of_a_consumed_value_is_caught():
    traced = jitcore.jit(shift).trace(noise(5))
    verify_graph(traced)
    (update,) = (node for node in traced.nodes if isinstance(node, graph.Update))
    traced.outputs.append(update.inputs[0])
    with pytest.raises(InternalError, match="consumed"):
        verify_graph(traced)


def test_use_of_an_unallocated_buffer_is_caught():
    program = lower_stages(decompose(jitcore.jit(shift).trace(noise(5))))
    verify_stages(program)
    assert "stage axes=[i < 4]" in Printer().program(program)
    body = tuple(item for item in program.body if not isinstance(item, Allocate))
    with pytest.raises(InternalError, match="undefined"):
        verify_stages(dataclasses.replace(program, body=body))


def test_an_unscheduled_stage_is_caught():
    program = pipeline.lower(jitcore.jit(shift).trace(noise(5)), TARGET)
    verify_loops(program)
    with pytest.raises(InternalError, match="does not belong"):
        verify_loops(dataclasses.replace(program, body=(Stage((), ()),)))


def test_names_from_users_become_plain_identifiers():
    names = Names(["while"])
    hints = ["x; evil()", "while", "while", "9", "größe", "*/"]
    assert [*map(names.fresh, hints)] == ["x_evil", "while_1", "while_2", "v", "gr_e", "v_1"]


LAYERS = [
    {"errors", "target", "build_options", "environment", "plugins"},
    {"ir"},
    {"tracing"},
    {"ops"},
    {"transforms"},
    {"lower"},
    {"schedule"},
    {"backends"},
    {"serialize"},
    {"frontend"},
]
COMPILER = {"transforms", "lower", "schedule", "backends"}
FORBIDDEN = {
    "backends": {"tracing", "ops", *COMPILER} - {"backends"},
    "serialize": COMPILER,
    "frontend": COMPILER,
}


def test_a_layer_imports_only_from_those_below():
    root = pathlib.Path(jitcore.__file__).parent
    level = {name: number for number, names in enumerate(LAYERS) for name in names}
    for path in root.rglob("*.py"):
        own = path.relative_to(root).parts[0].removesuffix(".py")
        imports = (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom))
        targets = [f"{node.module}.{alias.name}".split(".") for node in imports for alias in node.names]
        for other in {parts[1] for parts in targets if parts[0] == "jitcore"}:
            assert level.get(other, len(LAYERS)) <= level.get(own, len(LAYERS)), f"{path} imports {other}"
            assert other not in FORBIDDEN.get(own, ()), f"{path} imports {other}"


def test_importing_loads_no_backend():
    code = "import sys, jitcore; print(*{'pyopencl', 'numba', 'llvmlite', 'flatbuffers'} & set(sys.modules))"
    assert not subprocess.check_output([sys.executable, "-c", code], text=True).strip()


def test_a_constant_result_is_an_output_of_the_graph():
    assert len(jitcore.jit(lambda x: (0, x + 1)).trace(noise(3)).outputs) == 2
