"""Timings within one process: a new function's first call, and what authoring an operator costs."""

import itertools

import numpy as np
import pytest

import jitcore

from .workloads import gelu, softmax


@pytest.mark.benchmark(group="first call")
@pytest.mark.parametrize("function", [gelu, softmax])
@pytest.mark.parametrize("contender", ["llvm", "jax"])
def test_first_call(benchmark, function, contender):
    if contender == "jax":
        jax = pytest.importorskip("jax")
        namespace, decorate = jax.numpy, jax.jit
    else:
        namespace, decorate = np, jitcore.jit(backend="llvm")
    # A new shape each time, so that neither side finds the program in a cache.
    arrays = (np.ones((100, 1000 + 8 * count), "float32") for count in itertools.count())

    def first_call(x):
        return np.asarray(decorate(lambda x: function(namespace, x))(x))

    benchmark.pedantic(first_call, setup=lambda: ((next(arrays),), {}), rounds=15, warmup_rounds=1)


@jitcore.op
def authored_softmax(x):
    return softmax(np, x)


@pytest.mark.benchmark(group="a user's operator and the built-in one")
@pytest.mark.parametrize("name", ["authored", "built-in"])
def test_authored_operator(benchmark, name):
    operator = authored_softmax if name == "authored" else jitcore.ops.softmax
    x = np.random.default_rng(0).standard_normal((1000, 1000), "float32")
    operator(x)
    benchmark(operator, x)
