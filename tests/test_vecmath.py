"""The worst error of each math function, over all magnitudes. tests/accuracy.py measures it."""

import numpy as np
import pytest

import jitcore
from jitcore.ir import scalar
from jitcore.ir.dtypes import FLOAT32, FLOAT64
from jitcore.ir.expr import Var, is_apply, walk
from jitcore.schedule import vecmath

from .accuracy import NAMES, allowed_error, compiled, measure

CPU = ["llvm", "unfused"]
OTHERS = [pytest.param(name, marks=pytest.mark.exhaustive) for name in ("numba", "opencl")]
POCL_FAULTS = ["exp", "log1p", "sinh", "cosh", "gamma", "gammaln"]


@pytest.fixture(params=["f4", "f8"])
def dtype(request):
    if request.param == "f8" and np.finfo(np.longdouble).nmant <= 52:
        pytest.skip("no float here is wider than float64")
    return np.dtype(request.param)


@pytest.mark.parametrize("variant", CPU + OTHERS)
@pytest.mark.parametrize("name", NAMES)
def test_worst_error(dtype, name, variant):
    error, at, wrong = measure(name, dtype, variant, 5000)
    if wrong and variant == "opencl" and name in POCL_FAULTS:
        pytest.xfail("the driver's own function is wrong at the end of its range")
    assert error <= allowed_error(name, variant), at
    assert not wrong


@pytest.mark.parametrize("variant", CPU)
def test_exact_cases(dtype, variant):
    whole = np.arange(11, dtype=dtype)
    tens = np.array([10**n for n in range(11 if dtype == np.float32 else 23)], dtype)
    twos = np.arange(np.finfo(dtype).minexp - 20, np.finfo(dtype).maxexp)

    def run(whole, tens, twos):
        roots, powers = np.cbrt(whole * whole * whole), whole[:, None] ** whole[:7]
        ones = np.cos(whole[0]), np.sin(whole[1] * np.pi / 2), np.tanh(tens[-1]), np.cosh(whole[0])
        return roots, powers, np.log10(tens), np.log2(np.exp2(twos)), *ones

    expected = whole, np.arange(11)[:, None] ** np.arange(7), np.arange(len(tens)), twos, 1, 1, 1, 1
    for got, want in zip(compiled(run, (whole, tens, twos.astype(dtype)), variant), expected, strict=True):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("function", [np.sin, np.cos, np.tanh])
def test_results_stay_within_one(function, dtype):
    x = np.concatenate([np.linspace(0, 25, 200_001), np.pi / 2 + np.linspace(-1e-3, 1e-3, 20_001)])
    assert abs(jitcore.jit(lambda x: function(x), backend="llvm")(x.astype(dtype))).max() == 1


@pytest.mark.parametrize("kind", [FLOAT32, FLOAT64])
@pytest.mark.parametrize("operation", scalar.MATH_FUNCTIONS)
def test_usual_arguments_need_no_library_call(operation, kind):
    operands = [Var("x", kind) for _ in range(scalar.MATH_FUNCTIONS[operation])]
    usual = scalar.Rewriter(lambda node: node.operands[2] if is_apply(node, "rarely") else node)
    expanded = vecmath.expand(scalar.apply(operation, *operands))
    # The arithmetic of a power is its rare way, behind the exponents that need none.
    nodes = walk([expanded if operation == "pow" else usual(expanded)])
    assert not any(is_apply(node, *scalar.MATH_FUNCTIONS) for node in nodes)
