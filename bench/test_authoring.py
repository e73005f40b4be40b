"""What authoring an operator costs, timed within one process: pytest bench."""

import numpy as np
import pytest

import jitcore

from .workloads.rows import softmax


@jitcore.op
def authored_softmax(x):
    return softmax(x)


@pytest.mark.benchmark(group="a user's operator and the built-in one")
@pytest.mark.parametrize("name", ["authored", "built-in"])
def test_authored_operator(benchmark, name):
    operator = authored_softmax if name == "authored" else jitcore.ops.softmax
    x = np.random.default_rng(0).standard_normal((1000, 1000), "float32")
    operator(x)
    benchmark(operator, x)
