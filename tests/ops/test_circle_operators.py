"""Every Circle operator: loaded from a one-operator file, compared with an oracle, and saved again."""

import importlib
from pathlib import Path

import numpy as np
import pytest

import jitcore
from tests.litert import run_litert
from tests.ops.circle_harness import assert_options_read_back, model_of
from tests.support import assert_same

MODULES = [
    importlib.import_module(f"tests.ops.{path.stem}")
    for path in sorted(Path(__file__).parent.glob("circle_cases_*.py"))
]
CASES = [case for module in MODULES for case in module.CASES]


def as_arrays(results):
    return [np.asarray(item) for item in (results if isinstance(results, tuple) else [results])]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.operator)
def test_operator(case, quick_backend, tmp_path):
    model = jitcore.load(model_of(case), quick_backend)
    path = tmp_path / ("case.circle" if case.oracle else "case.tflite")
    jitcore.save(model, path)
    assert_options_read_back(case, path)
    if case.oracle:
        expected = case.oracle(*case.inputs)
    else:
        expected = run_litert(path, *case.arguments, optimized=case.optimized)
    assert_same(as_arrays(model(*case.arguments)), as_arrays(expected), tolerances=case.tolerances)
