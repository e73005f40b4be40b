"""NumPy as the oracle."""

import functools

import numpy as np

from jitcore.testing import TOLERANCES, assert_same, check_function

__all__ = ["TOLERANCES", "assert_same", "check", "noise"]

check = functools.partial(check_function, backend="llvm")


def noise(*shape, dtype="f8", seed=0):
    return np.random.default_rng(seed).uniform(-2, 2, shape).astype(dtype)
