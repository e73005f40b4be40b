"""NumPy as the oracle."""

import copy
import functools
import itertools
import warnings

import numpy as np

import jitcore
from jitcore.testing import TOLERANCES, assert_same, check_function

__all__ = ["TOLERANCES", "agrees", "assert_same", "check", "noise"]

check = functools.partial(check_function, backend="llvm")


def noise(*shape, dtype="f8", seed=0):
    return np.random.default_rng(seed).uniform(-2, 2, shape).astype(dtype)


def arrays_in(item):
    if isinstance(item, tuple | list):
        return [array for member in item for array in arrays_in(member)]
    return [item] if isinstance(item, np.ndarray) else []


def sharing(*items):
    return [np.shares_memory(*pair) for pair in itertools.combinations(arrays_in(items), 2)]


def agrees(function, *calls, strict=True):
    """Values, types, writes and shared memory are NumPy's. Returns the fallback warnings."""
    jitted = jitcore.jit(function, backend="llvm", strict=strict)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for call in calls:
            ours, theirs = copy.deepcopy(call), copy.deepcopy(call)
            got, want = jitted(*ours), function(*theirs)
            assert_same((got, ours), (want, theirs))
            assert sharing(got, ours) == sharing(want, theirs)
    return [str(item.message) for item in caught if item.category is jitcore.FallbackWarning]
