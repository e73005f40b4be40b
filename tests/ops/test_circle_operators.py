"""Every Circle operator: loaded from a one-operator file, compared with an oracle, and saved again."""

import importlib
import pkgutil
from pathlib import Path

import numpy as np
import pytest

import jitcore
from tests.litert import run_litert
from tests.ops.circle_harness import CIRCLE_TABLES, TABLES, assert_options_read_back, model_of
from tests.support import assert_same

MODULES = [
    importlib.import_module(f"tests.ops.{path.stem}")
    for path in sorted(Path(__file__).parent.glob("circle_cases_*.py"))
]
CASES = [case for module in MODULES for case in module.CASES]
# These take more than arrays and options: subgraphs, sparse or quantized tensors, or a name.
COVERED_ELSEWHERE = {
    "CUSTOM": "test_subgraphs.test_custom_operators",
    "DENSIFY": "test_file_format.test_sparse_constants",
    "DEQUANTIZE": "test_quantized.test_matches_litert",
    "IF": "test_subgraphs.test_a_branch_in_a_loop",
    "QUANTIZE": "test_quantized.test_matches_litert",
    "WHILE": "test_subgraphs.test_a_branch_in_a_loop",
}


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


def test_every_operator_is_covered():
    assert len(CIRCLE_TABLES) == 125
    assert {case.operator for case in CASES} | COVERED_ELSEWHERE.keys() == TABLES.keys()
    for test in COVERED_ELSEWHERE.values():
        assert callable(pkgutil.resolve_name(f"tests.{test}"))
