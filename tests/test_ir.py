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


# Each imports only from the lines before its own. A module that is not named goes with its package.
LAYERS = """
    errors
    target build_options
    environment
    plugins
    ir
    tracing
    ops
    transforms
    lower
    schedule
    backends
    serialize
    frontend
    pipeline placement cache explain interop.methods interop.tensors tools.recompiles
    compiler
    shortcuts cache.models
    api
    model transformations interop testing extend
    tools
    __init__
    demo
    cli
    __main__
"""
LEVELS = {name: number for number, line in enumerate(LAYERS.splitlines()) for name in line.split()}
COMPILER = {"transforms", "lower", "schedule", "backends"}
FORBIDDEN = {"backends": {"tracing", "ops", *COMPILER}, "serialize": COMPILER, "frontend": COMPILER}
# Methods of the public classes whose work is done further up, and imported when they are called.
DELEGATED = {
    ("api", "interop.device_operations"),
    ("api", "interop.pickling"),
    ("api", "tools.verification"),
    ("explain", "tools.page"),
}
ROOT = pathlib.Path(jitcore.__file__).parent


def layer_of(parts):
    if not parts or not ((ROOT / parts[0]).is_dir() or (ROOT / f"{parts[0]}.py").exists()):
        return "__init__"  # the package itself, or a name that it exports
    return name if (name := ".".join(parts[:2])) in LEVELS else parts[0]


def imports_of(tree):
    """The parts of each name under `jitcore`, and whether it is imported on loading the module."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "imports are absolute"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for package, *parts in ((prefix + alias.name).split(".") for alias in node.names):
                yield from [(parts, node in tree.body)] if package == "jitcore" else []


def test_a_layer_imports_only_from_those_below():
    delegated = set()
    for path in ROOT.rglob("*.py"):
        own = layer_of(path.relative_to(ROOT).with_suffix("").parts)
        assert own in LEVELS, f"{path} belongs to no layer"
        for parts, is_at_load in imports_of(ast.parse(path.read_text())):
            if (other := layer_of(parts)) != own:
                assert other not in FORBIDDEN.get(own, ()), f"{path} imports {other}"
                if LEVELS[other] >= LEVELS[own]:
                    assert not is_at_load, f"{path} imports {other}"
                    delegated.add((own, ".".join(parts[:2])))
    assert delegated == DELEGATED


def test_importing_loads_no_backend():
    code = "import sys, jitcore; print(*{'pyopencl', 'numba', 'llvmlite', 'flatbuffers'} & set(sys.modules))"
    assert not subprocess.check_output([sys.executable, "-c", code], text=True).strip()


def test_a_constant_result_is_an_output_of_the_graph():
    assert len(jitcore.jit(lambda x: (0, x + 1)).trace(noise(3)).outputs) == 2
